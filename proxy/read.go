package proxy

import (
	"context"
	"fmt"
	"net/http"

	"github.com/pawl-proxy/pawl/consistency"
	"github.com/pawl-proxy/pawl/internal/upstream"
	"github.com/pawl-proxy/pawl/internal/wire"
)

// listPeek is how much of a list is held before any of it is sent on. A list
// that fails within it can still be retried, or answered with a Status.
const listPeek = 128 << 10

// A reading is a read and the decision on how to serve it.
type reading struct {
	options
	seen consistency.Seen
	need consistency.Requirement
	// quorum is set if the read, as it goes upstream, is a quorum read.
	quorum bool
	// retried is set once a watch has been started a second time.
	retried bool
}

// plan decides how to serve a read, and counts it.
func (p *Proxy) plan(x *exchange, o options) reading {
	r := reading{options: o, seen: p.seen(x)}
	r.need = o.plan(r.seen)
	r.quorum = r.need.Source != consistency.AsAsked && o.ResourceVersion == "" && x.kind != kindWatch
	p.planned(x, r)
	x.served = servedForwarded
	x.wouldUpgrade = x.observe && r.need.Source != consistency.AsAsked && !r.quorum
	if x.session != nil {
		x.session.Reads.Add(1)
		if x.wouldUpgrade {
			x.session.WouldUpgrade.Add(1)
		}
	}
	return r
}

// upgrade records that the read goes upstream as a quorum read, though the client did not ask for one.
func (x *exchange) upgrade(r *reading) {
	r.quorum, x.served = true, servedUpgraded
	if x.session != nil {
		x.session.Upgraded.Add(1)
	}
}

// read serves a get or a list.
func (p *Proxy) read(x *exchange) error {
	r := p.plan(x, x.options())
	if x.observe || r.need.Source == consistency.AsAsked {
		return p.forwardRead(x, r)
	}
	return p.readThroughCache(x, r)
}

// readQuorum serves a get or a list from an apiserver, as a quorum read.
func (p *Proxy) readQuorum(x *exchange, r reading) error {
	if asked := r.asked(); asked > r.seen.Floor {
		switch reached, known := p.storeReached(x, asked); {
		case known && !reached:
			// The apiserver says so with its own 504. If the store gets there
			// meanwhile, its answer is newer than the probe, and so is fresh.
			return p.forwardRead(x, r)
		case !known:
			if refused, err := p.refusedAsAsked(x, r); refused {
				return err
			}
		}
	}
	if !r.quorum {
		x.upgrade(&r)
	}
	return p.forwardRead(x, r)
}

// storeReached asks whether storage is at or past a revision that the client named.
func (p *Proxy) storeReached(x *exchange, revision consistency.Revision) (reached, known bool) {
	probe := x.scope().Probe(x.caller.Credential)
	probe.Vet = p.vet(x)
	resp, err := p.upstreams.Read(x.ctx, probe)
	if err != nil {
		return false, false
	}
	defer resp.Body.Close()
	store, err := resp.ListRevision()
	return store >= revision, err == nil
}

// refusedAsAsked sends the read unchanged, for a caller who may not probe, and
// relays the answer only if it says that the revision has not been reached.
func (p *Proxy) refusedAsAsked(x *exchange, r reading) (bool, error) {
	resp, err := p.upstreams.Read(x.ctx, p.readRequest(x, r))
	if err != nil {
		return true, err
	}
	if resp.StatusCode == http.StatusGatewayTimeout {
		return true, x.relay(resp)
	}
	_ = resp.Body.Close()
	return false, nil
}

// forwardRead sends a get or a list upstream, and the answer to the client.
func (p *Proxy) forwardRead(x *exchange, r reading) error {
	resp, err := p.fetch(x, r, p.readRequest(x, r))
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	if err := p.limits.holdAnswer(x, resp.Head); err != nil {
		return err
	}
	if err := p.answered(x, r, resp); err != nil {
		return err
	}
	switch {
	case resp.StatusCode != http.StatusOK:
		if resp.StatusCode == http.StatusNotFound && x.kind == kindGet {
			// The object may have been deleted a moment ago, at a revision that the answer does not give.
			x.view.Blur()
		}
		return x.relay(resp)
	case !resp.Readable():
		p.unprotected(x, unreadableMediaType)
		return x.relay(resp)
	case x.kind == kindList:
		return p.relayList(x, r, resp)
	default:
		return p.relayObject(x, r, resp)
	}
}

func (p *Proxy) readRequest(x *exchange, r reading) *upstream.Request {
	req := p.request(x)
	if x.served == servedUpgraded {
		req.URL = upgraded(req.URL)
	}
	req.Peek = wire.MaxObjectSize
	if x.kind != kindGet {
		req.Peek, req.Scout = listPeek, x.scope().Probe(x.caller.Credential).URL
	}
	if x.kind != kindGet && r.quorum && !x.observe {
		req.Check = func(resp *upstream.Response) error {
			if revision, err := resp.ListRevision(); err == nil {
				return p.checkFloor(x, r, resp, revision)
			}
			return nil
		}
	}
	return req
}

// fetch sends a read upstream. A list that pawl made more expensive waits its turn.
func (p *Proxy) fetch(x *exchange, r reading, req *upstream.Request) (*upstream.Response, error) {
	if x.kind == kindGet || !r.quorum || x.observe {
		return p.upstreams.Read(x.ctx, req)
	}
	capped := x.served == servedUpgraded && x.resource != leases
	return p.shareList(x, req, func(ctx context.Context) (*upstream.Response, error) {
		if capped {
			// By the time the answer starts, etcd has done its work.
			release, err := p.lists.Acquire(ctx, req.Resource)
			if err != nil {
				return nil, err
			}
			defer release()
		}
		return p.upstreams.Read(ctx, req)
	})
}

// checkFloor refuses a quorum list that is below the floor. Healthy storage cannot give one.
func (p *Proxy) checkFloor(x *exchange, r reading, resp *upstream.Response, revision consistency.Revision) error {
	if revision >= r.seen.Floor || !p.wentBack(x, resp.Link, revision) {
		return nil
	}
	return wire.Retryable(fmt.Sprintf("storage answered at revision %d, below %d, which this client has already seen", revision, r.seen.Floor))
}
