package client

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"iter"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/events"
)

// processes holds Client's methods for exact environments and their processes.
type processes struct{ caller *caller }

// CreateExact returns a running environment for exact processes, or an admitted one if request.Wait is false.
func (c *processes) CreateExact(ctx context.Context, request contract.CreateExactRequest) (contract.CreateReply, error) {
	wait := request.Wait == nil || *request.Wait
	request.Wait = new(false)
	if request.Input.Metadata == nil {
		request.Input.Metadata = json.RawMessage("{}")
	}
	reply, err := call[contract.CreateReply](ctx, c.caller, events.ExactCreate, request)
	if err == nil && wait && reply.Environment.Status != contract.EnvironmentRunning {
		reply.Environment, err = awaitRunning(ctx, c.caller, reply.Environment.ID)
	}
	return reply, err
}

// ExactEnvironment returns an exact environment, or nil unless it is live.
func (c *processes) ExactEnvironment(ctx context.Context, id string) (*contract.Environment, error) {
	reply, err := call[contract.ExactReply](ctx, c.caller, events.ExactGet, contract.EnvironmentRequest{EnvironmentID: id})
	return reply.Environment, err
}

// ExactEnvironments yields the live exact environments that match, oldest first.
func (c *processes) ExactEnvironments(ctx context.Context, filter contract.ListExactRequest) iter.Seq2[contract.Environment, error] {
	return paged(filter.Cursor, func(cursor string) ([]contract.Environment, string, error) {
		request := filter
		request.Cursor = cursor
		reply, err := call[contract.ListEnvironmentsReply](ctx, c.caller, events.ExactList, request)
		return reply.Environments, reply.NextCursor, err
	})
}

// ReadExactFile returns a whole file, or refuses one that is larger than maxBytes or contract.MaxBulkBytes.
func (c *processes) ReadExactFile(ctx context.Context, id, path string, maxBytes int64) ([]byte, error) {
	request := contract.ExactReadRequest{EnvironmentID: id, Path: path, MaxBytes: maxBytes}
	reply, err := call[contract.ReadReply](ctx, c.caller, events.ExactRead, request)
	if err != nil {
		return nil, err
	}
	return base64.StdEncoding.DecodeString(reply.Content)
}

// WriteExactFile writes a file of up to contract.MaxBulkBytes, with any missing directories.
func (c *processes) WriteExactFile(ctx context.Context, id, path string, content []byte, mode int) error {
	request := contract.ExactWriteRequest{
		EnvironmentID: id, Path: path, Content: base64.StdEncoding.EncodeToString(content), Mode: mode,
	}
	return c.caller.do(ctx, events.ExactWrite, request)
}

// Spawn starts a program in an exact environment. Without an OperationID it makes one up, so that its own
// retries are safe. If ctx ends first, it kills whatever it may have started.
func (c *processes) Spawn(ctx context.Context, request contract.SpawnRequest) (contract.Process, error) {
	request.OperationID = cmp.Or(request.OperationID, rand.Text())
	process, err := call[contract.Process](ctx, c.caller, events.ProcessSpawn, request)
	if err != nil && ctx.Err() != nil {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), pollWait)
		defer cancel()
		kill := contract.KillRequest{EnvironmentID: request.EnvironmentID, OperationID: request.OperationID}
		if failed := c.Kill(ctx, kill); failed != nil {
			err = fmt.Errorf("%w, and the process may be running: %w", err, failed)
		}
	}
	return process, err
}

// Processes lists an exact environment's processes, ended ones too.
func (c *processes) Processes(ctx context.Context, id string) ([]contract.Process, error) {
	reply, err := call[contract.ListProcessesReply](ctx, c.caller, events.ProcessList, contract.EnvironmentRequest{EnvironmentID: id})
	return reply.Processes, err
}

// Process returns a process's status.
func (c *processes) Process(ctx context.Context, id string, pid int) (contract.Process, error) {
	return call[contract.Process](ctx, c.caller, events.ProcessGet, contract.GetProcessRequest{EnvironmentID: id, PID: pid})
}

// AwaitProcess returns a process's status once it has ended.
func (c *processes) AwaitProcess(ctx context.Context, id string, pid int) (contract.Process, error) {
	request := contract.GetProcessRequest{EnvironmentID: id, PID: pid, Wait: contract.ToMillis(pollWait)}
	for {
		process, err := call[contract.Process](ctx, c.caller, events.ProcessGet, request)
		if err != nil || !process.Running {
			return process, err
		}
	}
}

// Output yields one of a process's streams, from its start until the exit. An error is its last item.
func (c *processes) Output(ctx context.Context, id string, pid int, stream contract.Stream) iter.Seq2[string, error] {
	return func(yield func(string, error) bool) {
		request := contract.OutputRequest{EnvironmentID: id, PID: pid, Stream: stream, Wait: contract.ToMillis(pollWait)}
		for {
			reply, err := call[contract.OutputReply](ctx, c.caller, events.ProcessOutput, request)
			if err != nil {
				yield(reply.Data, err)
				return
			}
			if reply.Data != "" && !yield(reply.Data, nil) {
				return
			}
			if reply.Done {
				return
			}
			request.Offset = reply.Offset
		}
	}
}

// Kill ends a process and all that it started. It is harmless after the exit.
func (c *processes) Kill(ctx context.Context, request contract.KillRequest) error {
	return c.caller.do(ctx, events.ProcessKill, request)
}
