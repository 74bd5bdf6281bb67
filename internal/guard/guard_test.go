package guard

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/pawl-proxy/pawl/consistency"
	"github.com/pawl-proxy/pawl/internal/identity"
	"github.com/pawl-proxy/pawl/internal/ledger"
	"github.com/pawl-proxy/pawl/internal/wire"
)

func TestALostUpdateShowsBelowLostCreatesAndNewWrites(t *testing.T) {
	r := newRig(t)
	r.write(nodes, "deleted-long-ago", "kept", "updated")
	r.patrolOnce()
	r.change(func() { delete(r.objects, pathOf(nodes, "deleted-long-ago")) })
	restore := r.snapshot()
	r.write(nodes, "updated")
	for i := range 50 {
		r.write(nodes, fmt.Sprint("created-", i))
	}
	r.patrolOnce()
	restore(1000)
	r.write(nodes, "new-history")

	ctx, pass := r.admit(List, nodes)
	if err := pass.Confirm(ctx); !apierrors.IsServiceUnavailable(err) {
		t.Fatalf("the first read got %v", err)
	}
	r.wantIncidents("core ObjectWentBack")
	incident, err := r.Incident(ctx, 1)
	if must(t, err); len(incident.Lost) != 51 || incident.Survived != 102 {
		t.Errorf("%d objects are lost, and revision %d survived", len(incident.Lost), incident.Survived)
	}
}

func TestDeletionsOutOfSightAreNoIncidentAndAreLookedAtOnce(t *testing.T) {
	r := newRig(t)
	for i := range 40 {
		r.write(nodes, fmt.Sprint(i))
	}
	r.patrolOnce()
	r.change(func() { clear(r.objects) })
	r.patrolOnce()
	var gets atomic.Int64
	r.change(func() {
		r.fault = func(_ http.ResponseWriter, request *http.Request) bool {
			if strings.Contains(request.URL.Path, "/nodes/") {
				gets.Add(1)
			}
			return false
		}
	})
	r.patrolOnce()
	if r.wantIncidents(); gets.Load() > 1 {
		t.Errorf("the next check made %d gets", gets.Load())
	}
}

func TestAMissingObjectStaysInQuestionUntilListsAnswer(t *testing.T) {
	r := newRig(t)
	r.write(nodes, "lost")
	r.patrolOnce()
	var cached consistency.Sighting
	var answering atomic.Bool
	r.change(func() {
		cached = r.objects[pathOf(nodes, "lost")]
		clear(r.objects)
		r.fault = func(w http.ResponseWriter, request *http.Request) bool {
			switch {
			case !request.URL.Query().Has("limit"):
				return false
			case answering.Load():
				fmt.Fprintf(w, `{"items": [{"metadata": {"name": "lost", "uid": %q, "resourceVersion": "%d"}}]}`, cached.UID, cached.Revision)
			default:
				w.WriteHeader(http.StatusTooManyRequests)
			}
			return true
		}
	})
	r.patrolOnce()
	r.wantIncidents()
	answering.Store(true)
	r.patrolOnce()
	r.wantIncidents("core CacheDisagrees")
}

func TestTrafficAloneIsNeverEvidence(t *testing.T) {
	r := newRig(t)
	r.write(nodes, "a")
	ctx, pass := r.admit(List, nodes)
	pass.SawRevision(5, Current)
	pass.SawObject(wire.Meta{Name: "a", UID: "uid-a", ResourceVersion: "5"}, Current)
	pass.Gave(1 << 40)
	pass.SawTrouble()
	must(t, pass.Confirm(ctx))
	r.patrolOnce()
	r.wantIncidents()
}

func TestAnObservationOfAnEarlierEpochIsDropped(t *testing.T) {
	r := newRig(t)
	restore := r.snapshot()
	ctx, slow := r.admit(Get, nodes)
	must(t, slow.Confirm(ctx))
	r.write(nodes, "a")
	restore(0)
	r.patrolOnce()
	r.ack()
	slow.SawObject(wire.Meta{Name: "a", UID: "uid-a", ResourceVersion: "101"}, Current)
	if err := slow.Confirm(ctx); !apierrors.IsServiceUnavailable(err) {
		t.Errorf("an answer from before the acknowledgement got %v", err)
	}
	r.patrolOnce()
	r.wantIncidents("core RevisionWentBack")
}

func TestWatchesAcrossAnEpoch(t *testing.T) {
	r := newRig(t)
	restore := r.snapshot()
	r.write(nodes, "a")
	r.change(func() { r.revision = 110 })
	watching, open := r.admit(Watch, nodes)
	must(t, open.Deliver(watching, 105))
	r.patrolOnce()
	restore(0)
	r.patrolOnce()
	delivered := make(chan error)
	go func() { delivered <- open.Deliver(watching, 106) }()
	r.ack()
	if err := <-delivered; !errors.Is(err, ErrNewEpoch) {
		t.Errorf("the open watch got %v", err)
	}

	_, list := r.admit(List, nodes)
	for _, revision := range []consistency.Revision{101, 103, 105} {
		list.Gave(revision)
	}
	for name, c := range map[string]struct {
		session string
		conn    *Conn
		from    consistency.Revision
		want    error
	}{
		"never given":                        {"operator", list.request.Conn, 104, ErrNewEpoch},
		"at the boundary":                    {"operator", list.request.Conn, 110, ErrNewEpoch},
		"past the boundary":                  {"other", new(Conn), 111, nil},
		"given to the session":               {"operator", new(Conn), 103, nil},
		"given to another":                   {"other", new(Conn), 103, ErrNewEpoch},
		"where a lost watch stood":           {"operator", new(Conn), 105, ErrNewEpoch},
		"a lost object's":                    {"operator", new(Conn), 101, ErrNewEpoch},
		"given again on the same connection": {"operator", list.request.Conn, 105, nil},
	} {
		ctx, pass, err := r.Admit(t.Context(), Request{Verb: Watch, Resource: nodes, Session: c.session, Conn: c.conn, Credential: identity.Own()})
		must(t, err)
		if err := pass.WatchFrom(ctx, c.from); !errors.Is(err, c.want) {
			t.Errorf("%s: got %v, want %v", name, err, c.want)
		}
		pass.Close()
	}
}

func TestRestoringANewerBackup(t *testing.T) {
	for beforeTheAck, want := range map[bool][]string{true: {"core RevisionWentBack"}, false: {"core RevisionWentBack", "core StorageDiverged"}} {
		r := newRig(t)
		older := r.snapshot()
		r.write(nodes, "a")
		newer := r.snapshot()
		older(0)
		r.patrolOnce()
		if beforeTheAck {
			newer(0)
		}
		r.ack()
		newer(0)
		r.locked(func() { clear(r.standings) }) // As after a restart of the apiserver.
		r.patrolOnce()
		r.wantIncidents(want...)
	}
}

func TestEventsStartAnewWithoutAnIncident(t *testing.T) {
	r := newRig(t)
	restore := r.snapshot()
	r.write(events, "a")
	restore(0)
	watching, _ := r.admit(Watch, events)
	ctx, pass := r.admit(List, events)
	if !pass.WentBack(ctx, 100) || !errors.Is(context.Cause(watching), ErrNewEpoch) {
		t.Errorf("the list was served, or the watch ended with %v", context.Cause(watching))
	}
	r.wantIncidents()
}

// answer makes the requests whose path holds a text get another answer.
func (r *rig) answer(text string, code int, body func() string) {
	r.change(func() {
		r.fault = func(w http.ResponseWriter, request *http.Request) bool {
			if !strings.Contains(request.URL.Path, text) {
				return false
			}
			w.WriteHeader(code)
			fmt.Fprint(w, body())
			return true
		}
	})
}

func TestGroupsOutsideTheCore(t *testing.T) {
	var asked atomic.Int64
	alternate := func() string { return fmt.Sprintf(`{"metadata": {"resourceVersion": "%d"}}`, 1+asked.Add(1)%2*500) }
	for name, c := range map[string]struct {
		backend     string
		then        func(*rig)
		want        []string
		unprotected bool
	}{
		"a custom resource fences the core": {"", func(*rig) {}, []string{"core RevisionWentBack"}, false},
		"an aggregated API fences itself":   {"old", func(*rig) {}, []string{"example.com RevisionWentBack"}, false},
		"another backend starts anew":       {"old", func(r *rig) { r.change(func() { r.backend = "new" }) }, nil, false},
		"a custom resource is replaced":     {"", func(r *rig) { r.change(func() { r.backend = "new" }) }, nil, false},
		"replicas have their own counters":  {"old", func(r *rig) { r.answer("/widgets", http.StatusOK, alternate) }, nil, true},
		"a group that cannot be placed any more does not fence the core": {
			"", func(r *rig) { r.answer("/apiservices/", http.StatusForbidden, func() string { return "" }) }, []string{"example.com RevisionWentBack"}, false,
		},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			r.change(func() { r.backend = c.backend })
			restore := r.snapshot()
			r.change(func() { r.revision += 10 })
			_, pass := r.admit(Write, widgets)
			pass.SawRevision(110, Committed)
			r.patrolOnce()
			restore(0)
			c.then(r)
			r.patrolOnce()
			r.patrolOnce()
			r.wantIncidents(c.want...)
			if got := strings.Contains(fmt.Sprint(r.Status().Domains), "alternate"); got != c.unprotected {
				t.Errorf("the domains are %+v", r.Status().Domains)
			}
		})
	}
}

func TestAFirstReadFailsOnlyIfStorageGivesNoAnswer(t *testing.T) {
	for message, served := range map[string]bool{"conversion webhook failed": true, "etcdserver: no leader": false} {
		r := newRig(t)
		r.write(nodes, "a")
		r.answer("/nodes/", http.StatusInternalServerError, func() string { return `{"message": "` + message + `"}` })
		ctx, pass := r.admit(Get, widgets)
		if err := pass.Confirm(ctx); (err == nil) != served || served != (len(r.Status().Skipped) == 1) {
			t.Errorf("%s: the read got %v, and the status is %+v", message, err, r.Status())
		}
	}
}

func TestAHangingWebhookHoldsUpOneCheck(t *testing.T) {
	r := newRig(t)
	r.write(widgets, "a")
	r.patrolOnce()
	var hung atomic.Int64
	r.change(func() {
		r.fault = func(_ http.ResponseWriter, request *http.Request) bool {
			if strings.Contains(request.URL.Path, "/widgets/") {
				hung.Add(1)
				<-request.Context().Done()
			}
			return false
		}
	})
	var before int64
	for range 2 {
		before = hung.Load()
		ctx, pass := r.admit(Get, nodes)
		must(t, pass.Confirm(ctx))
	}
	if before == 0 || hung.Load() > before+1 { // One may have been on its way.
		t.Errorf("the first check sent %d gets to the webhook, and both %d", before, hung.Load())
	}
}

func TestALedgerThatCannotBeWrittenStopsNothing(t *testing.T) {
	r := newRig(t)
	must(t, r.config.Ledger.Close())
	restore := r.snapshot()
	r.write(nodes, "a")
	if r.save(); r.Status().LedgerError == "" {
		t.Error("the status does not report the ledger")
	}
	r.write(nodes, "b")
	restore(0)
	r.patrolOnce()
	r.wantIncidents("core RevisionWentBack")
	_, warnings, err := r.Acknowledge(t.Context(), 1, ledger.Ack{By: "test"})
	if must(t, err); !strings.Contains(fmt.Sprint(warnings), "not yet stored") {
		t.Errorf("the warnings are %q", warnings)
	}
	r.write(nodes, "c")
}

func TestARestartKeepsTheFenceAndHonoursAnOfflineAcknowledgement(t *testing.T) {
	r := newRig(t)
	restore := r.snapshot()
	r.write(nodes, "a")
	r.save()
	restore(0)
	r.patrolOnce()
	for _, fenced := range []bool{true, false} {
		restarted, err := New(r.config)
		must(t, err)
		restarted.followIncidents()
		ctx, pass, err := restarted.Admit(t.Context(), Request{Verb: Watch, Resource: nodes, Credential: identity.Own()})
		if fenced != (err != nil) || !fenced && !errors.Is(pass.WatchFrom(ctx, 101), ErrNewEpoch) {
			t.Errorf("fenced is %t, and a watch from the lost history got %v", fenced, err)
		}
		restarted.locked(restarted.stop)
		restarted.tasks.Wait()
		_, err = ledger.Acknowledge(t.Context(), r.config.Ledger, 1, ledger.Ack{Time: r.Incidents()[0].Opened})
		must(t, err)
	}
}

func TestTheInventoryIsBoundedAndFair(t *testing.T) {
	s := newRecords(100)
	put := func(resource string, n int) ledger.Key {
		key := ledger.Key{Resource: ledger.Resource{Name: resource}, Name: fmt.Sprint(n)}
		s.put(ledger.Object{Ref: ledger.Ref{Key: key}, Sighting: consistency.Sighting{UID: "u", Revision: consistency.Revision(n)}}, time.Time{})
		return key
	}
	quiet, first, last := put("quiet", 1), put("busy", 2), ledger.Key{}
	for n := range 1000 {
		last = put("busy", 3+n)
	}
	for key, want := range map[ledger.Key]bool{quiet: true, first: false, last: true} {
		if _, got := s.find(key); got != want {
			t.Errorf("%s is on record: %t", key, got)
		}
	}
	if pending, batch := len(s.dirty), s.takeBatch(); pending > 100 || !batch.Replace || len(batch.Objects) != 100 {
		t.Errorf("%d keys were pending, and the batch has %d objects", pending, len(batch.Objects))
	}
}

func TestWhatAWitnessSaysOfAWatchCache(t *testing.T) {
	var absent consistency.Sighting
	old, lost := consistency.Sighting{UID: "a", Revision: 5}, consistency.Sighting{UID: "a", Revision: 9}
	later, successor := consistency.Sighting{UID: "a", Revision: 20}, consistency.Sighting{UID: "b", Revision: 20}
	vanished, reverted, resurrected := ledger.Loss{Recorded: lost}, ledger.Loss{Recorded: lost, Found: old}, ledger.Loss{Recorded: old, Found: old}
	for name, c := range map[string]struct{ got, want verdict }{
		"keeps a vanished object":       {hear(vanished, lost, absent), poisoned},
		"keeps it beside its successor": {hear(vanished, lost, successor), poisoned},
		"keeps a lost update":           {hear(reverted, lost, old), poisoned},
		"lacks what came back":          {hear(resurrected, absent, old), poisoned},
		"agrees on an absence":          {hear(vanished, absent, absent), clean},
		"agrees on the old state":       {hear(reverted, old, old), clean},
		"merely lags":                   {hear(reverted, old, later), inconclusive},
		"lags a deletion":               {hear(reverted, old, absent), inconclusive},
		"was overwritten":               {hear(vanished, successor, successor), inconclusive},
	} {
		if c.got != c.want {
			t.Errorf("a cache that %s: verdict %d, want %d", name, c.got, c.want)
		}
	}
}

func TestFlags(t *testing.T) {
	inCore := func(r schema.GroupResource) bool { return r.Group != "metrics.k8s.io" }
	for rules, want := range map[string]string{
		"":                                 "core false, metrics false",
		"resync":                           "core true, metrics true",
		"metrics.k8s.io=resync":            "core false, metrics true",
		"core=resync":                      "core true, metrics false",
		"resync metrics.k8s.io=fence":      "core true, metrics false",
		"resync example.com=fence":         "core false, metrics true",
		"ignore":                           "is not fence",
		"=fence":                           "names no API group",
		"apps=resync":                      "write core=resync",
		"a.example=fence a.example=resync": "contradicts",
	} {
		policy, err := ParsePolicy(strings.Fields(rules))
		got := fmt.Sprintf("core %t, metrics %t", policy.resyncs("core", inCore), policy.resyncs("metrics.k8s.io", func(r schema.GroupResource) bool { return !inCore(r) }))
		if err != nil {
			got = err.Error()
		}
		if !strings.Contains(got, want) {
			t.Errorf("--on-rollback %q: got %q, want %q", rules, got, want)
		}
	}
	for value, valid := range map[string]bool{"": true, "pawl/pawl-0": true, "pawl": false, "/a": false, "a/b/c": false, "A/b": false} {
		if _, err := ParseHeartbeat(value); (err == nil) != valid {
			t.Errorf("--heartbeat %q: %v", value, err)
		}
	}
}
