package handler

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
	"k8s.io/apimachinery/pkg/watch"

	"github.com/pawl-proxy/pawl/consistency"
	"github.com/pawl-proxy/pawl/internal/feed"
	"github.com/pawl-proxy/pawl/internal/report"
	"github.com/pawl-proxy/pawl/internal/upstream"
	"github.com/pawl-proxy/pawl/internal/wire"
)

// Opening events are not in revision order, so a client whose last event may be one of them cannot resume.
var errNotContinued = apierrors.NewResourceExpired("pawl: the watch could not be continued; list again")

// watchFromQuorum serves a watch that starts at the present: a quorum list sent
// as ADDED events, then a feed from that list's revision. It works alike on
// every version, and leaves the feed a position that it can resume from.
func (x *exchange) watchFromQuorum() error {
	x.upgrade()
	resp, err := x.fetch(x.openingRequest())
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	// The watch can be refused with a Status only before its list is read, so the guard has the revision at once.
	revision, revisionErr := resp.ListRevision()
	if revisionErr == nil {
		x.note(fact{kind: storageAt, revision: revision})
	}

	// The right to list is not the right to watch. After a short list the feed shows that right. A long one has a
	// trial, so that no events pile up while it is sent.
	var f *feed.Feed
	if resp.Whole && revision > 0 {
		f = x.openFeed(revision)
	}
	var header http.Header
	if f != nil {
		defer f.Close()
		header = f.Header
	} else if trial, err := x.sendTrial(); err != nil {
		return err
	} else if header = acceptedWith(trial); header == nil {
		_ = resp.Body.Close()
		x.quorum, x.outcome.Served = false, report.Forwarded
		return x.afterRefusedTrial(trial)
	}
	encoding := wire.EncodingOf(header.Get("Content-Type"))

	if err := x.recordStatus(resp); err != nil {
		return err
	}
	switch code := resp.StatusCode; {
	case code == http.StatusForbidden, code == http.StatusMethodNotAllowed:
		return x.watchUnprotected(noListRight)
	case code != http.StatusOK:
		return x.relay(resp)
	case !resp.Readable(), resp.Encoding() != encoding:
		if f != nil {
			f.Close()
		}
		return x.watchUnprotected(unreadableMediaType)
	case resp.Whole && revision == 0, revisionErr == nil && revision == 0:
		return x.watchUnprotected(opaqueRevision)
	}
	return x.stream(header, encoding, func(w *watcher) error {
		if revisionErr == nil && revision < x.options.asked {
			return x.tooLarge(revision)
		}
		from, err := w.sendOpening(resp)
		if err != nil {
			return apierrors.NewResourceExpired("pawl: the watch broke off during its opening events; list again: " + err.Error())
		}
		_ = resp.Body.Close()
		if resp.Head = nil; f == nil { // An idle watch must not keep the head.
			return w.follow(from, errNotContinued)
		}
		w.opened(from)
		return w.deliver(f)
	})
}

// openFeed returns the watch's feed from a revision, or nil if no apiserver starts it.
func (x *exchange) openFeed(from consistency.Revision) *feed.Feed {
	f, err := x.h.Feeds.Open(x.ctx, x.feedSpec(), from)
	if refusal, ok := errors.AsType[*feed.Refusal](err); ok {
		_ = refusal.Body.Close()
	}
	return f
}

// acceptedWith returns the headers with which an apiserver would serve the watch, and then closes the trial. It returns
// nil if none would, or if pawl could not read it.
func acceptedWith(trial *upstream.Response) http.Header {
	header := trial.Header
	switch {
	case trial.StatusCode == http.StatusGone:
		// Some aggregated APIs say so before the stream.
		header = http.Header{"Content-Type": {trial.Encoding().WatchContentType()}}
	case trial.StatusCode != http.StatusOK, trial.Encoding() == wire.Unknown:
		return nil
	}
	_ = trial.Body.Close()
	return header
}

// afterRefusedTrial answers a watch whose trial acceptedWith did not take.
func (x *exchange) afterRefusedTrial(trial *upstream.Response) error {
	code := trial.StatusCode
	if code == http.StatusTooManyRequests || code == http.StatusUnauthorized || code >= http.StatusInternalServerError {
		return x.relay(trial)
	}
	if _ = trial.Body.Close(); code != http.StatusOK {
		return x.refusedWatch()
	}
	req := x.watchRequest()
	if x.options.opensWithState() && x.options.SendInitialEvents == nil {
		req.URL, x.outcome.Served = upgraded(req.URL, x.resource), report.Upgraded
	}
	return x.relayStream(req)
}

// sendTrial asks an apiserver whether it would serve the watch. It starts at revision 1, to which history never reaches
// back, so it has no events.
func (x *exchange) sendTrial() (*upstream.Response, error) {
	release, err := x.h.Lists.AcquireTrial(x.ctx, x.caller.User, x.resource)
	if err != nil {
		return nil, err
	}
	defer release()
	return x.h.Upstreams.Read(x.ctx, x.feedSpec().Request(1, time.Second))
}

// refusedWatch gets the apiserver's own refusal of the request as the client wrote it.
func (x *exchange) refusedWatch() error {
	resp, err := x.h.Upstreams.Read(x.ctx, x.watchRequest())
	if err != nil {
		return err
	}
	if resp.StatusCode != http.StatusOK {
		return x.relay(resp)
	}
	_ = resp.Body.Close()
	if !x.retried {
		// The right was granted, or the resource installed, a moment ago.
		x.retried = true
		return x.startWatch()
	}
	return x.watchUnprotected(opaqueRevision)
}

var watchOnlyMediaParameter = regexp.MustCompile(`;\s*stream=watch`)

// openingRequest returns the quorum list that holds a watch's opening state.
func (x *exchange) openingRequest() *upstream.Request {
	query := x.r.URL.Query()
	for _, option := range []string{
		"watch", "resourceVersion", "resourceVersionMatch", "sendInitialEvents", "allowWatchBookmarks", "timeoutSeconds", "timeout", "limit",
	} {
		query.Del(option)
	}
	if !x.options.opensWithState() {
		query.Set("limit", "1")
	}
	req := x.readRequest()
	req.URL, req.Header = x.scope().URL(query), x.watchRequest().Header
	if accept := req.Header.Get("Accept"); accept != "" {
		accept = strings.ReplaceAll(accept, "as=PartialObjectMetadata", "as=PartialObjectMetadataList")
		req.Header.Set("Accept", watchOnlyMediaParameter.ReplaceAllString(accept, ""))
	}
	return req
}

// sendOpening sends a list as a watch's opening events, and returns its revision.
func (w *watcher) sendOpening(resp *upstream.Response) (consistency.Revision, error) {
	x := w.x
	content, err := resp.Inflate(resp.Content())
	if err != nil {
		return 0, err
	}
	scan := &listScan{x: x, resp: resp, list: wire.NewListReader(content, w.encoding)}
	for err == nil {
		var item wire.Item
		if item, err = scan.next(); err == nil && x.options.opensWithState() {
			err = w.sendItem(scan, item)
		}
	}
	revision := scan.revision
	switch {
	case !errors.Is(err, io.EOF):
		return 0, err
	case revision == 0 || revision < x.options.asked:
		return 0, fmt.Errorf("the list is at revision %q", scan.list.Head().ResourceVersion)
	case !x.options.opensWithState():
		return revision, nil
	}
	end := wire.Event{
		Type: watch.Bookmark, Meta: wire.Meta{ResourceVersion: revision.String()},
		Object: wire.Bookmark(w.encoding, x.bookmarkType(scan.list), revision.String(), true),
	}
	return revision, errors.Join(w.send(eventShown, end), w.flush())
}

func (w *watcher) sendItem(scan *listScan, item wire.Item) error {
	object, err := scan.list.Object(item)
	if err != nil {
		return err
	}
	// A Table's rows may leave out their objects.
	item.ResourceVersion = cmp.Or(item.ResourceVersion, scan.list.Head().ResourceVersion)
	return w.send(eventShown, wire.Event{Type: watch.Added, Meta: item.Meta, Object: object})
}
