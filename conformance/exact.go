package conformance

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"iter"
	"reflect"
	"runtime"
	"slices"
	"strings"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/sandbox/hostimage"
)

// exactChecks is the check of exact environments and their processes.
type exactChecks struct{ *suite }

// exactRunner is the part of a client that the check of exact processes needs.
type exactRunner interface {
	ImportImage(ctx context.Context, name string, tarball io.Reader) (contract.Image, error)
	DeleteImage(ctx context.Context, digest string) error
	CreateExact(context.Context, contract.CreateExactRequest) (contract.CreateReply, error)
	ExactEnvironment(ctx context.Context, id string) (*contract.Environment, error)
	ExactEnvironments(context.Context, contract.ListExactRequest) iter.Seq2[contract.Environment, error]
	ReadExactFile(ctx context.Context, id, path string, maxBytes int64) ([]byte, error)
	WriteExactFile(ctx context.Context, id, path string, content []byte, mode int) error
	Spawn(context.Context, contract.SpawnRequest) (contract.Process, error)
	Processes(ctx context.Context, id string) ([]contract.Process, error)
	Process(ctx context.Context, id string, pid int) (contract.Process, error)
	AwaitProcess(ctx context.Context, id string, pid int) (contract.Process, error)
	Output(ctx context.Context, id string, pid int, stream contract.Stream) iter.Seq2[string, error]
	Kill(context.Context, contract.KillRequest) error
}

func (s exactChecks) exactProcess(ctx context.Context) error {
	mesh, err := extended[exactRunner](s.Mesh)
	if err != nil {
		return err
	}
	request := contract.CreateExactRequest{Provider: s.Provider, Input: contract.ExactInput{
		Image:          "sha256:" + strings.Repeat("0", 64),
		Egress:         contract.Egress{Mode: contract.EgressBlocked},
		MaxLifetime:    contract.ToMillis(lifetime),
		Resources:      contract.ExactResources{CPU: 1, MemoryMB: 512, DiskMB: 1024},
		Metadata:       json.RawMessage(`{"exact":"` + s.run + `"}`),
		IdempotencyKey: s.run + "-exact",
	}}
	s.afterCheck = append(s.afterCheck, s.removalOf(request.Input.IdempotencyKey))
	if claimed := s.claims.Capabilities.ExactProcess; claimed == nil || !slices.Contains(claimed.Egress, contract.EgressBlocked) {
		_, err := mesh.CreateExact(ctx, request)
		return refused("an exact environment, which is not claimed,", err, contract.Unsupported)
	}
	if request.Input.Image, err = s.image(ctx, mesh); err != nil {
		return err
	}
	created, err := mesh.CreateExact(ctx, request)
	if err != nil {
		return err
	}
	id := created.Environment.ID
	again, err := mesh.CreateExact(ctx, request)
	if err != nil {
		return err
	}
	request.Input.MaxLifetime += 1000
	_, longer := mesh.CreateExact(ctx, request)
	listed := func(want ...string) error {
		var ids []string
		for env, err := range mesh.ExactEnvironments(ctx, contract.ListExactRequest{Metadata: request.Input.Metadata}) {
			if err != nil {
				return err
			}
			ids = append(ids, env.ID)
		}
		found, err := mesh.ExactEnvironment(ctx, id)
		if err != nil {
			return err
		}
		return expect(slices.Equal(ids, want) && (found != nil) == (want != nil),
			"the list is %s, not %s, or a get disagrees", ids, want)
	}
	if err := errors.Join(
		expect(again.Environment.ID == id, "one key gave both %s and %s", id, again.Environment.ID),
		refused("a longer lifetime", longer, contract.IdempotencyConflict),
	); err != nil {
		return err
	}
	if err := checkExactFile(ctx, mesh, id); err != nil {
		return err
	}
	if err := checkSpawn(ctx, mesh, id); err != nil {
		return err
	}
	if err := listed(id); err != nil {
		return err
	}
	if err := s.destroy(ctx, request.Input.IdempotencyKey); err != nil {
		return err
	}
	return listed()
}

// image returns the one in the options, or imports one that is made of this machine's programs.
func (s exactChecks) image(ctx context.Context, mesh exactRunner) (string, error) {
	if s.Image != "" {
		return s.Image, nil
	}
	tarball, err := hostimage.Tarball(ctx, "sh", "ls")
	if err != nil || runtime.GOOS != "linux" {
		return "", skip("no image was given, and none can be made of this machine's programs")
	}
	// Bytes after the archive's end give the image a digest of its own, so that deleting it does not affect another
	// run.
	image, err := mesh.ImportImage(ctx, s.run, bytes.NewReader(append(tarball, s.run...)))
	if err != nil {
		return "", unlessNoBridge(err)
	}
	s.removeAfterCheck("the image "+image.Digest, func(ctx context.Context) error { return mesh.DeleteImage(ctx, image.Digest) })
	return image.Digest, nil
}

const exactFile = "/tmp/conformance.bin"

func checkExactFile(ctx context.Context, mesh exactRunner, id string) error {
	content := []byte{0, 1, 0xfe, 0xff}
	if err := mesh.WriteExactFile(ctx, id, exactFile, content, 0o640); err != nil {
		return err
	}
	got, err := mesh.ReadExactFile(ctx, id, exactFile, 4)
	if err != nil {
		return err
	}
	_, short := mesh.ReadExactFile(ctx, id, exactFile, 3)
	return errors.Join(
		expect(bytes.Equal(got, content), "a file came back as %q", got),
		refused("a file past maxBytes", short, contract.TooLarge),
	)
}

func checkSpawn(ctx context.Context, mesh exactRunner, id string) error {
	before, err := mesh.Processes(ctx, id)
	if err != nil {
		return err
	}
	if err := expect(len(before) == 0, "a new environment has the processes %+v", before); err != nil {
		return err
	}
	const script = `read -r line; case $(ls -l "$2") in -rw-r-----*) printf '%s|%s' "$1" "$line";; esac; printf err >&2; exit 3`
	spawned, err := mesh.Spawn(ctx, contract.SpawnRequest{
		EnvironmentID: id, Executable: "/bin/sh", Cwd: "/tmp", Env: map[string]string{"PATH": "/bin:/usr/bin"}, Stdin: "in\n",
		Args: []string{"-c", script, "sh", "$A é", exactFile},
	})
	if err != nil {
		return err
	}
	checkOutput := func() error {
		for stream, want := range map[contract.Stream]string{contract.Stdout: "$A é|in", contract.Stderr: "err"} {
			var text string
			for chunk, err := range mesh.Output(ctx, id, spawned.PID, stream) {
				if err != nil {
					return err
				}
				text += chunk
			}
			if text != want {
				return fmt.Errorf("%s is %q, not %q", stream, text, want)
			}
		}
		return nil
	}
	if err := checkOutput(); err != nil {
		return err
	}
	want := contract.Process{
		PID: spawned.PID, ExitCode: 3,
		Termination: &contract.Termination{Kind: contract.TerminatedByExit, ExitCode: new(3)},
	}
	awaited, err := mesh.AwaitProcess(ctx, id, spawned.PID)
	if err != nil {
		return err
	}
	if err := mesh.Kill(ctx, contract.KillRequest{EnvironmentID: id, PID: spawned.PID}); err != nil {
		return err
	}
	status, err := mesh.Process(ctx, id, spawned.PID)
	if err != nil {
		return err
	}
	list, err := mesh.Processes(ctx, id)
	if err != nil {
		return err
	}
	if err := checkOutput(); err != nil {
		return err
	}
	return expect(reflect.DeepEqual(append(list, awaited, status), []contract.Process{want, want, want}),
		"the list is %+v, the wait gave %+v, and the status after a kill is %+v", list, awaited, status)
}
