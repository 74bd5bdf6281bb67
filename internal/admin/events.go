package admin

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/timestamppb"

	pawlv1 "github.com/pawl-proxy/pawl/api/pawl/v1"
)

const (
	recentEvents     = 256
	watcherBacklog   = 4096
	maxWatchers      = 64
	reauthorizeEvery = 30 * time.Second
)

var (
	errTooSlow  = status.Errorf(codes.ResourceExhausted, "dropped for falling %d events behind; read faster and watch again", watcherBacklog)
	errTooMany  = status.Errorf(codes.ResourceExhausted, "%d clients already watch events; stop one", maxWatchers)
	errStopping = status.Error(codes.Unavailable, "pawl is shutting down")
)

// Events hands events to watchers and never waits for one. The zero value is ready.
type Events struct {
	watching atomic.Bool

	mu       sync.Mutex
	recent   []*pawlv1.Event
	watchers map[*watcher]struct{}
	closed   bool
}

type watcher struct {
	events chan *pawlv1.Event
	// ended says why events was closed.
	ended error
}

// Watched reports whether anybody would get a passing event, so that a request need not build one for nobody.
func (e *Events) Watched() bool { return e.watching.Load() }

// Publish sends an event, and keeps it for later watchers. It takes the event over.
func (e *Events) Publish(event *pawlv1.Event) { e.send(event, true) }

// PublishPassing sends an event of a kind so frequent that keeping it would push out all others.
func (e *Events) PublishPassing(event *pawlv1.Event) { e.send(event, false) }

func (e *Events) send(event *pawlv1.Event, keep bool) {
	repairStrings(event)
	e.mu.Lock()
	defer e.mu.Unlock()
	if event.Time == nil {
		event.Time = timestamppb.Now()
	}
	if keep {
		e.recent = append(e.recent[max(0, len(e.recent)-recentEvents+1):], event)
	}
	for w := range e.watchers {
		select {
		case w.events <- event:
		default:
			e.end(w, errTooSlow)
		}
	}
}

// watch returns a watcher and the events kept from before it.
func (e *Events) watch() (*watcher, []*pawlv1.Event, error) {
	e.mu.Lock()
	defer e.mu.Unlock()
	switch {
	case e.closed:
		return nil, nil, errStopping
	case len(e.watchers) >= maxWatchers:
		return nil, nil, errTooMany
	case e.watchers == nil:
		e.watchers = map[*watcher]struct{}{}
	}
	w := &watcher{events: make(chan *pawlv1.Event, watcherBacklog)}
	e.watchers[w] = struct{}{}
	e.watching.Store(true)
	return w, slices.Clone(e.recent), nil
}

func (e *Events) unwatch(w *watcher) {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.end(w, nil)
}

func (e *Events) close() {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.closed = true
	for w := range e.watchers {
		e.end(w, errStopping)
	}
}

// end needs e.mu held.
func (e *Events) end(w *watcher, why error) {
	if _, ok := e.watchers[w]; !ok {
		return
	}
	delete(e.watchers, w)
	e.watching.Store(len(e.watchers) > 0)
	w.ended = why
	close(w.events)
}

func (s *service) WatchEvents(request *pawlv1.WatchEventsRequest, stream grpc.ServerStreamingServer[pawlv1.WatchEventsResponse]) error {
	w, recent, err := s.events.watch()
	if err != nil {
		return err
	}
	defer s.events.unwatch(w)
	if err := stream.SendHeader(nil); err != nil {
		return err
	}
	send := func(event *pawlv1.Event) error { return stream.Send(&pawlv1.WatchEventsResponse{Event: event}) }
	if request.GetRecent() {
		for _, event := range recent {
			if err := send(event); err != nil {
				return err
			}
		}
	}
	return s.relay(stream.Context(), w, send)
}

func (s *service) relay(ctx context.Context, w *watcher, send func(*pawlv1.Event) error) error {
	reauthorize := time.NewTicker(reauthorizeEvery)
	defer reauthorize.Stop()
	for {
		select {
		case <-ctx.Done():
			return status.FromContextError(ctx.Err()).Err()
		case <-reauthorize.C:
			// An outage takes no right away, and is when events are wanted most.
			if _, err := s.authorize(ctx); err != nil && status.Code(err) != codes.Unavailable {
				return err
			}
		case event, ok := <-w.events:
			if !ok {
				return w.ended
			}
			if err := send(event); err != nil {
				return err
			}
		}
	}
}
