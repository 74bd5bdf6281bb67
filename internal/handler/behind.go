package handler

import (
	"context"
	"fmt"
	"net/http"
	"strings"
	"time"

	"k8s.io/apiserver/pkg/storage"

	"github.com/pawl-proxy/pawl/consistency"
	"github.com/pawl-proxy/pawl/internal/upstream"
	"github.com/pawl-proxy/pawl/internal/wire"
)

// This file is for storage that is behind a read: below the revision that it names, or below its floor.

const (
	// lateFor is how long, after the guard has found no loss, a quorum list is read again until it reaches its floor.
	lateFor = 2500 * time.Millisecond
	// The pause before it is read again doubles from the first to the longest.
	firstLatePause, longestLatePause = 50 * time.Millisecond, 500 * time.Millisecond
	// lateMemory is how long after one late list others are expected.
	lateMemory = 24 * time.Hour
)

// refuseTooLarge answers a read of a revision that storage has not reached, which a quorum read would not honour.
func (x *exchange) refuseTooLarge() (answered bool, err error) {
	stored, known := x.storedRevision()
	if known && stored >= x.options.asked {
		return false, nil
	}
	// The apiserver waits for the revision, and words the refusal. Any other answer is its watch cache's, which
	// may hold a lost history. The guard does not keep a get from such an apiserver, so that answer is dropped.
	req := x.readRequest()
	req.MayWait = known // Otherwise it may be only one watch cache that is behind.
	resp, err := x.h.Upstreams.Read(x.ctx, req)
	if err != nil {
		return true, err
	}
	if resp.StatusCode != http.StatusOK && resp.StatusCode != http.StatusNotFound {
		_ = x.recordStatus(resp) // A refusal shows nothing to confirm.
		return true, x.relay(resp)
	}
	_ = resp.Body.Close()
	if stored, known := x.storedRevision(); known && stored < x.options.asked {
		return true, x.tooLarge(stored)
	}
	return false, nil
}

// tooLarge is the apiserver's error for a revision that storage has not reached.
func (x *exchange) tooLarge(stored consistency.Revision) error {
	return storage.NewTooLargeResourceVersionError(uint64(x.options.asked), uint64(stored), 1)
}

func (x *exchange) storageIsBelowAsked() bool {
	stored, known := x.storedRevision()
	return known && stored < x.options.asked
}

// storedRevision asks storage for its revision. That takes the right to list.
func (x *exchange) storedRevision() (_ consistency.Revision, known bool) {
	resp, err := x.readUpstream(x.revisionList())
	if err != nil {
		return 0, false
	}
	defer resp.Body.Close()
	stored, err := resp.ListRevision()
	return stored, err == nil
}

func (x *exchange) revisionList() *upstream.Request {
	req := x.scope().RevisionList(x.caller.Credential)
	req.Vet = x.admission.Vet
	return req
}

func (x *exchange) readUpstream(req *upstream.Request) (*upstream.Response, error) {
	return x.h.Upstreams.Read(x.ctx, req)
}

// listUntilCaughtUp returns a quorum list that is not seen to be below the floor. Where two kines share a database, a
// list can trail a write for a moment with nothing lost.
func (x *exchange) listUntilCaughtUp(req *upstream.Request, send func(*upstream.Request) (*upstream.Response, error)) (*upstream.Response, error) {
	var belowFloor error
	var deadline time.Time
	for pause := firstLatePause; ; pause = min(2*pause, longestLatePause) {
		last := !deadline.IsZero() && time.Now().After(deadline)
		resp, err := send(req)
		if err != nil {
			return nil, err
		}
		revision, err := resp.ListRevision()
		if err != nil {
			return resp, nil
		}
		// The guard is told once. Each list that it is told of costs a check.
		if belowFloor == nil || revision >= x.seen.Floor {
			belowFloor = x.refuseBelowFloor(revision)
		}
		refusal := belowFloor
		if refusal == nil {
			// A watch is told within its stream.
			if revision >= x.options.asked || x.options.asked <= x.seen.Floor || last && x.kind == kindWatch {
				return resp, nil
			}
			// Only the client says that storage has come so far, which is worth few reads.
			refusal, pause = x.tooLarge(revision), lateFor/2
		}
		_ = resp.Body.Close()
		if err := x.admission.Confirm(x.ctx); err != nil {
			return nil, err
		} else if last {
			return nil, refusal
		} else if deadline.IsZero() {
			deadline = time.Now().Add(lateFor)
		}
		// An earlier attempt may still be reading the request.
		again := *req
		again.Avoid, req = resp.Link, &again
		select {
		case <-time.After(pause):
		case <-x.ctx.Done():
			return nil, context.Cause(x.ctx)
		}
	}
}

// awaitLateStorage waits for the floor ahead of a list that may be of a custom resource, where storage is known to be
// late. Such a list states its revision last, and by then a large one can only be broken off.
func (x *exchange) awaitLateStorage() error {
	if x.seen.Floor == 0 || !strings.Contains(x.resource.Group, ".") || time.Since(time.Unix(x.h.lastLate.Load(), 0)) > lateMemory {
		return nil
	}
	resp, err := x.listUntilCaughtUp(x.revisionList(), x.readUpstream)
	if err == nil {
		_ = resp.Body.Close()
	}
	return err
}

// refuseBelowFloor refuses a quorum list that is below the floor, after the guard has looked for a loss.
func (x *exchange) refuseBelowFloor(revision consistency.Revision) error {
	if revision >= x.seen.Floor || !x.admission.WentBack(x.ctx, revision) {
		return nil
	}
	x.h.lastLate.Store(time.Now().Unix())
	return wire.Retryable(fmt.Sprintf("storage answered at revision %d, below %d, which this client has already seen", revision, x.seen.Floor))
}
