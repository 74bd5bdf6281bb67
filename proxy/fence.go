package proxy

import (
	"context"
	"time"

	"github.com/pawl-proxy/pawl/consistency"
	"github.com/pawl-proxy/pawl/internal/upstream"
	"github.com/pawl-proxy/pawl/internal/wire"
)

// This file is where a request meets rollback detection.

// fence is the proxy's part of rollback detection.
type fence struct{}

// An admission is one request's leave to touch its domain.
type admission struct{}

// A sighting is an object or a list that an apiserver has shown.
type sighting struct {
	link     *upstream.Link
	sent     time.Time // before the request left pawl
	meta     wire.Meta // empty for a list
	revision consistency.Revision
	// quorum is set for a quorum read and for a write's answer; pinned for a list at a revision that the client chose.
	quorum, pinned bool
}

func (p *Proxy) wireFence() error { return nil }

// admit is asked for each resource request, after identify and before the session's floor is read.
func (p *Proxy) admit(*exchange) error { return nil }

// vet returns what judges the links that the request may use, or nil.
func (p *Proxy) vet(*exchange) func(context.Context, *upstream.Link) error { return nil }

// answered is asked when a read's answer has begun, whatever its code, before anything is recorded or sent on.
func (p *Proxy) answered(*exchange, reading, *upstream.Response) error { return nil }

// mayShow is asked before bytes of a get or list go out. The revision is 0 for a further chunk of a list.
func (p *Proxy) mayShow(*exchange, consistency.Revision) error { return nil }

// mayWatch is asked before an enforced watch starts. An error is sent in-stream.
func (p *Proxy) mayWatch(*exchange, reading) error { return nil }

// mayDeliver is asked before each watch event. It may block until x.ctx ends.
func (p *Proxy) mayDeliver(*exchange, consistency.Revision) error { return nil }

// wentBack is told of a quorum list below the floor, and reports whether to refuse it.
func (p *Proxy) wentBack(*exchange, *upstream.Link, consistency.Revision) bool { return true }

func (p *Proxy) sawObject(*exchange, sighting)                  {}
func (p *Proxy) sawList(*exchange, sighting)                    {}
func (p *Proxy) sawEvent(*exchange, *upstream.Link, wire.Event) {}

// sawChange is told of a write, other than a dry run by query, whose answer gives no revision. It may have failed.
func (p *Proxy) sawChange(*exchange, *upstream.Response) {}

// sawExpiry is told that a watch ends with 410.
func (p *Proxy) sawExpiry(*exchange) {}
