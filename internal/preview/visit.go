package preview

import (
	"context"
	"errors"
	"net/http"
	"sync/atomic"
	"time"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/model"
	"github.com/agentmesh/agentmesh/internal/natsx/workercall"
	"github.com/agentmesh/agentmesh/internal/store"
	"github.com/agentmesh/agentmesh/internal/util/wait"
	"github.com/agentmesh/agentmesh/providers"
)

// A request waits for a wake and for a service that is starting. A person soon gets a page instead, which says so and reloads itself.
const (
	programPatience = time.Minute
	personPatience  = 2 * time.Second
)

// passiveHeader marks a request that only looks, as those of a notice's page do.
const passiveHeader = "Agentmesh-Passive"

// visit is one request to a preview.
type visit struct {
	server  *Server
	request *http.Request
	at      address
	// origin is the preview's, as the viewer has named it.
	origin string

	// These are set by authorize. The token is empty for a viewer of a public port who has none.
	ports    model.Ports
	exposure model.Exposure
	token    string

	// env is the environment as the last try found it.
	env model.Environment

	// These are set by pass. end cuts the request off, and stopWatching stops the watch over the last try.
	viewer            *viewer
	end, stopWatching func()
	// staysOpen says that the reply is one which lasts as long as its page.
	staysOpen atomic.Bool
}

// inUse reports whether the server has worked for the viewer since it was last called.
func (v *visit) inUse() bool {
	return !v.isPassive() && !v.staysOpen.Load() && (v.viewer.moved.Swap(false) || !v.viewer.answered.Load())
}

// isPassive reports whether the request is not use, and wakes nothing. That holds for the WebSockets of the preview's own pages too.
// A dev server's page reconnects for as long as its tab is open, and would otherwise wake the environment as soon as it had stopped.
func (v *visit) isPassive() bool {
	r := v.request
	return r.Header.Get(passiveHeader) != "" || (isUpgrade(r) && r.Header.Get("Origin") == v.origin)
}

func (v *visit) patience() time.Duration {
	switch {
	case v.isPassive():
		return 0
	case isNavigation(v.request):
		return personPatience
	default:
		return programPatience
	}
}

// RoundTrip implements [http.RoundTripper]. It tries again only while the request cannot have had an effect.
func (v *visit) RoundTrip(out *http.Request) (*http.Response, error) {
	ctx, deadline := out.Context(), time.Now().Add(v.patience())
	backoff := wait.Backoff{Min: 10 * time.Millisecond, Max: 200 * time.Millisecond}
	for delivered := false; ; {
		if err := v.enter(ctx, deadline); err != nil {
			return nil, err
		}
		v.stopWatching = v.server.watch(ctx, v.env, v.inUse, v.stillAllowed, v.end)
		reply, err := v.server.upstreams.send(out, v.env, v.exposure, v.origin)
		if err == nil {
			return reply, nil
		}
		v.stopWatching()
		_, unsent := errors.AsType[unsentError](err)
		delivered = delivered || !unsent
		repeatable := unsent || (isSafe(out.Method) && out.Body == nil)
		why := v.explain(ctx, err)
		if !why.passing || !repeatable || time.Now().After(deadline) || backoff.Wait(ctx) != nil {
			why.delivered = delivered
			return nil, why
		}
	}
}

// enter reads the environment, and returns nil once it runs.
func (v *visit) enter(ctx context.Context, deadline time.Time) error {
	row, err := v.server.db.Environments.Get(ctx, v.ports.Tenant, v.ports.EnvironmentID)
	v.env = row.Value
	switch {
	case store.IsMissing(err):
		return noticeClosed
	case err != nil:
		return err
	case v.isPassive():
		return noticeOf(v.env)
	}
	if err := v.admitWake(ctx); err != nil {
		return err
	}
	// The least wait is what lets a last try record its use.
	env, err := v.server.gate.UseWithin(ctx, v.env, max(time.Until(deadline), 100*time.Millisecond))
	code, asleep := contract.CodeOf(err), v.env.Status().Asleep()
	switch {
	case err == nil:
		v.env = env
		return nil
	case code == contract.DeadlineExceeded && ctx.Err() == nil:
		return noticeWaking
	case code == contract.Gone:
		return noticeClosed
	case asleep && code != "" && code != contract.Unavailable:
		return noticeCannotWake
	case !asleep && v.env.Status() != contract.EnvironmentRunning:
		return noticeOf(v.env)
	default:
		return err
	}
}

// noticeOf returns what a viewer is told of an environment, or nil if that runs.
func noticeOf(env model.Environment) error {
	switch status := env.Status(); {
	case status == contract.EnvironmentRunning:
		return nil
	case status.Gone() || status == contract.EnvironmentFailed:
		return noticeClosed
	case env.Unreachable():
		return noticeUnreachable
	case status == contract.EnvironmentStopped, status == contract.EnvironmentStopping && !env.Order.Wake:
		return noticeStopped
	default:
		return noticeWaking
	}
}

// admitWake bounds the rate at which viewers without a token wake an environment.
func (v *visit) admitWake(ctx context.Context) error {
	if v.token != "" || !errors.Is(noticeOf(v.env), noticeStopped) {
		return nil
	}
	_, err := v.server.db.Ports().Change(ctx, v.env, func(ports *model.Ports) error {
		return ports.AdmitPublicWake(v.env.Instance.Generation, store.Now())
	})
	if contract.CodeOf(err) == contract.ResourceExhausted {
		return noticeWokenTooOften
	}
	return err
}

// explain says why a request got no reply from the sandbox's server.
func (v *visit) explain(ctx context.Context, cause error) notice {
	_, unsent := errors.AsType[unsentError](cause)
	refused := errors.Is(cause, providers.ErrNotListening)
	if unsent && !refused {
		return noticeOfWorker(cause)
	}
	report, err := v.server.upstreams.report(ctx, v.env, v.at.port)
	switch {
	case err != nil:
		return noticeOfWorker(err)
	case report.Service == contract.ServiceFailing:
		return noticeFailing
	case report.Listening && !refused:
		return noticeBroken
	case report.Listening || report.Service != "":
		return noticeStarting
	default:
		return noticeNotListening
	}
}

func noticeOfWorker(err error) notice {
	switch code := contract.CodeOf(err); {
	case workercall.IsAsleep(err):
		return noticeWaking
	case code == contract.Gone:
		return noticeClosed
	case code == contract.Unsupported || code == contract.InvalidArgument:
		return noticeUnsupported
	default:
		return noticeUnreachable
	}
}
