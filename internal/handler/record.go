package handler

import (
	"net/http"
	"time"

	"k8s.io/apimachinery/pkg/watch"

	"github.com/pawl-proxy/pawl/consistency"
	"github.com/pawl-proxy/pawl/internal/guard/rules"
	"github.com/pawl-proxy/pawl/internal/wire"
)

// Why a request is unprotected.
const (
	unreadableMediaType = "media-type"
	opaqueRevision      = "opaque-revision"
	noListRight         = "no-list-right"
)

// A fact is one thing that an answer teaches. Its kind says which other fields it has.
type fact struct {
	kind     factKind
	revision consistency.Revision
	object   wire.Meta
	change   watch.EventType
	begun    time.Time
	reason   string
}

type factKind int

const (
	readAnswered   factKind = iota // An apiserver has begun to answer a read.
	objectRead                     // A get gives the object, at the revision.
	objectAbsent                   // A get found nothing. The object may have been deleted a moment ago.
	objectWritten                  // A write committed the object at the revision.
	objectDeleted                  // A delete was accepted, at a revision that its answer does not give.
	unknownOutcome                 // A write gives no revision. Even a refusal can tell of a change.
	itemListed                     // A list holds the object, which has not gone out yet.
	itemsShown                     // Items of a list go out, the newest at the revision.
	storageAt                      // A quorum list found storage at the revision.
	revisionShown                  // A list, or an answer from the cache, goes out at the revision.
	revisionChosen                 // The same, but the client may have chosen the revision.
	readSettled                    // A quorum list or a proof that was begun then is complete, at the revision.
	eventRelayed                   // An apiserver's event goes out: a change of the object, at the revision.
	eventShown                     // An event that pawl made from a list or from its cache goes out, at the revision.
	bookmarkEchoed                 // A bookmark goes out that only repeats the revision which the client sent.
	eventsFlushed                  // The events so far have left pawl.
	watchAccepted                  // A watch begins.
	watchOpened                    // It has been sent the state that it starts from, at the revision if that is known.
	maybeRestored                  // The answer is an error that a restore can cause.
	unprotected                    // The client is shown something whose revision pawl cannot learn, for the reason.
)

// record is the one place where a floor moves, and where the guard, the feeds and a process's view learn from an answer.
// Call it before the client can have the bytes. On an error they must not go out: the guard has not confirmed them.
func (x *exchange) record(f fact) error {
	if err := x.tellGuard(f); err != nil {
		return err
	}
	x.tellView(f)
	switch f.kind {
	case objectRead, objectWritten, itemsShown:
		x.floor.Raise(f.revision)
		// Unlike a list's revision, an object's is that of an event, which a feed must come to.
		x.h.Feeds.Saw(x.resource, f.revision)
	case revisionShown, eventRelayed, eventShown:
		x.floor.Raise(f.revision)
	case readSettled:
		x.floor.Settle(f.revision, f.begun)
	case revisionChosen, bookmarkEchoed:
		x.floor.BlurIfBelow(f.revision)
	case objectAbsent, objectDeleted, unknownOutcome:
		x.floor.Blur()
	case unprotected:
		x.floor.Blur()
		x.h.Report.Unprotected(&x.outcome, f.reason)
	default:
		return nil
	}
	// A caller without a name may be an enforced user, whose own floor has not moved.
	for _, user := range x.mayBe {
		x.h.Sessions.Blur(user, x.changed())
	}
	return nil
}

// note records a fact of a kind that the guard never refuses.
func (x *exchange) note(f fact) { _ = x.record(f) }

// tellView moves the view of the caller's process.
func (x *exchange) tellView(f fact) {
	switch {
	case f.kind == watchAccepted:
		if x.visit.Begin(); x.sent != nil {
			x.visit.Delivers(x.sent)
		}
	case f.kind == watchOpened:
		if x.visit.Opened(f.revision); x.sent != nil {
			x.sent.Opened(f.revision)
		}
	case x.sent == nil:
	case f.kind == eventRelayed, f.kind == eventShown:
		x.sent.Queue(f.change, f.object, f.revision)
	case f.kind == eventsFlushed:
		x.sent.Flushed()
	}
}

// tellGuard may wait for a check. For an event behind a fence it waits until the watch ends.
func (x *exchange) tellGuard(f fact) error {
	a, source := x.admission, rules.Committed
	if x.quorum {
		source = rules.Current
	}
	switch f.kind {
	case readAnswered, itemsShown, objectAbsent:
		return a.Confirm(x.ctx)
	case objectRead:
		a.SawObject(f.object, source)
		fallthrough
	case revisionShown, revisionChosen:
		if err := a.Confirm(x.ctx); err != nil {
			return err
		} else if f.kind == revisionChosen {
			a.Gave(f.revision)
		} else {
			a.SawRevision(f.revision, rules.Committed)
		}
	case objectWritten:
		if x.r.Method == http.MethodPost && x.info.Subresource == "" {
			source = rules.Created
		}
		a.SawObject(f.object, source)
		a.SawRevision(f.revision, rules.Committed)
	case objectDeleted:
		a.SawDelete()
	case itemListed:
		// Even at a revision that the client chose, an item is as it was committed.
		a.SawObject(f.object, source)
	case storageAt:
		a.SawRevision(f.revision, rules.Current)
	case eventRelayed:
		a.SawEvent(wire.Event{Type: f.change, Meta: f.object})
		fallthrough
	case eventShown:
		return a.Deliver(x.ctx, f.revision)
	case bookmarkEchoed:
		return a.Deliver(x.ctx, 0)
	case maybeRestored:
		a.SawTrouble()
	}
	return nil
}
