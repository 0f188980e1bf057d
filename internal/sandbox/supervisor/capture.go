package supervisor

import "github.com/agentmesh/agentmesh/contract"

// capture keeps the beginning of each stream of an exec.
type capture struct {
	stdout, stderr []byte
}

// captureLimit is past what a reply holds by a whole character, so that the cut is made, and noticed, later.
const captureLimit = contract.MaxBulkBytes + 4

func (c *capture) write(kind byte, data []byte) error {
	stream := &c.stdout
	if kind == frameStderr {
		stream = &c.stderr
	}
	*stream = append(*stream, data[:min(len(data), captureLimit-len(*stream))]...)
	return nil
}

func (*capture) hurry() {}
