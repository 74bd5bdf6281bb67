package feed

import (
	"context"
	"errors"
	"io"
	"net/http"
	"net/url"
	"time"

	"k8s.io/apimachinery/pkg/watch"

	"github.com/pawl-proxy/pawl/consistency"
	"github.com/pawl-proxy/pawl/internal/apiclient"
	"github.com/pawl-proxy/pawl/internal/upstream"
	"github.com/pawl-proxy/pawl/internal/wire"
)

// metadataOnly is the header of a watch that only looks for revisions.
var metadataOnly = http.Header{"Accept": {apiclient.Metadata}}

// A watchResult is the first thing that a short watch showed past its start. It is zero if there was none.
type watchResult struct {
	event, bookmark consistency.Revision
	expired         bool
}

// shortWatch watches the scope for a second, on a peer, for what follows a revision.
func (p prober) shortWatch(other peer, from consistency.Revision) (watchResult, error) {
	link, err := p.beside(other)
	if err != nil {
		return watchResult{}, err
	}
	ctx, cancel := context.WithTimeout(p.ctx, time.Second+probeTimeout)
	defer cancel()
	spec := Spec{Scope: p.scope, Header: metadataOnly, Credential: p.credential}
	resp, err := p.client(link).Send(ctx, spec.Request(from, time.Second))
	if err != nil {
		return endedBy(err)
	}
	return firstPast(resp, position{revision: from})
}

// firstPast reads a watch until it shows something past a position, and closes it.
func firstPast(resp *upstream.Response, at position) (watchResult, error) {
	if err := apiclient.ErrorOf(resp); err != nil {
		return endedBy(err)
	}
	defer resp.Body.Close()
	for from, events := at.revision, apiclient.EventsOf(resp); ; {
		switch event, err := events.Next(); {
		case errors.Is(err, io.EOF):
			return watchResult{}, nil
		case err != nil:
			return endedBy(err)
		case !at.advance(event):
		case at.lost:
			return watchResult{}, errInconclusive
		case event.Type != watch.Bookmark:
			return watchResult{event: at.revision}, nil
		case at.revision > from:
			return watchResult{bookmark: at.revision}, nil
		}
	}
}

// endedBy returns what a watch showed that failed.
func endedBy(err error) (watchResult, error) {
	if apiclient.Expired(err) {
		return watchResult{expired: true}, nil
	}
	return watchResult{}, probeError(err)
}

// A summary sums up a watch cache's content in one scope.
type summary struct {
	objects int
	newest  consistency.Revision
}

func (p prober) summarize(other peer) (c summary, err error) {
	link, err := p.beside(other)
	if err != nil {
		return c, err
	}
	ctx, cancel := context.WithTimeout(p.ctx, 2*probeTimeout)
	defer cancel()
	client := p.client(link)
	resp, err := client.Send(ctx, client.Request(p.scope.URL(url.Values{"resourceVersion": {"0"}}), apiclient.MetadataList))
	if err != nil {
		return c, probeError(err)
	}
	defer resp.Body.Close()
	_, err = apiclient.EachItem(resp, func(item wire.Item) error {
		revision, _ := consistency.ParseRevision(item.ResourceVersion)
		c.objects, c.newest = c.objects+1, max(c.newest, revision)
		return nil
	})
	return c, err
}
