package upstream

import (
	"net/http"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"
)

const (
	// unhealthyAfter is the number of failed health checks in a row that are reported. One already steers requests.
	unhealthyAfter = 2
	// startTime is how long an apiserver that serves and has never been ready may still be starting.
	startTime = 30 * time.Second
)

// health is guarded by its upstream's lock. /readyz fails for many reasons that leave most requests alone, such as an
// etcd that holds only Events. So it chooses among upstreams, and one is unhealthy only if requests fail too.
type health struct {
	ready    bool // nothing has failed since /readyz last passed
	redialed bool // it has lost every link since then, so a new one may lead to a new process
	// started is set while the apiserver serves and is known to be past its start, in which its 403 and 404 are not to be believed.
	started      bool
	servingSince time.Time
	hasServed    bool // at some health check
	failures     int  // health checks in a row at which it did not
	problem      string
	version      string
}

func (h health) healthy() bool { return h.hasServed && h.failures < unhealthyAfter }

// Status describes an upstream.
type Status struct {
	URL string
	// Version is the apiserver's, if it has been learned.
	Version string
	// Healthy is set if it serves requests, whatever its /readyz says.
	Healthy bool
	// Problem says why the latest /readyz or dial failed. A healthy upstream can have one.
	Problem string
	// HTTP1 is set if the latest link speaks only HTTP/1.1, and so is many connections.
	HTTP1 bool
	// Lag holds, for each resource that is behind, how long it has been.
	Lag map[schema.GroupResource]time.Duration
}

func (u *Upstream) status() Status {
	u.mu.Lock()
	defer u.mu.Unlock()
	status := Status{
		URL: u.URL(), Version: u.health.version, Problem: u.health.problem,
		Healthy: u.health.healthy(), HTTP1: u.http1.Load(),
		Lag: map[schema.GroupResource]time.Duration{},
	}
	for resource, lag := range u.lagging {
		status.Lag[resource] = lag.seen.Sub(lag.since)
	}
	return status
}

func (u *Upstream) latestHealth() health {
	u.mu.Lock()
	defer u.mu.Unlock()
	return u.health
}

// markUnready steers requests away until the next /readyz passes.
func (u *Upstream) markUnready(cause error) {
	u.mu.Lock()
	defer u.mu.Unlock()
	u.health.ready, u.health.problem = false, cause.Error()
}

// markGone is markUnready for an apiserver that may have stopped, and so may come back as another.
func (u *Upstream) markGone(cause error) {
	u.mu.Lock()
	defer u.mu.Unlock()
	u.health.ready, u.health.problem, u.health.started, u.health.servingSince = false, cause.Error(), false, time.Time{}
	for _, link := range u.links {
		// HTTP/1.1 has no ping, so the connections to a machine that is gone stay open.
		if _, ok := link.conn.(*bundle); ok {
			link.Retire()
		}
	}
}

// record takes the result of a health check: why /readyz failed, if it did, and whether requests are served.
func (u *Upstream) record(unready error, serves bool) {
	if !serves {
		u.markGone(unready)
	}
	u.mu.Lock()
	before := u.health
	switch h := &u.health; {
	case unready == nil:
		*h = health{ready: true, started: true, hasServed: true, version: h.version}
	case serves:
		if h.servingSince.IsZero() {
			h.servingSince = time.Now()
		}
		h.ready, h.problem, h.hasServed, h.failures = false, unready.Error(), true, 0
		h.started = h.started || time.Since(h.servingSince) > startTime
	default:
		h.failures++
	}
	after := u.health
	u.mu.Unlock()

	first := !before.hasServed && before.failures == 0
	if tell := u.pool.options.OnHealth; tell != nil && (first || after.healthy() != before.healthy()) {
		tell(u.status())
	}
	switch log := u.pool.options.Log; {
	case after.failures == unhealthyAfter:
		log.Warn("upstream is unhealthy", "upstream", u.URL(), "problem", after.problem)
	case after.healthy() && before.failures >= unhealthyAfter:
		log.Info("upstream is healthy", "upstream", u.URL())
	case before.servingSince.IsZero() && !after.servingSince.IsZero():
		log.Info("upstream is not ready, but its requests are not seen to fail", "upstream", u.URL(), "problem", after.problem)
	}
}

// noteOutcome records how a request for storage went. resp is nil if there was no answer.
func (u *Upstream) noteOutcome(resp *http.Response, sent time.Time) {
	switch now := time.Now(); {
	case resp != nil && resp.StatusCode < http.StatusMultipleChoices:
		u.served.Store(&now)
	case resp != nil && resp.StatusCode >= http.StatusInternalServerError, resp == nil && now.Sub(sent) > secondLookTimeout:
		u.failed.Store(&now)
	}
}
