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

	"github.com/pawl-proxy/pawl/internal/apiclient"
	"github.com/pawl-proxy/pawl/internal/guard/rules"
	"github.com/pawl-proxy/pawl/internal/identity"
	"github.com/pawl-proxy/pawl/internal/ledger"
	"github.com/pawl-proxy/pawl/internal/upstream"
)

var errNoUpstream = errors.New("no apiserver is healthy")

// holdings are the conditions as an account names them.
var holdings = [...]string{rules.Untested: "unknown", rules.Inconclusive: "clean", rules.Clean: "clean", rules.Poisoned: "poisoned", rules.Diverged: "diverged"}

// An Inspection reads the present state of a domain for one person's look at an incident, also behind the fence. It
// records nothing of the objects that it reads, and borrows no credential.
type Inspection struct {
	g      *Guard
	domain string
	// asker is the credential of that person, for what pawl's own may not read.
	asker identity.Credential
	// refused holds the resources for which pawl's own was refused.
	refused sync.Map
}

// Inspect starts an inspection. It moves no traffic.
func (g *Guard) Inspect(domain string, asker identity.Credential) *Inspection {
	return &Inspection{g: g, domain: domain, asker: asker}
}

// Stored is a quorum get of an object as JSON: all of it, or at least its metadata. It is nil if there is no such object.
func (i *Inspection) Stored(ctx context.Context, ref ledger.Ref, whole bool) (object json.RawMessage, err error) {
	if len(i.g.config.Pool.Ready()) == 0 {
		return nil, errNoUpstream
	}
	accept := apiclient.Metadata
	if whole {
		accept = apiclient.Whole
	}
	read, got := rules.Read{Verb: rules.Get, Ref: ref, Screen: i.domain, Bulk: true}, rules.Answer{Outcome: rules.Refused}
	if _, refused := i.refused.Load(ref.Resource); !refused || i.asker.IsOwn() {
		got = i.g.readAs(ctx, read, identity.Own(), accept, &object)
	}
	if got.Outcome == rules.Refused && !i.asker.IsOwn() {
		i.refused.Store(ref.Resource, true)
		got = i.g.readAs(ctx, read, i.asker, accept, &object)
	}
	switch got.Outcome {
	case rules.Answered, rules.Unserved:
		return object, nil
	case rules.Refused:
		return nil, errors.New("neither pawl nor you may get them")
	case rules.Broken, rules.Errored:
		return nil, errors.New("the resource is broken") // The apiserver's message may quote the object.
	}
	return nil, got.Err
}

// Holdings tests the upstreams for a few seconds at most, and says what each holds, by its URL.
func (i *Inspection) Holdings(ctx context.Context) map[string]string {
	i.g.testPeers(ctx, i.domain)
	var conditions map[string]rules.Condition
	i.g.do(func(m *rules.Machine) { conditions = m.Conditions(i.domain) })
	all := map[string]string{}
	for _, u := range i.g.config.Pool.Status() {
		all[u.URL] = holdings[conditions[u.URL]]
	}
	return all
}

// Served lists the domain's resources that can be watched. Groups that do not answer are left out.
func (i *Inspection) Served(ctx context.Context) (resources []ledger.Resource, err error) {
	if len(i.g.config.Pool.Ready()) == 0 {
		return nil, errNoUpstream
	}
	ctx, cancel := context.WithTimeout(ctx, readTimeout)
	defer cancel()
	client, err := discovery.NewDiscoveryClientForConfigAndClient(&rest.Config{Host: "https://upstream", QPS: -1, UserAgent: userAgent},
		&http.Client{Transport: i.g.config.Pool.Transport(identity.Own())})
	if err != nil {
		return nil, err
	}
	_, lists, err := discovery.ServerGroupsAndResourcesWithContext(ctx, client)
	if len(lists) == 0 {
		return nil, fmt.Errorf("discovery failed: %w", cmp.Or(err, apiclient.ErrUnserved))
	}
	within := i.g.ResourcesOf(i.domain)
	for _, list := range lists {
		version, _ := schema.ParseGroupVersion(list.GroupVersion)
		for _, served := range list.APIResources {
			resource := ledger.Resource{Group: version.Group, Name: served.Name}
			if slices.Contains(served.Verbs, "watch") && !strings.Contains(served.Name, "/") && !rules.IsEvents(resource) && within(resource.GroupResource()) {
				resources = append(resources, resource)
			}
		}
	}
	return resources, nil
}

// ResourcesOf returns the resources that an incident in a domain applies to.
func (g *Guard) ResourcesOf(domain string) (match Match) {
	g.do(func(m *rules.Machine) { match = m.Resources(domain).ByGroupResource })
	return match
}

// PoisonedLinks returns open links that lead to apiservers with a domain's lost history.
func (g *Guard) PoisonedLinks(domain string) (links []*upstream.Link) {
	g.do(func(m *rules.Machine) {
		for _, poisoned := range m.PoisonedLinks(domain) {
			links = append(links, linkOf(poisoned))
		}
	})
	return links
}

// VetForGets returns a Vet that keeps gets away from apiservers whose storage is known to have diverged.
func (g *Guard) VetForGets(domain string) func(context.Context, *upstream.Link) error {
	return func(_ context.Context, over *upstream.Link) (err error) {
		g.do(func(m *rules.Machine) {
			if !m.Condition(domain, m.TargetOf(wrap(over))).Serves(rules.Get) {
				err = errDiverged
			}
		})
		return err
	}
}
