// Package upstream sends requests to apiservers: it keeps connections to them,
// checks their health, routes round the ones that lag, hedges slow reads and
// repeats a write only when that is safe.
//
// Several addresses are taken to name one apiserver each. A single address may
// hide several, so there every connection is judged on its own, and trying
// another upstream means dialing again.
package upstream

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"slices"
	"sync"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"
	utilversion "k8s.io/apimachinery/pkg/util/version"
	"k8s.io/client-go/rest"

	"github.com/pawl-proxy/pawl/internal/identity"
	"github.com/pawl-proxy/pawl/internal/wire"
)

// sharedAttempts is the number of connections tried behind a single address.
const sharedAttempts = 6

// viaHeader lists the pawls that a request has passed, so that a loop shows.
const viaHeader = "Pawl-Via"

// A Reason says why a request left a link for another.
type Reason string

// The reasons for a failover.
const (
	Slow    Reason = "slow"    // a hedged read was answered elsewhere first
	Failed  Reason = "failed"  // the connection or the apiserver failed
	Refused Reason = "refused" // the request's Vet did not accept it
)

// Options configure a Pool.
type Options struct {
	// Cluster says how to reach and verify apiservers, and holds pawl's own credential.
	Cluster *rest.Config
	// URLs are the apiservers, in order of preference.
	URLs []string
	// OnFailover, if set, is told when a request leaves an upstream. It must not block.
	OnFailover func(from *Upstream, resource schema.GroupResource, reason Reason)
	// OnHealth, if set, is told of an upstream's first health check, and whenever Healthy changes. It must not block.
	OnHealth func(Status)
	Log      *slog.Logger
}

// A Pool is the set of upstreams.
type Pool struct {
	options   Options
	id        string
	dialer    *dialer
	upstreams []*Upstream
	shared    bool // one address, perhaps a balancer's
	peerLinks peerLinks

	ordinary, urgent *budget

	ctx  context.Context // ends with Run; dials outlive the requests that start them
	stop context.CancelFunc
}

// New returns a Pool. It connects to nothing.
func New(options Options) (*Pool, error) {
	dialer, err := newDialer(options.Cluster)
	if err != nil {
		return nil, err
	}
	p := &Pool{options: options, id: rand.Text(), dialer: dialer, ordinary: newBudget(ordinarySavings), urgent: newBudget(urgentSavings)}
	defaultTLS := len(options.URLs) > 1 || options.URLs[0] != options.Cluster.Host || rest.IsConfigTransportTLS(*options.Cluster)
	for _, address := range options.URLs {
		parsed, err := parseURL(address, defaultTLS)
		if err != nil {
			return nil, err
		}
		if !slices.ContainsFunc(p.upstreams, func(u *Upstream) bool { return u.url.String() == parsed.String() }) {
			p.upstreams = append(p.upstreams, &Upstream{
				pool: p, url: parsed, firstDial: make(chan error, 1), dialing: map[class]*dial{}, lagging: map[schema.GroupResource]lag{},
			})
		}
	}
	p.peerLinks.classes = map[class]*peerLinkSet{}
	p.shared = len(p.upstreams) == 1
	p.ctx, p.stop = context.WithCancel(context.Background())
	return p, nil
}

// Run checks the upstreams' health until ctx ends, and then closes every connection.
func (p *Pool) Run(ctx context.Context) {
	var monitors sync.WaitGroup
	for _, u := range p.upstreams {
		monitors.Go(func() { u.monitor(ctx) })
	}
	monitors.Wait()
	p.stop()
	for _, u := range p.upstreams {
		u.closeUnused(true)
	}
}

// Status describes each upstream, from memory.
func (p *Pool) Status() []Status {
	statuses := make([]Status, len(p.upstreams))
	for i, u := range p.upstreams {
		statuses[i] = u.status()
	}
	return statuses
}

// Healthy reports whether any upstream is healthy.
func (p *Pool) Healthy() bool {
	return slices.ContainsFunc(p.upstreams, func(u *Upstream) bool { return u.latestHealth().healthy() })
}

// ListsFromCache reports whether every upstream that has told its version is of Kubernetes 1.31 or later, and so answers
// a resource's quorum lists from its watch cache. Events have none.
func (p *Pool) ListsFromCache(resource schema.GroupResource) bool {
	var known bool
	for _, u := range p.upstreams {
		if v, err := utilversion.ParseGeneric(u.latestHealth().version); err == nil {
			if known = true; v.LessThan(utilversion.MajorMinor(1, 31)) {
				return false
			}
		}
	}
	return known && resource.Resource != "events"
}

// Lagging returns an upstream that is known to be behind for a resource, or nil.
func (p *Pool) Lagging(resource schema.GroupResource) *Upstream {
	for _, u := range p.upstreams {
		if u.lags(resource) {
			return u
		}
	}
	return nil
}

// Shared reports whether there is a single address, behind which two links may lead to different apiservers.
func (p *Pool) Shared() bool { return p.shared }

// Looped reports whether a request came from this very pool.
func (p *Pool) Looped(h http.Header) bool {
	return slices.Contains(h[viaHeader], p.id)
}

// Admits returns an error if a credential may not be sent to the upstreams at all.
func (p *Pool) Admits(credential identity.Credential) error {
	// What answers in plain text, such as kubectl proxy, lends its own rights to whoever reaches it.
	if slices.ContainsFunc(p.upstreams, (*Upstream).plain) && credential.Key() != identity.Own().Key() {
		return apierrors.NewForbidden(schema.GroupResource{}, "", errors.New("pawl's upstream does not use TLS, so it serves only the owner token"))
	}
	return nil
}

func (u *Upstream) plain() bool { return u.url.Scheme == "http" }

// sign makes h carry a credential and this pool's mark.
func (p *Pool) sign(h http.Header, credential identity.Credential) {
	credential.Apply(h)
	h[viaHeader] = append(h[viaHeader], p.id)
	if _, ok := h["User-Agent"]; !ok {
		h.Set("User-Agent", "pawl")
	}
}

func (p *Pool) roundTrip(conn http.RoundTripper, req *http.Request, credential identity.Credential) (*http.Response, error) {
	if credential.IsOwn() {
		return p.dialer.own.roundTrip(conn, req)
	}
	return conn.RoundTrip(req)
}

func (p *Pool) failedOver(from *Upstream, req *Request, reason Reason) {
	if p.options.OnFailover != nil {
		p.options.OnFailover(from, req.Resource, reason)
	}
}

// ranked returns the upstreams, best first for a resource.
func (p *Pool) ranked(resource schema.GroupResource) []*Upstream {
	if p.shared {
		return p.upstreams
	}
	penalty := func(u *Upstream) (penalty int) {
		u.mu.Lock()
		defer u.mu.Unlock()
		if _, lagging := u.lagging[resource]; lagging {
			penalty = 1
		}
		switch {
		case u.health.ready && !u.health.redialed && !u.reconnects():
			return penalty
		case u.health.started:
			return penalty + 2
		default:
			return penalty + 4
		}
	}
	ranked := slices.Clone(p.upstreams)
	slices.SortStableFunc(ranked, func(a, b *Upstream) int { return cmp.Compare(penalty(a), penalty(b)) })
	return ranked
}

// unavailable returns the retryable error for a request that no upstream served.
// A Status that a Vet chose stands.
func unavailable(cause error) error {
	if status := (*apierrors.StatusError)(nil); errors.As(cause, &status) {
		return status
	}
	return wire.Retryable(fmt.Sprintf("no apiserver could serve the request: %v", cause))
}
