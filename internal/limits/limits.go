// Package limits bounds what a client can make pawl hold: connections, open requests, the memory that they take, and
// the time for which a slow client may keep them. docs/limits.md states the figures.
//
// Past a limit a request gets a Status at once, and nothing queues. No client can take all of any limit.
package limits

import (
	"fmt"
	"log/slog"
	"time"

	"golang.org/x/time/rate"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
)

// A budget bounds one class of open requests, and the memory that they take.
type budget struct {
	name         string
	open, memory *quota
	// within, if set, is a larger memory of which the class's is a part. There all its clients count as one.
	within *quota
}

// Limits keeps the classes apart, so that no overload stops Leases, and no stranger stops a known user.
type Limits struct {
	plan   Plan
	shared *quota
	live   func() int64

	requests, streams, leases *budget
	// Strangers are callers that no apiserver has named: anonymous, rejected, or under review.
	strangers, strangerLeases *budget

	log     *slog.Logger
	warning rate.Sometimes
}

// New returns Limits for this process's memory and a cache of the default size.
func New(log *slog.Logger) *Limits {
	return Within(PlanFor(MemoryLimit(), DefaultCache(MemoryLimit())), log)
}

// Within returns Limits under which nothing is open.
func Within(plan Plan, log *slog.Logger) *Limits {
	shared := newQuota(plan.Shared)
	return &Limits{
		plan: plan, shared: shared, live: new(gauge).live,
		requests:       &budget{name: "requests", open: newQuota(10_000), memory: shared},
		streams:        &budget{name: "watches and other streams", open: newQuota(50_000), memory: shared},
		leases:         &budget{name: "Lease requests", open: newQuota(4_000), memory: newQuota(plan.Leases)},
		strangers:      &budget{name: "unauthenticated requests", open: newQuota(10_000), memory: newQuota(plan.Shared / 4), within: shared},
		strangerLeases: &budget{name: "unauthenticated Lease requests", open: newQuota(4_000), memory: newQuota(plan.Leases / 2)},
		log:            log,
		warning:        rate.Sometimes{Interval: time.Minute},
	}
}

// Plan returns how the memory is divided.
func (l *Limits) Plan() Plan { return l.plan }

func countLimit(what string, q *quota) string {
	return fmt.Sprintf("%d %s for one client, or %d for all", shareOf(q.total), what, q.total)
}

func memoryLimit(what string, q *quota) string {
	return fmt.Sprintf("memory for %s: one client gets three quarters of what the others leave of %d MiB, which follows GOMEMLIMIT", what, q.total>>20)
}

// refuse returns a 429, which client-go sends again after a second.
func (l *Limits) refuse(holder, limit string) error {
	l.warning.Do(func() {
		l.log.Warn("refusing requests past a limit; pawl_requests_total counts them under code 429", "limit", limit, "client", holder)
	})
	return apierrors.NewTooManyRequests("pawl: past the limit of "+limit+"; try again later", 1)
}
