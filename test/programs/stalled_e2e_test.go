//go:build e2e && linux

package programs

import (
	"bufio"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"os"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/testutil/meshtest"
	"github.com/agentmesh/agentmesh/internal/testutil/testkit"
)

// A hundred readers stop reading a large turn. One of them is a socket that follows the turn a hundred times over.
func TestE2EStalledReadersCostLittleAndLoseNothing(t *testing.T) {
	t.Parallel()
	const readers, outputBytes, limitMB = 100, 200_000_000, 800
	d, ctx := startDev(t), testkit.Context(t)
	bridge := start(t, command(t, d.info.ServiceEnv, "bridge", "--http-port", "0")).awaitOutput(t, "is ready")
	user, proc := d.User, fmt.Sprint("/proc/", bridge.cmd.Process.Pid)
	user.HTTPURL = regexp.MustCompile(`http://[\d.:]+`).FindString(bridge.stderr.String())
	descriptors := func() int {
		entries, err := os.ReadDir(proc + "/fd")
		testkit.Must(t, err)
		return len(entries)
	}
	idle, env := descriptors(), d.NewEnvironment(t)
	script := fmt.Sprintf("%s; head -c %d /dev/zero | tr '\\0' x", meshtest.Gate("go"), outputBytes)
	run := d.Start(t, env, contract.TurnInput{Prompt: script})

	var streams []io.Reader
	var sockets []meshtest.Socket
	for i := range readers / 2 {
		response, err := http.Get(fmt.Sprintf("%s/v1/turns/%s/%s?token=%s", user.HTTPURL, run, []string{"events", "ui"}[i%2], user.Token))
		testkit.Must(t, err)
		defer response.Body.Close()
		frames := []string{user.AuthFrame()}
		for id := 0; id == 0 || (i == 0 && id < 100); id++ {
			frames = append(frames, fmt.Sprintf(`{"type":"follow","id":%d,"runId":%q}`, id, run))
		}
		socket, err := user.Dial(ctx, frames...)
		testkit.Must(t, err)
		streams, sockets = append(streams, response.Body), append(sockets, socket)
	}
	d.Shell(t, env, "touch go")

	// readOn returns how much text there is after event number n, and checks that no event is skipped or repeated.
	readOn := func(cursor string) (size int) {
		_, n, _ := contract.ParseEventID(cursor)
		for event, err := range user.OverHTTP(t).Events(testkit.Context(t), run, cursor) {
			testkit.Must(t, err)
			_, number, _ := contract.ParseEventID(event.ID)
			n++
			testkit.Equal(t, "the event's number", number, n)
			size += len(event.Text())
		}
		return size
	}
	testkit.Equal(t, "what a healthy reader gets", readOn(""), outputBytes)
	status, err := os.ReadFile(proc + "/status")
	testkit.Must(t, err)
	peakKB, err := strconv.Atoi(string(regexp.MustCompile(`VmHWM:\s*(\d+)`).FindSubmatch(status)[1]))
	testkit.Must(t, err)
	t.Logf("the bridge's peak memory: %d MB", peakKB>>10)
	if peakKB>>10 > limitMB {
		t.Errorf("that is more than %d MB", limitMB)
	}

	// A stalled reader takes what it was sent, whether it was only paused or has been closed, and resumes from there.
	cursor, size := "", 0
	for lines := bufio.NewReader(streams[0]); size < outputBytes/10; {
		line, err := lines.ReadString('\n')
		if err != nil {
			break
		}
		if data, ok := strings.CutPrefix(line, "data: "); ok {
			var event contract.Event
			testkit.Must(t, json.Unmarshal([]byte(data), &event))
			cursor, size = event.ID, size+len(event.Text())
		}
	}
	testkit.Equal(t, "what a stalled reader gets", size+readOn(cursor), outputBytes)

	// The others never read again, and the bridge lets them go by itself. A few idle connections of the healthy readers remain.
	testkit.Eventually(t, "the bridge has closed their connections", func() bool { return descriptors() <= idle+4 })
	for _, socket := range sockets {
		_ = socket.CloseNow()
	}
}
