package guard

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"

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
	parts := strings.Split(value, "/")
	if len(parts) == 2 {
		parts = slices.Insert(parts, 0, rules.Leases.Name)
	}
	resource, known := map[string]ledger.Resource{rules.Leases.Name: rules.Leases, rules.ConfigMaps.Name: rules.ConfigMaps}[parts[0]]
	if !known || len(parts) != 3 || len(validation.IsDNS1123Label(parts[1]))+len(validation.IsDNS1123Subdomain(parts[2])) > 0 {
		return ledger.Ref{}, fmt.Errorf(
			"--heartbeat %q does not name a Lease or a ConfigMap; write NAMESPACE/NAME or configmaps/NAMESPACE/NAME in lower case, as in pawl/pawl-0", value)
	}
	return ledger.Ref{Key: ledger.Key{Resource: resource, Namespace: parts[1], Name: parts[2]}, Version: "v1"}, nil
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

// reclaimHeartbeat takes over a heartbeat that is missing or edited, but only once a check has had its look.
func (g *Guard) reclaimHeartbeat(beat rules.Beat) (err error) {
	ref := g.config.Heartbeat
	var found survey.Heartbeat
	got := g.read(g.ctx, rules.Read{Verb: rules.Get, Ref: ref, Screen: beat.Domain}, apiclient.Whole, &found)
	got.Sighting = found.Sighting()
	if got.Outcome != rules.Answered {
		return fmt.Errorf("cannot get %s: %w", ref.Key, got.Err)
	}
	if beat.Last.Exists() {
		err = g.perform(rules.Task{Kind: rules.Background, Domain: beat.Domain}, rules.Why{Suspects: []ledger.Key{ref.Key}})
	}
	var may bool
	if g.do(func(m *rules.Machine) { may = err == nil && m.MayReclaim(beat, got.Sighting) }); !may {
		return err
	}
	if ref.Resource == rules.ConfigMaps && got.Exists() && !found.IsPawls() {
		return fmt.Errorf("%s holds somebody's data; give --heartbeat a ConfigMap of its own", ref.Key)
	}
	return g.writeHeartbeat(beat, got.Sighting)
}

// writeHeartbeat replaces exactly the given object, or creates one. A patch, or an update without the UID, would
// succeed on restored storage and so hide the restore.
func (g *Guard) writeHeartbeat(beat rules.Beat, over consistency.Sighting) (err error) {
	scope, method, now := scopeOf(g.config.Heartbeat), http.MethodPut, time.Now().UTC().Truncate(time.Microsecond)
	object := survey.NewHeartbeat(g.config.Heartbeat, over, now)
	if !over.Exists() {
		scope.Name, method = "", http.MethodPost
	}
	client := g.client(identity.Own())
	client.Vet = g.screen(rules.Read{Verb: rules.Write, Screen: beat.Domain}) // While every apiserver is poisoned, the heartbeat as it is shows that.
	request := client.Request(apiclient.ObjectURL(scope, apiclient.Quorum), apiclient.Whole)
	request.Header.Set("Content-Type", apiclient.Whole)
	if request.Body, err = json.Marshal(object); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(g.ctx, readTimeout)
	defer cancel()
	var written apiclient.Object
	request.Method = method
	if _, err := client.Decode(ctx, request, &written); err != nil {
		return fmt.Errorf("cannot write %s: %w", g.config.Heartbeat.Key, err)
	}
	g.do(func(m *rules.Machine) { m.EndBeat(beat, written.Sighting(), now) })
	return nil
}
