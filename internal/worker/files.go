package worker

import (
	"bytes"
	"context"
	"errors"
	"io"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/state"
	"github.com/agentmesh/agentmesh/internal/store/objects"
	"github.com/agentmesh/agentmesh/internal/util/jsonx"
	"github.com/agentmesh/agentmesh/providers"
)

func (w *Worker) read(ctx context.Context, sandboxID string, request contract.ReadRequest) (contract.ReadReply, error) {
	content, err := w.provider.(providers.FileSystem).ReadFile(ctx, sandboxID, request.Path)
	if err != nil {
		return contract.ReadReply{}, err
	}
	return request.Reply(content)
}

func (w *Worker) write(ctx context.Context, sandboxID string, request contract.WriteRequest) (contract.Empty, error) {
	content, err := request.Bytes()
	if err != nil {
		return contract.Empty{}, err
	}
	return contract.Empty{}, w.provider.(providers.FileSystem).WriteFile(ctx, sandboxID, request.Path, content)
}

func (w *Worker) readExact(ctx context.Context, sandboxID string, request contract.ExactReadRequest) (reply contract.ReadReply, _ error) {
	info, file, err := w.provider.(providers.Transferrer).DownloadFile(ctx, sandboxID, request.Path)
	if err != nil {
		return reply, err
	}
	defer file.Close()
	switch {
	case info.Folder:
		return reply, contract.Errorf(contract.InvalidArgument, "path is a folder; download it over HTTP").WithField("path")
	case info.Bytes > request.MaxBytes:
		return reply, errPastMaxBytes(request.MaxBytes)
	case info.Bytes > contract.MaxBulkBytes:
		return reply, contract.Errorf(contract.TooLarge, "the file is larger than %d KiB; download it over HTTP", contract.MaxBulkBytes>>10).WithField("path")
	}
	content, err := io.ReadAll(io.LimitReader(file, contract.MaxBulkBytes))
	if err != nil {
		return reply, err
	}
	return contract.ReadRequest{Encoding: contract.Base64}.Reply(content)
}

func errPastMaxBytes(limit int64) error {
	return contract.Errorf(contract.TooLarge, "it is larger than the limit of %d bytes", limit).WithField("maxBytes")
}

func (w *Worker) writeExact(ctx context.Context, sandboxID string, request contract.ExactWriteRequest) (contract.Empty, error) {
	content, err := request.Bytes()
	if err != nil {
		return contract.Empty{}, err
	}
	upload := contract.Upload{Path: request.Path, Mode: &request.Mode}
	return contract.Empty{}, w.provider.(providers.Transferrer).UploadFile(ctx, sandboxID, upload, bytes.NewReader(content))
}

// transferring makes a method that moves a file between a sandbox and the object store.
func (w *Worker) transferring(move func(ctx context.Context, sandboxID string, transfer *state.Transfer) error) method {
	return method{lasting: true, handle: func(ctx context.Context, env state.Environment, data []byte) ([]byte, error) {
		var transfer state.Transfer
		if err := jsonx.Unmarshal(data, &transfer); err != nil {
			return nil, err
		}
		err := w.calls.do(ctx, "transfer", contract.MaxTransferTime, func(ctx context.Context) error { return move(ctx, env.Attempt.SandboxID, &transfer) })
		if err != nil {
			return nil, w.explain(ctx, env, err, errCallFailed)
		}
		return jsonx.Marshal(transfer)
	}}
}

func (w *Worker) upload(ctx context.Context, sandboxID string, transfer *state.Transfer) error {
	return w.provider.(providers.Transferrer).UploadFile(ctx, sandboxID, transfer.Upload, w.store.Transfers.Open(ctx, transfer.Object))
}

func (w *Worker) download(ctx context.Context, sandboxID string, transfer *state.Transfer) error {
	info, file, err := w.provider.(providers.Transferrer).DownloadFile(ctx, sandboxID, transfer.Upload.Path)
	if err != nil {
		return err
	}
	defer file.Close()
	if info.Bytes <= transfer.MaxBytes {
		transfer.Object, err = w.store.Transfers.Put(ctx, transfer.Object.Owner, file, transfer.MaxBytes)
	}
	if info.Bytes > transfer.MaxBytes || errors.Is(err, objects.ErrTooLarge) {
		return errPastMaxBytes(transfer.MaxBytes)
	}
	info.Bytes = transfer.Object.Bytes
	transfer.Info = info
	return err
}
