package guard

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/pawl-proxy/pawl/consistency"
	"github.com/pawl-proxy/pawl/internal/guard/rules"
	"github.com/pawl-proxy/pawl/internal/identity"
	"github.com/pawl-proxy/pawl/internal/ledger"
	"github.com/pawl-proxy/pawl/internal/wire"
)

func TestALostUpdateShowsBelowLostCreatesAndNewWrites(t *testing.T) {
	r := newRig(t)
	r.write(nodes, "deleted-long-ago", "kept", "updated")
	r.checkOnce()
	r.change(func() { delete(r.objects, pathOf(nodes, "deleted-long-ago")) })
	restore := r.snapshot()
	r.write(nodes, "updated")
	for i := range 50 {
		r.write(nodes, fmt.Sprint("created-", i))
	}
	r.checkOnce()
	restore(1000)
	r.write(nodes, "new-history")

	ctx, admission := r.admit(rules.List, nodes)
	if err := admission.Confirm(ctx); !apierrors.IsServiceUnavailable(err) {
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
	r.checkOnce()
	r.change(func() { clear(r.objects) })
	r.checkOnce()
	var gets atomic.Int64
	r.change(func() {
		r.fault = func(_ http.ResponseWriter, request *http.Request) bool {
			if strings.Contains(request.URL.Path, "/nodes/") {
				gets.Add(1)
			}
			return false
		}
	})
	r.checkOnce()
	if r.wantIncidents(); gets.Load() > 1 {
		t.Errorf("the next check made %d gets", gets.Load())
	}
}

func TestAMissingObjectStaysInQuestionUntilListsAnswer(t *testing.T) {
	r := newRig(t)
	r.write(nodes, "lost")
	r.checkOnce()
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
	r.checkOnce()
	r.wantIncidents()
	answering.Store(true)
	r.checkOnce()
	r.wantIncidents("core CacheDisagrees")
}

func TestTrafficAloneIsNeverEvidence(t *testing.T) {
	r := newRig(t)
	r.write(nodes, "a")
	ctx, admission := r.admit(rules.List, nodes)
	admission.SawRevision(5, rules.Current)
	admission.SawObject(wire.Meta{Name: "a", UID: "uid-a", ResourceVersion: "5"}, rules.Current)
	admission.Gave(1 << 40)
	admission.SawTrouble()
	must(t, admission.Confirm(ctx))
	r.checkOnce()
	r.wantIncidents()
}

func TestAnObservationOfAnEarlierEpochIsDropped(t *testing.T) {
	r := newRig(t)
	restore := r.snapshot()
	ctx, slow := r.admit(rules.Get, nodes)
	must(t, slow.Confirm(ctx))
	r.write(nodes, "a")
	restore(0)
	r.checkOnce()
	r.ack()
	slow.SawObject(wire.Meta{Name: "a", UID: "uid-a", ResourceVersion: "101"}, rules.Current)
	if err := slow.Confirm(ctx); !apierrors.IsServiceUnavailable(err) {
		t.Errorf("an answer from before the acknowledgement got %v", err)
	}
	r.checkOnce()
	r.wantIncidents("core RevisionWentBack")
}

func TestWatchesAcrossAnEpoch(t *testing.T) {
	r := newRig(t)
	restore := r.snapshot()
	r.write(nodes, "a")
	r.change(func() { r.revision = 110 })
	watching, open := r.admit(rules.Watch, nodes)
	must(t, open.Deliver(watching, 105))
	r.checkOnce()
	restore(0)
	r.checkOnce()
	delivered := make(chan error)
	go func() { delivered <- open.Deliver(watching, 106) }()
	r.ack()
	if err := <-delivered; !errors.Is(err, ErrNewEpoch) {
		t.Errorf("the open watch got %v", err)
	}

	_, list := r.admit(rules.List, nodes)
	for _, revision := range []consistency.Revision{101, 103, 105} {
		list.Gave(revision)
	}
	for name, c := range map[string]struct {
		session string
		conn    *Conn
		from    consistency.Revision
		want    error
	}{
		"never given":                        {"operator", list.conn, 104, ErrNewEpoch},
		"at the boundary":                    {"operator", list.conn, 110, ErrNewEpoch},
		"past the boundary":                  {"other", new(Conn), 111, nil},
		"given to the session":               {"operator", new(Conn), 103, nil},
		"given to another":                   {"other", new(Conn), 103, ErrNewEpoch},
		"where a lost watch stood":           {"operator", new(Conn), 105, ErrNewEpoch},
		"a lost object's":                    {"operator", new(Conn), 101, ErrNewEpoch},
		"given again on the same connection": {"operator", list.conn, 105, nil},
	} {
		ctx, admission, err := r.Admit(t.Context(), Request{Verb: rules.Watch, Resource: nodes, Session: c.session, Conn: c.conn, Credential: identity.Own()})
		must(t, err)
		if err := admission.WatchFrom(ctx, c.from); !errors.Is(err, c.want) {
			t.Errorf("%s: got %v, want %v", name, err, c.want)
		}
		admission.Close()
	}
}

func TestRestoringANewerBackup(t *testing.T) {
	for beforeTheAck, want := range map[bool][]string{true: {"core RevisionWentBack"}, false: {"core RevisionWentBack", "core StorageDiverged"}} {
		r := newRig(t)
		older := r.snapshot()
		r.write(nodes, "a")
		newer := r.snapshot()
		older(0)
		r.checkOnce()
		if beforeTheAck {
			newer(0)
		}
		r.ack()
		newer(0)
		r.do(func(m *rules.Machine) { m.Retest(ledger.CoreDomain) }) // As after a restart of the apiserver.
		r.checkOnce()
		r.wantIncidents(want...)
	}
}

func TestEventsStartAnewWithoutAnIncident(t *testing.T) {
	r := newRig(t)
	restore := r.snapshot()
	r.write(events, "a")
	restore(0)
	watching, _ := r.admit(rules.Watch, events)
	ctx, admission := r.admit(rules.List, events)
	if !admission.WentBack(ctx, 100) || !errors.Is(context.Cause(watching), ErrNewEpoch) {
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

func (r *rig) refuseAPIServices() {
	r.answer("/apiservices/", http.StatusForbidden, func() string { return "" })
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
			"", func(r *rig) { r.refuseAPIServices(); time.Sleep(rolesUnread) }, []string{"example.com RevisionWentBack"}, false,
		},
		"a starting apiserver takes no group out of the core": {
			"", func(r *rig) {
				r.refuseAPIServices()
				_ = r.checkCore() // It gets no answer, and is made again.
				r.refuse(0)
				must(r.t, r.checkCore())
			}, []string{"core RevisionWentBack"}, false,
		},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			r.change(func() { r.backend = c.backend })
			restore := r.snapshot()
			r.change(func() { r.revision += 10 })
			_, admission := r.admit(rules.Write, widgets)
			admission.SawRevision(110, rules.Committed)
			r.checkOnce()
			restore(0)
			c.then(r)
			r.checkOnce()
			r.checkOnce()
			r.wantIncidents(c.want...)
			if got := strings.Contains(fmt.Sprint(r.Status().Domains), "alternate"); got != c.unprotected {
				t.Errorf("the domains are %+v", r.Status().Domains)
			}
		})
	}
}

func TestAFirstReadFailsOnlyIfItsOwnResourceDoes(t *testing.T) {
	const status = `{"kind": "Status", "code": 500, "message": "rpc error: etcdserver"}`
	for failing, served := range map[string]bool{"/nodes": true, "/": false} {
		r := newRig(t)
		r.write(nodes, "a")
		r.answer(failing, http.StatusInternalServerError, func() string { return status })
		ctx, admission := r.admit(rules.Get, widgets)
		err := admission.Confirm(ctx)
		if served != (err == nil) || served != (len(r.Status().Unchecked) == 1) || !served && err.Error() != "rpc error: etcdserver" {
			t.Errorf("with %s failing the read got %v, and the status is %+v", failing, err, r.Status())
		}
	}
}

func TestACheckThatFailsAtOnceIsMadeOnceMore(t *testing.T) {
	// Each try is a check of pawl's own, and then a narrow one.
	for failing, served := range map[uint64]bool{2: true, 4: false} {
		r := newRig(t)
		r.write(nodes, "a")
		ctx, admission := r.admit(rules.Write, nodes)
		over := r.link()
		r.change(func() {
			r.fault = func(_ http.ResponseWriter, request *http.Request) bool {
				if strings.HasPrefix(request.URL.Path, "/api/") && r.Status().ChecksFailed < failing {
					panic(http.ErrAbortHandler)
				}
				return false
			}
		})
		if err := admission.Vet(ctx, over); served != (err == nil) || r.Status().ChecksFailed != failing {
			t.Errorf("with %d checks failing a new link got %v, and the status is %+v", failing, err, r.Status())
		}
	}
}

func TestAHangingWebhookHoldsUpOneCheck(t *testing.T) {
	r := newRig(t)
	r.write(widgets, "a")
	r.checkOnce()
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
		ctx, admission := r.admit(rules.Get, nodes)
		must(t, admission.Confirm(ctx))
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
	if r.save(); r.Status().LedgerProblem == "" {
		t.Error("the status does not report the ledger")
	}
	r.write(nodes, "b")
	restore(0)
	r.checkOnce()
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
	r.checkOnce()
	for _, fenced := range []bool{true, false} {
		restarted, err := New(r.config)
		must(t, err)
		restarted.followIncidents()
		ctx, admission, err := restarted.Admit(t.Context(), Request{Verb: rules.Watch, Resource: nodes, Credential: identity.Own()})
		if fenced != (err != nil) || !fenced && !errors.Is(admission.WatchFrom(ctx, 101), ErrNewEpoch) {
			t.Errorf("fenced is %t, and a watch from the lost history got %v", fenced, err)
		}
		restarted.halt()
		_, err = ledger.Acknowledge(t.Context(), r.config.Ledger, 1, ledger.Ack{Time: r.Incidents()[0].Opened})
		must(t, err)
	}
}

func TestARestartedPawlKnowsWhenItSawWhatIsLostAndWhatItWatched(t *testing.T) {
	r := newRig(t)
	r.write(nodes, "kept", "updated")
	_, watch := r.admit(rules.Watch, nodes)
	r.checkOnce()
	watch.Close()
	restore, backedUp := r.snapshot(), time.Now()
	r.write(nodes, "updated")
	seen := time.Now().Add(time.Millisecond)
	r.save()
	restore(1000)

	r.halt()
	var err error
	r.Guard, err = New(r.config)
	must(t, err)
	r.checkOnce()
	incident, err := r.Incident(t.Context(), 1)
	must(t, err)
	if b := incident.Bounds; len(b) != 1 || b[0].Side != ledger.Before || b[0].Time.Before(backedUp) || b[0].Time.After(seen) {
		t.Errorf("the bounds are %v, want one between %s and %s", b, backedUp, seen)
	}
	if want := []ledger.Resource{{Name: "nodes"}}; !slices.Equal(incident.Watches.Whole, want) {
		t.Errorf("the watches are %v, want %v", incident.Watches, want)
	}
}

func TestTheHeartbeatFlag(t *testing.T) {
	for value, valid := range map[string]bool{"": true, "pawl/pawl-0": true, "configmaps/a/b": true, "leases/a/b": true, "configmaps/a/": false, "pawl": false, "/a": false, "a/b/c": false, "A/b": false} {
		if _, err := ParseHeartbeat(value); (err == nil) != valid {
			t.Errorf("--heartbeat %q: %v", value, err)
		}
	}
}

func TestRequestsAndEventsInAHealthyDomainDoNotNeedTheRules(t *testing.T) {
	r := newRig(t)
	r.write(nodes, "a")
	watching, watch := r.admit(rules.Watch, nodes)
	must(t, watch.Confirm(watching))
	link, err := r.config.Pool.Ready()[0].Link(watching, r.client(identity.Own()).Request(nil, ""))
	must(t, errors.Join(err, watch.Vet(watching, link)))

	r.Guard.mu.Lock()
	defer r.Guard.mu.Unlock()
	ctx, list, err := r.Admit(t.Context(), Request{Verb: rules.List, Resource: nodes, Credential: identity.Own(), Conn: watch.conn})
	must(t, errors.Join(err, list.Vet(ctx, link)))
	list.SawObject(r.store(nodes, "b"), rules.Current)
	must(t, errors.Join(list.Confirm(ctx), watch.Deliver(watching, 103)))
	if list.Close(); r.inventory.Len() != 2 || r.inventory.HighWater(list.ref.Resource).Revision != 103 {
		t.Errorf("%d objects are on record, with the high water %+v", r.inventory.Len(), r.inventory.HighWater(list.ref.Resource))
	}
}

func TestOneSessionsTroubleDelaysNoOther(t *testing.T) {
	r := newRig(t)
	r.write(nodes, "a")
	_, troubled := r.admit(rules.Write, nodes)
	troubled.SawTrouble()
	r.answer("/", http.StatusTooManyRequests, func() string { return "" })
	for session, waits := range map[string]bool{"operator": true, "another": false} {
		_, _, err := r.Admit(t.Context(), Request{Verb: rules.Write, Resource: nodes, Session: session, Credential: identity.Own()})
		if apierrors.IsTooManyRequests(err) != waits {
			t.Errorf("%s got %v", session, err)
		}
	}
}
