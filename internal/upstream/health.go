package upstream

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/pawl-proxy/pawl/internal/identity"
)

const (
	healthInterval = time.Second
	healthTimeout  = 3 * time.Second
	// newLinkTimeout bounds the /readyz of a new link, for which requests wait.
	newLinkTimeout = 250 * time.Millisecond
	// unhealthyAfter is the number of failed health checks in a row that are reported. One already steers requests.
	unhealthyAfter = 2
)

var (
	readyz  = &url.URL{Path: "/readyz"}
	version = &url.URL{Path: "/version"}
)

// health is guarded by its upstream's lock.
type health struct {
	ready    bool // nothing has failed since the last good health check
	wasReady bool // some health check has succeeded
	failures int
	problem  string
	version  string
}

// Status describes an upstream.
type Status struct {
	URL string
	// Version is the apiserver's, if it has been learned.
	Version string
	Healthy bool
	// Problem says why the latest health check or dial failed.
	Problem string
	// Lag holds, for each resource that is behind, how long it has been.
	Lag map[schema.GroupResource]time.Duration
}

func (u *Upstream) status() Status {
	u.mu.Lock()
	defer u.mu.Unlock()
	status := Status{
		URL: u.URL(), Version: u.health.version, Problem: u.health.problem,
		Healthy: u.health.healthy(),
		Lag:     map[schema.GroupResource]time.Duration{},
	}
	for resource, lag := range u.lagging {
		status.Lag[resource] = lag.seen.Sub(lag.since)
	}
	return status
}

func (h health) healthy() bool { return h.wasReady && h.failures < unhealthyAfter }

func (u *Upstream) latestHealth() health {
	u.mu.Lock()
	defer u.mu.Unlock()
	return u.health
}

func (u *Upstream) markUnready(cause error) {
	u.mu.Lock()
	defer u.mu.Unlock()
	u.health.ready, u.health.problem = false, cause.Error()
}

// monitor checks the upstream until ctx ends.
func (u *Upstream) monitor(ctx context.Context) {
	var last *Link
	wait.UntilWithContext(ctx, func(ctx context.Context) {
		link, err := u.askReadyz(ctx)
		if ctx.Err() != nil {
			return
		}
		u.record(err)
		if err == nil && link != last {
			u.learnVersion(ctx, link)
			last = link
		}
		u.closeUnused(false)
	}, healthInterval)
}

// askReadyz counts a refusal as ready: the apiserver answers, and pawl may not know more.
func (u *Upstream) askReadyz(ctx context.Context) (*Link, error) {
	link, err := u.askReadyzAs(ctx, identity.Own())
	if errors.Is(err, errCredential) {
		return u.askReadyzAs(ctx, identity.Credential{})
	}
	if err != nil && link != nil && u.pool.shared {
		// One bad apiserver behind a balancer does not make the address bad.
		link.Retire()
		return u.askReadyzAs(ctx, identity.Own())
	}
	return link, err
}

func (u *Upstream) askReadyzAs(ctx context.Context, credential identity.Credential) (*Link, error) {
	ctx, cancel := context.WithTimeout(ctx, healthTimeout)
	defer cancel()
	req := &Request{URL: readyz, Credential: credential, Urgent: true}
	for {
		link, err := u.reserve(ctx, req, nil)
		if err != nil {
			return nil, err
		}
		resp, err := link.send(ctx, req)
		switch {
		case err != nil && unprocessed(err) && ctx.Err() == nil:
			continue
		case err != nil:
			return link, err
		}
		drain(resp)
		if resp.StatusCode >= http.StatusInternalServerError {
			return link, fmt.Errorf("/readyz answers %s", resp.Status)
		}
		return link, nil
	}
}

func (u *Upstream) record(err error) {
	u.mu.Lock()
	before := u.health
	if err == nil {
		u.health = health{ready: true, wasReady: true, version: before.version}
	} else {
		u.health.ready, u.health.problem = false, err.Error()
		u.health.failures++
	}
	after := u.health
	u.mu.Unlock()

	first := !before.wasReady && before.failures == 0
	if tell := u.pool.options.OnHealth; tell != nil && (first || after.healthy() != before.healthy()) {
		tell(u.status())
	}
	switch log := u.pool.options.Log; {
	case after.failures == unhealthyAfter:
		log.Warn("upstream is unhealthy", "upstream", u.URL(), "problem", after.problem)
	case after.healthy() && before.failures >= unhealthyAfter:
		log.Info("upstream is healthy", "upstream", u.URL())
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
