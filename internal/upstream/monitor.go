package upstream

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/pawl-proxy/pawl/internal/identity"
)

const (
	healthInterval = time.Second
	healthTimeout  = 3 * time.Second
	// longestUnasked is how long answered requests can stand for /readyz, which also says when nothing fails yet.
	longestUnasked = 10 * time.Second
	// secondLookTimeout bounds what is asked after a /readyz has failed.
	secondLookTimeout = 2 * time.Second
	// trafficMemory is how long callers' requests speak for an upstream when pawl's own credential cannot.
	trafficMemory = 30 * time.Second
)

var (
	readyz  = &url.URL{Path: "/readyz"}
	version = &url.URL{Path: "/version"}
	// inStorage is a quorum read of an object that every cluster has.
	inStorage = &url.URL{Path: "/api/v1/namespaces/kube-system"}
)

// A look is what one small request of a health check found.
type look struct {
	link *Link
	code int // 0 if there was no answer
	err  error
}

// monitor checks the upstream until ctx ends.
func (u *Upstream) monitor(ctx context.Context) {
	var last *Link
	var asked time.Time
	wait.UntilWithContext(ctx, func(ctx context.Context) {
		defer u.closeUnused(false)
		if time.Since(asked) < longestUnasked && u.evidentlyServes() {
			return
		}
		asked = time.Now()
		ready, serves := u.check(ctx)
		if ctx.Err() != nil {
			return
		}
		u.record(ready.err, serves)
		if serves && ready.link != nil && ready.link != last {
			u.learnVersion(ctx, ready.link)
			last = ready.link
		}
	}, healthInterval)
}

// showsHealth reports whether a request needs storage, as the urgent reads of checks and Leases do.
func (r *Request) showsHealth() bool {
	return r.Stored || r.Urgent && r.Method == "" && r.URL != readyz
}

// evidentlyServes reports whether a single address has just answered such a request. Among named upstreams /readyz is
// still needed, to steer requests away from one that is about to stop.
func (u *Upstream) evidentlyServes() bool {
	return u.pool.shared && u.latestHealth().ready && !u.RejectsOwn() && time.Since(time.Unix(0, u.answered.Load())) < 3*healthInterval/2
}

// check asks for /readyz and, if that fails, whether requests do. A refusal that is no news counts as ready: the
// apiserver answers, and pawl may not know more.
func (u *Upstream) check(ctx context.Context) (ready look, serves bool) {
	began, as := time.Now(), identity.Own()
	if _, ready.err = u.pool.certificate(ctx, pluginPatience); ready.err == nil {
		ready = u.look(ctx, readyz, as, healthTimeout)
	}
	if errors.Is(ready.err, errCredential) {
		as = identity.Credential{}
		ready = u.look(ctx, readyz, as, healthTimeout)
	}
	if ready.err == nil {
		return ready, true
	}
	if !u.pool.shared {
		u.markUnready(ready.err)
	} else if ready.link != nil {
		ready.link.Retire()
	}

	ctx, settle := context.WithCancel(ctx)
	defer settle()
	var again, anonymous look
	stored := look{err: errCredential}
	var looks sync.WaitGroup
	if u.pool.shared && ready.link != nil {
		// One bad apiserver behind a balancer does not make the address bad.
		looks.Go(func() {
			if again = u.look(ctx, readyz, as, healthTimeout); again.err == nil {
				settle()
			}
		})
	}
	if as.IsOwn() && ready.code == 0 {
		// It may be pawl's own credential that is kept waiting.
		looks.Go(func() { anonymous = u.look(ctx, readyz, identity.Credential{}, secondLookTimeout) })
	}
	if as.IsOwn() {
		stored = u.look(ctx, inStorage, as, secondLookTimeout)
	}
	switch looks.Wait(); {
	case again.code != 0 && again.err == nil:
		return again, true
	case anonymous.code == http.StatusOK:
		return anonymous, true
	default:
		return ready, u.serves(ready, stored, began)
	}
}

// serves judges an upstream whose /readyz has failed, by pawl's own read of storage and by callers' requests.
func (u *Upstream) serves(ready, stored look, began time.Time) bool {
	since := func(event *time.Time, moment time.Time) bool { return event != nil && event.After(moment) }
	switch lately := began.Add(-trafficMemory); {
	case stored.code == http.StatusOK, since(u.served.Load(), began.Add(-healthInterval)):
		return true
	case stored.err == nil, errors.Is(stored.err, errCredential) && ready.link != nil && !ready.link.Closed():
		// pawl's credential is refused, throttled or missing, which says nothing of the callers'.
		return since(u.served.Load(), lately) || !since(u.failed.Load(), lately)
	default:
		return false
	}
}

// lacksRoles takes an answer to /readyz. An apiserver that is starting refuses even that, until it has read its roles.
func (u *Upstream) lacksRoles(credential identity.Credential, code int) bool {
	if credential.IsOwn() && code == http.StatusOK {
		u.mayAskReadyz.Store(true)
	}
	return credential.IsOwn() && code == http.StatusForbidden && u.mayAskReadyz.Load()
}

// look gets a path. A server error is an error.
func (u *Upstream) look(ctx context.Context, target *url.URL, credential identity.Credential, timeout time.Duration) look {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	req := &Request{URL: target, Credential: credential, Urgent: true}
	for {
		link, err := u.reserve(ctx, req, nil)
		if err != nil {
			return look{err: err}
		}
		resp, err := link.send(ctx, req)
		switch {
		case err != nil && unprocessed(err) && ctx.Err() == nil:
			continue
		case err != nil:
			return look{link: link, err: err}
		}
		if drain(resp); resp.StatusCode >= http.StatusInternalServerError || target == readyz && u.lacksRoles(credential, resp.StatusCode) {
			err = fmt.Errorf("%s answers %s", target.Path, resp.Status)
		}
		return look{link, resp.StatusCode, err}
	}
}

func (u *Upstream) learnVersion(ctx context.Context, link *Link) {
	ctx, cancel := context.WithTimeout(ctx, healthTimeout)
	defer cancel()
	resp, err := link.Ask(ctx, &Request{URL: version, Credential: identity.Own()})
	if err != nil {
		return
	}
	defer drain(resp)
	var info struct {
		GitVersion string `json:"gitVersion"`
	}
	if json.NewDecoder(io.LimitReader(resp.Body, maxDrain)).Decode(&info) == nil && info.GitVersion != "" {
		u.mu.Lock()
		defer u.mu.Unlock()
		u.health.version = info.GitVersion
	}
}

const maxDrain = 64 << 10

// drain closes a small response without resetting its stream, which would end an HTTP/1.1 connection.
func drain(resp *Response) {
	_, _ = io.CopyN(io.Discard, resp.Body, maxDrain)
	_ = resp.Body.Close()
}
