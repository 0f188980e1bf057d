package spool

import (
	"encoding/base64"
	"fmt"

	"github.com/agentmesh/agentmesh/providers"
	"github.com/agentmesh/agentmesh/providers/internal/shellcall"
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

func parseReply(output string) (r reply, _ error) {
	err := shellcall.Parse(output, func(word, rest string) (err error) {
		switch word {
		case "@out":
			r.stdout, err = base64.StdEncoding.DecodeString(rest)
		case "@err":
			r.stderr, err = base64.StdEncoding.DecodeString(rest)
		case "@exit":
			r.end, err = parseEnd(rest)
		}
		return err
	})
	if err != nil {
		return reply{}, err
	}
	return r, nil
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
