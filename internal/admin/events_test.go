package admin

import (
	"strconv"
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"

	pawlv1 "github.com/pawl-proxy/pawl/api/pawl/v1"
	"github.com/pawl-proxy/pawl/test/bubble"
)

type eventStream = grpc.ServerStreamingClient[pawlv1.WatchEventsResponse]

// listen returns once the stream will get every later event.
func (f *fixture) listen(t *testing.T, recent bool) eventStream {
	t.Helper()
	stream := must(f.WatchEvents(as(t, "reader"), &pawlv1.WatchEventsRequest{Recent: recent}))
	must(stream.Header())
	return stream
}

func wantEvent(t *testing.T, stream eventStream, kind string) {
	t.Helper()
	if got := must(stream.Recv()).GetEvent().GetType(); got != kind {
		t.Fatalf("got event %q, want %q", got, kind)
	}
}

func TestRecentEventsAreBoundedAndComeOnlyWhenAskedFor(t *testing.T) {
	f := start(t)
	for i := range recentEvents + 1 {
		f.events.Publish(&pawlv1.Event{Type: strconv.Itoa(i)})
		f.events.PublishPassing(&pawlv1.Event{Type: "passing"})
	}
	fromBefore, fromNow := f.listen(t, true), f.listen(t, false)
	must(f.SetMode(as(t, "owner"), &pawlv1.SetModeRequest{Mode: pawlv1.Mode_MODE_OBSERVE}))
	for i := range recentEvents {
		wantEvent(t, fromBefore, strconv.Itoa(i+1))
	}
	wantEvent(t, fromBefore, "ModeChanged")
	wantEvent(t, fromNow, "ModeChanged")
	f.stop()
	wantStatus(t, errorOf(fromNow.Recv()), codes.Unavailable, "shutting down")
}

func TestAnEventThatIsToldLateKeepsItsTime(t *testing.T) {
	f, then := start(t), time.Now().Add(-time.Hour)
	f.events.Publish(&pawlv1.Event{Time: Timestamp(then)})
	if got := must(f.listen(t, true).Recv()).GetEvent().GetTime().AsTime(); !got.Equal(then) {
		t.Errorf("got %s, want %s", got, then)
	}
}

func TestASlowWatcherIsDroppedAndHoldsNobodyUp(t *testing.T) {
	f := start(t)
	slow, fast := f.listen(t, false), f.listen(t, false)
	for i := range 2 * watcherBacklog {
		f.events.PublishPassing(&pawlv1.Event{Type: strconv.Itoa(i), Message: strings.Repeat("x", 200)})
		wantEvent(t, fast, strconv.Itoa(i))
	}
	var err error
	for err == nil {
		_, err = slow.Recv()
	}
	wantStatus(t, err, codes.ResourceExhausted, "events behind")
}

func TestAWatchEndsWhenItsRightIsTakenAway(t *testing.T) {
	bubble.Test(t, func(t *testing.T) {
		f := start(t)
		stream := f.listen(t, false)
		f.backend.revoked.Store(true)
		revoked := time.Now()
		wantStatus(t, errorOf(stream.Recv()), codes.PermissionDenied, "")
		if took := time.Since(revoked); took > reauthorizeEvery {
			t.Errorf("it took %v", took)
		}
	})
}
