package handler

import (
	"cmp"
	"context"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"

	"github.com/pawl-proxy/pawl/internal/ledger"
	"github.com/pawl-proxy/pawl/internal/process"
)

// holderTimeout is how long a write of a Lease waits to learn who holds it. In doubt it is a renewal.
const holderTimeout = time.Second

// An election is what pawl made of a write of a Lease before it was sent.
type election struct {
	// before is the stored Lease, if pawl read it.
	before process.Lease
	// unchecked is set if the write may be an acquisition that pawl was not asked to guard.
	unchecked bool
}

// elect follows a write that takes, renews or releases a Lease, and holds it for as long as the guarantees need.
func (x *exchange) elect(intent process.Write, body []byte) (e election, err error) {
	if x.resource != leases || !x.isReal(body) {
		return e, nil
	}
	switch intent.Effect {
	case process.Releases, process.Deletes:
		// A successor may lead as soon as this is committed. The open writes are cancelled at the term's end at the latest.
		open := x.visit.Releases(types.NamespacedName{Namespace: intent.Object.Namespace, Name: intent.Object.Name})
		if !x.observe {
			err = awaitAll(x.ctx, open)
		}
	case process.Renews:
		write, _ := x.leaseWrite(body)
		switch {
		case x.visit.Keeps(write):
		case !write.Named || x.observe:
			e.unchecked = true
		default:
			if e.before, err = x.beforeAcquisition(write); err != nil {
				return e, err
			}
		}
		x.visit.Renews(write)
	}
	return e, err
}

// beforeAcquisition reads the Lease, and has a write that would change its holder wait for the caller's watches.
func (x *exchange) beforeAcquisition(write process.Lease) (stored process.Lease, err error) {
	if x.info.Verb != "create" {
		ctx, cancel := context.WithTimeout(x.ctx, holderTimeout)
		defer cancel()
		if stored, err = x.readLease(ctx, write.Name); err != nil {
			return process.Lease{}, nil //nolint:nilerr // Renewals never wait.
		}
	}
	write.Duration = cmp.Or(write.Duration, stored.Duration)
	conflicts := write.Version != "" && write.Version != stored.Version
	if stored.Holder == write.Holder || conflicts || !write.Timed() || x.visit.Fenced() {
		return stored, nil
	}
	return stored, x.awaitView(write)
}

// elected follows a committed write that leaves a Lease with a holder.
func (x *exchange) elected(e election, lease *coordinationv1.Lease) {
	stored := x.recordOf(lease)
	x.visit.Holds(ledger.HeldLease{
		Namespace: lease.Namespace, Name: lease.Name, Holder: stored.Holder, Seconds: ptr.Deref(lease.Spec.LeaseDurationSeconds, 0),
	})
	if stored.Repeats(e.before) {
		return // The caller has edited another's Lease.
	}
	x.visit.Renewed(stored)
	// Electors set both times when they take a Lease.
	if acquired := lease.Spec.AcquireTime; e.unchecked && acquired != nil && stored.Renewed.Sub(acquired.Time) < time.Second {
		x.observeView(stored)
	}
}

// awaitAll waits until every channel is closed.
func awaitAll(ctx context.Context, channels []<-chan struct{}) error {
	for _, closed := range channels {
		select {
		case <-closed:
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
	return nil
}
