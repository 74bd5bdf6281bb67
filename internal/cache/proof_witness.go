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
	if p.startWitness(ctx); p.witnessed == nil {
		return Proof{}, false
	}
	ctx, cancel := context.WithTimeout(ctx, witnessTimeout)
	defer cancel()
	progress, err := p.witnessed.Progress(ctx)
	if err != nil {
		p.stopWitness(err)
		return Proof{}, false
	}
	ok := p.await(ctx, feedWait, func() bool { return p.feed.has(progress.LastWrite, progress.Writes) })
	return Proof{Kind: provedByWitness, Revision: progress.Revision}, ok && p.settle(progress.Revision)
}

// startWitness starts to follow the collection in etcd, from where the feed is.
func (p *prover) startWitness(ctx context.Context) {
	if p.cache.config.Witness == nil || p.witnessed != nil || time.Now().Before(p.retryWitness) {
		return
	}
	shown := p.feedState()
	if shown == nil {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, followTimeout)
	defer cancel()
	collection := witness.Collection{Resource: p.key.Resource.GroupResource(), Namespace: p.key.Namespace, Custom: p.definition != nil}
	witnessed, err := p.cache.config.Witness.Follow(ctx, collection, witness.State{
		Revision: shown.revision,
		Objects:  shown.store.len(),
		Holds: func(key string, revision consistency.Revision) bool {
			o := shown.store.get(key)
			return o != nil && o.revision == revision
		},
	})
	p.stopWitness(err)
	p.witnessed = witnessed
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

// stopWitness records why the witness does not follow the collection, if there is a cause, and when to try again.
func (p *prover) stopWitness(cause error) {
	if p.witnessed != nil {
		p.witnessed.Close()
		p.witnessed = nil
	} else if cause != nil && !errors.Is(cause, witness.ErrEmpty) {
		// It could not even start, and each try holds up the readers.
		p.retryWitness = time.Now().Add(15 * refillPause)
		p.log(slog.LevelWarn, "proving without the witness", "cause", cause)
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.proving.witnessErr, p.proving.cheap = cause, cause == nil
}
