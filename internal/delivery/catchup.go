package delivery

import (
	"context"
	"errors"

	"github.com/pawl-proxy/pawl/consistency"
)

var (
	// ErrCannotList means that no apiserver will compare a watch with storage, as when its caller may not list.
	ErrCannotList = errors.New("the watched objects cannot be listed")
	// ErrNoHistory means that an apiserver cannot list at a past revision.
	ErrNoHistory = errors.New("storage does not give that revision")
)

// A Listing sums up the objects that a watch selects, at a revision.
type Listing struct {
	Revision, Newest consistency.Revision
	Objects          int
	// Latest is the object whose revision is Newest.
	Latest Part
}

// A Source reads what one watch selects, with that watch's credential.
type Source interface {
	// List lists exactly at a revision or, for 0, makes a quorum list. If enough accepts its revision, it gives only that.
	List(ctx context.Context, part Part, at consistency.Revision, enough func(consistency.Revision) bool) (Listing, error)
	// Quiet reports whether a current watch cache has no event after one revision and up to another. It takes a second.
	Quiet(ctx context.Context, part Part, after, upTo consistency.Revision) (bool, error)
}

// CatchUp waits until the client has been sent everything in a part that was committed before the call.
//
// A quiet watch's position stays far below storage's revision, so the two cannot be compared. But a watch that has passed
// the newest object of a quorum list can lack only deletions, and lacks one only if there were more objects at its position.
func (w *Watch) CatchUp(ctx context.Context, part Part, late OnLate) error {
	now, err := w.Source.List(ctx, part, 0, func(revision consistency.Revision) bool { return w.position() >= revision })
	if err != nil {
		return err
	}
	if err := w.awaitEvent(ctx, now.Newest, late, func() bool { return w.has(now.Newest) || w.unplaced() }); err != nil {
		return err
	}
	for {
		at := w.position()
		if at == 0 {
			return ErrCannotList
		} else if at >= now.Revision {
			return nil
		}
		if current, err := w.noneDeleted(ctx, part, at, now); current || err != nil {
			return err
		}
		if err := w.awaitEvent(ctx, 0, late, func() bool { return w.has(at + 1) }); err != nil {
			return err
		}
	}
}

func (w *Watch) noneDeleted(ctx context.Context, part Part, since consistency.Revision, now Listing) (bool, error) {
	then, err := w.Source.List(ctx, part, since, nil)
	if errors.Is(err, ErrNoHistory) {
		return w.Source.Quiet(ctx, part, since, now.Revision)
	}
	return then.Objects == now.Objects, err
}
