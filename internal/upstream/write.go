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
	// retryFor is how long a request waits for an upstream when every one fails at once.
	retryFor = time.Second
	// retryPause separates two rounds over the upstreams.
	retryPause = 200 * time.Millisecond
)

// Write sends a request that must not be processed twice. It tries again only
// while the request has provably not been processed. If the outcome is unknown
// the error carries no Retry-After, which would make client-go send it again.
func (p *Pool) Write(ctx context.Context, req *Request) (*Response, error) {
	deadline := time.Now().Add(retryFor)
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
		case !pause(ctx, deadline):
			return nil, unavailable(err)
		default:
			route = p.Route(req, nil)
		}
	}
}

// pause waits before another round, and reports whether there is time for one.
func pause(ctx context.Context, deadline time.Time) bool {
	if time.Until(deadline) < retryPause {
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
