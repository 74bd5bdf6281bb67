package guard

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/pawl-proxy/pawl/consistency"
	"github.com/pawl-proxy/pawl/internal/identity"
	"github.com/pawl-proxy/pawl/internal/ledger"
	"github.com/pawl-proxy/pawl/internal/upstream"
)

const heartbeatHolder = "pawl"

// A beat is one write of the heartbeat.
type beat struct {
	consistency.Sighting
	renewed time.Time
}

// A Heartbeat names the Lease that this replica updates. The zero value is none.
type Heartbeat struct{ namespace, name string }

// ParseHeartbeat reads the value of --heartbeat, which may be empty.
func ParseHeartbeat(value string) (Heartbeat, error) {
	namespace, name, _ := strings.Cut(value, "/")
	if value != "" && len(validation.IsDNS1123Label(namespace))+len(validation.IsDNS1123Subdomain(name)) > 0 {
		return Heartbeat{}, fmt.Errorf("--heartbeat %q does not name a Lease; write NAMESPACE/NAME in lower case, as in pawl/pawl-0", value)
	}
	return Heartbeat{namespace, name}, nil
}

func (h Heartbeat) ref() ledger.Ref {
	return ledger.Ref{Key: ledger.Key{Resource: leases, Namespace: h.namespace, Name: h.name}, Version: "v1"}
}

// beat writes the heartbeat once. Behind a fence, and while every apiserver is poisoned, it leaves the Lease as the
// rollback did, for that is how poison shows.
func (g *Guard) beat() {
	begun := time.Now()
	var last consistency.Sighting
	var fenced bool
	g.locked(func() { last, fenced = g.records.heartbeat.Sighting, g.core.open != 0 })
	if fenced {
		return
	}
	var written beat
	var err error
	if last.Exists() {
		written, err = g.writeHeartbeat(last)
	}
	if !last.Exists() || displaced(err) {
		written, err = g.reclaimHeartbeat(last, begun)
	}
	g.locked(func() {
		if written.Exists() && g.core.open == 0 && !g.core.since.After(begun) {
			g.records.heartbeat = ledger.Object{Ref: g.config.Heartbeat.ref(), Sighting: written.Sighting}
			if written.UID != last.UID {
				g.core.Beats = nil
			}
			g.core.Beats = withBeat(g.core.Beats, written.renewed, time.Now().UTC())
			g.core.shown, g.records.changed = max(g.core.shown, written.Revision), true
		}
		g.report(&g.tally.heartbeat, "the heartbeat", err)
	})
}

// displaced reports whether a write failed because the Lease is not as pawl left it.
func displaced(err error) bool {
	answer, ok := errors.AsType[*statusError](err)
	return ok && (answer.code == http.StatusConflict || answer.code == http.StatusNotFound)
}

// reclaimHeartbeat takes over a Lease that is missing or edited, but only once the other checks have had their look.
func (g *Guard) reclaimHeartbeat(last consistency.Sighting, begun time.Time) (written beat, err error) {
	ref := g.config.Heartbeat.ref()
	got, err := g.screened(g.core, target{}).get(g.ctx, ref)
	if err != nil {
		return written, fmt.Errorf("cannot get the Lease %s: %w", ref.Path(), err)
	}
	if last.Exists() {
		if err := g.check(g.core, target{}, brief{thorough: true, patrol: true, suspects: []ledger.Key{ref.Key}}); err != nil {
			return written, err
		}
	}
	var healthy bool
	g.locked(func() {
		healthy = g.core.open == 0 && !g.core.since.After(begun) && consistency.JudgeGet(last, got.Sighting) == ""
		if healthy && !got.Exists() {
			g.records.heartbeat = ledger.Object{}
		}
	})
	if !healthy {
		return written, nil
	}
	return g.writeHeartbeat(got.Sighting)
}

// writeHeartbeat replaces exactly the given Lease, or creates one. A patch, or an update without the UID, would
// succeed on restored storage and so hide the restore.
func (g *Guard) writeHeartbeat(over consistency.Sighting) (beat, error) {
	ref, method, now := g.config.Heartbeat.ref(), http.MethodPost, time.Now().UTC().Truncate(time.Microsecond)
	lease := coordinationv1.Lease{
		ObjectMeta: metav1.ObjectMeta{Namespace: ref.Namespace, Name: ref.Name},
		Spec:       coordinationv1.LeaseSpec{HolderIdentity: new(heartbeatHolder), RenewTime: new(metav1.NewMicroTime(now))},
	}
	to := ref
	if to.Name = ""; over.Exists() {
		to, method, lease.UID, lease.ResourceVersion = ref, http.MethodPut, types.UID(over.UID), over.Revision.String()
	}
	body, err := json.Marshal(lease)
	if err != nil {
		return beat{}, err
	}
	screen := g.screened(g.core, target{}).screen
	request := newRequest(identity.Own())
	request.Method, request.URL, request.Body = method, objectURL(to, nil), body
	request.Header.Set("Content-Type", acceptWhole)
	request.Vet = func(ctx context.Context, link *upstream.Link) error { return screen(ctx, link, true) }

	ctx, cancel := context.WithTimeout(g.ctx, probeTimeout)
	defer cancel()
	var written objectMeta
	response, err := g.config.Pool.Write(ctx, request)
	if err == nil {
		err = decode(response, &written)
	}
	if err != nil {
		return beat{}, fmt.Errorf("cannot write the Lease %s: %w", ref.Path(), err)
	}
	return beat{written.sighting(), now}, nil
}
