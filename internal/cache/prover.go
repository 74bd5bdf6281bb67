package cache

import (
	"context"
	"errors"
	"log/slog"
	"time"

	"github.com/pawl-proxy/pawl/consistency"
	"github.com/pawl-proxy/pawl/internal/witness"
)

// The kinds of proof.
const (
	provedByList      = "list"
	provedByFeed      = "feed"
	provedByWitness   = "witness"
	provedByReference = "reference"
)

const (
	proofTimeout = time.Minute
	// Routine reference lists take at most one part in referenceShare of the time.
	referenceShare = 500
)

// A Proof says that a collection held, at Revision, everything committed before Begun.
type Proof struct {
	Kind     string
	Begun    time.Time
	Revision consistency.Revision
}

// proving is what readers and the prover tell each other, under the collection's lock.
type proving struct {
	urgent bool      // a reader waits for the next attempt
	begun  time.Time // when the latest attempt began
	failed time.Time // when the latest attempt that failed began
	// behind is set while the feed is late with what storage holds. Readers do not wait then.
	behind bool
	// stalled is set once a request of pawl's own has been kept waiting, until one is served. Nor do they wait then.
	stalled bool
	// cheap is set if the last proof needed no list of the whole collection.
	cheap      bool
	witnessErr error
}

// A prover makes a collection's proofs, one at a time. All readers that arrived before one began
// share it. They do not wait for a share.Turn but for a snapshot that will do, which the feed or an earlier proof can
// also bring, and they give up while the proof goes on.
type prover struct {
	*Collection
	definition *definition // of a custom resource

	referenced    time.Time // when the last whole list ended
	referenceCost time.Duration
	// referenceOwed is set if a routine reference list was left out because nobody read. The next proof is one.
	referenceOwed bool
	// still is set if storage as a whole had not moved between the last two proofs.
	still bool
	// noBookmarksUntil is set when a short watch ended without a bookmark, as before 1.31.
	noBookmarksUntil time.Time

	witnessed    *witness.Watch
	retryWitness time.Time
}

// want asks for a proof that begins after a moment. The caller holds mu.
func (c *Collection) want(after time.Time, urgent bool) {
	if c.proving.begun.After(after) {
		return
	}
	if urgent && !c.proving.urgent {
		c.proving.urgent = true
		c.notify()
	}
	signal(c.wake)
}

// run makes proofs on demand and a reference list now and then. It returns why the collection ends.
func (p *prover) run(ctx context.Context) error {
	defer p.stopWitness(nil)
	p.startWitness(ctx)
	routine := time.NewTicker(referenceInterval / 4)
	defer routine.Stop()
	for {
		var err error
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-p.wake:
			err = p.attempt(ctx, p.prove)
		case <-routine.C:
			if !permanent(p.key, p.named) && p.unread() > idleAfter {
				return errIdle
			}
			if due := time.Since(p.referenced) > max(referenceInterval, referenceShare*p.referenceCost); due && p.resting() {
				p.referenceOwed = true
			} else if due {
				err = p.attempt(ctx, p.byRoutineReference)
			}
		}
		if err != nil {
			return err
		}
	}
}

// A method makes one proof, except for its Begun.
type method func(ctx context.Context, urgent bool) (Proof, error)

// attempt runs a method and tells the readers. It returns only errors that end the collection.
func (p *prover) attempt(ctx context.Context, prove method) error {
	ctx, cancel := context.WithTimeout(ctx, proofTimeout)
	defer cancel()
	p.mu.Lock()
	begun, urgent := time.Now(), p.proving.urgent
	p.proving.begun, p.proving.urgent = begun, false
	select {
	case <-p.wake: // This attempt serves all who have asked so far.
	default:
	}
	p.mu.Unlock()

	var proof Proof
	var err error
	if p.definition != nil {
		err = p.checkDefinition(ctx, p.definition)
	}
	if err == nil {
		proof, err = prove(ctx, urgent)
	}
	if wentBack, ok := errors.AsType[wentBackError](err); ok && wentBack.mayBeLate {
		proof, err = p.afterLateList(ctx, wentBack)
	}
	if endsCollection(err) {
		return err
	}
	proof.Begun = begun
	return p.update(func() error {
		p.conclude(proof, err)
		return nil
	})
}

func (p *prover) conclude(proof Proof, err error) {
	p.proving.behind = false
	if err != nil {
		p.proving.failed = proof.Begun
		p.log(slog.LevelDebug, "no proof", "cause", err)
		return
	}
	p.proving.cheap = proof.Kind == provedByWitness || proof.Kind == provedByFeed && (p.still || p.busy())
	proved := *p.snapshot.Load()
	proved.proof = proof
	p.snapshot.Store(&proved)
}

// prove tries the proofs from the cheapest on.
func (p *prover) prove(ctx context.Context, urgent bool) (Proof, error) {
	if p.referenceOwed {
		return p.byRoutineReference(ctx, urgent)
	}
	if proof, ok := p.byWitness(ctx); ok {
		return proof, nil
	}
	if proof, ok, err := p.byFeed(ctx, urgent); ok || err != nil {
		return proof, err
	}
	return p.byReference(ctx)
}

// byRoutineReference finds lost events that the other proofs would not.
func (p *prover) byRoutineReference(ctx context.Context, _ bool) (Proof, error) {
	if p.definition != nil {
		if err := p.checkLocal(ctx); err != nil {
			return Proof{}, err
		}
	}
	proof, err := p.byReference(ctx)
	p.referenceOwed = p.referenceOwed && err != nil
	return proof, err
}

// signal wakes the receiver of a channel with room for one.
func signal(wake chan<- struct{}) {
	select {
	case wake <- struct{}{}:
	default:
	}
}
