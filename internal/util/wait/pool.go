package wait

import "sync"

// Pool owns a bounded number of goroutines. Unlike a WaitGroup it may be given
// tasks while it closes, as happens in a subscription's callback.
type Pool struct {
	slots chan struct{}

	mu     sync.Mutex
	closed bool
	tasks  sync.WaitGroup
}

// NewPool returns a pool that runs up to size tasks at once.
func NewPool(size int) *Pool { return &Pool{slots: make(chan struct{}, size)} }

// TryGo starts a task if a slot is free, and reports whether it did.
func (p *Pool) TryGo(task func()) bool {
	select {
	case p.slots <- struct{}{}:
		return p.start(task)
	default:
		return false
	}
}

func (p *Pool) start(task func()) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.closed {
		<-p.slots
		return false
	}
	p.tasks.Go(func() {
		defer func() { <-p.slots }()
		task()
	})
	return true
}

// Close refuses further tasks and waits for those that run.
func (p *Pool) Close() {
	p.mu.Lock()
	p.closed = true
	p.mu.Unlock()
	p.tasks.Wait()
}
