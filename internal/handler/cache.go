package handler

import (
	"cmp"
	"errors"
	"net/http"
	"strconv"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/pawl-proxy/pawl/consistency"
	"github.com/pawl-proxy/pawl/internal/cache"
	"github.com/pawl-proxy/pawl/internal/report"
	"github.com/pawl-proxy/pawl/internal/upstream"
	"github.com/pawl-proxy/pawl/internal/wire"
)

var errCacheExpired = apierrors.NewResourceExpired("pawl: " + cache.ErrExpired.Error() + "; list again")

// cached returns the cached collection that the caller may read from, or nil.
func (x *exchange) cached() (*cache.Collection, *cache.Request) {
	if x.h.Cache == nil || x.options.malformed {
		return nil, nil
	}
	req, ok := x.h.Cache.Parse(x.r, x.info, x.options.query)
	if !ok {
		return nil, nil
	}
	return x.h.Cache.Find(req, x.mayAnswer), req
}

// mayAnswer reports whether pawl may answer a read in the apiserver's place. Without an allow the
// read is forwarded, so that a refusal is the apiserver's own.
func (x *exchange) mayAnswer() bool {
	// Only an apiserver's audit log can name both sides of an impersonation.
	if x.session == nil || x.unreviewed || x.h.Audit != nil && x.r.Header.Get("Impersonate-User") != "" {
		return false
	}
	allowed, err := x.h.Identities.AllowedSoon(x.ctx, x.caller.Credential, x.info)
	x.unreviewed = err != nil
	return allowed && err == nil
}

// audit logs a read that no apiserver will see. If it cannot, the read must be forwarded.
func (x *exchange) audit(source string, header http.Header) bool {
	if x.h.Audit == nil {
		return true
	}
	id, err := x.h.Audit.Record(cache.Audited{Request: x.r, Info: x.info, Arrived: x.arrived, User: x.caller.User, Source: source})
	if err == nil {
		header.Set("Audit-Id", string(id))
	} else if minute := time.Now().Unix() / 60; x.h.auditFailed.Swap(minute) != minute { // A full disk must not fill the log too.
		x.h.Log.Error("forwarding reads because the audit log cannot be written", "cause", err)
	}
	return err == nil
}

// readCached answers a get or a list from a collection, if that can meet its need.
func (x *exchange) readCached(collection *cache.Collection, req *cache.Request) (answered bool, err error) {
	answer := collection.Read(x.ctx, req, cache.Need{Requirement: x.need, Arrived: x.arrived})
	if answer == nil {
		if proof, ok := collection.Proof(); ok && x.kind == kindGet {
			// No forwarded get ends a connection's first reads, but a proof made meanwhile does.
			x.recordProof(proof)
		}
		return false, nil
	}
	if err := x.record(fact{kind: revisionShown, revision: answer.Revision}); err != nil {
		return true, err
	}
	if !x.audit(report.Cached, x.w.Header()) {
		return false, nil
	}
	x.recordProof(answer.Proof)
	x.outcome.Served = report.Cached
	return true, answer.Send(&x.w)
}

func (x *exchange) recordProof(proof cache.Proof) {
	if x.need.Source == consistency.Quorum {
		x.note(fact{kind: readSettled, revision: proof.Revision, begun: proof.Begun})
	}
}

// watchCached serves a watch from a collection, if that holds what it asks for.
func (x *exchange) watchCached(collection *cache.Collection, req *cache.Request) (answered bool, err error) {
	watch := collection.Watch(x.ctx, req, cache.Need{Requirement: x.need, Arrived: x.arrived})
	if watch == nil {
		collection.Forwarding()()
		return false, nil
	}
	defer watch.Close()
	if x.options.opensWithState() {
		if err := x.record(fact{kind: revisionShown, revision: watch.Revision}); err != nil {
			return true, err
		}
		x.recordProof(watch.Proof)
	}
	header := watch.Header()
	if !x.audit(report.Cached, header) {
		return false, nil
	}
	x.outcome.Served = report.Cached
	return true, x.stream(header, req.Encoding(), func(w *watcher) error {
		switch err := watch.Run(x.ctx, cacheSink{w, cmp.Or(watch.Revision, x.options.asked)}); {
		case errors.Is(err, cache.ErrExpired):
			return errCacheExpired
		case errors.Is(err, cache.ErrUnserved):
			watch.Close()
			return w.takeOver(watch.Reached())
		default:
			return err
		}
	})
}

// takeOver relays the rest of a watch that the cache had to give up.
func (w *watcher) takeOver(from consistency.Revision) error {
	if err := w.flush(); err != nil {
		return err
	}
	if o := &w.x.options; o.opensWithState() && !o.AllowWatchBookmarks {
		return w.follow(from, errNotContinued)
	}
	// The client knows where to resume, so if no apiserver takes the watch it may simply end.
	return w.follow(from, nil)
}

type cacheSink struct {
	*watcher
	from consistency.Revision
}

func (s cacheSink) Send(event wire.Event) error { return s.send(eventShown, event) }

// Flush is first called after the opening state.
func (s cacheSink) Flush() error {
	defer s.opened(s.from)
	return s.flush()
}

// shareList gets the answer to a quorum list. The answer's Sent is after x arrived.
func (x *exchange) shareList(req *upstream.Request, fetch cache.Fetch) (*upstream.Response, error) {
	// A watch's opening list is not what its caller is reviewed for.
	if x.h.Cache == nil || x.kind != kindList || x.info.Subresource != "" || !x.h.Cache.Shareable(x.scope().Resource) {
		return fetch(x.ctx)
	}
	list := strings.Join([]string{
		req.URL.RequestURI(), req.Header.Get("Accept"), req.Header.Get("Accept-Encoding"), strconv.FormatBool(cache.Indented(x.r)),
	}, "\n")
	if x.h.Lists.Waits(x.caller.User, x.scope()) {
		// Whoever shared this request would wait behind the caller's crowd.
		list += "\n" + x.caller.User
	}
	resp, borrowed, err := x.h.Cache.Share(x.ctx, list, x.mayAnswer, fetch)
	if borrowed && (req.Vet(x.ctx, resp.Link) != nil || !x.audit("shared", resp.Header)) {
		_ = resp.Body.Close()
		resp = nil
	}
	if resp == nil && err == nil {
		return fetch(x.ctx)
	}
	return resp, err
}
