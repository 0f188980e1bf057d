package contract

import (
	"strings"
	"time"
)

// UsageDays is the number of days before today for which totals of usage are kept.
const UsageDays = 400

// UsageGrouping says what the groups of a summary are.
type UsageGrouping string

// The groupings.
const (
	// ByDay has a group for each day in UTC. Its key is a date such as 2027-01-31.
	ByDay UsageGrouping = "day"
	// ByModel has a group for each model. Awake seconds belong to none.
	ByModel UsageGrouping = "model"
	// ByEnvironment has a group for each environment. Its key is the environment's id.
	ByEnvironment UsageGrouping = "environment"
	// ByBillingOwner has a group for each billing owner.
	ByBillingOwner UsageGrouping = "billingOwner"
)

// UsageSummaryRequest is the data of usage.summary.
type UsageSummaryRequest struct {
	// From is the first day, as a date in UTC, or the first instant, as an RFC 3339 time. The default is the oldest day that is kept.
	From string `json:"from,omitzero"`
	// To is the last day, which is included, or the instant at which the period ends, which is not. The default is today.
	To string `json:"to,omitzero"`
	// GroupBy is day by default.
	GroupBy UsageGrouping `json:"groupBy,omitzero" is:"oneof=day|model|environment|billingOwner"`
	// Limit is the most groups in a page. The default and the maximum are 1000.
	Limit  int    `json:"limit,omitzero" is:"min=1"`
	Cursor string `json:"cursor,omitzero"`
}

// Check refuses a period that cannot be read, or that ends before it begins.
func (r UsageSummaryRequest) Check() error {
	_, _, err := r.bounds()
	return err
}

// Period returns the instants at which the request's period begins and ends. It begins no earlier than the oldest day that is kept.
func (r UsageSummaryRequest) Period(now time.Time) (from, to time.Time, _ error) {
	from, to, err := r.bounds()
	if err != nil {
		return from, to, Refusal(err)
	}
	today := now.UTC().Truncate(24 * time.Hour)
	if oldest := today.AddDate(0, 0, -UsageDays); from.Before(oldest) {
		from = oldest
	}
	if r.To == "" {
		to = today.AddDate(0, 0, 1)
	}
	if to.Before(from) {
		to = from
	}
	return from, to, nil
}

func (r UsageSummaryRequest) bounds() (from, to time.Time, _ error) {
	from, _, err := parseBound("from", r.From)
	if err != nil {
		return from, to, err
	}
	to, isDate, err := parseBound("to", r.To)
	if err != nil || r.To == "" {
		return from, to, err
	}
	if isDate {
		to = to.AddDate(0, 0, 1)
	}
	if latest := time.Date(9999, time.December, 31, 0, 0, 0, 0, time.UTC); to.After(latest) {
		to = latest // JSON has no later year.
	}
	if r.From != "" && !to.After(from) {
		return from, to, violate("to", "must come after from")
	}
	return from, to, nil
}

// parseBound reads a date or a time, to the millisecond. It returns the zero time for empty text.
func parseBound(field, text string) (at time.Time, isDate bool, _ error) {
	if text == "" {
		return time.Time{}, false, nil
	}
	if at, err := time.Parse(time.DateOnly, text); err == nil {
		return at, true, nil
	}
	// RFC 3339 allows lower case, and a space for the T. Package time does not.
	at, err := time.Parse(time.RFC3339, strings.ToUpper(strings.Replace(text, " ", "T", 1)))
	if err != nil || at.UTC().Year() > 9999 {
		return at, false, violate(field, "must be a date such as 2027-01-31, or a time with its zone such as 2027-01-31T09:00:00Z")
	}
	return at.UTC().Truncate(time.Millisecond), false, nil
}

// UsageTotals is what was spent in a period. Every member is present, also if it is 0.
type UsageTotals struct {
	// Turns counts the turns that began in the period and have ended, whatever their outcome.
	Turns int64 `json:"turns"`
	// ModelCalls counts the calls that went through the gateway.
	ModelCalls int64 `json:"modelCalls"`
	// IncompleteCalls counts the calls whose tokens and cost are missing here, in whole or in part.
	IncompleteCalls          int64 `json:"incompleteCalls"`
	InputTokens              int64 `json:"inputTokens"`
	OutputTokens             int64 `json:"outputTokens"`
	TotalTokens              int64 `json:"totalTokens"`
	CacheReadInputTokens     int64 `json:"cacheReadInputTokens"`
	CacheCreationInputTokens int64 `json:"cacheCreationInputTokens"`
	ReasoningTokens          int64 `json:"reasoningTokens"`
	// Cost is in US dollars, with up to nine decimals.
	Cost float64 `json:"cost"`
	// AwakeSeconds is how long environments had a ready sandbox, with up to three decimals.
	AwakeSeconds float64 `json:"awakeSeconds"`
}

// UsageGroup is the part of a summary that belongs to one day, model, environment or billing owner.
type UsageGroup struct {
	// Key is empty for what has no model, or no billing owner.
	Key string `json:"key"`
	UsageTotals
}

// UsageSummary is the reply to usage.summary. Only a missing NextCursor ends its groups.
type UsageSummary struct {
	// From is the first instant of the period.
	From time.Time `json:"from"`
	// To is the first instant after the period.
	To      time.Time     `json:"to"`
	GroupBy UsageGrouping `json:"groupBy"`
	// Total covers the whole period, and not only this page.
	Total UsageTotals `json:"total"`
	// Groups are in the order of their keys. There is none for a key under which nothing was spent.
	Groups     []UsageGroup `json:"groups"`
	NextCursor string       `json:"nextCursor,omitzero"`
}
