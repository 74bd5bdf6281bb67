package cache

import (
	"errors"
	"fmt"
	"slices"
	"time"
)

// ErrExpired tells a watcher that what it was shown may be wrong, so that it must list again.
var ErrExpired = errors.New("the watched history is gone")

// Why a collection ends.
var (
	errNewEpoch   = fmt.Errorf("%w: a rollback was acknowledged", ErrExpired)
	errDiverged   = fmt.Errorf("%w: the cache missed an event", ErrExpired)
	errWentBack   = errors.New("storage is behind the cache")
	errRedefined  = errors.New("its CustomResourceDefinition changed")
	errIdle       = errors.New("it is no longer read")
	errMemory     = errors.New("it does not fit in --cache-memory")
	errAggregated = errors.New("an aggregated API may answer each caller differently")
	errUnordered  = errors.New("its revisions are not decimal numbers")
)

// A forbiddenError is a permission that pawl's own credential lacks.
type forbiddenError struct{ permission string }

func (e forbiddenError) Error() string {
	return "pawl's own credential needs " + e.permission + ", or these reads stay forwarded"
}

// missingPermission returns the permission whose lack caused an error, or "".
func missingPermission(err error) string {
	forbidden, _ := errors.AsType[forbiddenError](err)
	return forbidden.permission
}

// endsCollection reports whether a proof's error shows that no later proof would do better.
func endsCollection(err error) bool {
	return missingPermission(err) != "" || slices.ContainsFunc(
		[]error{errDiverged, errWentBack, errRedefined, errAggregated, errUnordered}, func(cause error) bool { return errors.Is(err, cause) })
}

// backoff returns how long after ending for the given cause a collection may be filled again.
func backoff(cause error, failures int) time.Duration {
	switch {
	case errors.Is(cause, errNewEpoch), errors.Is(cause, errIdle):
		return 0
	case missingPermission(cause) != "":
		return 30 * refillPause
	case errors.Is(cause, errMemory), errors.Is(cause, errAggregated), errors.Is(cause, errUnordered):
		return idleAfter
	default:
		return refillPause << min(max(failures-1, 0), 5)
	}
}
