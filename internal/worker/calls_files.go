package worker

import (
	"bytes"
	"context"
	"errors"
	"io"
	"io/fs"
	"path"
	"slices"
	"strings"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/model"
	"github.com/agentmesh/agentmesh/internal/natsx/workercall"
	"github.com/agentmesh/agentmesh/internal/store/objects"
	"github.com/agentmesh/agentmesh/internal/util/jsonx"
	"github.com/agentmesh/agentmesh/providers"
)

// files answers the calls that read and write files. Small files travel in the call itself, and large ones through the store.
type files struct{ *worker }

func (f files) read(ctx context.Context, sandboxID string, request contract.ReadRequest) (contract.ReadReply, error) {
	content, err := f.sandboxes.provider.(providers.FileSystem).ReadFile(ctx, sandboxID, request.Path)
	if err != nil {
		return contract.ReadReply{}, err
	}
	return request.Reply(content)
}

func (f files) write(ctx context.Context, sandboxID string, request contract.WriteRequest) (contract.Empty, error) {
	content, err := request.Bytes()
	if err != nil {
		return contract.Empty{}, err
	}
	return contract.Empty{}, f.sandboxes.provider.(providers.FileSystem).WriteFile(ctx, sandboxID, request.Path, content)
}

// list gives as many of a folder's entries as fit in a reply.
func (f files) list(ctx context.Context, sandboxID string, request contract.FilesRequest) (contract.FilesReply, error) {
	found, err := f.sandboxes.provider.(providers.Volume).ListFiles(ctx, providers.Instance{SandboxID: sandboxID}, request.Path)
	slices.SortFunc(found, func(a, b providers.File) int { return strings.Compare(a.Path, b.Path) })
	reply, room := contract.FilesReply{Entries: []contract.FileEntry{}}, contract.MaxPayloadBytes
	for _, file := range found {
		entry := contract.FileEntry{
			Name: contract.Text([]byte(path.Base(file.Path))), Type: contract.TypeFile, Size: file.Size,
			ModifiedAt: contract.FileTime(file.ModTime).UTC(),
		}
		switch file.Mode.Type() {
		case fs.ModeDir:
			entry.Type, entry.Size = contract.TypeDirectory, 0
		case fs.ModeSymlink:
			entry.Type = contract.TypeSymlink
		}
		if room -= len(jsonx.MustMarshal(entry)) + len(","); room < 0 {
			reply.Truncated = true
			break
		}
		reply.Entries = append(reply.Entries, entry)
	}
	return reply, err
}

func (f files) transferrer() providers.Transferrer {
	return f.sandboxes.provider.(providers.Transferrer)
}

func (f files) readExact(ctx context.Context, sandboxID string, request contract.ExactReadRequest) (reply contract.ReadReply, _ error) {
	info, file, err := f.transferrer().DownloadFile(ctx, sandboxID, request.Path)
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
		return reply, contract.Errorf(contract.TooLarge,
			"the file is larger than %d KiB; download it over HTTP", contract.MaxBulkBytes>>10).
			WithField("path")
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

func (f files) writeExact(ctx context.Context, sandboxID string, request contract.ExactWriteRequest) (contract.Empty, error) {
	content, err := request.Bytes()
	if err != nil {
		return contract.Empty{}, err
	}
	upload := contract.Upload{Path: request.Path, Mode: &request.Mode}
	return contract.Empty{}, f.transferrer().UploadFile(ctx, sandboxID, upload, bytes.NewReader(content))
}

// transferMethod makes a method of a function that moves a file between a sandbox and the store.
func (f files) transferMethod(move func(ctx context.Context, sandboxID string, transfer *workercall.Transfer) error) method {
	return method{ownDeadline: true, handle: func(ctx context.Context, env model.Environment, data []byte) ([]byte, error) {
		var transfer workercall.Transfer
		if err := jsonx.Unmarshal(data, &transfer); err != nil {
			return nil, err
		}
		err := f.sandboxes.call(ctx, "transfer", contract.MaxTransferTime, func(ctx context.Context) error {
			return move(ctx, env.Instance.SandboxID, &transfer)
		})
		if err != nil {
			return nil, f.explain(ctx, env, err, errCallFailed)
		}
		return jsonx.Marshal(transfer)
	}}
}

func (f files) upload(ctx context.Context, sandboxID string, transfer *workercall.Transfer) error {
	return f.transferrer().UploadFile(ctx, sandboxID, transfer.Upload, f.db.Transfers.Open(ctx, transfer.Object))
}

func (f files) download(ctx context.Context, sandboxID string, transfer *workercall.Transfer) error {
	info, file, err := f.transferrer().DownloadFile(ctx, sandboxID, transfer.Upload.Path)
	if err != nil {
		return err
	}
	defer file.Close()
	if info.Bytes > transfer.MaxBytes {
		return errPastMaxBytes(transfer.MaxBytes)
	}
	// A folder's size is not known in advance, so the limit is checked again while it is stored.
	transfer.Object, err = f.db.Transfers.Put(ctx, transfer.Object.Owner, file, transfer.MaxBytes)
	if errors.Is(err, objects.ErrTooLarge) {
		return errPastMaxBytes(transfer.MaxBytes)
	}
	info.Bytes = transfer.Object.Bytes
	transfer.Info = info
	return err
}
