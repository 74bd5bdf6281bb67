package statedir

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"strings"
	"syscall"
	"time"
)

// retryInterval is the time between attempts to write to a full disk.
const retryInterval = time.Second

// Full reports whether an error means that there is no room to write, which may pass.
func Full(err error) bool {
	return errors.Is(err, syscall.ENOSPC) || errors.Is(err, syscall.EDQUOT) || errors.Is(err, syscall.EFBIG)
}

// An unstored is a write that found the disk full.
type unstored struct {
	what  string
	cause error
	store func() error
}

// storeOrKeep calls store and, if the disk is full, leaves it to Retry. Only a Dir from Open does that, whose
// user goes on with what it has in memory.
func (d *Dir) storeOrKeep(what string, store func() error) error {
	err := store()
	if !Full(err) || !d.patient {
		return err
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	d.unstored = append(d.unstored, unstored{what, err, store})
	return nil
}

// Unstored returns the first write that is waiting for room, as an error.
func (d *Dir) Unstored() error {
	d.mu.Lock()
	defer d.mu.Unlock()
	if len(d.unstored) == 0 {
		return nil
	}
	return d.unstored[0].cause
}

// Retry says what found the disk full, and writes it when there is room. It returns then, or when ctx ends.
func (d *Dir) Retry(ctx context.Context, log *slog.Logger) {
	d.mu.Lock()
	waiting := d.unstored
	d.mu.Unlock()
	if len(waiting) == 0 {
		return
	}
	names := make([]string, len(waiting))
	for i, w := range waiting {
		names[i] = w.what
	}
	KeepTrying(ctx, log, strings.Join(names, ", "), func() error {
		for ; len(waiting) > 0; waiting = slices.Clone(waiting[1:]) {
			if err := waiting[0].store(); Full(err) {
				return err
			} else if err != nil {
				log.Error("cannot store a file in the state directory; restart pawl", "what", waiting[0].what, "cause", err)
			}
		}
		d.mu.Lock()
		defer d.mu.Unlock()
		d.unstored = nil
		return nil
	})
}

// KeepTrying calls store for as long as the disk is full and ctx lasts, and tells the log what is not stored meanwhile.
func KeepTrying(ctx context.Context, log *slog.Logger, what string, store func() error) {
	err := store()
	if err == nil {
		return
	}
	log.Warn("the disk is full, so pawl serves with some things only in memory; make room on it", "notStored", what, "cause", err)
	for tick := time.Tick(retryInterval); Full(err); err = store() {
		select {
		case <-tick:
		case <-ctx.Done():
			return
		}
	}
	if err != nil {
		log.Error("cannot store what was only in memory; restart pawl", "notStored", what, "cause", err)
		return
	}
	log.Warn("the disk has room again", "stored", what)
}
