package guard

import (
	"context"
	"sync"

	"github.com/pawl-proxy/pawl/internal/apiclient"
	"github.com/pawl-proxy/pawl/internal/guard/rules"
	"github.com/pawl-proxy/pawl/internal/identity"
	"github.com/pawl-proxy/pawl/internal/upstream"
)

// A world is the pool and the credentials at hand, as the rules see them.
type world struct {
	pool   *upstream.Pool
	open   *openRequests
	denied sync.Map // for each right, the time.Time until which pawl's own credential is not tried again
	had    sync.Map // the rights that it had when it last used them
}

// A link is an upstream.Link for the rules.
type link struct{ *upstream.Link }

func (l link) URL() string { return l.Upstream().URL() }

// wrap and linkOf keep nil as it is.
func wrap(l *upstream.Link) rules.Link {
	if l == nil {
		return nil
	}
	return link{l}
}

func linkOf(l rules.Link) *upstream.Link {
	wrapped, _ := l.(link)
	return wrapped.Link
}

// linkTo returns the link that a client must use for a target, or nil if any will do.
func (w *world) linkTo(ctx context.Context, at rules.Target, client apiclient.Client) (*upstream.Link, error) {
	for _, u := range w.pool.All() {
		if at.Link == nil && u.URL() == at.Upstream {
			return u.Link(ctx, client.Request(nil, ""))
		}
	}
	return linkOf(at.Link), nil
}

func (w *world) Ready() (urls []string) {
	for _, u := range w.pool.Ready() {
		urls = append(urls, u.URL())
	}
	return urls
}

func (w *world) Shared() bool { return w.pool.Shared() }

func (w *world) Borrows(l rules.Link) bool { return !carries(rules.Target{Link: l}, identity.Own()) }

func carries(at rules.Target, credential identity.Credential) bool {
	return at.Link == nil || linkOf(at.Link).CanAsk(credential)
}
