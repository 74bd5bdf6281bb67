package guard

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/discovery"
	"k8s.io/client-go/rest"

	"github.com/pawl-proxy/pawl/internal/identity"
	"github.com/pawl-proxy/pawl/internal/ledger"
)

var errNoUpstream = errors.New("no apiserver is healthy")

// A Holding is what an upstream holds of a domain's lost history.
type Holding string

// The holdings.
const (
	HoldsNothing   Holding = "clean"
	HoldsInCache   Holding = "poisoned"
	HoldsInStorage Holding = "diverged"
	HoldsUnknown   Holding = "unknown"
)

// An Inspection reads the present state of a domain for one person's look at an incident, also behind the fence. It
// records nothing of the objects that it reads, and borrows no credential.
type Inspection struct {
	g *Guard
	d *domain
	// asker is the credential of that person, for what pawl's own may not read.
	asker identity.Credential
	// refused holds the resources for which pawl's own was refused.
	refused sync.Map
}

// Inspect starts an inspection. It moves no traffic.
func (g *Guard) Inspect(domain string, asker identity.Credential) *Inspection {
	g.mu.Lock()
	defer g.mu.Unlock()
	return &Inspection{g: g, d: g.domain(domain), asker: asker}
}

// Stored is a quorum get of an object as JSON: all of it, or at least its metadata. It is nil if there is no such object.
func (i *Inspection) Stored(ctx context.Context, ref ledger.Ref, whole bool) (object json.RawMessage, err error) {
	if len(i.g.config.Pool.Ready()) == 0 {
		return nil, errNoUpstream
	}
	accept := acceptMetadata
	if whole {
		accept = acceptWhole
	}
	get := func(credential identity.Credential) error {
		l := line{pool: i.g.config.Pool, credential: credential, screen: i.g.screened(i.d, target{}).screen}
		request := newRequest(credential)
		// Checks share the urgent connections, and must not wait behind thousands of these.
		request.URL, request.Vet, request.Urgent = objectURL(ref, quorum.query()), l.vet(false), false
		request.Header.Set("Accept", accept)
		ctx, cancel := context.WithTimeout(ctx, probeTimeout)
		defer cancel()
		response, err := l.send(ctx, request)
		if err != nil {
			return err
		}
		return decode(response, &object)
	}
	err = errRefused
	if _, refused := i.refused.Load(ref.Resource); !refused || i.asker.IsOwn() {
		err = get(identity.Own())
	}
	if errors.Is(err, errRefused) && !i.asker.IsOwn() {
		i.refused.Store(ref.Resource, true)
		err = get(i.asker)
	}
	switch {
	case errors.Is(err, errAbsent), errors.Is(err, errUnserved):
		return nil, nil
	case errors.Is(err, errRefused):
		return nil, errors.New("neither pawl nor you may get them")
	case errors.Is(err, errBroken):
		return nil, errBroken // The apiserver's message may quote the object.
	}
	return object, err
}

// Holdings tests the upstreams for a few seconds at most, and says what each holds, by its URL.
func (i *Inspection) Holdings(ctx context.Context) map[string]Holding {
	g := i.g
	g.testPeers(ctx, i.d)
	holdings, ready := map[string]Holding{}, g.config.Pool.Ready()
	for _, u := range g.config.Pool.Status() {
		holdings[u.URL] = HoldsUnknown
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	// Behind one address there are many standings, and the worst counts.
	worst := map[string]verdict{}
	for _, s := range g.standings {
		answers := slices.Contains(ready, s.upstream) && (s.link == nil || !s.link.Closed())
		if s.d == i.d && (s.convicted() || answers && s.verdict < poisoned && s.tested.After(i.d.retest)) {
			worst[s.upstream.URL()] = max(worst[s.upstream.URL()], s.verdict)
		}
	}
	for url, found := range worst {
		holdings[url] = [...]Holding{
			untested: HoldsUnknown, inconclusive: HoldsNothing, clean: HoldsNothing, poisoned: HoldsInCache, diverged: HoldsInStorage,
		}[found]
	}
	return holdings
}

// Served lists the domain's resources that can be watched. Groups that do not answer are left out.
func (i *Inspection) Served(ctx context.Context) (resources []ledger.Resource, err error) {
	if len(i.g.config.Pool.Ready()) == 0 {
		return nil, errNoUpstream
	}
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	client, err := discovery.NewDiscoveryClientForConfigAndClient(&rest.Config{Host: "https://upstream", QPS: -1, UserAgent: userAgent},
		&http.Client{Transport: i.g.config.Pool.Reader(identity.Own())})
	if err != nil {
		return nil, err
	}
	_, lists, err := discovery.ServerGroupsAndResourcesWithContext(ctx, client)
	if len(lists) == 0 {
		return nil, fmt.Errorf("discovery failed: %w", cmp.Or(err, errUnserved))
	}
	var covered Match
	i.g.locked(func() { covered = i.g.covers(i.d) })
	for _, list := range lists {
		version, _ := schema.ParseGroupVersion(list.GroupVersion)
		for _, served := range list.APIResources {
			resource := ledger.Resource{Group: version.Group, Name: served.Name}
			if slices.Contains(served.Verbs, "watch") && !strings.Contains(served.Name, "/") && !isEvents(resource) && covered(groupResource(resource)) {
				resources = append(resources, resource)
			}
		}
	}
	return resources, nil
}
