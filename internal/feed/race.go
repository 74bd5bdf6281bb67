package feed

import (
	"cmp"
	"context"
	"io"
	"net/http"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/pawl-proxy/pawl/internal/upstream"
)

const (
	// openTimeout is how long one upstream has to start a watch.
	openTimeout = 5 * time.Second
	// hedgeAfter is when the next upstream is tried too. A slow attempt is not given up for it: on a new connection
	// the next would be as slow.
	hedgeAfter = 1500 * time.Millisecond
)

// race uses up a search's route. It reports whether the search is over, with a new stream or with an error.
func (f *Feed) race(s *search) (over bool, err error) {
	racing, cancel := context.WithCancel(f.ctx)
	defer cancel()
	answers := make(chan *stream)
	for running := 0; running > 0 || s.route.Left() > 0; {
		var hedge <-chan time.Time
		if s.route.Left() > 0 {
			running, hedge = running+1, time.After(hedgeAfter)
			go f.try(racing, s.route.Next(), answers)
		}
		select {
		case <-racing.Done():
			return true, context.Cause(f.ctx)
		case <-hedge:
		case next := <-answers:
			running--
			switch code := f.adopt(next); {
			case code == http.StatusOK:
				return true, nil
			case code == http.StatusUnauthorized:
				return true, io.EOF
			case code == http.StatusGone:
				s.verdict = apierrors.NewResourceExpired("too old resource version")
			case code/100 == 4 && code != http.StatusTooManyRequests:
				// An apiserver that is starting says this too. If all do, the watcher will hear it when it asks again.
				s.verdict = cmp.Or(s.verdict, io.EOF)
			}
		}
	}
	return f.ctx.Err() != nil, context.Cause(f.ctx)
}

// try makes one attempt, and hands over its stream, or nil if there was no answer. The stream outlives the race.
func (f *Feed) try(racing context.Context, attempt func(context.Context) (*upstream.Response, error), answers chan<- *stream) {
	ctx, stop := context.WithCancelCause(f.ctx)
	opening, cancel := context.WithTimeout(racing, openTimeout)
	defer cancel()
	detach := context.AfterFunc(opening, func() { stop(context.DeadlineExceeded) })
	resp, err := attempt(ctx)
	detach()
	var next *stream
	if err == nil {
		next = newStream(ctx, stop, resp)
	} else {
		stop(nil)
	}
	select {
	case answers <- next:
	case <-racing.Done():
		if next != nil {
			next.close()
		}
	}
}

// adopt makes a stream the feed's, or else closes it. It returns the status code, or 0 for no stream.
func (f *Feed) adopt(next *stream) int {
	switch {
	case next == nil:
		return 0
	case next.StatusCode != http.StatusOK:
		next.close()
		return next.StatusCode
	case next.Encoding() != f.Encoding:
		next.close()
		return http.StatusNotAcceptable
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	f.stream = next
	f.position.resume()
	return http.StatusOK
}
