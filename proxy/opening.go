package proxy

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"net/http"
	"regexp"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/pawl-proxy/pawl/consistency"
	"github.com/pawl-proxy/pawl/internal/upstream"
	"github.com/pawl-proxy/pawl/internal/wire"
)

// watchFromQuorum serves a watch that starts at the present: a quorum list sent
// as ADDED events, then a feed from that list's revision. It works alike on
// every version, and leaves the feed a position that it can resume from.
func (p *Proxy) watchFromQuorum(x *exchange, r reading) error {
	accepted, err := p.tryWatch(x, r)
	if accepted == nil {
		return err
	}
	x.upgrade(&r)
	resp, err := p.fetch(x, r, p.openingRequest(x, r))
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	if err := p.answered(x, r, resp); err != nil {
		return err
	}
	revision, err := resp.ListRevision()
	switch code := resp.StatusCode; {
	case code == http.StatusForbidden, code == http.StatusMethodNotAllowed:
		p.unprotected(x, noListRight)
		return p.watchAsAsked(x, r)
	case code != http.StatusOK:
		return x.relay(resp)
	case !resp.Readable(), resp.Encoding() != accepted.Encoding():
		p.unprotected(x, unreadableMediaType)
		return p.watchAsAsked(x, r)
	case resp.Whole && revision == 0, err == nil && revision == 0:
		p.unprotected(x, opaqueRevision)
		return p.watchAsAsked(x, r)
	}
	return p.stream(x, r.options, accepted.Header, accepted.Encoding(), func(w *watcher) error {
		if err == nil && revision < r.asked() {
			return tooLarge(r.asked(), revision)
		}
		from, err := p.sendOpening(w, r, resp)
		if err != nil {
			// Opening events are not in revision order, so no client can resume from among them.
			return apierrors.NewResourceExpired("pawl: the watch broke off during its opening events; list again: " + err.Error())
		}
		_ = resp.Body.Close()
		resp.Head = nil // an idle watch must not keep it
		w.opened(from)
		return p.follow(w, from)
	})
}

// tryWatch asks an apiserver whether it would serve the watch, and with which
// headers: the right to list is not the right to watch. If it returns nil, the
// request has been answered or has failed.
func (p *Proxy) tryWatch(x *exchange, r reading) (*upstream.Response, error) {
	// History never reaches back to revision 1, so this watch costs the apiserver nothing.
	resp, err := p.upstreams.Read(x.ctx, p.feedSpec(x).Request(1, time.Second))
	if err != nil {
		return nil, err
	}
	if code := resp.StatusCode; code == http.StatusTooManyRequests || code == http.StatusUnauthorized || code >= http.StatusInternalServerError {
		return nil, x.relay(resp)
	}
	_ = resp.Body.Close()
	switch {
	case resp.StatusCode == http.StatusGone:
		// Some aggregated APIs say so before the stream.
		resp.Header = http.Header{"Content-Type": {resp.Encoding().WatchContentType()}}
		return resp, nil
	case resp.StatusCode != http.StatusOK:
		return nil, p.refusedWatch(x, r)
	case resp.Encoding() == wire.Unknown:
		req := p.watchRequest(x)
		if r.opensWithState() && r.SendInitialEvents == nil {
			req.URL, x.served = upgraded(req.URL), servedUpgraded
		}
		return nil, p.relayStream(x, r, req)
	default:
		return resp, nil
	}
}

// refusedWatch gets the apiserver's own refusal of the request as the client wrote it.
func (p *Proxy) refusedWatch(x *exchange, r reading) error {
	resp, err := p.upstreams.Read(x.ctx, p.watchRequest(x))
	if err != nil {
		return err
	}
	if resp.StatusCode != http.StatusOK {
		return x.relay(resp)
	}
	_ = resp.Body.Close()
	if !r.retried {
		// The right was granted, or the resource installed, a moment ago.
		r.retried = true
		return p.startWatch(x, r)
	}
	p.unprotected(x, opaqueRevision)
	return p.watchAsAsked(x, r)
}

var watchOnlyMediaParameter = regexp.MustCompile(`;\s*stream=watch`)

// openingRequest returns the quorum list that holds a watch's opening state.
func (p *Proxy) openingRequest(x *exchange, r reading) *upstream.Request {
	query := x.r.URL.Query()
	for _, option := range []string{
		"watch", "resourceVersion", "resourceVersionMatch", "sendInitialEvents", "allowWatchBookmarks", "timeoutSeconds", "timeout", "limit",
	} {
		query.Del(option)
	}
	if !r.opensWithState() {
		query.Set("limit", "1")
	}
	req := p.readRequest(x, r)
	req.URL, req.Header = x.scope().URL(query), p.watchRequest(x).Header
	if accept := req.Header.Get("Accept"); accept != "" {
		accept = strings.ReplaceAll(accept, "as=PartialObjectMetadata", "as=PartialObjectMetadataList")
		req.Header.Set("Accept", watchOnlyMediaParameter.ReplaceAllString(accept, ""))
	}
	return req
}

// sendOpening sends a list as a watch's opening events, and returns its revision.
func (p *Proxy) sendOpening(w *watcher, r reading, resp *upstream.Response) (consistency.Revision, error) {
	content, err := resp.Inflate(resp.Content())
	if err != nil {
		return 0, err
	}
	scan := &listScan{proxy: p, x: w.x, r: r, resp: resp, list: wire.NewListReader(content, w.encoding)}
	for err == nil {
		var item wire.Item
		if item, err = scan.next(); err == nil && r.opensWithState() {
			err = w.sendItem(scan, item)
		}
	}
	revision, _ := scan.revision()
	switch {
	case !errors.Is(err, io.EOF):
		return 0, err
	case revision == 0 || revision < r.asked():
		return 0, fmt.Errorf("the list is at revision %q", scan.list.Head().ResourceVersion)
	case !r.opensWithState():
		return revision, nil
	}
	end := wire.Event{
		Type: watch.Bookmark, Meta: wire.Meta{ResourceVersion: revision.String()},
		Object: wire.Bookmark(w.encoding, scan.list.Head().ItemType(), revision.String(), true),
	}
	return revision, errors.Join(w.send(end), w.flush())
}

func (w *watcher) sendItem(scan *listScan, item wire.Item) error {
	object, err := scan.list.Object(item)
	if err != nil {
		return err
	}
	// A Table's rows may leave out their objects.
	item.ResourceVersion = cmp.Or(item.ResourceVersion, scan.list.Head().ResourceVersion)
	return w.send(wire.Event{Type: watch.Added, Meta: item.Meta, Object: object})
}

// tooLarge is the apiserver's error for a revision that storage has not reached.
func tooLarge(asked, store consistency.Revision) error {
	err := apierrors.NewTimeoutError(fmt.Sprintf("Too large resource version: %d, current: %d", asked, store), 1)
	err.ErrStatus.Details.Causes = []metav1.StatusCause{{Type: metav1.CauseTypeResourceVersionTooLarge, Message: "Too large resource version"}}
	return err
}
