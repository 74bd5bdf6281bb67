package upstream

import (
	"context"
	"crypto/sha256"
	"errors"
	"io"
	"net/http"
	"net/url"
	"sync/atomic"
	"time"

	"golang.org/x/net/http2"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/pawl-proxy/pawl/internal/identity"
	"github.com/pawl-proxy/pawl/internal/limits"
)

const (
	// usualStreams is how many requests kube-apiserver takes on one connection.
	usualStreams = 100
	// headroom is the number of streams that long-lived requests leave free on a
	// link: its lag can only be probed over the link itself.
	headroom = 8
	// readyzTimeout bounds the /readyz of one link, for which requests wait.
	readyzTimeout = 250 * time.Millisecond
)

// A conn is an *http.ClientConn that speaks HTTP/2, or a bundle.
type conn interface {
	http.RoundTripper
	io.Closer
	Reserve() error
	Release()
	Available() int
	InFlight() int
	Err() error
}

// A class is the requests that may share connections.
type class struct {
	own    bool // its connections hold pawl's certificate
	proven bool
	urgent bool
	twin   bool
}

func classOf(req *Request) class {
	return class{own: req.Credential.IsOwn(), proven: req.Credential.Proven(), urgent: req.Urgent, twin: req.Twin}
}

// A Link is one connection to an upstream or, over HTTP/1.1, a bundle of them. Behind a balancer it is the only
// handle on a particular apiserver, so lag and health belong to it.
type Link struct {
	upstream    *Upstream
	class       class
	conn        conn
	certificate [sha256.Size]byte
	dialed      time.Time

	unready    atomic.Bool  // it has failed /readyz
	probesOnly atomic.Bool  // it came from Peers, and takes no other work
	retired    atomic.Bool  // it takes no new work, and is closed once idle
	used       atomic.Int64 // Unix time of the latest request
	answered   atomic.Int64 // Unix nanosecond of the latest answer
	vetting    atomic.Int64 // requests that will want a stream once their Vet is done

	// askedReadyz holds when askReadyz last asked. Whoever takes that out has the turn.
	askedReadyz chan time.Time
}

// Upstream returns the address that the link was dialed to.
func (l *Link) Upstream() *Upstream { return l.upstream }

// Dialed returns when the connection was made.
func (l *Link) Dialed() time.Time { return l.dialed }

// Closed reports whether the connection has ended.
func (l *Link) Closed() bool { return l.conn.Err() != nil }

// Retire keeps new work off the link. Open requests go on.
func (l *Link) Retire() { l.retired.Store(true) }

// Lagging records that the link's apiserver has been behind for a resource
// since the given time, so that requests go elsewhere if they can.
func (l *Link) Lagging(resource schema.GroupResource, since time.Time) {
	l.upstream.MarkLagging(resource, since)
	if l.upstream.pool.shared {
		l.Retire()
	}
}

// reserve takes a stream for req, if the link has one to spare.
func (l *Link) reserve(req *Request) bool {
	// This comes first, since a bundle that is asked for its room may find that it must retire.
	vetting := int(l.vetting.Load())
	room := l.conn.Available() - vetting
	if room <= 0 || l.retired.Load() || l.probesOnly.Load() {
		return false
	}
	// A link that allows fewer streams than the headroom still takes one.
	if req.LongLived && room <= headroom && l.conn.InFlight()+vetting > 0 {
		return false
	}
	return l.conn.Reserve() == nil
}

// send uses up a reserved stream.
func (l *Link) send(ctx context.Context, req *Request) (*Response, error) {
	sent := time.Now()
	l.used.Store(sent.Unix())
	resp, err := l.upstream.pool.roundTrip(l.conn, req.build(ctx, l.upstream), req.Credential)
	if errors.Is(err, errCredential) {
		l.conn.Release()
	} else if req.Stored {
		l.upstream.noteOutcome(resp, sent)
	}
	if err != nil {
		return nil, err
	}
	if l.answered.Store(time.Now().UnixNano()); req.Credential.IsOwn() {
		l.upstream.rejectsOwn.Store(resp.StatusCode == http.StatusUnauthorized)
	}
	if req.showsHealth() && resp.StatusCode < http.StatusMultipleChoices {
		l.upstream.answered.Store(sent.UnixNano())
	}
	limits.Metered(ctx, resp)
	answer := &Response{Response: resp, Link: l, Sent: sent, turnedAway: l.turnsAway(resp)}
	if req.Peek > 0 && (!req.LongLived || resp.StatusCode != http.StatusOK) {
		if err := answer.peek(req.Peek); err != nil {
			_ = resp.Body.Close()
			return nil, errors.New("the answer was cut short: " + err.Error()) // not wrapped: it was processed
		}
	}
	return answer, nil
}

// get sends a small request of pawl's own in the class of like, and returns the status code.
func (l *Link) get(ctx context.Context, like *Request, target *url.URL) (int, error) {
	resp, err := l.Ask(ctx, &Request{URL: target, Credential: like.Credential})
	if err != nil {
		return 0, err
	}
	drain(resp)
	return resp.StatusCode, nil
}

// askReadyz learns whether the apiserver behind a link is starting or shutting down, at most once a second.
func (l *Link) askReadyz(ctx context.Context, like *Request) {
	asked := <-l.askedReadyz
	if time.Since(asked) > time.Second && !l.unready.Load() && !errors.Is(l.testReady(ctx, like), ErrTryAnotherLink) {
		asked = time.Now()
	}
	l.askedReadyz <- asked
}

// errUnauthenticated is a 401, after which an apiserver closes the connection.
var errUnauthenticated = errors.New("the apiserver does not accept the credential")

// testReady returns ErrTryAnotherLink if it could not ask. An unproven request would retire the link.
func (l *Link) testReady(ctx context.Context, like *Request) error {
	if !l.class.proven {
		return ErrTryAnotherLink
	}
	ctx, cancel := context.WithTimeout(ctx, readyzTimeout)
	defer cancel()
	code, err := l.get(ctx, like, readyz)
	if own := identity.Own(); code == http.StatusForbidden && !like.Credential.IsOwn() && l.CanAsk(own) {
		// Only of its own credential does pawl know that it may ask.
		like = &Request{Credential: own}
		code, err = l.get(ctx, like, readyz)
	}
	if code == http.StatusUnauthorized {
		return errUnauthenticated
	}
	if code >= http.StatusInternalServerError || l.upstream.lacksRoles(like.Credential, code) {
		l.unready.Store(true)
	}
	return err
}

// ErrTryAnotherLink sends a request to another link without counting against the upstream. A Vet may return it.
var ErrTryAnotherLink = errors.New("the connection takes no more requests")

// unprocessed reports whether an error proves that the apiserver did not begin a request.
func unprocessed(err error) bool {
	var stream http2.StreamError
	if errors.As(err, &stream) {
		return stream.Code == http2.ErrCodeRefusedStream
	}
	// net/http does not export these; the tests hold their text to its behaviour.
	switch err.Error() {
	case "http2: client conn not usable", "http2: Transport received Server's graceful shutdown GOAWAY",
		"http: server closed idle connection":
		return true
	}
	return errors.Is(err, ErrTryAnotherLink)
}
