package cache

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/pawl-proxy/pawl/consistency"
)

const (
	// lateFor is how long a list that is behind the cache gets to catch up, as one from a second kine does.
	lateFor   = 2500 * time.Millisecond
	latePause = 250 * time.Millisecond
)

// A wentBackError is a quorum list below a revision that the cache has had.
type wentBackError struct {
	listed, cached consistency.Revision
	// mayBeLate is set if the guard has looked for a loss, and found none.
	mayBeLate bool
}

func (e wentBackError) Error() string {
	return fmt.Sprintf("%v: at revision %d, not %d", errWentBack, e.listed, e.cached)
}

func (wentBackError) Unwrap() error { return errWentBack }

// afterLateList waits for storage to reach the cache, and then compares the two: writes can also overtake a restore.
// Unless they agree, the collection ends.
func (p *prover) afterLateList(ctx context.Context, late wentBackError) (Proof, error) {
	err := p.update(func() error {
		p.proving.behind = true
		return nil
	})
	if err != nil {
		return Proof{}, err
	}
	for deadline := time.Now().Add(lateFor); time.Now().Before(deadline); {
		select {
		case <-time.After(latePause):
		case <-ctx.Done():
			return Proof{}, late
		}
		var proof Proof
		if _, err = p.listOne(ctx, late.cached); err == nil {
			proof, err = p.byReferenceFrom(ctx, late.cached)
		}
		if again, behind := errors.AsType[wentBackError](err); behind && !again.mayBeLate || !behind && (err == nil || endsCollection(err)) {
			return proof, err
		}
	}
	return Proof{}, late
}
