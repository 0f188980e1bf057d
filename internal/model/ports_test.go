package model

import (
	"errors"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/testutil/testkit"
	"github.com/agentmesh/agentmesh/kv"
)

func TestPublicPortClosesWithItsTokensAtItsExpiry(t *testing.T) {
	t.Parallel()
	var ports Ports
	now := time.Unix(1e9, 0)
	testkit.Must(t, ports.Expose(contract.ExposeRequest{Port: 80}, now))
	private, _ := ports.Find(80, now)
	testkit.Must(t, ports.Expose(contract.ExposeRequest{Port: 80, Access: contract.PortPublic, TTL: 1000}, now))
	testkit.Equal(t, "kept", errors.Is(ports.Expose(contract.ExposeRequest{Port: 80, KeepPublic: true}, now), kv.ErrUnchanged), true)
	expiry := now.Add(time.Second)
	testkit.Equal(t, "open", ports.Open(now), []Exposure{{Port: 80, Access: contract.PortPublic, Nonce: private.Nonce, ExpiresAt: expiry}})

	_, open := ports.Find(80, expiry)
	testkit.Equal(t, "open at the expiry", open, false)
	testkit.Must(t, ports.Expose(contract.ExposeRequest{Port: 80, KeepPublic: true}, expiry))
	if again := ports.Exposed; len(again) != 1 || again[0].Access != contract.PortPrivate || again[0].Nonce == private.Nonce {
		t.Errorf("exposed again, it is %+v", again)
	}
}

func TestExposedPortsAreBounded(t *testing.T) {
	t.Parallel()
	var ports Ports
	now := time.Unix(1e9, 0)
	for port := range contract.MaxExposedPorts {
		testkit.Must(t, ports.Expose(contract.ExposeRequest{Port: port + 1}, now))
	}
	testkit.Refused(t, ports.Expose(contract.ExposeRequest{Port: 9000}, now), contract.ResourceExhausted)
	testkit.Must(t, ports.Expose(contract.ExposeRequest{Port: 1, Access: contract.PortPublic}, now))
	testkit.Must(t, ports.Close(2))
	testkit.Must(t, ports.Expose(contract.ExposeRequest{Port: 9000}, now))
}

func TestPublicWakesKeepToTheirRate(t *testing.T) {
	t.Parallel()
	for seed := range uint64(20) {
		var ports Ports
		var wakes []time.Time
		random, now := rand.New(rand.NewPCG(seed, 0)), time.Unix(1e9, 0)
		for range 300 {
			now = now.Add(time.Duration(random.ExpFloat64() * float64(PublicWakeInterval) / 2))
			err := ports.AdmitPublicWake(len(wakes)+1, now)
			if err == nil {
				wakes = append(wakes, now)
				testkit.Equal(t, "a second request for that wake", errors.Is(ports.AdmitPublicWake(len(wakes), now), kv.ErrUnchanged), true)
			} else if now.Sub(wakes[len(wakes)-1]) >= PublicWakeInterval {
				t.Fatalf("seed %d: refused after a whole interval: %v", seed, err)
			}
		}
		for first := range wakes {
			for count, last := range wakes[first:] {
				if allowed := PublicWakeBurst + int(last.Sub(wakes[first])/PublicWakeInterval); count+1 > allowed {
					t.Fatalf("seed %d: %d wakes within %v", seed, count+1, last.Sub(wakes[first]))
				}
			}
		}
	}
}
