package proxy

import (
	"bytes"
	"io"
	"net/http"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/pawl-proxy/pawl/consistency"
	"github.com/pawl-proxy/pawl/internal/upstream"
	"github.com/pawl-proxy/pawl/internal/wire"
)

const (
	// maxHeldBody is above the apiserver's own 3 MiB limit. A larger body is streamed, for the apiserver to refuse.
	maxHeldBody = 4 << 20
	// bodyTimeout is the apiserver's default limit for a whole request.
	bodyTimeout = time.Minute
)

// write forwards a write, and records its outcome before the client can act on it.
func (p *Proxy) write(x *exchange) error {
	req := p.request(x)
	if err := x.readBody(req); err != nil {
		return err
	}
	intent := x.intent(req.Body)
	if err := p.mayWrite(x, intent); err != nil {
		return err
	}
	req.Peek = wire.MaxObjectSize
	if x.info.Verb == "deletecollection" {
		req.Peek = listPeek
	}
	resp, err := p.upstreams.Write(x.ctx, req)
	if err != nil {
		x.view.Blur()
		return err
	}
	p.recordWrite(x, req, resp)
	x.wrote(intent, resp)
	_ = p.limits.holdAnswer(x, resp.Head) // it refuses no write
	return x.relay(resp)
}

// readBody reads the request's body into req, so that it can be sent again.
func (x *exchange) readBody(req *upstream.Request) error {
	if x.r.ContentLength == 0 {
		return nil
	}
	deadlines := http.NewResponseController(&x.w)
	_ = deadlines.SetReadDeadline(time.Now().Add(bodyTimeout))
	var body bytes.Buffer
	body.Grow(int(min(max(x.r.ContentLength, 0), chunkSize)) + bytes.MinRead)
	n, err := body.ReadFrom(io.LimitReader(x.r.Body, maxHeldBody))
	if err != nil {
		return apierrors.NewBadRequest("pawl: reading the request's body: " + err.Error())
	}
	if n == maxHeldBody {
		req.Stream, req.StreamLength = io.MultiReader(&body, x.r.Body), x.r.ContentLength
		return nil
	}
	req.Body = body.Bytes()
	_ = deadlines.SetReadDeadline(time.Time{})
	return nil
}

// recordWrite raises the floor to a write's revision or, where the answer does not give it, makes the floor unknown.
func (p *Proxy) recordWrite(x *exchange, req *upstream.Request, resp *upstream.Response) {
	if resp.StatusCode == http.StatusUnauthorized {
		return
	}
	meta, revision, ok := committed(x, req, resp)
	if !ok {
		// Even a refusal can tell of a change: a conflict, a 404, a failed precondition.
		x.view.Blur()
		p.sawChange(x, resp)
		return
	}
	p.sawObject(x, sighting{link: resp.Link, sent: resp.Sent, meta: meta, revision: revision, quorum: true})
	x.view.Raise(revision)
	p.feeds.Saw(x.resource, revision)
}

// committed returns the object and the revision of a write, if its answer can be trusted to give them.
func committed(x *exchange, req *upstream.Request, resp *upstream.Response) (wire.Meta, consistency.Revision, bool) {
	deletes := x.r.Method == http.MethodDelete
	if resp.StatusCode/100 != 2 || deletes || !objectSubresources.Has(x.info.Subresource) || x.changes() != x.resource {
		return wire.Meta{}, 0, false
	}
	// A dry run echoes the revision that it was sent.
	if x.r.URL.RawQuery != "" && x.r.URL.Query().Has("dryRun") {
		return wire.Meta{}, 0, false
	}
	meta, err := inspect(resp)
	revision, ordered := consistency.ParseRevision(meta.ResourceVersion)
	// The update that removes the last finalizer deletes the object, and answers with its old revision.
	if err != nil || !ordered || meta.Deleting {
		return wire.Meta{}, 0, false
	}
	// Storage gives a new object a new revision. An API that stores nothing echoes the client's.
	if x.r.Method == http.MethodPost {
		_, sent, err := wire.Inspect(wire.EncodingOf(x.r.Header.Get("Content-Type")), req.Body)
		if sent.ResourceVersion == meta.ResourceVersion || err != nil && bytes.Contains(req.Body, []byte(meta.ResourceVersion)) {
			return wire.Meta{}, 0, false
		}
	}
	return meta, revision, true
}
