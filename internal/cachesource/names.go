package cachesource

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"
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
	"github.com/pawl-proxy/pawl/internal/upstream"
)

// maxPause is the longest wait between two looks for a name, whose CRD may be installed later.
const maxPause = 30 * time.Second

var errNeverCached = errors.New("pawl never caches Leases or Events; remove it from --cache")

// Names are the values of --cache.
type Names struct {
	// Auto asks for any collection that is read repeatedly, and None for no cache.
	Auto, None bool

	unresolved atomic.Pointer[[]cache.Uncached]
}

// ParseNames refuses what can be seen to be wrong without asking the cluster. No value means "auto".
func ParseNames(values []string) (*Names, error) {
	n := &Names{Auto: len(values) == 0, None: slices.Contains(values, "none")}
	if n.None && len(values) > 1 {
		return nil, errors.New(`--cache=none cannot be combined with other values; give "none" alone`)
	}
	var named []cache.Uncached
	for _, name := range slices.Compact(slices.Sorted(slices.Values(values))) {
		switch lower := strings.ToLower(name); {
		case name == "auto", n.None:
			n.Auto = !n.None
		case len(validation.IsDNS1123Subdomain(lower)) > 0:
			return nil, fmt.Errorf("--cache: %q is not a resource name; use auto, none, or names such as pods,deployments.apps", name)
		case slices.Contains([]string{"ev", "event", "events", "lease", "leases"}, lower), cache.Never(schema.ParseGroupResource(lower)):
			return nil, fmt.Errorf("--cache: %q: %w", name, errNeverCached)
		default:
			named = append(named, cache.Uncached{Resource: name, Reason: "not looked up yet"})
		}
	}
	n.unresolved.Store(&named)
	return n, nil
}

// Unresolved returns the names that do not yet stand for a resource.
func (n *Names) Unresolved() []cache.Uncached { return slices.Clone(*n.unresolved.Load()) }

// Resolve looks the names up and gives them to a cache, until all are known or ctx ends. The cluster may be down at first.
func (n *Names) Resolve(ctx context.Context, pool *upstream.Pool, c *cache.Cache, log *slog.Logger) {
	for pause := time.Second; len(n.Unresolved()) > 0; pause = min(2*pause, maxPause) {
		var left []cache.Uncached
		mapper, mapperErr := discover(ctx, pool)
		for _, name := range n.Unresolved() {
			err := mapperErr
			if err == nil {
				err = resolve(ctx, mapper, name.Resource, c)
			}
			if err != nil {
				left = append(left, cache.Uncached{Resource: name.Resource, Reason: err.Error()})
			}
			if err != nil && err.Error() != name.Reason && ctx.Err() == nil {
				log.Warn("a resource in --cache is not cached", "name", name.Resource, "cause", err)
			}
		}
		n.unresolved.Store(&left)
		select {
		case <-time.After(pause):
		case <-ctx.Done():
			return
		}
	}
}

// discover returns a mapper that reads names as kubectl does.
func discover(ctx context.Context, pool *upstream.Pool) (meta.RESTMapperWithContext, error) {
	// The pool supplies the real host.
	client, err := discovery.NewDiscoveryClientForConfigAndClient(
		&rest.Config{Host: "https://upstream.invalid", QPS: -1, WarningHandler: rest.NoWarnings{}},
		&http.Client{Transport: pool.Transport(identity.Own())})
	if err != nil {
		return nil, err
	}
	cached := memory.NewMemCacheClientWithContext(client)
	groups, err := restmapper.GetAPIGroupResourcesWithContext(ctx, cached)
	if err != nil {
		return nil, fmt.Errorf("discovery failed: %w", err)
	}
	return restmapper.NewShortcutExpanderWithContext(restmapper.NewDiscoveryRESTMapperWithContext(groups), cached, nil), nil
}

func resolve(ctx context.Context, mapper meta.RESTMapperWithContext, name string, c *cache.Cache) error {
	versioned, plain := schema.ParseResourceArg(strings.ToLower(name))
	kind, err := mapper.KindForWithContext(ctx, plain.WithVersion(""))
	if err != nil && versioned != nil {
		kind, err = mapper.KindForWithContext(ctx, *versioned)
	}
	var mapping *meta.RESTMapping
	if err == nil {
		mapping, err = mapper.RESTMappingWithContext(ctx, kind.GroupKind(), kind.Version)
	}
	switch {
	case meta.IsNoMatchError(err):
		return errors.New(`the cluster has no such resource yet; see "kubectl api-resources"`)
	case err != nil:
		return err
	case cache.Never(mapping.Resource.GroupResource()):
		return errNeverCached
	}
	c.Name(mapping.Resource.GroupResource(), mapping.Scope.Name() == meta.RESTScopeNameNamespace)
	return nil
}
