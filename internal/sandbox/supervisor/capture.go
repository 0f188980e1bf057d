package supervisor

import "github.com/agentmesh/agentmesh/contract"

// capture keeps the beginning of each stream of an exec.
type capture struct {
	stdout, stderr []byte
}

// captureLimit exceeds what a reply holds by one whole character, so that [contract.ExecReply.Fit] sees that
// there was more, cuts between characters and marks the reply as truncated.
const captureLimit = contract.MaxBulkBytes + 4

func (c *capture) write(kind byte, data []byte) error {
	stream := &c.stdout
	if kind == frameStderr {
		stream = &c.stderr
	}
	*stream = append(*stream, data[:min(len(data), captureLimit-len(*stream))]...)
	return nil
}

func (*capture) stopBlocking() {}

func (*capture) warn([]byte) {}
