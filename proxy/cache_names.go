package proxy

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/client-go/discovery"
	"k8s.io/client-go/discovery/cached/memory"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/restmapper"

	"github.com/pawl-proxy/pawl/internal/cache"
	"github.com/pawl-proxy/pawl/internal/identity"
)

// maxResolvePause is the longest wait between two looks for a name, whose CRD may be installed later.
const maxResolvePause = 30 * time.Second

var errNeverCached = errors.New("pawl never caches Leases or Events; remove it from --cache")

// cacheNames are the names in --cache that do not yet stand for a resource, each with the reason.
type cacheNames struct {
	mu      sync.Mutex
	pending map[string]error
}

func newCacheNames(names []string) *cacheNames {
	n := &cacheNames{pending: map[string]error{}}
	for _, name := range names {
		n.pending[name] = errors.New("not looked up yet")
	}
	return n
}

// checkCacheName refuses what can be seen to be wrong without asking the cluster.
func checkCacheName(name string) error {
	lower := strings.ToLower(name)
	switch {
	case len(validation.IsDNS1123Subdomain(lower)) > 0:
		return fmt.Errorf("--cache: %q is not a resource name; use auto, none, or names such as pods,deployments.apps", name)
	case slices.Contains([]string{"ev", "event", "events", "lease", "leases"}, lower), cache.Never(schema.ParseGroupResource(lower)):
		return fmt.Errorf("--cache: %q: %w", name, errNeverCached)
	default:
		return nil
	}
}

func (n *cacheNames) unresolved() (all []cache.Uncached) {
	n.mu.Lock()
	defer n.mu.Unlock()
	for _, name := range slices.Sorted(maps.Keys(n.pending)) {
		all = append(all, cache.Uncached{Resource: name, Reason: n.pending[name].Error()})
	}
	return all
}

// set records how a name was resolved, and reports whether that is news.
func (n *cacheNames) set(name string, err error) bool {
	n.mu.Lock()
	defer n.mu.Unlock()
	before := n.pending[name]
	if n.pending[name] = err; err == nil {
		delete(n.pending, name)
	}
	return err == nil || before.Error() != err.Error()
}

// resolveCacheNames looks the names in --cache up until all are known. The cluster may be down at first.
func (p *Proxy) resolveCacheNames(ctx context.Context) {
	for pause := time.Second; ; pause = min(2*pause, maxResolvePause) {
		pending := p.caching.names.unresolved()
		if len(pending) == 0 {
			return
		}
		mapper, mapperErr := p.restMapper(ctx)
		for _, name := range pending {
			err := mapperErr
			if err == nil {
				err = p.nameResource(mapper, name.Resource)
			}
			if p.caching.names.set(name.Resource, err) && err != nil && ctx.Err() == nil {
				p.log.Warn("a resource in --cache is not cached", "name", name.Resource, "cause", err)
			}
		}
		select {
		case <-time.After(pause):
		case <-ctx.Done():
			return
		}
	}
}

// within sends requests that end with a context, which client-go's discovery does not take.
type within struct {
	ctx  context.Context
	next http.RoundTripper
}

func (w within) RoundTrip(r *http.Request) (*http.Response, error) {
	return w.next.RoundTrip(r.WithContext(w.ctx))
}

// restMapper reads names as kubectl does.
func (p *Proxy) restMapper(ctx context.Context) (meta.RESTMapper, error) {
	// The pool supplies the real host.
	client, err := discovery.NewDiscoveryClientForConfigAndClient(
		&rest.Config{Host: "https://upstream.invalid", QPS: -1, WarningHandler: rest.NoWarnings{}},
		&http.Client{Transport: within{ctx, p.upstreams.Reader(identity.Own())}})
	if err != nil {
		return nil, err
	}
	cached := memory.NewMemCacheClient(client)
	groups, err := restmapper.GetAPIGroupResources(cached)
	if err != nil {
		return nil, fmt.Errorf("discovery failed: %w", err)
	}
	return restmapper.NewShortcutExpander(restmapper.NewDiscoveryRESTMapper(groups), cached, nil), nil
}

func (p *Proxy) nameResource(mapper meta.RESTMapper, name string) error {
	versioned, plain := schema.ParseResourceArg(strings.ToLower(name))
	kind, err := mapper.KindFor(plain.WithVersion(""))
	if err != nil && versioned != nil {
		kind, err = mapper.KindFor(*versioned)
	}
	var mapping *meta.RESTMapping
	if err == nil {
		mapping, err = mapper.RESTMapping(kind.GroupKind(), kind.Version)
	}
	switch {
	case meta.IsNoMatchError(err):
		return errors.New(`the cluster has no such resource yet; see "kubectl api-resources"`)
	case err != nil:
		return err
	case cache.Never(mapping.Resource.GroupResource()):
		return errNeverCached
	}
	p.caching.cache.Name(mapping.Resource.GroupResource(), mapping.Scope.Name() == meta.RESTScopeNameNamespace)
	return nil
}
