package cache

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/pawl-proxy/pawl/consistency"
	"github.com/pawl-proxy/pawl/internal/apiclient"
	"github.com/pawl-proxy/pawl/internal/wire"
)

// Metadata is all that a proof compares, and even a custom resource's comes as protobuf.
const acceptMetadataList = "application/vnd.kubernetes.protobuf;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1," + apiclient.MetadataList

// byReference compares the cache with one quorum list, by key, UID and revision.
func (p *prover) byReference(ctx context.Context) (Proof, error) {
	shown := p.snapshot.Load()
	if shown == nil {
		return Proof{}, context.Canceled // The collection has ended.
	}
	return p.byReferenceFrom(ctx, shown.revision)
}

// byReferenceFrom takes a list at any revision from the given one on.
func (p *prover) byReferenceFrom(ctx context.Context, least consistency.Revision) (Proof, error) {
	begun := time.Now()
	var reference digest
	listed, err := p.list(ctx, least, "", acceptMetadataList, func(item wire.Item) error {
		revision, _ := consistency.ParseRevision(item.ResourceVersion)
		reference += digestOf(keyOf(item.Namespace, item.Name), item.UID, revision)
		return nil
	})
	p.referenced = time.Now()
	if err != nil {
		return Proof{}, err
	}
	p.referenceCost, p.still = time.Since(begun), listed.revision == least

	var mismatch error
	decided := func() (done bool) {
		done, mismatch = p.compare(listed.revision, reference)
		return done
	}
	if !p.await(ctx, feedWait, decided) {
		// The feed lags, or has lost an event. No other proof may pass until that is known.
		err := p.update(func() error {
			p.proving.behind = true
			return nil
		})
		if err != nil || !p.await(ctx, lostAfter, decided) {
			return Proof{}, cmp.Or(err, ctx.Err(), fmt.Errorf("%w at or before revision %d", errDiverged, listed.revision))
		}
	}
	return Proof{Kind: provedByReference, Revision: listed.revision}, mismatch
}

// compare reports whether a reference list can be judged yet, and how. The caller holds mu.
func (c *Collection) compare(revision consistency.Revision, reference digest) (decided bool, mismatch error) {
	digest, held := c.history.digestAt(revision)
	passed := c.feed.complete >= revision
	switch {
	case !held:
		// Too late to compare, but the feed has gone past the list, which is a proof in itself.
		return true, nil
	case digest == reference:
		if !passed {
			c.publish(revision, revision)
		}
		return true, nil
	case passed:
		return true, fmt.Errorf("%w at or before revision %d", errDiverged, revision)
	default:
		return false, nil
	}
}
