package proxy

import (
	"context"
	"fmt"
	"hash/crc32"
	"net"
	"net/http"
	"os"
	"strings"
	"time"

	"github.com/pawl-proxy/pawl/consistency"
	"github.com/pawl-proxy/pawl/internal/ledger"
	"github.com/pawl-proxy/pawl/internal/process"
)

// This file is where a request meets its process.

const (
	// resumeReviewTimeout is how long a fence's answer waits to learn whether the caller may make its read.
	resumeReviewTimeout = 2 * time.Second
	// quietOpening is the pause that ends the opening events of a watch that marks no end to them.
	quietOpening = time.Second
)

// oneProcess names the process that all callers are, if they are one. The ledger tells the pawls of one host apart.
func (p *Proxy) oneProcess() process.One {
	host, _ := os.Hostname() // Without it, only replicas that share a ledger are confused.
	here := host + ":" + p.ledgerPath
	switch {
	case p.config.Child:
		started := time.Now().UTC().Format(time.RFC3339Nano)
		return process.One{Name: fmt.Sprintf("command of pawl run on %s (pid %d, %s)", host, os.Getpid(), started), Parent: here}
	case p.config.OneProcess:
		return process.One{Name: "process behind " + here}
	default:
		return process.One{}
	}
}

// arrive tells the caller's process of a request that the fence has admitted or stopped.
func (p *Proxy) arrive(x *exchange, admitted bool) {
	caller := process.Caller{UserAgent: x.r.UserAgent()}
	caller.Address, _, _ = net.SplitHostPort(x.r.RemoteAddr)
	if x.caller.Proven() {
		caller.User, caller.Session = x.caller.Origin.User, x.caller.User
	}
	// pawl's own token names pawl's pod, which is the caller's only in a sidecar.
	if !x.caller.IsOwn() || p.config.OneProcess {
		caller.Pod = ledger.Pod(x.caller.Origin.Pod)
	}
	x.visit = p.processes.Arrive(caller, x.resource, admitted)
	if x.kind != kindList && x.kind != kindWatch {
		return
	}
	query := x.r.URL.Query()
	read := process.Read{Collection: x.collection(query.Get("labelSelector"), query.Get("fieldSelector")), Watch: x.kind == kindWatch}
	read.From, _ = consistency.ParseRevision(query.Get("resourceVersion"))
	read.Continued, read.Lost = query.Get("continue") != "", admitted && read.From != 0 && x.fence.pass.MayBeLost(read.From)
	x.resumesLost = read.Lost
	// No apiserver will judge a read that the fence has stopped.
	if x.visit.Reads(read) && !admitted {
		ctx, cancel := context.WithTimeout(x.r.Context(), resumeReviewTimeout)
		defer cancel()
		if allowed, _ := p.identities.Allowed(ctx, x.caller.Credential, x.info); allowed {
			x.visit.Authorized()
		}
	}
}

// collection names what a list or a watch reads, in a bounded space.
func (x *exchange) collection(labels, fields string) ledger.Collection {
	const longestName = 253
	clip := func(name string) string { return strings.Clone(name[:min(len(name), longestName)]) }
	scope := x.scope()
	c := ledger.Collection{Resource: ledger.Resource{Group: clip(x.resource.Group), Name: clip(x.resource.Resource)}, Namespace: clip(scope.Namespace)}
	if labels != "" || fields != "" || scope.Name != "" {
		c.Selectors = crc32.ChecksumIEEE([]byte(labels + "\n" + fields + "\n" + scope.Name))
	}
	return c
}

// leave tells the caller's process that a request has ended.
func (x *exchange) leave() {
	if x.kind == kindList || x.kind == kindWatch {
		x.visit.End(x.w.code == http.StatusOK)
	}
}

// opened says that the client has been sent the state that its watch starts from, at a revision if that is known.
func (w *watcher) opened(revision consistency.Revision) {
	if w.broken == nil {
		w.opening.Do(func() { w.x.visit.Opened(revision) })
	}
}

// relayedOpening finds the end of the opening state in a watch that pawl relays unchanged. It returns what to call after
// each event has been sent, and what to call at the end.
func (w *watcher) relayedOpening(o options) (sent func(marksEnd bool), stop func()) {
	switch {
	case !o.opensWithState():
		if !w.x.resumesLost {
			w.opened(o.asked())
		}
		return func(bool) {}, func() {}
	case o.SendInitialEvents != nil && o.AllowWatchBookmarks:
		return func(marksEnd bool) {
			if marksEnd {
				w.opened(0)
			}
		}, func() {}
	}
	quiet := time.AfterFunc(quietOpening, func() { w.opening.Do(func() { w.x.visit.Opened(0) }) })
	started := time.Now()
	return func(bool) {
		// A busy collection never pauses, and no apiserver takes longer than this to send a list.
		if time.Since(started) < bodyTimeout && quiet.Stop() {
			quiet.Reset(quietOpening)
		}
	}, func() { quiet.Stop() }
}
