package identity

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"time"

	"golang.org/x/sync/singleflight"
	authenticationv1 "k8s.io/api/authentication/v1"
	authorizationv1 "k8s.io/api/authorization/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

const (
	reviewTimeout = 30 * time.Second
	// How long a request that can do without a review waits for it. The review goes on, for those that follow.
	// Doing without a verdict forwards a list, so a crowd must not give up on an apiserver that it has made slow.
	verdictPatience, namePatience = 3 * time.Second, 500 * time.Millisecond
	maxReviewBytes                = 1 << 20
)

// post sends a review and reads the answer into it. A refusal is a *errors.StatusError.
func post[R authenticationv1.SelfSubjectReview | authorizationv1.SelfSubjectAccessReview](
	ctx context.Context, transport http.RoundTripper, path string, review *R,
) error {
	body, err := json.Marshal(review)
	if err != nil {
		return err
	}
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, path, bytes.NewReader(body))
	if err != nil {
		return err
	}
	req.Header.Set("Content-Type", "application/json")
	req.Header.Set("Accept", "application/json")
	resp, err := transport.RoundTrip(req)
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	if body, err = io.ReadAll(io.LimitReader(resp.Body, maxReviewBytes)); err != nil {
		return fmt.Errorf("reading a review: %w", err)
	}
	if resp.StatusCode/100 == 2 {
		return json.Unmarshal(body, review)
	}
	var status metav1.Status
	if json.Unmarshal(body, &status) == nil && int(status.Code) == resp.StatusCode {
		return &apierrors.StatusError{ErrStatus: status}
	}
	// Priority and fairness refuses in plain text.
	var retryAfter int
	_, _ = fmt.Sscan(resp.Header.Get("Retry-After"), &retryAfter)
	return apierrors.NewGenericServerResponse(resp.StatusCode, "", schema.GroupResource{}, "", string(body), retryAfter, false)
}

// shared runs one review for all the requests that need it at the same time.
// It outlives the request that started it, because others may be waiting.
func shared[T Origin | bool](ctx context.Context, group *singleflight.Group, key string, review func(context.Context) (T, error)) (T, error) {
	results := group.DoChan(key, func() (any, error) {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), reviewTimeout)
		defer cancel()
		return review(ctx)
	})
	var value T
	select {
	case result := <-results:
		value, _ = result.Val.(T)
		return value, result.Err
	case <-ctx.Done():
		return value, context.Cause(ctx)
	}
}
