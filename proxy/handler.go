package proxy

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"runtime/debug"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/pawl-proxy/pawl/internal/wire"
)

// leaseReviewTimeout is how long a Lease waits for its caller's name, which it can do without.
const leaseReviewTimeout = time.Second

// handle serves one request of the Kubernetes API.
func (p *Proxy) handle(w http.ResponseWriter, r *http.Request) {
	x := parse(w, r)
	p.reportStart(x)
	defer p.reportEnd(x)
	defer p.logPanic()
	defer x.claim.release()

	err := p.answer(x)
	if x.w.code == http.StatusUnauthorized {
		p.identities.Forget(x.caller.Credential)
	}
	switch {
	case err == nil:
	case x.w.code != 0:
		// It is too late for a Status, and a clean end would pass for a whole answer.
		panic(http.ErrAbortHandler)
	default:
		if x.kind != kindOther && x.kind != kindWrite {
			w.Header().Set("Pawl-Read", cmp.Or(x.served, servedForwarded))
		}
		wire.WriteStatus(&x.w, r.Header.Get("Accept"), statusOf(err))
	}
}

// answer takes a request its one way: identify, fence, then plan, answer and record by its kind.
func (p *Proxy) answer(x *exchange) error {
	if p.upstreams.Looped(x.r.Header) {
		return errLoop
	}
	if err := x.checkSize(); err != nil {
		return err
	}
	if err := p.identify(x); err != nil {
		return err
	}
	if err := p.limits.enter(x); err != nil {
		return err
	}
	if x.caller.User != "" {
		x.session = p.sessions.Acquire(x.caller.User)
		defer p.sessions.Release(x.session)
		x.session.Touch(x.r.UserAgent(), x.arrived)
	}
	if x.info.IsResourceRequest {
		err := p.admit(x)
		defer x.fence.close()
		p.arrive(x, err == nil)
		defer x.leave()
		if err != nil {
			return err
		}
	}
	if x.session != nil && x.kind != kindOther {
		x.view = x.session.View(x.changes())
	}
	switch x.kind {
	case kindGet, kindList:
		return p.read(x)
	case kindWatch:
		return p.watch(x)
	case kindWrite:
		return p.write(x)
	default:
		return p.pass(x)
	}
}

// identify learns who calls. Only a resource request is worth a review to learn the name.
func (p *Proxy) identify(x *exchange) (err error) {
	if x.caller, err = p.identities.Resolve(x.r); err != nil {
		return err
	}
	if err := p.upstreams.Admits(x.caller.Credential); err != nil {
		return err
	}
	if x.caller.User == "" && x.info.IsResourceRequest {
		if err := p.limits.enter(x); err != nil {
			return err
		}
		err = p.authenticate(x)
	}
	x.observe = p.modes.Observed(x.caller.User)
	// Without a session every read is a quorum read, but what the caller learns
	// raises no floor. That is safe only where nothing is served from the cache.
	if !apierrors.IsUnauthorized(err) && (x.observe || x.resource == leases) {
		return nil
	}
	return err
}

func (p *Proxy) authenticate(x *exchange) (err error) {
	ctx := x.ctx
	if x.resource == leases {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, leaseReviewTimeout)
		defer cancel()
	}
	x.caller, err = p.identities.Authenticate(ctx, x.caller)
	return err
}

// logPanic logs what http.Server would put in its error log, which is kept quiet.
func (p *Proxy) logPanic() {
	cause := recover()
	if cause == nil {
		return
	}
	if err, _ := cause.(error); !errors.Is(err, http.ErrAbortHandler) {
		p.log.Error("a request panicked; please report this", "panic", cause, "stack", string(debug.Stack()))
	}
	panic(http.ErrAbortHandler)
}

var errLoop = &apierrors.StatusError{ErrStatus: metav1.Status{
	Status: metav1.StatusFailure, Code: http.StatusLoopDetected, Reason: metav1.StatusReasonInternalError,
	Message: "pawl: the upstream leads back to pawl itself; point --kubeconfig or --upstream at the apiserver",
}}

// statusOf returns the Status that tells a client of an error.
func statusOf(err error) *metav1.Status {
	var known *apierrors.StatusError
	if !errors.As(err, &known) {
		known = apierrors.NewServiceUnavailable("pawl: " + err.Error())
	}
	return known.ErrStatus.DeepCopy()
}
