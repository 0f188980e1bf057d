package spool

import (
	"encoding/base64"
	"fmt"
	"strings"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/providers"
	"github.com/agentmesh/agentmesh/providers/internal/rest"
)

// reply is what one call printed.
type reply struct {
	stdout, stderr []byte
	// end is set if the process had ended before its output was read.
	end *end
}

// end is an exit, and the size of each stream at that time. What is printed later in the background does not count.
type end struct {
	exit providers.Exit
	size position
}

// parseReply reads the lines that begin with "@". It skips the others,
// which come from the sandbox's start-up files or a failed program.
func parseReply(output string) (r reply, err error) {
	var complaint string
	for line := range strings.SplitSeq(output, "\n") {
		word, rest, _ := strings.Cut(line, " ")
		switch word {
		case "@done":
			return r, nil
		case "@refused":
			return reply{}, refusal(rest)
		case "@out":
			r.stdout, err = base64.StdEncoding.DecodeString(rest)
		case "@err":
			r.stderr, err = base64.StdEncoding.DecodeString(rest)
		case "@exit":
			r.end, err = parseEnd(rest)
		case "":
		default:
			complaint = line
		}
		if err != nil {
			return reply{}, fmt.Errorf("the sandbox's reply is damaged: %w", err)
		}
	}
	return reply{}, fmt.Errorf("the sandbox did not finish the call: %.200q", complaint)
}

func parseEnd(text string) (*end, error) {
	var e end
	var reason string
	if _, err := fmt.Sscan(text+" none", &e.exit.Code, &e.size.stdout, &e.size.stderr, &reason); err != nil {
		return nil, err
	}
	e.exit.Killed, e.exit.TimedOut, e.exit.OutputLost = reason == "killed", reason == "timeout", reason == "lost"
	return &e, nil
}

// saysDiskFull reports whether a program's complaint is about a lack of space or quota.
func saysDiskFull(complaint string) bool {
	complaint = strings.ToLower(complaint)
	return strings.Contains(complaint, "no space left on device") || strings.Contains(complaint, "disk quota exceeded")
}

// refusal returns the error for what follows "@refused" in a reply.
func refusal(text string) error {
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
