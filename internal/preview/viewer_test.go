package preview

import (
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/agentmesh/agentmesh/internal/testutil/testkit"
)

func TestAViewerWaitsOnlySoLongForASilentServer(t *testing.T) {
	for name, c := range map[string]struct {
		takes           int64
		answers, giveUp bool
	}{
		"it stops taking the upload":          {takes: 2, giveUp: true},
		"it stops taking it after its answer": {takes: 2, answers: true, giveUp: true},
		"it does not answer":                  {takes: 5, giveUp: true},
		"its reply pauses":                    {takes: 5, answers: true},
	} {
		synctest.Test(t, func(t *testing.T) {
			var gaveUp atomic.Bool
			request := httptest.NewRequestWithContext(t.Context(), http.MethodPut, "/", strings.NewReader("body"))
			v := newViewer(t.Context(), func() { gaveUp.Store(true) }, httptest.NewRecorder(), request)
			defer v.finish()
			for range c.takes {
				time.Sleep(serverTimeout - time.Second)
				_, _ = io.CopyN(io.Discard, v, 1)
			}
			testkit.Equal(t, name+": given up while it was slow", gaveUp.Load(), false)
			v.answered.Store(c.answers)
			time.Sleep(serverTimeout + time.Second)
			testkit.Equal(t, name+": given up", gaveUp.Load(), c.giveUp)
		})
	}
}
