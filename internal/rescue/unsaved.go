package rescue

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/pawl-proxy/pawl/internal/escape"
	"github.com/pawl-proxy/pawl/internal/ledger"
	"github.com/pawl-proxy/pawl/internal/manifests"
)

// unsaved says why a task was not done, and how a person can do it at an apiserver, if server names one.
func unsaved(t task, err error, server string) manifests.Unsaved {
	u := manifests.Unsaved{Resource: refOf(t, "", "").Resource, Cause: manifests.Failed, Reason: err.Error()}
	switch {
	case errors.Is(err, errWithheld):
		u.Cause = manifests.Withheld
	case forbidden(err) && t.Resource == "":
		u.Cause, u.Reason = manifests.Forbidden, "pawl's own credential may not read discovery"
	case forbidden(err):
		u.Cause, u.Reason = manifests.Forbidden, "pawl's own credential may not list and get them in all namespaces"
	}
	if server != "" && t.Resource != "" {
		u.Server = server
		u.Command = fmt.Sprintf("kubectl --server %s get --raw %s > %s",
			escape.ShellWord(server), escape.ShellWord(watchCacheURL(t).String()), escape.ShellWord(u.Resource.String()+".json"))
	}
	return u
}

// telling returns the apiservers whose problems matter: those that are poisoned or could not be asked. If none is known
// to be poisoned, the one with the fewest problems speaks for the rest, since one that is starting refuses everything.
func (p *pass) telling() (servers []*apiserver) {
	var best *apiserver
	for _, a := range p.servers {
		switch {
		case a.gone, !a.reached && p.Pool.Shared():
		case a.poisoned, !a.reached:
			servers = append(servers, a)
		case best == nil || len(a.problems) < len(best.problems):
			best = a
		}
	}
	if best != nil && !slices.ContainsFunc(servers, func(a *apiserver) bool { return a.poisoned }) {
		servers = append(servers, best)
	}
	return servers
}

// summarize puts into the progress where copies came from and what was not saved. Until the pass is over, that leaves
// out what may yet succeed.
func (p *pass) summarize(over bool) {
	all := map[ledger.Resource]manifests.Unsaved{}
	add := func(u manifests.Unsaved) {
		if earlier, ok := all[u.Resource]; (!ok || u.Cause == manifests.Failed && earlier.Cause != u.Cause) && (over || u.Cause != manifests.Failed) {
			all[u.Resource] = u
		}
	}
	for _, a := range p.telling() {
		for t, err := range a.problems {
			if !a.reached {
				err = fmt.Errorf("the apiserver at %s cannot be reached", a.upstream.URL())
			}
			add(unsaved(t, err, a.upstream.URL()))
		}
	}
	for t, err := range p.cache.problems {
		add(unsaved(t, err, ""))
	}
	for _, c := range p.owed {
		if p.writer.Wants(c) && !p.writer.Has(c) {
			add(unsaved(resourceOf(c.Ref), fmt.Errorf("an apiserver held %s, and perhaps more, but not for long enough", c.Path()), ""))
		}
	}
	if over || !p.progress.Over {
		p.progress.Unsaved = slices.SortedFunc(maps.Values(all), func(a, b manifests.Unsaved) int { return cmp.Compare(a.Subject(), b.Subject()) })
	}
	for _, a := range p.servers {
		if url := a.upstream.URL(); a.held && !slices.Contains(p.progress.Sources, url) {
			p.progress.Sources = append(slices.Clip(p.progress.Sources), url)
		}
	}
}
