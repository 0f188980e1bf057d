//go:build e2e && linux

package chaos

import (
	"fmt"
	"net/http"
	"strings"
	"sync"
	"testing"

	"github.com/agentmesh/agentmesh/internal/testutil/standin"
)

// witness is told, by each command as it begins, which turn it is and which sandbox it is in. None of that passes through the mesh.
type witness struct {
	addr string

	mu    sync.Mutex
	runs  map[string]int
	boxes map[string]map[string]bool
}

func newWitness(t *testing.T) *witness {
	w := &witness{runs: map[string]int{}, boxes: map[string]map[string]bool{}}
	w.addr = strings.TrimPrefix(standin.Serve(t, http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		key, turn, box := r.FormValue("key"), r.FormValue("turn"), r.FormValue("box")
		w.mu.Lock()
		defer w.mu.Unlock()
		w.runs[turn]++
		if w.boxes[key] == nil {
			w.boxes[key] = map[string]bool{}
		}
		w.boxes[key][box] = true
	})), "http://")
	return w
}

// report is the start of a turn's script. A sandbox is known by a random link that its first command leaves in it.
// The key is "" for an environment that may have several.
func (w *witness) report(key, turn string) string {
	return fmt.Sprintf(`read -r id < /proc/sys/kernel/random/uuid; ln -sn $id box 2>/dev/null; `+
		`curl -sS --noproxy '' "http://%s/?key=%s&turn=%s&box=$(readlink box)" || exit; `, w.addr, key, turn)
}
