package shellvolume

import (
	"bytes"
	"compress/gzip"
	"context"
	"crypto/rand"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"slices"
	"strconv"
	"time"
	"unicode/utf8"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/util/shellword"
	"github.com/agentmesh/agentmesh/providers"
	"github.com/agentmesh/agentmesh/providers/internal/shellcall"
)

const (
	// maxInlineInput keeps a command with its variables below 64 KiB, which is all that some vendors take.
	maxInlineInput = 24 << 10
	// maxInlineOutput, in base64, fits in the output that every executor keeps.
	maxInlineOutput = contract.MaxBulkBytes * 5 / 8

	commandTimeout = time.Minute
	// transferTimeout bounds a call with its upload, and a download with the time that its reader takes.
	transferTimeout = 10 * time.Minute
	discardTimeout  = 10 * time.Second

	// hold is the step that takes the lock on the files. It gives up before its command would time out.
	hold = "hold 45"
)

// sandbox is one instance, with its layout.
type sandbox struct {
	volume   *Volume
	instance providers.Instance
	*layout
}

// open surveys a sandbox, unless its layout is known.
func (v *Volume) open(ctx context.Context, instance providers.Instance) (sandbox, error) {
	known, ok := v.layouts.Get(instance.SandboxID)
	if ok {
		return sandbox{v, instance, known}, nil
	}
	got, err := sandbox{v, instance, &layout{}}.call(ctx, nil, `survey "`+v.config.Workspace+`"`)
	if err != nil {
		return sandbox{}, err
	}
	surveyed, err := parseLayout(string(got.out), v.config)
	if err != nil {
		return sandbox{}, err
	}
	v.layouts.Put(instance.SandboxID, surveyed)
	return sandbox{v, instance, surveyed}, nil
}

// load returns the commands that define the script's variables and functions.
func (s sandbox) load() string {
	mine := "-uid " + s.uid
	if s.uid == "0" {
		mine = "-true"
	}
	return fmt.Sprintf(`_volume=%s _mine=%s _inline=%d; eval "$AGENTMESH_VOLUME"`,
		shellword.Quote(s.staging), shellword.Quote(mine), maxInlineOutput)
}

// reply is what one call printed.
type reply struct {
	out []byte
	// rest is the size of the output that did not fit, and is in a staged file.
	rest int64
}

// call runs steps, all of which can be repeated, unless a later instance has begun. The payload is compressed.
func (s sandbox) call(ctx context.Context, payload []byte, steps ...string) (reply, error) {
	ctx, cancel := context.WithTimeout(ctx, transferTimeout)
	defer cancel()
	return persist(ctx, func() (reply, error) {
		env, err := s.send(ctx, payload)
		if err != nil {
			return reply{}, err
		}
		return s.run(ctx, env, steps...)
	})
}

// persist makes a call through throttles, and through a single fault. A scan or a restore is too much work to start again for either.
func persist[Reply any](ctx context.Context, call func() (Reply, error)) (Reply, error) {
	return shellcall.ThroughThrottle(ctx, func() (Reply, error) { return shellcall.Resend(ctx, call) })
}

func inline(payload []byte) map[string]string {
	return map[string]string{"AGENTMESH_PAYLOAD": base64.StdEncoding.EncodeToString(payload)}
}

// send takes a payload to the sandbox, and returns the variables that tell a call where it is.
// It may hold secrets, so it is never on a command line of the volume's.
func (s sandbox) send(ctx context.Context, payload []byte) (map[string]string, error) {
	config, name := s.volume.config, "agentmesh-"+rand.Text()
	switch {
	case len(payload) <= maxInlineInput:
		return inline(payload), nil
	case config.Upload == nil:
		for offset := 0; offset < len(payload); offset += maxInlineInput {
			part := payload[offset:min(offset+maxInlineInput, len(payload))]
			if _, err := s.run(ctx, inline(part), shellcall.Step("receive", name, offset)); err != nil {
				return nil, err
			}
		}
		return map[string]string{"AGENTMESH_UPLOAD": s.staging + "/" + name}, nil
	}
	file := config.UploadDir + "/" + name
	env := map[string]string{"AGENTMESH_UPLOAD": s.uploads + "/" + name}
	if config.UploadsText {
		env["AGENTMESH_AS_TEXT"], payload = "true", base64.StdEncoding.AppendEncode(nil, payload)
	}
	return env, shellcall.OfUpload(config.Upload(ctx, s.instance.SandboxID, file, payload))
}

func (s sandbox) run(ctx context.Context, env map[string]string, steps ...string) (r reply, _ error) {
	env["AGENTMESH_VOLUME"] = library
	script := shellcall.Script(s.load(), slices.Concat([]string{shellcall.Fence(s.instance)}, steps)...)
	if !utf8.ValidString(script) { // It has a file's name, whose bytes a vendor's JSON would not keep.
		script = `eval "$(echo ` + base64.StdEncoding.EncodeToString([]byte(script)) + ` | base64 -d)"`
	}
	command := providers.Command{Script: script, Env: env, Timeout: contract.ToMillis(commandTimeout)}
	ran, err := s.volume.executor.Exec(ctx, s.instance.SandboxID, command)
	if err != nil {
		return reply{}, err
	}
	err = shellcall.Parse(ran.Stdout+"\n"+ran.Stderr, func(word, rest string) (err error) {
		switch word {
		case "@out":
			r.out, err = base64.StdEncoding.DecodeString(rest)
		case "@rest":
			r.rest, err = strconv.ParseInt(rest, 10, 64)
		case "@moved":
			s.volume.layouts.Forget(s.instance.SandboxID)
		}
		return err
	})
	return r, err
}

// discard removes something that was staged. If that fails, a later scan removes it.
func (s sandbox) discard(ctx context.Context, name string) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), discardTimeout)
	defer cancel()
	_, _ = s.run(ctx, map[string]string{}, shellcall.Step("discard", name))
}

// fetch takes the lock and runs steps, and returns what the last of them prints. The caller must close that,
// and can rely on it only after reading to its end, where a checksum is verified.
func (s sandbox) fetch(ctx context.Context, payload []byte, steps ...string) (io.ReadCloser, error) {
	name, last := rand.Text(), len(steps)-1
	got, err := s.call(ctx, payload, slices.Concat([]string{hold}, steps[:last], []string{"deliver " + name + " " + steps[last]})...)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, transferTimeout)
	rest := &stagedFile{ctx: ctx, cancel: cancel, box: s, name: name, size: got.rest}
	content, err := gzip.NewReader(io.MultiReader(bytes.NewReader(got.out), rest))
	if err != nil {
		return nil, errors.Join(fmt.Errorf("the sandbox's reply is damaged: %w", err), rest.Close())
	}
	return struct {
		io.Reader
		io.Closer
	}{content, rest}, nil
}

// stagedFile reads a staged file of a known size. Close removes it.
type stagedFile struct {
	ctx          context.Context
	cancel       context.CancelFunc
	box          sandbox
	name         string
	offset, size int64
	// source is the download, or the latest part that a command printed.
	source io.ReadCloser
}

func (f *stagedFile) Read(into []byte) (int, error) {
	if f.offset >= f.size {
		return 0, io.EOF
	}
	fresh := f.source == nil
	if fresh {
		source, err := f.next()
		if err != nil {
			return 0, err
		}
		f.source = source
	}
	count, err := f.source.Read(into)
	f.offset += int64(count)
	if err == nil {
		return count, nil
	}
	if fresh && count == 0 {
		return 0, fmt.Errorf("the sandbox's output is cut short: %.200s", err.Error())
	}
	f.source.Close()
	f.source = nil
	return count, nil
}

// next returns what follows the offset. Commands fetch that if there is no download, or after it has broken off.
func (f *stagedFile) next() (io.ReadCloser, error) {
	file := f.box.staging + "/" + f.name
	if download := f.box.volume.config.Download; download != nil && f.offset == 0 {
		return persist(f.ctx, func() (io.ReadCloser, error) { return download(f.ctx, f.box.instance.SandboxID, file) })
	}
	got, err := f.box.call(f.ctx, nil, shellcall.Step("emit", "out", file, f.offset, maxInlineOutput))
	return io.NopCloser(bytes.NewReader(got.out)), err
}

func (f *stagedFile) Close() error {
	defer f.cancel()
	if f.source != nil {
		f.source.Close()
	}
	if f.size > 0 {
		f.box.discard(f.ctx, f.name)
	}
	return nil
}

// compress returns a payload.
func compress(data []byte) []byte {
	var payload bytes.Buffer
	writer, _ := gzip.NewWriterLevel(&payload, gzip.BestSpeed) // The level is valid, and writes to a buffer cannot fail.
	_, _ = writer.Write(data)
	_ = writer.Close()
	return payload.Bytes()
}
