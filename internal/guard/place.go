package guard

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/pawl-proxy/pawl/internal/ledger"
)

// placeInterval is how often a group that is in use has its APIService read again.
const placeInterval = 30 * time.Second

var apiServices = ledger.Resource{Group: "apiregistration.k8s.io", Name: "apiservices"}

// place learns what serves d's group, unless it did so lately, and returns it.
func (g *Guard) place(d *domain) (backend string) {
	var sample ledger.Ref
	g.locked(func() {
		backend = d.Backend
		if time.Since(d.placed) < placeInterval {
			return
		}
		for _, r := range g.records.resources {
			if domainName(r.Resource.Group) == d.name {
				sample = r.Ref
			}
		}
	})
	if sample == (ledger.Ref{}) {
		return backend
	}
	found, err := g.backendOf(g.ctx, sample)
	if err != nil {
		return backend
	}
	g.move(d, found)
	g.locked(func() { backend = d.Backend })
	return backend
}

// backendOf reads a resource's APIService.
func (g *Guard) backendOf(ctx context.Context, ref ledger.Ref) (backend string, err error) {
	var apiService struct {
		Spec struct {
			Service *struct {
				Namespace string `json:"namespace"`
				Name      string `json:"name"`
			} `json:"service"`
		} `json:"spec"`
	}
	name := ledger.Ref{Key: ledger.Key{Resource: apiServices, Name: ref.Version + "." + ref.Resource.Group}, Version: "v1"}
	err = reader{g: g}.try(ctx, "get", name, func(l line) error {
		_, err := l.fetch(ctx, objectURL(name, nil), acceptWhole, nil, &apiService)
		return err
	})
	if service := apiService.Spec.Service; service != nil {
		return fmt.Sprintf("service %s/%s", service.Namespace, service.Name), err
	}
	return localBackend, err
}

// move records a group's backend. If it had another, its revisions cannot be compared, and its records start anew.
func (g *Guard) move(d *domain, backend string) (renewed bool) {
	g.turning.Lock()
	defer g.turning.Unlock()
	g.mu.Lock()
	defer g.mu.Unlock()
	d.placed = time.Now()
	if d.Backend == backend || d.open != 0 || g.core.open != 0 && g.follows(d) {
		return false // The groups behind a fence stay where they are.
	}
	if renewed = d.Backend != ""; renewed {
		g.config.Log.Info("an API group has another backend, so its records start anew", "group", d.name, "was", d.Backend, "is", backend)
		d.Backend, d.unprotected = "", ""
		g.renew(d, forgetRecords)
	}
	if d.Backend = backend; backend == localBackend {
		g.core.Boundary, g.core.shown = max(g.core.Boundary, d.Boundary), max(g.core.shown, d.shown)
	}
	g.records.changed = true
	return renewed
}

// owner returns the domain to which evidence in a resource belongs, or nil if a change of backend explains it. Only a
// group that is now known to be kube-apiserver's may fence the core.
func (g *Guard) owner(ctx context.Context, ref ledger.Ref) (home *domain, err error) {
	if !BuiltIn(ref.Resource.Group) {
		var own *domain
		g.locked(func() { own = g.domain(domainName(ref.Resource.Group)) })
		switch backend, err := g.backendOf(ctx, ref); {
		case err == nil:
			if g.move(own, backend) {
				return nil, nil
			}
		case errors.Is(err, errRefused):
			g.locked(func() {
				if own.Backend == localBackend {
					own.Backend, g.records.changed = "", true
				}
			})
		case !errors.Is(err, errAbsent):
			return nil, err
		}
	}
	g.locked(func() { home = g.scope(ref.Resource).home })
	return home, nil
}
