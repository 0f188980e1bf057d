package model

import (
	"errors"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/testutil/testkit"
	"github.com/agentmesh/agentmesh/kv"
)

var queuedAt = time.Date(2026, 1, 1, 0, 0, 0, 0, time.UTC)

func TestDeliveryIsTriedFromASecondOnUntilThreeDaysHavePassed(t *testing.T) {
	for _, jitter := range []float64{0, 0.999} {
		var d Delivery
		var pauses []time.Duration
		now := queuedAt
		d.Queue(now)
		for d.About.Status == contract.DeliveryPending {
			pauses = append(pauses, d.About.NextAttemptAt.Sub(now))
			now = d.About.NextAttemptAt
			testkit.Must(t, d.Record(Attempt{Began: now, Problem: "down"}, now, jitter))
		}
		testkit.Equal(t, "the end", fmt.Sprint(d.About.Status, " ", now.Sub(queuedAt), " ", d.About.Error), "failed 72h0m0s down")
		if pauses[0] != 0 || pauses[1] < time.Second || pauses[2] < 2*time.Second || pauses[2] > 2500*time.Millisecond ||
			slices.Max(pauses) > 75*time.Minute || len(pauses) > 85 {
			t.Errorf("the pauses are %v", pauses)
		}

		d.Queue(now)
		testkit.Must(t, d.Record(Attempt{Began: now, Problem: "down"}, now, 0))
		testkit.Equal(t, "the pause after a redelivery", d.About.NextAttemptAt.Sub(now), time.Second)
	}
}

func TestRetryAfterLengthensAPauseUpToAnHour(t *testing.T) {
	for asked, want := range map[time.Duration]time.Duration{0: time.Second, time.Minute: time.Minute, 9 * time.Hour: time.Hour} {
		var d Delivery
		d.Queue(queuedAt)
		testkit.Must(t, d.Record(Attempt{Began: queuedAt, Problem: "busy", RetryAfter: asked}, queuedAt, 0))
		testkit.Equal(t, "the pause", d.About.NextAttemptAt.Sub(queuedAt), want)
	}
}

func TestAReplacedSecretSignsForADay(t *testing.T) {
	var hook Webhook
	request := contract.PutWebhookRequest{Name: "n", URL: "u", Types: []string{"b", "a"}, Secret: "old"}
	testkit.Must(t, hook.Replace(request, queuedAt))
	request.Secret = "new"
	testkit.Must(t, hook.Replace(request, queuedAt))
	for _, repeat := range []contract.PutWebhookRequest{request, {Name: "n", URL: "u", Types: []string{"a", "b"}}} {
		testkit.Equal(t, "a repeat is unchanged", errors.Is(hook.Replace(repeat, queuedAt.Add(time.Hour)), kv.ErrUnchanged), true)
	}
	testkit.Equal(t, "within the day", hook.Secrets(queuedAt.Add(23*time.Hour)), []string{"new", "old"})
	testkit.Equal(t, "after it", hook.Secrets(queuedAt.Add(24*time.Hour)), []string{"new"})
}
