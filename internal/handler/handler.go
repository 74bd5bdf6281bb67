// Package handler takes one request of the Kubernetes API its one way through pawl:
//
//	parse     exchange, options  what the request asks for
//	identify  handler            who calls, and in which mode
//	limit     handler            whether there is room for it
//	fence     fence              whether the guard admits it, and which process it is from
//	plan      read               how fresh the answer must be
//	answer    read, behind, list, cache; watch, opening, watcher; write, intent; forward
//	          one_leader, election, fresh_leader before a write, and events_first after it
//	record    record             what the answer teaches, before the client can have it
//
// A client gets a whole and fresh answer, a Status, or a broken stream: never a short or stale 200. In observe mode
// a request takes the same way, but only the limits change or refuse it.
package handler

import (
	"context"
	"errors"
	"log/slog"
	"net/http"
	"runtime/debug"
	"sync"
	"sync/atomic"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/pawl-proxy/pawl/internal/cache"
	"github.com/pawl-proxy/pawl/internal/feed"
	"github.com/pawl-proxy/pawl/internal/guard"
	"github.com/pawl-proxy/pawl/internal/identity"
	"github.com/pawl-proxy/pawl/internal/limits"
	"github.com/pawl-proxy/pawl/internal/optin"
	"github.com/pawl-proxy/pawl/internal/process"
	"github.com/pawl-proxy/pawl/internal/report"
	"github.com/pawl-proxy/pawl/internal/restarts"
	"github.com/pawl-proxy/pawl/internal/session"
	"github.com/pawl-proxy/pawl/internal/upstream"
	"github.com/pawl-proxy/pawl/internal/wire"
)

// leaseReviewTimeout is how long a Lease waits for its caller's name, which it can do without.
const leaseReviewTimeout = time.Second

var errLoop = failure(http.StatusLoopDetected, metav1.StatusReasonInternalError,
	"the upstream leads back to pawl itself; point --kubeconfig or --upstream at the apiserver")

// A Handler serves the requests of connections whose context comes from WithConn. Only Cache and Audit may be nil.
type Handler struct {
	Identities *identity.Resolver
	Modes      *session.Modes
	Sessions   *session.Table
	Limits     *limits.Limits
	Guard      *guard.Guard
	Processes  *process.Table
	Restarts   *restarts.Finder
	Cache      *cache.Cache
	Audit      *cache.AuditLog
	Upstreams  *upstream.Pool
	Lists      *upstream.ListLimit
	Feeds      *feed.Tracker
	Report     *report.Reporter
	Log        *slog.Logger
	// Linearizable and OneProcess are as in proxy.Config.
	Linearizable, OneProcess bool
	// LeaderLeases and EventsFirst name the Leases and the users whose writes are guarded.
	LeaderLeases, EventsFirst optin.Names
	// Observing is the budget for learning what guarding the others would have prevented.
	Observing Observing

	streams     sync.Map     // the *exchange of each open request that does not end by itself: watches, logs and tunnels
	drainPeriod atomic.Int64 // above 0 once shutdown has begun
	auditFailed atomic.Int64 // the minute in which the audit log's failure was last logged
	lastLate    atomic.Int64 // Unix time of the latest quorum list that was below its floor
}

func (h *Handler) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	x := h.parse(w, r)
	defer x.finish()
	err := x.serve()
	if x.w.code == http.StatusUnauthorized {
		h.Identities.Forget(x.caller.Credential)
	}
	if err != nil {
		x.fail(err)
	}
}

// serve takes a request its way. An error is for the client.
func (x *exchange) serve() error {
	if x.h.Upstreams.Looped(x.r.Header) {
		return errLoop
	}
	if err := x.claim.BoundRequest(x.info); err != nil {
		return err
	}
	if err := x.identify(); err != nil {
		return err
	}
	if err := x.claim.Enter(x.caller.User); err != nil {
		return err
	}
	if x.caller.User != "" {
		x.session = x.h.Sessions.Acquire(x.caller.User)
		defer x.h.Sessions.Release(x.session)
		x.session.Touch(x.r.UserAgent(), x.arrived)
	}
	if x.info.IsResourceRequest {
		x.parseOptions()
		err := x.admit()
		defer x.leave()
		if err != nil {
			return err
		}
	}
	if x.kind == kindOther {
		return x.forward()
	}
	if x.session != nil { // Only now: admission may have waited for a new epoch, which forgets floors.
		x.floor = x.session.Floor(x.changed())
	}
	switch x.kind {
	case kindWatch:
		return x.watch()
	case kindWrite:
		return x.write()
	default:
		return x.read()
	}
}

// identify learns who calls. Only a resource request is worth a review to learn the name.
func (x *exchange) identify() (err error) {
	if x.caller, err = x.h.Identities.Resolve(x.r); err != nil {
		return err
	}
	if err := x.h.Upstreams.Admits(x.caller.Credential); err != nil {
		return err
	}
	if x.caller.User == "" && x.info.IsResourceRequest {
		// During its review a request counts as a stranger's.
		if err := x.claim.Enter(""); err != nil {
			return err
		}
		ctx := x.ctx
		if x.resource == leases {
			var cancel context.CancelFunc
			ctx, cancel = context.WithTimeout(ctx, leaseReviewTimeout)
			defer cancel()
		}
		x.caller, err = x.h.Identities.Authenticate(ctx, x.caller)
	}
	x.outcome.User = x.caller.User
	x.observe, x.mayBe = x.h.Modes.Of(x.caller.User)
	// Without a session every read is a quorum read, but what the caller learns raises no floor. That is safe
	// only where nothing is served from the cache, or where the few floors that it may concern are made unknown.
	if !apierrors.IsUnauthorized(err) && (x.observe || x.resource == leases || len(x.mayBe) > 0) {
		return nil
	}
	return err
}

// fail tells the client of an error.
func (x *exchange) fail(err error) {
	if x.w.code != 0 {
		// It is too late for a Status, and a clean end would look like a whole answer.
		panic(http.ErrAbortHandler)
	}
	status, ok := errors.AsType[*apierrors.StatusError](err)
	if !ok {
		status = apierrors.NewServiceUnavailable("pawl: " + err.Error())
	}
	wire.WriteStatus(&x.w, x.r.Header.Get("Accept"), &status.ErrStatus)
}

// finish ends a request, however it went. It logs a panic, since http.Server's own log is kept quiet.
func (x *exchange) finish() {
	x.claim.Release()
	var duration time.Duration
	if x.end == nil && x.kind != kindWatch {
		duration = time.Since(x.arrived)
	}
	x.h.Report.Finished(x.ctx, &x.outcome, x.w.code, duration)
	if cause := recover(); cause != nil {
		if err, _ := cause.(error); !errors.Is(err, http.ErrAbortHandler) {
			x.h.Log.Error("a request panicked; please report this", "panic", cause, "stack", string(debug.Stack()))
		}
		panic(http.ErrAbortHandler)
	}
}

func failure(code int32, reason metav1.StatusReason, message string) error {
	return &apierrors.StatusError{ErrStatus: metav1.Status{Status: metav1.StatusFailure, Code: code, Reason: reason, Message: "pawl: " + message}}
}
