package contract

// Queue counts a tenant's jobs of one kind for one provider.
type Queue struct {
	Provider string `json:"provider"`
	// Kind is "env", for creates, extensions and destroys, or "turn".
	Kind string `json:"kind"`
	// Waiting jobs have not reached a worker. A turn that waits for its session is not yet a job.
	Waiting int `json:"waiting"`
	Active  int `json:"active"`
}

// ListQueuesReply answers queue.list. It leaves out the queues that are empty.
type ListQueuesReply struct {
	Queues []Queue `json:"queues"`
}
