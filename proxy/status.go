package proxy

import (
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/pawl-proxy/pawl/internal/feed"
	"github.com/pawl-proxy/pawl/internal/upstream"
)

// This file is where the proxy says what it does.

// status is the proxy's part of metrics, traces and the gRPC API.
type status struct{}

// A report is what is kept of one request until it ends.
type report struct{}

func (p *Proxy) wireStatus() error { return nil }

func (p *Proxy) reportStart(*exchange) {}
func (p *Proxy) reportEnd(*exchange)   {}

// reportUnprotected may be called more than once for a request.
func (p *Proxy) reportUnprotected(*exchange, string) {}

func (p *Proxy) reportFailover(*upstream.Upstream, schema.GroupResource, upstream.Reason) {}
func (p *Proxy) reportMove(feed.Move)                                                     {}
