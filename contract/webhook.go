package contract

import "time"

// PutWebhookRequest is the data of webhook.put, which stores or replaces a webhook. It is safe to repeat.
type PutWebhookRequest struct {
	Name string `json:"name" is:"required,id"`
	// URL is where each event is sent by POST. Its address must be public, unless the mesh's operator allows it.
	URL string `json:"url" is:"required,min=1,max=2048"`
	// Types are the types of the lifecycle events to send. Without them, all are sent.
	Types []string `json:"types,omitzero" is:"set"`
	// Secret is "whsec_" and 24 to 64 bytes in base64. Without it a new webhook gets a random one, and an existing one keeps its own.
	Secret string `json:"secret,omitzero" is:"min=1"`
}

// PutWebhookReply answers webhook.put.
type PutWebhookReply struct {
	Name string `json:"name"`
	// Secret is what a receiver checks signatures with.
	Secret string `json:"secret"`
}

// Webhook is a URL to which a tenant's lifecycle events are sent.
type Webhook struct {
	Name      string    `json:"name"`
	URL       string    `json:"url"`
	Types     []string  `json:"types,omitzero"`
	UpdatedAt time.Time `json:"updatedAt"`
}

// ListWebhooksReply answers webhook.list, with all of a tenant's webhooks by name.
type ListWebhooksReply struct {
	Webhooks []Webhook `json:"webhooks"`
}

// DeleteWebhookRequest is the data of webhook.delete. A name that is not stored is no error.
type DeleteWebhookRequest struct {
	Name string `json:"name" is:"required,id"`
}

// DeliveryStatus is a stage in a delivery's life.
type DeliveryStatus string

// The statuses of a delivery.
const (
	// DeliveryPending means that it will be tried, for the first time or again.
	DeliveryPending DeliveryStatus = "pending"
	// DeliveryDelivered means that the receiver has answered with a 2xx status.
	DeliveryDelivered DeliveryStatus = "delivered"
	// DeliveryFailed means that the mesh has given up.
	DeliveryFailed DeliveryStatus = "failed"
)

// Delivery is one event on its way to one webhook. It answers webhook.redeliver.
type Delivery struct {
	// ID is the header webhook-id of every attempt.
	ID            string         `json:"id"`
	EventID       string         `json:"eventId"`
	Type          string         `json:"type"`
	Status        DeliveryStatus `json:"status"`
	Attempts      int            `json:"attempts"`
	CreatedAt     time.Time      `json:"createdAt"`
	LastAttemptAt time.Time      `json:"lastAttemptAt,omitzero"`
	NextAttemptAt time.Time      `json:"nextAttemptAt,omitzero"`
	// ResponseStatus is the HTTP status of the last attempt, if it got one.
	ResponseStatus int `json:"responseStatus,omitzero"`
	// Error says why the last attempt failed.
	Error string `json:"error,omitzero"`
}

// ListDeliveriesRequest is the data of webhook.deliveries.
type ListDeliveriesRequest struct {
	Name   string         `json:"name" is:"required,id"`
	Status DeliveryStatus `json:"status,omitzero" is:"oneof=pending|delivered|failed"`
	Limit  int            `json:"limit,omitzero" is:"min=1"`
	Cursor string         `json:"cursor,omitzero"`
}

// ListDeliveriesReply is a page of deliveries, in the order of their last changes. Only a missing NextCursor ends the list.
type ListDeliveriesReply struct {
	Deliveries []Delivery `json:"deliveries"`
	NextCursor string     `json:"nextCursor,omitzero"`
}

// RedeliverRequest is the data of webhook.redeliver.
type RedeliverRequest struct {
	Name string `json:"name" is:"required,id"`
	// ID is the delivery's.
	ID string `json:"id" is:"required,id"`
}
