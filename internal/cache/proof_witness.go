package cache

import (
	"context"
	"errors"
	"log/slog"
	"time"

	"github.com/pawl-proxy/pawl/consistency"
	"github.com/pawl-proxy/pawl/internal/witness"
)

const (
	witnessTimeout = 500 * time.Millisecond
	followTimeout  = 3 * time.Second
)

// byWitness asks etcd which revision last touched the collection, and waits for the feed to have it.
func (p *prover) byWitness(ctx context.Context) (Proof, bool) {
	if p.ensureTrail(ctx); p.trail == nil {
		return Proof{}, false
	}
	ctx, cancel := context.WithTimeout(ctx, witnessTimeout)
	defer cancel()
	said, err := p.trail.Testify(ctx)
	if err != nil {
		p.dropTrail(err)
		return Proof{}, false
	}
	ok := p.await(ctx, p.cache.timing.feedWait, func() bool { return p.feed.has(said.LastWrite, said.Writes) })
	return Proof{Kind: provedByWitness, Revision: said.Revision}, ok && p.settle(said.Revision)
}

// ensureTrail starts to follow the collection in etcd, from where the feed is.
func (p *prover) ensureTrail(ctx context.Context) {
	if p.cache.config.Witness == nil || p.trail != nil || time.Now().Before(p.retryTrail) {
		return
	}
	shown := p.feedState()
	if shown == nil {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, followTimeout)
	defer cancel()
	collection := witness.Collection{Resource: p.key.Resource.GroupResource(), Namespace: p.key.Namespace, Custom: p.definition != nil}
	trail, err := p.cache.config.Witness.Follow(ctx, collection, witness.State{
		Revision: shown.revision,
		Objects:  shown.store.len(),
		Holds: func(key string, revision consistency.Revision) bool {
			o := shown.store.get(key)
			return o != nil && o.revision == revision
		},
	})
	p.dropTrail(err)
	p.trail = trail
}

// feedState returns the store at the feed's own revision, or nil if the collection has ended.
func (c *Collection) feedState() *snapshot {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.ended != nil {
		return nil
	}
	return &snapshot{store: c.store.clone(), revision: c.feed.revision}
}

// dropTrail records why there is no trail, if there is a cause, and when to try for another.
func (p *prover) dropTrail(cause error) {
	if p.trail != nil {
		p.trail.Close()
		p.trail = nil
	} else if cause != nil && !errors.Is(cause, witness.ErrEmpty) {
		// It could not even start, and each try holds up the readers.
		p.retryTrail = time.Now().Add(15 * p.cache.timing.retry)
		p.log(slog.LevelWarn, "proving without the witness", "cause", cause)
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.proving.witnessErr, p.proving.cheap = cause, cause == nil
}
