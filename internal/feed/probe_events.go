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

// A glimpse is the first news that a short watch showed. It is zero if there was none.
type glimpse struct {
	event, bookmark consistency.Revision
	expired         bool
}

// glance watches the scope for a second, on a peer, for what follows a revision.
func (p prober) glance(other peer, from consistency.Revision) (glimpse, error) {
	link, err := p.beside(other)
	if err != nil {
		return glimpse{}, err
	}
	ctx, cancel := context.WithTimeout(p.ctx, time.Second+probeTimeout)
	defer cancel()
	spec := Spec{Scope: p.scope, Header: metadataOnly, Credential: p.credential}
	resp, err := p.client(link).Send(ctx, spec.Request(from, time.Second))
	if err != nil {
		return endedBy(err)
	}
	return firstNews(resp, position{revision: from})
}

// firstNews reads a watch until it shows something past a position, and closes it.
func firstNews(resp *upstream.Response, at position) (glimpse, error) {
	if err := apiclient.ErrorOf(resp); err != nil {
		return endedBy(err)
	}
	defer resp.Body.Close()
	for from, events := at.revision, apiclient.EventsOf(resp); ; {
		switch event, err := events.Next(); {
		case errors.Is(err, io.EOF):
			return glimpse{}, nil
		case err != nil:
			return endedBy(err)
		case !at.advance(event):
		case at.lost:
			return glimpse{}, errInconclusive
		case event.Type != watch.Bookmark:
			return glimpse{event: at.revision}, nil
		case at.revision > from:
			return glimpse{bookmark: at.revision}, nil
		}
	}
}

// endedBy returns what a watch showed that failed.
func endedBy(err error) (glimpse, error) {
	if apiclient.Expired(err) {
		return glimpse{expired: true}, nil
	}
	return glimpse{}, probeError(err)
}

// A census sums up a watch cache's content in one scope.
type census struct {
	objects int
	newest  consistency.Revision
}

func (p prober) census(other peer) (c census, err error) {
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
