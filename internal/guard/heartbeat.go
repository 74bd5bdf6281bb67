package guard

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"strings"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/pawl-proxy/pawl/consistency"
	"github.com/pawl-proxy/pawl/internal/apiclient"
	"github.com/pawl-proxy/pawl/internal/guard/rules"
	"github.com/pawl-proxy/pawl/internal/guard/survey"
	"github.com/pawl-proxy/pawl/internal/identity"
	"github.com/pawl-proxy/pawl/internal/ledger"
)

// ParseHeartbeat reads the value of --heartbeat, which may be empty.
func ParseHeartbeat(value string) (ledger.Ref, error) {
	if value == "" {
		return ledger.Ref{}, nil
	}
	namespace, name, _ := strings.Cut(value, "/")
	if len(validation.IsDNS1123Label(namespace))+len(validation.IsDNS1123Subdomain(name)) > 0 {
		return ledger.Ref{}, fmt.Errorf("--heartbeat %q does not name a Lease; write NAMESPACE/NAME in lower case, as in pawl/pawl-0", value)
	}
	return ledger.Ref{Key: ledger.Key{Resource: rules.Leases, Namespace: namespace, Name: name}, Version: "v1"}, nil
}

// beat writes the heartbeat once.
func (g *Guard) beat() {
	var beat rules.Beat
	var due bool
	if g.do(func(m *rules.Machine) { beat, due = m.StartBeat() }); !due {
		return
	}
	var err error
	if beat.Last.Exists() {
		err = g.writeHeartbeat(beat, beat.Last)
	}
	if code := apiclient.CodeOf(err); !beat.Last.Exists() || code == http.StatusConflict || code == http.StatusNotFound {
		err = g.reclaimHeartbeat(beat)
	}
	g.report(beating, err)
}

// reclaimHeartbeat takes over a Lease that is missing or edited, but only once a check has had its look.
func (g *Guard) reclaimHeartbeat(beat rules.Beat) (err error) {
	ref := g.config.Heartbeat
	got := g.read(g.ctx, rules.Read{Verb: rules.Get, Ref: ref, Screen: ledger.CoreDomain}, "", nil)
	if got.Outcome != rules.Answered {
		return fmt.Errorf("cannot get the Lease %s: %w", ref.Path(), got.Err)
	}
	if beat.Last.Exists() {
		err = g.perform(rules.Task{Kind: rules.Background, Domain: ledger.CoreDomain}, rules.Why{Suspects: []ledger.Key{ref.Key}})
	}
	var may bool
	if g.do(func(m *rules.Machine) { may = err == nil && m.MayReclaim(beat, got.Sighting) }); !may {
		return err
	}
	return g.writeHeartbeat(beat, got.Sighting)
}

// writeHeartbeat replaces exactly the given Lease, or creates one. A patch, or an update without the UID, would
// succeed on restored storage and so hide the restore.
func (g *Guard) writeHeartbeat(beat rules.Beat, over consistency.Sighting) (err error) {
	scope, method, now := scopeOf(g.config.Heartbeat), http.MethodPut, time.Now().UTC().Truncate(time.Microsecond)
	lease := coordinationv1.Lease{
		ObjectMeta: metav1.ObjectMeta{Namespace: scope.Namespace, Name: scope.Name, UID: types.UID(over.UID), ResourceVersion: over.Revision.String()},
		Spec:       coordinationv1.LeaseSpec{HolderIdentity: new(survey.HeartbeatHolder), RenewTime: new(metav1.NewMicroTime(now))},
	}
	if !over.Exists() {
		scope.Name, method, lease.ResourceVersion = "", http.MethodPost, ""
	}
	client := g.client(identity.Own())
	client.Vet = g.screen(ledger.CoreDomain, rules.Write) // While every apiserver is poisoned, the Lease as it is shows that.
	request := client.Request(apiclient.ObjectURL(scope, apiclient.Quorum), apiclient.Whole)
	request.Header.Set("Content-Type", apiclient.Whole)
	if request.Body, err = json.Marshal(lease); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(g.ctx, readTimeout)
	defer cancel()
	var written apiclient.Object
	request.Method = method
	if _, err := client.Decode(ctx, request, &written); err != nil {
		return fmt.Errorf("cannot write the Lease %s: %w", g.config.Heartbeat.Path(), err)
	}
	g.do(func(m *rules.Machine) { m.EndBeat(beat, written.Sighting(), now) })
	return nil
}
