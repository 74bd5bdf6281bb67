package upstream

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

const (
	// retryFor is how long a request waits for an upstream once every one has failed.
	retryFor = time.Second
	// retryPause separates two rounds over the upstreams.
	retryPause = 200 * time.Millisecond
)

// Write sends a request that must not be processed twice. It tries again only
// while the request has provably not been processed. If the outcome is unknown
// the error carries no Retry-After, which would make client-go send it again.
func (p *Pool) Write(ctx context.Context, req *Request) (*Response, error) {
	patience := patience{began: time.Now()}
	for route := p.Route(req, nil); ; {
		u := route.take()
		resp, err := route.attempt(ctx, u, nil)
		var failure unsent
		switch {
		case err == nil:
			return resp, nil
		case ctx.Err() != nil:
			return nil, context.Cause(ctx)
		case !errors.As(err, &failure):
			return nil, outcomeUnknown(err)
		case errors.Is(err, errCredential):
			return nil, unavailable(err)
		case route.Left() > 0:
			p.failedOver(u, req, failure.reason)
		case !patience.pause(ctx):
			return nil, unavailable(err)
		default:
			route = p.Route(req, nil)
		}
	}
}

// A patience paces one request's rounds. It counts from the first that failed, so that a request which has waited for
// a while outlasts a cut of every connection as a new one does.
type patience struct{ began, failed time.Time }

// pause waits before another round, and reports whether there is time for one.
func (p *patience) pause(ctx context.Context) bool {
	if p.failed.IsZero() {
		p.failed = time.Now()
	}
	if time.Since(p.failed)+retryPause > retryFor || time.Since(p.began) > unhealthyWait {
		return false
	}
	select {
	case <-time.After(retryPause):
		return true
	case <-ctx.Done():
		return false
	}
}

func outcomeUnknown(cause error) error {
	return &apierrors.StatusError{ErrStatus: metav1.Status{
		Status: metav1.StatusFailure, Code: http.StatusBadGateway, Reason: metav1.StatusReasonInternalError,
		Message: fmt.Sprintf("pawl: the apiserver did not answer, and may or may not have processed the request: %v", cause),
	}}
}
