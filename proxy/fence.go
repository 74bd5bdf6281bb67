package proxy

import (
	"bytes"
	"context"
	"net/http"
	"time"

	"github.com/pawl-proxy/pawl/consistency"
	"github.com/pawl-proxy/pawl/internal/guard"
	"github.com/pawl-proxy/pawl/internal/upstream"
	"github.com/pawl-proxy/pawl/internal/wire"
)

// This file is where a request meets rollback detection.

// An admission is one request's leave to touch its domain.
type admission struct {
	// pass is nil for discovery and reviews.
	pass *guard.Pass
	// chosen is set for a list whose revision the client may have chosen.
	chosen bool
}

func (a *admission) close() {
	if a.pass != nil {
		a.pass.Close()
	}
}

// A sighting is an object or a list that an apiserver has shown.
type sighting struct {
	link     *upstream.Link
	sent     time.Time // before the request left pawl
	meta     wire.Meta // empty for a list
	revision consistency.Revision
	// quorum is set for a quorum read and for a write's answer; pinned for a list at a revision that the client chose.
	quorum, pinned bool
}

func (s sighting) source() guard.Source {
	if s.quorum {
		return guard.Current
	}
	return guard.Committed
}

type guardConnKey struct{}

func withGuardConn(ctx context.Context) context.Context {
	return context.WithValue(ctx, guardConnKey{}, new(guard.Conn))
}

var guardVerbs = [...]guard.Verb{kindOther: guard.Write, kindWrite: guard.Write, kindGet: guard.Get, kindList: guard.List, kindWatch: guard.Watch}

// admit is asked for each resource request, after identify and before the session's floor is read.
func (p *Proxy) admit(x *exchange) (err error) {
	if reviewGroups.Has(x.info.APIGroup) {
		return nil
	}
	scope := x.scope()
	conn, _ := x.ctx.Value(guardConnKey{}).(*guard.Conn)
	x.ctx, x.fence.pass, err = p.guard.Admit(x.ctx, guard.Request{
		Verb: guardVerbs[x.kind], Resource: scope.Resource, Namespace: scope.Namespace, Name: scope.Name,
		Session: x.caller.User, Credential: x.caller.Credential, Conn: conn, Observe: x.observe,
	})
	return err
}

// planned is told how a read will be served, before it is.
func (p *Proxy) planned(x *exchange, r reading) {
	x.fence.chosen = x.kind == kindList && r.need.Source == consistency.AsAsked
	if x.kind != kindGet && r.seen.First && r.need.Source != consistency.AsAsked {
		x.fence.pass.FirstRead()
	}
}

// vet returns what judges the links that the request may use, or nil.
func (p *Proxy) vet(x *exchange) func(context.Context, *upstream.Link) error {
	if x.fence.pass == nil {
		return nil
	}
	return x.fence.pass.Vet
}

// answered is asked when a read's answer has begun, whatever its code, before anything is recorded or sent on.
func (p *Proxy) answered(x *exchange, r reading, resp *upstream.Response) error {
	switch pass := x.fence.pass; resp.StatusCode {
	case http.StatusOK:
		// A watch can be refused with a Status only before its opening list is read.
		if x.kind == kindWatch && r.quorum {
			if revision, err := resp.ListRevision(); err == nil {
				pass.SawRevision(revision, guard.Current)
			}
		}
	case http.StatusNotFound:
		if x.kind == kindGet && r.quorum && x.info.Subresource == "" {
			pass.SawAbsent()
		}
	default:
		sawFailure(x, resp)
		return nil
	}
	return x.fence.pass.Confirm(x.ctx)
}

// sawFailure has the domain checked after an answer that a restore can cause.
func sawFailure(x *exchange, resp *upstream.Response) {
	code := resp.StatusCode
	if code == http.StatusGone || code == http.StatusGatewayTimeout ||
		code == http.StatusInternalServerError && bytes.Contains(resp.Head, []byte("etcdserver")) {
		x.fence.pass.SawTrouble()
	}
}

// mayShow is asked before bytes of a get or list go out. The revision is 0 for a further chunk of a list.
func (p *Proxy) mayShow(x *exchange, revision consistency.Revision) error {
	if err := x.fence.pass.Confirm(x.ctx); err != nil || revision == 0 {
		return err
	}
	if x.fence.chosen {
		x.fence.pass.Gave(revision)
	} else {
		x.fence.pass.SawRevision(revision, guard.Committed)
	}
	return nil
}

// mayWatch is asked before an enforced watch starts. An error is sent in-stream.
func (p *Proxy) mayWatch(x *exchange, r reading) error {
	if r.opensWithState() {
		return nil
	}
	return x.fence.pass.WatchFrom(x.ctx, r.asked())
}

// mayDeliver is asked before each watch event. It may block until x.ctx ends.
func (p *Proxy) mayDeliver(x *exchange, revision consistency.Revision) error {
	return x.fence.pass.Deliver(x.ctx, revision)
}

// wentBack is told of a quorum list below the floor, and reports whether to refuse it.
func (p *Proxy) wentBack(x *exchange, _ *upstream.Link, revision consistency.Revision) bool {
	return x.fence.pass.WentBack(x.ctx, revision)
}

func (p *Proxy) sawObject(x *exchange, s sighting) {
	switch pass := x.fence.pass; {
	case x.kind != kindWrite:
		// Even at a revision that the client chose, an item is as it was committed.
		pass.SawObject(s.meta, s.source())
	case x.r.Method == http.MethodPost && x.info.Subresource == "":
		pass.SawObject(s.meta, guard.Created)
		pass.SawRevision(s.revision, guard.Committed)
	default:
		pass.SawObject(s.meta, guard.Committed)
		pass.SawRevision(s.revision, guard.Committed)
	}
}

func (p *Proxy) sawList(x *exchange, s sighting) {
	if s.quorum {
		x.fence.pass.SawRevision(s.revision, guard.Current)
	}
}

func (p *Proxy) sawEvent(x *exchange, _ *upstream.Link, event wire.Event) {
	x.fence.pass.SawEvent(event)
}

// sawChange is told of a write whose answer gives no revision. It may have failed, or been a dry run.
func (p *Proxy) sawChange(x *exchange, resp *upstream.Response) {
	if x.info.Verb == "delete" && x.info.Subresource == "" && resp.StatusCode/100 == 2 && !x.r.URL.Query().Has("dryRun") {
		x.fence.pass.SawDelete()
	}
	sawFailure(x, resp)
}

// sawExpiry is told that a watch ends with 410.
func (p *Proxy) sawExpiry(x *exchange) { x.fence.pass.SawTrouble() }
