package rescue

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/pawl-proxy/pawl/internal/ledger"
	"github.com/pawl-proxy/pawl/internal/manifests"
)

const (
	// patience is how long a resource or an apiserver that fails is tried again, before the rescue is over without it.
	patience = 20 * time.Second
	// reportEvery is how many copies are saved between two reports of progress.
	reportEvery = 2000
)

var errNoAPIServer = errors.New("no apiserver can be reached")

// A pass is one try at saving everything. What an earlier one saved is neither compared nor written again.
type pass struct {
	*job
	writer   *manifests.Writer
	storage  *storage
	bounds   bounds
	surveyed map[ledger.Key]ledger.Loss
	servers  []*apiserver
	cache    *cachedSource
}

func (j *job) pass(ctx context.Context) (err error) {
	select {
	case j.turn <- struct{}{}:
		defer func() { <-j.turn }()
	case <-ctx.Done():
		return ctx.Err()
	}
	p := &pass{job: j, storage: j.newStorage()}
	if p.writer, err = j.Store.Append(j.storedAs()); err != nil {
		return err
	}
	defer func() { err = cmp.Or(err, p.count(), p.writer.Close()) }()
	p.refresh()
	if p.cache, err = p.openCached(); err != nil {
		return err
	}
	defer p.cache.close()
	p.chooseServers()
	defer func() {
		for _, a := range p.servers {
			a.close()
		}
	}()
	for deadline := (time.Time{}); ; {
		if err := p.round(ctx); err != nil {
			return err
		}
		if deadline.IsZero() {
			deadline = time.Now().Add(patience)
		}
		waiting := p.waitingFor()
		if waiting == "" || time.Now().After(deadline) {
			p.summarize(true)
			return p.dropCached()
		}
		if j.delay(waiting); !sleep(ctx, pause) {
			return ctx.Err()
		}
	}
}

// refresh takes in what the survey has found so far.
func (p *pass) refresh() {
	incident, _ := p.incident()
	if p.bounds = boundsOf(incident); len(incident.Lost) == len(p.surveyed) {
		return
	}
	p.surveyed = make(map[ledger.Key]ledger.Loss, len(incident.Lost))
	for _, loss := range incident.Lost {
		p.surveyed[loss.Object.Key] = loss
	}
}

// round gives each source a turn, the one that could soonest be gone first.
func (p *pass) round(ctx context.Context) error {
	if len(p.cached) > 0 {
		if err := p.cache.work(ctx); err != nil {
			return err
		}
	}
	for i := 0; i < len(p.servers); i++ {
		a := p.servers[i]
		if len(a.todo) == 0 {
			continue
		}
		if err := a.visit(ctx); err != nil {
			return err
		}
		if p.Pool.Shared() && a.held && a.link != nil && a.link.Usable() {
			for _, other := range slices.Delete(slices.Clone(p.servers), i, i+1) {
				other.close()
			}
			p.servers = []*apiserver{a} // Any other is clean, or has the same.
		}
		p.summarize(false)
		if err := p.count(); err != nil {
			return err
		}
	}
	if !slices.ContainsFunc(p.servers, func(a *apiserver) bool { return a.reached }) {
		return errNoAPIServer
	}
	return p.cache.work(ctx)
}

// waitingFor names something that is to be tried again, or returns "".
func (p *pass) waitingFor() string {
	for _, a := range p.servers {
		if len(a.todo) > 0 && !a.gone {
			u := unsaved(a.todo[0], a.problems[a.todo[0]], "")
			return fmt.Sprintf("cannot yet save %s from %s: %s", u.Subject(), a.upstream.URL(), u.Reason)
		}
	}
	if todo := p.cache.todo; len(todo) > 0 {
		u := unsaved(todo[0], p.cache.problems[todo[0]], "")
		return fmt.Sprintf("cannot yet save %s from the cache: %s", u.Subject(), u.Reason)
	}
	return ""
}

// add saves a lost object.
func (p *pass) add(c manifests.Copy, content []byte) error {
	err := p.writer.Add(c, content)
	if errors.Is(err, manifests.ErrTooMany) {
		return err
	}
	if err != nil || p.progress.Over || p.progress.Delay != "" || p.writer.Len() >= p.progress.Saved+reportEvery {
		p.progress.Over = false
		if err == nil {
			p.progress.Delay = ""
			p.enter(saving)
		}
		return cmp.Or(err, p.count())
	}
	return nil
}

// count reports how many copies there are, once they are sure to last.
func (p *pass) count() error {
	if err := p.writer.Sync(); err != nil {
		return err
	}
	p.progress.Saved, p.progress.Ledger = p.writer.Len(), p.Ledger
	return p.report()
}
