package supervisor

import (
	"time"

	"github.com/agentmesh/agentmesh/contract"
)

// askedSize is the size that a viewer has last set. A terminal has the latest of those whose viewers are still there.
type askedSize struct {
	cols, rows int
	// number rises with each size that is set in a terminal. It is 0 if the viewer has set none.
	number int
}

// askSize gives the terminal a size on behalf of a connection. A nil one stands for the callers that name no connection,
// and never leaves. The caller holds the lock.
func (t *terminal) askSize(c *connection, cols, rows int) error {
	t.sizesAsked++
	asked := askedSize{cols, rows, t.sizesAsked}
	if c == nil {
		t.unownedSize = asked
	} else {
		c.size, c.heardAt = asked, time.Now()
	}
	return t.fit()
}

// fit gives the terminal the latest size of a viewer that is still there, and tells all viewers of a change. Without such a
// viewer the size stays. The caller holds the lock, and calls fit whenever a viewer may have come or gone.
func (t *terminal) fit() error {
	if t.refit != nil {
		t.refit.Stop()
	}
	if !t.ref.IsRunning {
		return nil
	}
	size, patience := t.unownedSize, time.Duration(0)
	for _, c := range t.connections {
		if left := c.patience(); left > 0 && c.size.number > size.number {
			size, patience = c.size, left
		}
	}
	if patience > 0 { // Nothing else tells of a viewer that goes without detaching.
		t.refit = time.AfterFunc(patience, func() {
			t.Lock()
			defer t.Unlock()
			_ = t.fit() // It fails only for a terminal that is ending.
		})
	}
	if size.number == 0 || (size.cols == t.ref.Cols && size.rows == t.ref.Rows) {
		return nil
	}
	t.ref.Cols, t.ref.Rows = size.cols, size.rows
	t.add(contract.TerminalFrame{Type: contract.FrameResize, Cols: size.cols, Rows: size.rows})
	return t.setSize()
}

// patience returns for how long the connection's viewer is certain to count as there. It is not positive for one that has gone.
func (c *connection) patience() time.Duration {
	switch {
	case c.detached:
		return 0
	case c.polls > 0:
		return stalledReaderTimeout
	default:
		return stalledReaderTimeout - time.Since(c.heardAt)
	}
}
