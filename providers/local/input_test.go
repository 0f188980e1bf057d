package local_test

import (
	"bytes"
	"errors"
	"runtime"
	"strconv"
	"strings"
	"testing"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/testutil/testkit"
	"github.com/agentmesh/agentmesh/providers"
)

func TestInputArrivesOnceAndInOrder(t *testing.T) {
	t.Parallel()
	onBoth(t, func(t *testing.T, b box) {
		ctx := testkit.Context(t)
		script := "#" + strings.Repeat("x", 400_000) + "\nread -r first; echo \"[$first]\" > first; cat first -"
		testkit.Must(t, b.StartProcess(ctx, b.id, "p", providers.Command{Script: script, Input: true}))
		write := func(key, data string) { testkit.Must(t, b.WriteInput(ctx, b.id, "p", key, []byte(data))) }
		write("a/b&c", "hello\n")
		b.awaitFile(t, "first")
		want := "[hello]\n"
		for i := range 20 {
			write("a/b&c", "again\n")
			write(strconv.Itoa(i), strconv.Itoa(i)+"\n")
			want += strconv.Itoa(i) + "\n"
		}
		testkit.Must(t, errors.Join(b.CloseInput(ctx, b.id, "p"), b.CloseInput(ctx, b.id, "p")))
		write("late", "after the close\n")
		text, _, exit := b.output(t, "p", "")
		testkit.Equal(t, "output", text, want)
		testkit.Equal(t, "exit", exit, providers.Exit{})
	})
}

func TestUnreadInputIsBounded(t *testing.T) {
	t.Parallel()
	onBoth(t, func(t *testing.T, b box) {
		ctx, piece := testkit.Context(t), bytes.Repeat([]byte("x"), providers.MaxInputBytes)
		command := providers.Command{Script: "until [ -e go ]; do sleep 0.02; done; wc -c", Input: true}
		testkit.Must(t, b.StartProcess(ctx, b.id, "p", command))
		testkit.Refused(t, b.WriteInput(ctx, b.id, "p", "big", append(piece, 'x')), contract.TooLarge)
		for i := range 4 {
			testkit.Must(t, b.WriteInput(ctx, b.id, "p", strconv.Itoa(i), piece))
		}
		testkit.Must(t, b.WriteInput(ctx, b.id, "p", "0", piece))
		refusal := testkit.Refused(t, b.WriteInput(ctx, b.id, "p", "last", piece), contract.ResourceExhausted)
		testkit.Equal(t, "retryable", refusal.Retryable, true)

		b.exec(t, "touch go")
		testkit.Eventually(t, "the refused key is taken", func() bool { return b.WriteInput(ctx, b.id, "p", "last", piece) == nil })
		testkit.Must(t, b.CloseInput(ctx, b.id, "p"))
		text, _, _ := b.output(t, "p", "")
		testkit.Equal(t, "bytes read", strings.TrimSpace(text), strconv.Itoa(5*len(piece)))
	})
}

func TestInputWithNoReader(t *testing.T) {
	t.Parallel()
	onBoth(t, func(t *testing.T, b box) {
		ctx, piece := testkit.Context(t), make([]byte, providers.MaxInputBytes)
		if err := b.WriteInput(ctx, b.id, "p", "k", nil); !errors.Is(err, providers.ErrNoProcess) {
			t.Errorf("before the start: %v", err)
		}
		testkit.Must(t, b.StartProcess(ctx, b.id, "deaf", providers.Command{Script: "sleep 600"}))
		testkit.Refused(t, b.WriteInput(ctx, b.id, "deaf", "k", nil), contract.FailedPrecondition)

		testkit.Must(t, b.StartProcess(ctx, b.id, "p", providers.Command{Script: "sleep 600", Input: true}))
		testkit.Must(t, errors.Join(b.WriteInput(ctx, b.id, "p", "k", piece), b.KillProcess(ctx, b.id, "p")))
		_, _, exit := b.output(t, "p", "")
		testkit.Equal(t, "killed in the middle of a write", exit.Killed, true)
		for i := range 6 {
			testkit.Must(t, b.WriteInput(ctx, b.id, "p", strconv.Itoa(i), piece))
		}
		testkit.Must(t, b.ReleaseProcess(ctx, b.id, "p"))
		testkit.Must(t, errors.Join(b.WriteInput(ctx, b.id, "p", "k", piece), b.CloseInput(ctx, b.id, "p")))
	})
}

func TestScriptThatTakesInputIsNotListed(t *testing.T) {
	t.Parallel()
	if runtime.GOOS != "linux" {
		t.Skip("it reads /proc")
	}
	onBoth(t, func(t *testing.T, b box) {
		script := `: a-secret; [ ! -e /proc/$$/fd/3 ] && cat /proc/$$/cmdline`
		testkit.Must(t, b.StartProcess(testkit.Context(t), b.id, "p", providers.Command{Script: script, Input: true}))
		if text, _, exit := b.output(t, "p", ""); exit.Code != 0 || strings.Contains(text, "a-secret") {
			t.Errorf("exit %d, arguments %q", exit.Code, text)
		}
	})
}
