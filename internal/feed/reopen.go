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

// reopen uses up a search's route. It reports whether the search is over, with a new stream or with an error.
func (f *Feed) reopen(s *search) (over bool, err error) {
	ctx, stop := context.WithCancelCause(f.ctx)
	resp, err := s.route.First(ctx, hedgeAfter, openTimeout, func(resp *upstream.Response) bool {
		switch code := resp.StatusCode; {
		case code == http.StatusOK && resp.Encoding() == f.Encoding, code == http.StatusUnauthorized:
			return true
		case code == http.StatusGone:
			s.ending = apierrors.NewResourceExpired("too old resource version")
		case code == http.StatusOK, code/100 == 4 && code != http.StatusTooManyRequests:
			// An apiserver that is starting says this too. If all do, the watcher will hear it when it asks again.
			s.ending = cmp.Or(s.ending, io.EOF)
		}
		return false
	})
	if err != nil {
		stop(nil)
		return f.ctx.Err() != nil, context.Cause(f.ctx)
	}
	next := newStream(ctx, stop, resp)
	if resp.StatusCode == http.StatusUnauthorized {
		next.close()
		return true, io.EOF
	}
	f.update(func() {
		f.stream = next
		f.position.resume()
	})
	return true, nil
}
