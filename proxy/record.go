package proxy

import (
	"bytes"
	"cmp"
	"errors"
	"io"

	"github.com/pawl-proxy/pawl/consistency"
	"github.com/pawl-proxy/pawl/internal/upstream"
	"github.com/pawl-proxy/pawl/internal/wire"
)

// Why a request is unprotected.
const (
	unreadableMediaType = "media-type"
	opaqueRevision      = "opaque-revision"
	noListRight         = "no-list-right"
)

// unprotected records that the client is shown something whose revision pawl cannot learn.
func (p *Proxy) unprotected(x *exchange, reason string) {
	x.view.Blur()
	p.reportUnprotected(x, reason)
}

// inspect returns the metadata of an answer that is one object.
func inspect(resp *upstream.Response) (wire.Meta, error) {
	if !resp.Whole || !resp.Readable() {
		return wire.Meta{}, wire.ErrMalformed
	}
	object := resp.Head
	if resp.Header.Get("Content-Encoding") != "" {
		inflated, err := resp.Inflate(bytes.NewReader(object))
		if err != nil {
			return wire.Meta{}, err
		}
		if object, err = io.ReadAll(io.LimitReader(inflated, wire.MaxObjectSize)); err != nil {
			return wire.Meta{}, err
		}
	}
	_, meta, err := wire.Inspect(resp.Encoding(), object)
	return meta, err
}

// relayObject records the answer to a get, and sends it on.
func (p *Proxy) relayObject(x *exchange, r reading, resp *upstream.Response) error {
	meta, err := inspect(resp)
	revision, ordered := consistency.ParseRevision(meta.ResourceVersion)
	switch {
	case err != nil:
		p.unprotected(x, unreadableMediaType)
	case !ordered:
		p.unprotected(x, opaqueRevision)
	default:
		p.sawObject(x, sighting{link: resp.Link, sent: resp.Sent, meta: meta, revision: revision, quorum: r.quorum})
		if err := p.mayShow(x, revision); err != nil {
			return err
		}
		x.view.Raise(revision)
		p.feeds.Saw(x.resource, revision)
	}
	return x.relay(resp)
}

// A listScan reads a list as it passes, and records what the client is shown.
type listScan struct {
	proxy *Proxy
	x     *exchange
	r     reading
	resp  *upstream.Response
	list  *wire.ListReader

	newest  consistency.Revision // the highest among the items so far
	checked bool                 // the list's own revision has been judged
}

// next returns the next item, or io.EOF after a whole list that may be shown.
func (s *listScan) next() (wire.Item, error) {
	item, err := s.list.Next()
	if err != nil && !errors.Is(err, io.EOF) {
		return item, err
	}
	// A built-in list states its revision first, and a custom resource list last.
	if revision, ok := s.revision(); ok && !s.checked {
		s.checked = true
		if err := s.judge(revision); err != nil {
			return item, err
		}
	}
	if err != nil {
		return item, cmp.Or(s.finish(), io.EOF)
	}
	if revision, ok := consistency.ParseRevision(item.ResourceVersion); ok {
		s.newest = max(s.newest, revision)
		s.proxy.sawObject(s.x, sighting{
			link: s.resp.Link, sent: s.resp.Sent, meta: item.Meta, revision: revision, quorum: s.r.quorum, pinned: s.r.read().Pinned(),
		})
	}
	return item, nil
}

func (s *listScan) revision() (consistency.Revision, bool) {
	return consistency.ParseRevision(s.list.Head().ResourceVersion)
}

func (s *listScan) judge(revision consistency.Revision) error {
	x, below := s.x, revision < s.r.seen.Floor
	switch {
	case s.r.read().Pinned():
		if revision > s.r.seen.Floor {
			// The client chose this revision, so it cannot be a floor; but what is missing at it has been seen.
			x.view.Blur()
		}
		return s.proxy.mayShow(x, revision)
	case x.observe && below:
		x.stale = true
		if x.session != nil {
			x.session.Stale.Add(1)
		}
	case s.r.quorum:
		if err := s.proxy.checkFloor(x, s.r, s.resp, revision); err != nil {
			return err
		}
	}
	s.proxy.sawList(x, sighting{link: s.resp.Link, sent: s.resp.Sent, revision: revision, quorum: s.r.quorum})
	if err := s.proxy.mayShow(x, revision); err != nil {
		return err
	}
	x.view.Raise(revision)
	return nil
}

// commit records the items read so far. Call it before their bytes go out.
func (s *listScan) commit() error {
	if err := s.proxy.mayShow(s.x, 0); err != nil {
		return err
	}
	s.x.view.Raise(s.newest)
	return nil
}

func (s *listScan) finish() error {
	if err := s.commit(); err != nil {
		return err
	}
	s.proxy.feeds.Saw(s.x.resource, s.newest)
	switch revision, ordered := s.revision(); {
	case !ordered:
		s.proxy.unprotected(s.x, opaqueRevision)
	case s.r.quorum:
		s.x.view.Settle(revision, s.resp.Sent)
	}
	return nil
}
