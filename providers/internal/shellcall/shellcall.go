// Package shellcall calls the functions of a shell script in a sandbox that can only run a command to its end.
// The script travels with each call, so nothing is installed, and a newer worker can serve a sandbox that an older one made.
package shellcall

import (
	"context"
	"crypto/sha256"
	_ "embed"
	"encoding/hex"
	"errors"
	"fmt"
	"regexp"
	"strings"
	"time"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/util/shellword"
	"github.com/agentmesh/agentmesh/internal/util/wait"
	"github.com/agentmesh/agentmesh/providers"
)

// StateDir is where the scripts keep their own files, relative to the sandbox's home.
const StateDir = ".local/state/agentmesh"

//go:embed common.sh
var common string

var comment = regexp.MustCompile(`(?m)^\s*#.*\n`)

// Library returns the text that defines the common functions and those of the scripts. It leaves comments out.
func Library(scripts ...string) string {
	return comment.ReplaceAllString(common+strings.Join(scripts, ""), "")
}

// Step returns the shell command that calls one of a library's functions.
func Step(function string, arguments ...any) string {
	words := []string{function}
	for _, argument := range arguments {
		words = append(words, fmt.Sprint(argument))
	}
	return shellword.Join(words...)
}

// Script returns a script that runs steps until one fails, and then ends its reply. load defines their functions.
func Script(load string, steps ...string) string {
	return "echo; " + load + "\n" + strings.Join(steps, " && ") + " && echo @done"
}

// FileName makes any text a name that is safe in the sandbox.
func FileName(text string) string {
	sum := sha256.Sum256([]byte(text))
	return hex.EncodeToString(sum[:16])
}

// ErrSuperseded is the answer to a call for an instance, once the sandbox has been woken for a later one.
var ErrSuperseded = fmt.Errorf("a later instance has begun: %w", providers.ErrNotFound)

// Fence returns the step that ends a call with [ErrSuperseded] if its instance is no longer the sandbox's.
func Fence(instance providers.Instance) string {
	if instance.Generation == 0 {
		return "true"
	}
	return Step("fence", FileName(instance.SandboxID), instance.Generation)
}

// Begin returns the step that makes an instance the sandbox's own.
func Begin(instance providers.Instance) string {
	return Step("begin_instance", FileName(instance.SandboxID), instance.Generation)
}

// WhileWaking classes the error of a call into a sandbox that is being woken. Such a call cannot prove that the sandbox is gone.
func WhileWaking(err error) error {
	if errors.Is(err, providers.ErrNotFound) {
		return errors.New("the sandbox has stopped again, or has been woken for a later instance")
	}
	return err
}

// CheckBeforeStop returns [ErrSuperseded] if check does, and otherwise nil: a sandbox that cannot be asked must still be stopped.
func CheckBeforeStop(ctx context.Context, check func(context.Context) error) error {
	const timeout = 5 * time.Second
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	if err := check(ctx); errors.Is(err, ErrSuperseded) {
		return err
	}
	return nil
}

const resendPause = 200 * time.Millisecond

// Resend makes a call that can be repeated, and makes it a second time if its outcome is open.
// That hides a single fault of the vendor's proxy. A second failure is returned.
func Resend[Reply any](ctx context.Context, send func() (Reply, error)) (Reply, error) {
	got, first := send()
	if !outcomeIsOpen(first) || wait.Sleep(ctx, resendPause) != nil {
		return got, first
	}
	got, err := send()
	if _, throttled := errors.AsType[*providers.Throttled](err); throttled {
		return got, first // A throttle would say that the call had no effect.
	}
	return got, err
}

func outcomeIsOpen(err error) bool {
	_, throttled := errors.AsType[*providers.Throttled](err)
	absent := errors.Is(err, providers.ErrNotFound) || errors.Is(err, providers.ErrNoProcess)
	return err != nil && !throttled && !absent && contract.CodeOf(err) == ""
}

// ThroughThrottle makes a call, and makes it again for as long as it is throttled, after the pause that was asked for.
// It is for one part of work that cannot be started again.
func ThroughThrottle[Reply any](ctx context.Context, call func() (Reply, error)) (Reply, error) {
	for {
		got, err := call()
		throttled, ok := errors.AsType[*providers.Throttled](err)
		if !ok {
			return got, err
		}
		if err := wait.Sleep(ctx, max(throttled.After, time.Second)); err != nil {
			return got, err
		}
	}
}
