package upstream

import (
	"bytes"
	"cmp"
	"context"
	"io"
	"net/http"
	"net/url"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/pawl-proxy/pawl/internal/identity"
)

// A Request is one request for some apiserver. The pool may send it more than
// once and at the same time, and never changes it.
type Request struct {
	// Method defaults to GET.
	Method string
	// URL has a path and a query; the upstream supplies the rest.
	URL *url.URL
	// Header may be nil. Whatever it says about identity is replaced by Credential.
	Header     http.Header
	Credential identity.Credential

	// Body is the whole body. Stream, if set, replaces it and can be sent only once.
	Body   []byte
	Stream io.Reader
	// StreamLength is the length of Stream, or -1 if it is unknown.
	StreamLength int64

	// Resource lets the pool route round an upstream that lags for it.
	Resource schema.GroupResource
	// Observed requests are not routed round it, since observe mode changes nothing.
	Observed bool
	// Urgent requests have connections of their own, where nothing large is ahead of them.
	Urgent bool
	// LongLived requests leave room on their connection for probes and reads.
	LongLived bool
	// Twin requests have connections of their own, which behind a balancer may lead to another apiserver.
	Twin bool

	// Vet, if set, is asked before a link is used. An error sends the request to another link.
	Vet func(context.Context, *Link) error
	// Peek is how much of the answer's body is read into its Head before the
	// answer counts as received, so that a read cut short there is sent again.
	// For a LongLived request it applies only to a refusal.
	Peek int64
	// Scout, if set, is a cheap read of the same resource. It stands in for a
	// slow Read, so that an expensive one is sent again only if that will help.
	Scout *url.URL
	// MayWait is set for a Read of a revision that storage may not have reached. The apiserver waits for it, which is no
	// reason to hedge, and its 504 is the answer.
	MayWait bool
	// Avoid, if set, is where a Read goes last.
	Avoid *Link
	// Stored is set if only storage can answer, so that the outcome shows whether the upstream serves.
	Stored bool
}

// A Response is an apiserver's answer. Its Body must be closed.
type Response struct {
	*http.Response
	// Link is the connection that it came over.
	Link *Link
	// Sent is a moment before the request left pawl.
	Sent time.Time
	// Head is the start of the body, as far as Peek asked, and Body the rest.
	Head []byte
	// Whole is set if Head is all of the body.
	Whole bool

	turnedAway bool // see turnsAway
}

func (r *Response) peek(limit int64) error {
	var head bytes.Buffer
	head.Grow(int(min(cmp.Or(max(r.ContentLength, 0), 4<<10), limit)) + bytes.MinRead)
	n, err := head.ReadFrom(io.LimitReader(r.Body, limit))
	r.Head, r.Whole = head.Bytes(), n < limit
	return err
}

// build returns the HTTP request for one upstream.
func (r *Request) build(ctx context.Context, u *Upstream) *http.Request {
	req := &http.Request{Method: cmp.Or(r.Method, http.MethodGet), URL: u.resolve(r.URL), Header: r.Header.Clone()}
	if req.Header == nil {
		req.Header = http.Header{}
	}
	u.pool.sign(req.Header, r.Credential)
	switch {
	case r.Stream != nil:
		req.Body, req.ContentLength = io.NopCloser(r.Stream), r.StreamLength
	case len(r.Body) > 0:
		req.Body, req.ContentLength = io.NopCloser(bytes.NewReader(r.Body)), int64(len(r.Body))
	}
	return req.WithContext(ctx)
}

// OnClose has a function called once the body has been closed.
func (r *Response) OnClose(after func()) { r.Body = notifyingBody{r.Body, after} }

type notifyingBody struct {
	io.ReadCloser
	closed func()
}

func (b notifyingBody) Close() error {
	defer b.closed()
	return b.ReadCloser.Close()
}
