package upstream

import (
	"context"
	"crypto/sha256"
	"fmt"
	"sync"
	"time"
)

const (
	// maxPluginCalls bounds the goroutines that wait for a credential plugin.
	maxPluginCalls = 64
	// pluginPatience is how long a health check waits for one.
	pluginPatience = time.Second
)

var errPluginSilent = fmt.Errorf("%w: its plugin does not answer", errCredential)

// callPlugin runs work that may wait for a credential plugin, which heeds no context, and reports false if ctx ended
// first. What the work returns after that is discarded. It may call past once it no longer waits for the plugin.
func callPlugin[T any](ctx context.Context, o *ownCredential, work func(past func()) T, discard func(T)) (result T, ok bool) {
	if o.pluginCalls.Acquire(ctx, 1) != nil {
		return result, false
	}
	results := make(chan T)
	go func() {
		past := sync.OnceFunc(func() { o.pluginCalls.Release(1) })
		result := work(past)
		past()
		select {
		case results <- result:
		case <-ctx.Done():
			discard(result)
		}
	}()
	select {
	case result = <-results:
		return result, true
	case <-ctx.Done():
		return result, false
	}
}

// certificate is the dialer's, within a time. An error is errCredential.
func (p *Pool) certificate(ctx context.Context, within time.Duration) ([sha256.Size]byte, error) {
	type found struct {
		id  [sha256.Size]byte
		err error
	}
	read := func(func()) (f found) {
		if f.id, f.err = p.dialer.certificate(); f.err != nil {
			f.err = fmt.Errorf("%w: %w", errCredential, f.err)
		}
		return f
	}
	if !p.dialer.config.HasCertCallback() {
		f := read(nil)
		return f.id, f.err
	}
	ctx, cancel := context.WithTimeout(ctx, within)
	defer cancel()
	f, ok := callPlugin(ctx, p.dialer.own, read, func(found) {})
	if !ok {
		return f.id, errPluginSilent
	}
	return f.id, f.err
}
