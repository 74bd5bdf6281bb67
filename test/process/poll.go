package process

import (
	"context"
	"fmt"
	"time"
)

const (
	// Generous, because tests run on loaded machines and under the race detector.
	pollLimit    = 2 * time.Minute
	attemptLimit = 10 * time.Second
)

// Poll repeats check until it passes, ctx ends or two minutes are over. Its error includes the check's last one.
func Poll(ctx context.Context, check func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(ctx, pollLimit)
	defer cancel()
	for pause := 5 * time.Millisecond; ; pause = min(2*pause, 100*time.Millisecond) {
		attempt, cancel := context.WithTimeout(ctx, attemptLimit)
		err := check(attempt)
		cancel()
		if err == nil {
			return nil
		}
		select {
		case <-ctx.Done():
			return fmt.Errorf("%w (last attempt: %w)", context.Cause(ctx), err)
		case <-time.After(pause):
		}
	}
}
