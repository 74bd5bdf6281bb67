package cache

import (
	"bytes"
	"context"
	"fmt"
	"log/slog"
	"time"

	"github.com/pawl-proxy/pawl/internal/wire"
)

// fillTimeout bounds a collection's first list. The apiserver gives up after a minute.
const fillTimeout = 2 * time.Minute

// fill loads the collection with one quorum list, which is also its first proof.
func (p *prover) fill(ctx context.Context) (err error) {
	ctx, cancel := context.WithTimeout(ctx, fillTimeout)
	defer cancel()
	begun := time.Now()
	if !p.cache.config.BuiltIn(p.key.Resource.Group) {
		if p.definition, err = p.loadDefinition(ctx); err != nil {
			return err
		}
	}
	objects := newStore()
	listed, err := p.list(ctx, 0, "", p.key.Encoding.ContentType(), func(item wire.Item) error { return p.load(objects, item) })
	if err != nil {
		return err
	}
	if listed.format.Encoding != p.key.Encoding {
		return fmt.Errorf("the apiserver answered in %s", listed.format.Encoding)
	}
	p.format, p.warnings = listed.format, listed.warnings
	if p.definition != nil {
		p.format.Item.Kind = p.definition.Spec.Names.Kind // an empty list does not tell
	}
	p.referenced, p.referenceCost, p.still = time.Now(), time.Since(begun), true
	p.log(slog.LevelInfo, "caching a collection", "objects", objects.len(), "bytes", objects.memory)

	return p.update(func() error {
		revision := listed.revision
		p.store, p.feed = objects, position{revision: revision, complete: revision}
		p.history = history{since: revision, digest: objects.digest}
		p.proving.begun = begun
		p.snapshot.Store(&snapshot{
			store: objects.clone(), revision: revision, complete: revision,
			proof: Proof{Kind: provedByList, Begun: begun, Revision: revision},
		})
		return nil
	})
}

func (p *prover) load(objects *store, item wire.Item) error {
	o, err := p.newObject(item.Meta, bytes.Clone(item.Raw))
	if err != nil {
		return err
	}
	objects.put(o)
	p.charge(o.memory())
	return p.cache.makeRoom(p.Collection)
}
