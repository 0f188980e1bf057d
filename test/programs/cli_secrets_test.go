//go:build integration || e2e

package programs

import (
	"strings"
	"testing"

	"github.com/agentmesh/agentmesh/internal/testutil/testkit"
)

func TestCommandLineRepeatsNoSecret(t *testing.T) {
	t.Parallel()
	const secret = "hunter2hunter2"
	d := startDev(t)
	d.expect(t, 0, "env", "create", "--key", "demo")
	for _, line := range []string{
		"env create --secret TOKEN=SECRET", "env create --secret SECRET==", "env create --secret TOKEN SECRET", "env create --env SECRET",
		"env create --secret SECRET", "env create --repo https://user:SECRET@127.0.0.1/app.git",
		"env create --repo https://127.0.0.1/app.git --git-secret SECRET",
		"secret put TOKEN=SECRET", "secret put TOKEN SECRET", "secret put TOKEN -SECRET", "env ls -token=SECRET", "env ls ---token=SECRET",
		"env ls --url nats://dev:SECRET@127.0.0.1:port", "env ls --url NATS,nats://dev:SECRET%zz@127.0.0.1:1",
		"env ls --url http://user:SECRET/x@127.0.0.1:1",
		"cp demo:f - --url NATS --bridge-url http://user:SECRET%zz@127.0.0.1:1",
		"cp demo:f - --url NATS --bridge-url user:SECRET@127.0.0.1:1",
	} {
		args := strings.Fields(strings.NewReplacer("SECRET", secret, "NATS", d.info.NATSURL).Replace("--patience 1ms " + line))
		p := d.cli(t, "", args...)
		if p.wait(t) == 0 || p.stderr.String() == "" || strings.Contains(p.stdout.String()+p.stderr.String(), secret) {
			t.Errorf("%s: exit status %d, and it said %q", line, p.wait(t), p.stderr.String())
		}
	}

	t.Run("on a terminal", func(t *testing.T) {
		const pasted = "-----BEGIN-----\n" + secret + "\n-----END-----\n"
		long := strings.Repeat(secret, 400) // A terminal's own line holds 4,096 bytes.
		for keys, want := range map[string]string{secret + "é\x7f\r": secret, pasted: pasted, long + "\x04": long} {
			p, keyboard := d.onTerminal(t, "secret", "put", "TYPED")
			p.awaitOutput(t, "not shown")
			_, err := keyboard.WriteString(keys)
			testkit.Must(t, err)
			testkit.Eventually(t, "it is stored", func() bool { return strings.Contains(p.stdout.String(), "TYPED stored") })
			if strings.Contains(p.stdout.String(), secret) {
				t.Errorf("the terminal shows %q", p.stdout.String())
			}
			id := d.printed(t, "env", "create", "--secret", "TYPED")
			testkit.Equal(t, "the value", d.Shell(t, id, `printf %s "$TYPED"`), want)
		}
		p, keyboard := d.onTerminal(t, "secret", "put", "ABANDONED")
		p.awaitOutput(t, "not shown")
		_, err := keyboard.WriteString("half\x03")
		testkit.Must(t, err)
		testkit.Equal(t, "exit status after Ctrl-C", p.wait(t), 130)
		testkit.Equal(t, "whether it was stored", strings.Contains(d.printed(t, "secret", "ls"), "ABANDONED"), false)
	})
}
