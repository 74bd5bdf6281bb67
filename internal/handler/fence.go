package handler

import (
	"context"
	"fmt"
	"hash/crc32"
	"net/http"
	"strings"
	"time"

	"github.com/pawl-proxy/pawl/internal/guard"
	"github.com/pawl-proxy/pawl/internal/guard/rules"
	"github.com/pawl-proxy/pawl/internal/ledger"
	"github.com/pawl-proxy/pawl/internal/process"
)

// resumeReviewTimeout is how long a fence's answer waits to learn whether the caller may make its read.
const resumeReviewTimeout = 2 * time.Second

var guardVerbs = [...]rules.Verb{kindOther: rules.Write, kindWrite: rules.Write, kindGet: rules.Get, kindList: rules.List, kindWatch: rules.Watch}

// admit asks the guard to let a resource request in, and tells the caller's process of it either way. It must then leave.
func (x *exchange) admit() (err error) {
	if scope := x.scope(); !reviewGroups.Has(x.info.APIGroup) {
		x.ctx, x.admission, err = x.h.Guard.Admit(x.ctx, guard.Request{
			Verb: guardVerbs[x.kind], Resource: scope.Resource, Namespace: scope.Namespace, Name: scope.Name,
			Session: x.caller.User, Credential: x.caller.Credential, Conn: &x.conn.guard, Observe: x.observe,
		})
	}
	caller := process.Caller{UserAgent: x.r.UserAgent(), Address: x.conn.limits.Address, Conn: &x.conn.process}
	if x.caller.Proven() {
		caller.User, caller.Session = x.caller.Origin.User, x.caller.User
	}
	// pawl's own token names pawl's pod, which is the caller's only in a sidecar.
	if !x.caller.IsOwn() || x.h.OneProcess {
		caller.Pod = ledger.Pod(x.caller.Origin.Pod)
	}
	x.visit, x.pod = x.h.Processes.Arrive(caller, x.resource, err == nil), caller.Pod
	if x.resource == leases && x.kind == kindGet {
		x.h.LeaderLeases.Has(x.info.Namespace + "/" + x.info.Name) // A standby shows that the name is right.
	}
	if x.kind == kindList || x.kind == kindWatch {
		x.announceRead(err == nil)
	}
	return err
}

func (x *exchange) leave() {
	if x.kind == kindList || x.kind == kindWatch {
		x.visit.End(x.w.code == http.StatusOK)
	}
	if x.admission != nil {
		x.admission.Close()
	}
}

// announceRead tells the caller's process what a list or a watch asks for.
func (x *exchange) announceRead(admitted bool) {
	o := &x.options
	x.resumesLost = admitted && o.asked != 0 && x.admission.MayBeLost(o.asked)
	read := process.Read{Collection: x.collection(), Watch: x.kind == kindWatch, From: o.asked, Lost: x.resumesLost, Continued: o.Continue != ""}
	// No apiserver will authorize a read that the fence has stopped.
	if x.visit.Reads(read) && !admitted {
		ctx, cancel := context.WithTimeout(x.r.Context(), resumeReviewTimeout)
		defer cancel()
		if allowed, _ := x.h.Identities.Allowed(ctx, x.caller.Credential, x.info); allowed {
			x.visit.Authorized()
		}
	}
}

// collection names what a list or a watch reads, in a bounded space.
func (x *exchange) collection() ledger.Collection {
	const longestName = 253
	scope, labels, fields := x.scope(), x.options.query.Get("labelSelector"), x.options.query.Get("fieldSelector")
	c := ledger.Collection{
		Resource:  ledger.Resource{Group: x.resource.Group, Name: x.resource.Resource},
		Namespace: strings.Clone(scope.Namespace[:min(len(scope.Namespace), longestName)]),
	}
	if labels != "" || fields != "" || scope.Name != "" {
		c.Selectors = crc32.ChecksumIEEE([]byte(labels + "\n" + fields + "\n" + scope.Name))
	}
	return c
}

// mayWrite refuses a write that may rest on a lost history.
func (x *exchange) mayWrite(intent process.Write) error {
	refusal := x.visit.Judge(intent)
	if refusal != nil && !x.observe && x.h.Restarts.Look(x.ctx, refusal.Pod) {
		refusal = x.visit.Judge(intent)
	}
	if refusal == nil {
		return nil
	}
	write := fmt.Sprintf("%s %.320s %.320s by %s (%s)", x.info.Verb, x.resource, nameOf(intent.Object), x.caller.User, refusal.Reason)
	if x.h.Report.OldWrite(x.subject(), refusal, write, x.observe); x.observe {
		return nil
	}
	x.visit.Refused(refusal, write)
	return x.locked(refusal.Message)
}

// locked refuses a write with a code on which no client library tries again.
func (x *exchange) locked(why string) error {
	if !x.caller.Proven() {
		why = "this write is refused"
	}
	return failure(http.StatusLocked, "Locked", why)
}

func nameOf(key ledger.Key) string { return strings.TrimPrefix(key.Namespace+"/"+key.Name, "/") }
