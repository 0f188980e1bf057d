package supervisor

import (
	"fmt"
	"os"
	"strconv"
	"strings"

	"github.com/agentmesh/agentmesh/internal/sandbox/listeners"
)

func listeningSockets() (listeners.Sockets, error) { return listeners.Here() }

// socketHolders returns, by inode, the name of a descendant of this process that holds each socket, if one does.
func socketHolders(sockets listeners.Sockets) map[uint64]string {
	holders := map[uint64]string{}
	children := processesByParent()
	for queue := children[os.Getpid()]; len(queue) > 0; queue = append(queue[1:], children[queue[0].pid]...) {
		dir := "/proc/" + strconv.Itoa(queue[0].pid)
		descriptors, _ := os.ReadDir(dir + "/fd")
		for _, descriptor := range descriptors {
			var inode uint64
			target, _ := os.Readlink(dir + "/fd/" + descriptor.Name())
			if _, err := fmt.Sscanf(target, "socket:[%d]", &inode); err == nil && sockets[inode].IsValid() && holders[inode] == "" {
				name, _ := os.ReadFile(dir + "/comm")
				holders[inode] = strings.TrimSpace(string(name))
			}
		}
	}
	return holders
}
