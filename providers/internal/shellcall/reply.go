package shellcall

import (
	"errors"
	"fmt"
	"net/http"
	"strings"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/providers"
	"github.com/agentmesh/agentmesh/providers/internal/rest"
)

// Parse calls read for each line of a reply that begins with "@", with its first word and the rest. It skips the other lines,
// which come from the sandbox's start-up files or a failed program. It returns an error unless the call ran to its end.
func Parse(output string, read func(word, rest string) error) error {
	var complaint string
	for line := range strings.SplitSeq(output, "\n") {
		word, rest, _ := strings.Cut(line, " ")
		switch {
		case word == "@done":
			return nil
		case word == "@refused":
			return Refusal(rest)
		case strings.HasPrefix(word, "@"):
			if err := read(word, rest); err != nil {
				return fmt.Errorf("the sandbox's reply is damaged: %w", err)
			}
		case word != "":
			complaint = line
		}
	}
	return fmt.Errorf("the sandbox did not finish the call: %.200q", complaint)
}

// OfUpload classes the error of an upload through a vendor's file API.
func OfUpload(err error) error {
	failed, ok := errors.AsType[*rest.StatusError](err)
	if ok && (failed.Status == http.StatusInsufficientStorage || SaysDiskFull(string(failed.Body))) {
		return Refusal("full")
	}
	return err
}

// SaysDiskFull reports whether a program's complaint is about a lack of space or quota.
func SaysDiskFull(complaint string) bool {
	complaint = strings.ToLower(complaint)
	return strings.Contains(complaint, "no space left on device") || strings.Contains(complaint, "disk quota exceeded")
}

// Refusal returns the error for what follows "@refused" in a reply.
func Refusal(text string) error {
	invalid := func(field, message string) error {
		return contract.Errorf(contract.InvalidArgument, "%s %s", field, message).WithField(field)
	}
	kind, detail, _ := strings.Cut(text, " ")
	switch kind {
	case "unknown":
		return providers.ErrNoProcess
	case "lacks":
		return contract.Errorf(contract.ProviderFailed,
			"the sandbox lacks %.64s; choose a template or image with sh, GNU coreutils, grep and setsid", detail)
	case "superseded":
		return ErrSuperseded
	case "needs":
		return contract.Errorf(contract.ProviderFailed,
			"the sandbox lacks %.64s, which snapshots need; choose a template or image that has it", detail)
	case "denied":
		return contract.Errorf(contract.FailedPrecondition,
			"a folder of the workspace belongs to another user, so the files are only partly restored; give it to the sandbox's user")
	case "nofolder":
		return contract.Errorf(contract.NotFound, "there is no such folder in the workspace").WithField("path")
	case "notfolder":
		return invalid("path", "is not a folder")
	case "deaf":
		return contract.Errorf(contract.FailedPrecondition, "the process was started without input")
	case "missing":
		return rest.NoSuchFile()
	case "outside":
		return rest.OutsideWorkspace(contract.Prefix(detail, len("path")))
	case "full":
		return contract.DiskFull("the sandbox's disk")
	case "changed":
		return contract.Errorf(contract.FailedPrecondition,
			"the file shrank or was replaced while it was read; try again").WithField("path")
	case "escapes":
		return contract.Errorf(contract.InvalidArgument,
			"an entry of the archive leads outside the folder, through a symbolic link")
	case "unlinkable":
		return contract.Errorf(contract.InvalidArgument, "a hard link in the archive names no file in the folder")
	case "cwd":
		return invalid("cwd", "is not a directory in the workspace")
	case "irregular":
		return invalid("path", "is not a regular file")
	case "forbidden":
		return invalid("path", "cannot be opened; check its directories and permissions")
	}
	return fmt.Errorf("the sandbox's reply is damaged: %.64q", text)
}
