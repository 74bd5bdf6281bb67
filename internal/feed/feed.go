// Package feed keeps watches live. A feed is one upstream watch that outlives
// its connection: it remembers its position, and resumes on another upstream
// when this one ends, stalls or lags, with no gap and no repeat.
package feed

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math"
	"net/http"
	"net/url"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/pawl-proxy/pawl/consistency"
	"github.com/pawl-proxy/pawl/internal/apiclient"
	"github.com/pawl-proxy/pawl/internal/identity"
	"github.com/pawl-proxy/pawl/internal/upstream"
	"github.com/pawl-proxy/pawl/internal/wire"
)

// A Spec says what a feed watches, and as whom.
type Spec struct {
	Scope upstream.Scope
	// Query holds selectors and the like. The feed sets the options that say where a watch starts and ends.
	Query url.Values
	// Header must not ask for compression.
	Header     http.Header
	Credential identity.Credential
	// Vet, if set, may refuse a link, as in upstream.Request.
	Vet func(context.Context, *upstream.Link) error
	// Unread, if set, reports that for now nobody depends on the feed being live. Nothing is then spent on finding its lag.
	Unread func() bool
	// OnStall, if set, is told when the watch is found to lack an event. It must not block.
	OnStall func(Stall)
}

// Request returns a watch of the spec from a revision. A timeout of 0 leaves it to the apiserver.
func (s Spec) Request(from consistency.Revision, timeout time.Duration) *upstream.Request {
	query := url.Values{}
	maps.Copy(query, s.Query)
	for _, option := range []string{"sendInitialEvents", "resourceVersionMatch", "timeoutSeconds", "limit"} {
		query.Del(option)
	}
	query.Set("watch", "true")
	query.Set("allowWatchBookmarks", "true")
	query.Set("resourceVersion", from.String())
	if timeout > 0 {
		query.Set("timeoutSeconds", strconv.Itoa(int(math.Ceil(timeout.Seconds()))))
	}
	return &upstream.Request{
		URL: s.Scope.URL(query), Header: s.Header, Credential: s.Credential,
		Resource: s.Scope.Resource.GroupResource(), LongLived: true, Peek: wire.MaxObjectSize, Vet: s.Vet,
	}
}

func (s Spec) vet(ctx context.Context, link *upstream.Link) error {
	if s.Vet == nil {
		return nil
	}
	return s.Vet(ctx, link)
}

// A Refusal is an answer to Open that is not a watch pawl can read. Its body must be closed.
type Refusal struct{ *upstream.Response } //nolint:errname // It is an answer first.

func (r *Refusal) Error() string { return "the watch was answered with " + r.Status }

// A Feed delivers a watch's events in order, once, with no gap. Next and Close
// are for one goroutine; ending Open's context interrupts Next.
type Feed struct {
	// Header and Encoding are those of the first upstream's answer.
	Header   http.Header
	Encoding wire.Encoding

	group  *group
	spec   Spec
	ctx    context.Context
	cancel context.CancelFunc
	search *search // the attempts since the feed last came further
	// followed is set for a Follower's, which never moves.
	followed bool

	// When Next began to wait, or 0, and when the stream was last found to miss nothing, by Tracker.now.
	waiting, confirmed atomic.Int64
	sideWatching       atomic.Bool

	mu       sync.Mutex
	position position
	stream   *stream
	// sideBookmark is a bookmark from a side watch: nothing up to it remains to be delivered.
	sideBookmark consistency.Revision
	attempts     attempts
}

// A stream is one watch request of a feed.
type stream struct {
	*upstream.Response
	events apiclient.Events
	ctx    context.Context
	stop   context.CancelCauseFunc

	bookmarked atomic.Bool // it has sent a bookmark
	refused    atomic.Bool // its apiserver refuses probes with the feed's credential
	// The feed's lock guards these: the highest revision that the stream has
	// sent, and one up to which its apiserver was found to lack nothing.
	heard, cleared consistency.Revision
}

// Open starts a feed at exactly the given revision, which must be above 0. It
// lasts until ctx ends. If the apiserver does not start a watch, the error is a *Refusal.
func (t *Tracker) Open(ctx context.Context, spec Spec, from consistency.Revision) (*Feed, error) {
	f := &Feed{spec: spec, position: position{revision: from}}
	streamCtx, stop := context.WithCancelCause(ctx)
	resp, err := t.pool.Read(streamCtx, spec.Request(from, spec.timeLeft(ctx)))
	if err != nil {
		stop(nil)
		return nil, err
	}
	if resp.StatusCode != http.StatusOK || resp.Encoding() == wire.Unknown {
		resp.OnClose(func() { stop(nil) })
		return nil, &Refusal{resp}
	}
	f.ctx, f.cancel = context.WithCancel(ctx)
	f.Header, f.Encoding = resp.Header, resp.Encoding()
	f.stream = newStream(streamCtx, stop, resp)
	t.add(f)
	return f, nil
}

func newStream(ctx context.Context, stop context.CancelCauseFunc, resp *upstream.Response) *stream {
	return &stream{Response: resp, events: apiclient.EventsOf(resp), ctx: ctx, stop: stop}
}

// Next returns the next event, bookmarks included, and never one of type ERROR.
// The feed's end is an error: a *errors.StatusError to pass on, such as 410 when
// history is gone; io.EOF when the watcher should simply ask again; or the
// cause of the context's end.
func (f *Feed) Next() (wire.Event, error) {
	for {
		f.waiting.Store(int64(f.group.tracker.now()))
		event, err := f.stream.events.Next()
		f.waiting.Store(0)
		switch {
		case err == nil:
			if f.advance(event) {
				return event, nil
			}
			continue
		case errors.Is(err, wire.ErrTooLarge):
			return wire.Event{}, apierrors.NewInternalError(fmt.Errorf("pawl: %w", err))
		}
		if err := f.resume(err); err != nil {
			return wire.Event{}, err
		}
	}
}

// Close ends the feed. It may be called again.
func (f *Feed) Close() {
	f.cancel()
	f.stream.close()
	f.group.tracker.remove(f)
}

// advance moves past an event, and reports whether it is to be delivered.
func (f *Feed) advance(event wire.Event) bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	if revision, ok := consistency.ParseRevision(event.Meta.ResourceVersion); ok {
		f.stream.heard = max(f.stream.heard, revision)
	}
	bookmark, before := event.Type == watch.Bookmark, f.position.revision
	if bookmark {
		f.stream.bookmarked.Store(true)
	}
	deliver := f.position.advance(event)
	if deliver && !bookmark || f.position.revision > before {
		f.search, f.attempts = nil, attempts{}
	}
	return deliver
}

// update runs a function under the feed's lock.
func (f *Feed) update(change func()) {
	f.mu.Lock()
	defer f.mu.Unlock()
	change()
}

func (s *stream) close() {
	s.stop(nil)
	_ = s.Body.Close()
}

// timeLeft lets the apiserver know the deadline, just before which it sends a bookmark.
// If the watcher set none, the apiserver's own limit says when its rights are checked again.
func (s Spec) timeLeft(ctx context.Context) time.Duration {
	deadline, ok := ctx.Deadline()
	if seconds := s.Query.Get("timeoutSeconds"); !ok || seconds == "" || seconds == "0" {
		return 0
	}
	return max(time.Until(deadline), time.Millisecond)
}
