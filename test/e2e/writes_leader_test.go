package e2e

import (
	"errors"
	"net/http"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	pawlv1 "github.com/pawl-proxy/pawl/api/pawl/v1"
	"github.com/pawl-proxy/pawl/test/cluster"
	"github.com/pawl-proxy/pawl/test/pawltest"
)

// An election is two pods in a namespace of their own, whose Lease "leader" one pawl guards.
type election struct {
	c             *cluster.Cluster
	p             *guarded
	first, second candidate
}

func newElection(t *testing.T, c *cluster.Cluster, p *guarded, namespace string) election {
	t.Helper()
	return election{c, p, newCandidate(t, c, p.Endpoint, namespace, "first"), newCandidate(t, c, p.Endpoint, namespace, "second")}
}

// depose has the second take over from the first, which has only gone quiet.
func (e election) depose(t *testing.T) {
	t.Helper()
	e.first.lapse(t)
	must(t, errors.Join(e.second.lead(t.Context(), longLease), e.second.write(t.Context())))
}

// elections tells each story on one pawl.
func elections(t *testing.T, stories map[string]func(*testing.T, election)) *guarded {
	t.Helper()
	c := sharedCluster(t)
	namespaces, flags := map[string]string{}, []string{"--leader-lease=default/mistyped", "--events-first=mistyped"}
	for name := range stories {
		namespaces[name] = newNamespace(t, c)
		flags = append(flags, "--leader-lease="+namespaces[name]+"/leader")
	}
	p := startGuarded(t, pawltest.Options{Upstreams: c.Endpoints(), Flags: flags})
	plays := map[string]func(*testing.T){}
	for name, story := range stories {
		plays[name] = func(t *testing.T) { story(t, newElection(t, c, p, namespaces[name])) }
	}
	concurrently(t, plays, func(t *testing.T, play func(*testing.T)) { play(t) })
	return p
}

func deposedObserved(c *pawlv1.WriteCounts) uint64 { return c.GetDeposedWrites().GetObserved() }

func TestOneLeader(t *testing.T) {
	t.Parallel()
	p := elections(t, map[string]func(*testing.T, election){
		"a Lease that is not named": func(t *testing.T, e election) {
			e = newElection(t, e.c, e.p, newNamespace(t, e.c))
			e.depose(t)
			must(t, e.first.write(t.Context()))
			e.first.wantWritten(t, 1)
			e.p.awaitCount(t, e.first.as, deposedObserved)
		},
		"observe mode": func(t *testing.T, e election) {
			adminWant(t, e.p.Pawl, "mode observe --user "+e.first.as.User)
			e.depose(t)
			must(t, e.first.write(t.Context()))
			e.p.awaitCount(t, e.first.as, deposedObserved)
		},
		"deposed, and elected again": deposedStory,
		"before any successor": func(t *testing.T, e election) {
			e.first.lapse(t)
			wantLocked(t, e.first.write(t.Context()), "no longer holds")
			must(t, errors.Join(e.first.lead(t.Context(), longLease), e.first.write(t.Context())))
		},
		"a successor that pawl does not see": func(t *testing.T, e election) {
			e.second = e.second.through(t, e.c.APIServers[1].Endpoint)
			e.depose(t)
			wantLocked(t, e.first.write(t.Context()), "no longer holds")
		},
		"a rotated token on a further connection": func(t *testing.T, e election) {
			e.depose(t)
			wantLocked(t, e.first.rotated(t, e.p.Endpoint).write(t.Context()), "no longer holds")
		},
		"an unnamed Lease that it still holds": func(t *testing.T, e election) {
			must(t, e.first.set(t.Context(), "shard", "first", longLease))
			e.depose(t)
			wantLocked(t, e.first.write(t.Context()), "/leader")
		},
		"no duration": func(t *testing.T, e election) {
			must(t, errors.Join(e.first.lead(t.Context(), 0), e.first.write(t.Context())))
			adminWant(t, e.p.Pawl, "status", e.first.namespace+"/leader", "has no duration")
		},
		"an absurd duration": func(t *testing.T, e election) {
			must(t, e.first.lead(t.Context(), 1))
			time.Sleep(time.Second)
			must(t, e.first.write(t.Context()))
			adminWant(t, e.p.Pawl, "status", e.first.namespace+"/leader", "duration is 1s")
		},
	})
	adminWant(t, p.Pawl, "status", "the Lease default/mistyped", "The user mistyped", "deposed writes:")
	adminWantMetrics(t, p.Pawl, `pawl_deposed_writes_total{outcome="prevented"}`, `pawl_write_wait_seconds_count{guarantee="one-leader"}`)
}

func deposedStory(t *testing.T, e election) {
	ctx, configMaps := t.Context(), e.first.CoreV1().ConfigMaps(e.first.namespace)
	e.depose(t)
	wantLocked(t, e.first.write(ctx), e.first.namespace+"/leader")
	wantLocked(t, configMaps.DeleteCollection(ctx, metav1.DeleteOptions{}, metav1.ListOptions{}), "no longer holds")
	e.first.wantWritten(t, 0)
	e.second.wantWritten(t, 1)
	// It can still say what has happened to it.
	_, err := e.first.CoreV1().Events(e.first.namespace).Create(ctx, &corev1.Event{
		ObjectMeta: metav1.ObjectMeta{Name: "stopped"}, InvolvedObject: corev1.ObjectReference{Namespace: e.first.namespace},
	}, metav1.CreateOptions{})
	must(t, err)

	if got := e.p.session(t, e.first.as).GetWrites().GetDeposedWrites().GetPrevented(); got != 2 {
		t.Errorf("%d refusals were counted, want 2", got)
	}
	term := e.p.session(t, e.second.as).GetProcesses()[0].GetTerms()[0]
	if left := term.GetRemaining().AsDuration(); !term.GetLeading() || !term.GetNamed() || left <= 0 || left >= (longLease-1)*time.Second {
		t.Errorf("the successor's term is %v", term)
	}
	adminWant(t, e.p.Pawl, "sessions --user "+e.first.namespace, "/leader no longer", "/leader for 9m", "deposed writes: 2 prevented")

	must(t, errors.Join(e.second.release(ctx), e.first.lead(ctx, longLease), e.first.write(ctx)))
	wantLocked(t, e.second.write(ctx), "no longer holds")
}

// A write that a slow apiserver has not begun must not be committed under the next leader.
func TestOneLeaderWithAWriteInFlight(t *testing.T) {
	t.Parallel()
	c := sharedCluster(t)
	concurrently(t, map[string]bool{"unguarded": false, "guarded": true}, func(t *testing.T, guard bool) {
		lapsing, releasing := newNamespace(t, c), newNamespace(t, c)
		var flags []string
		if guard {
			flags = []string{"--leader-lease=*"}
		}
		p, slow := startGated(t, c, flags...)

		e := newElection(t, c, p, lapsing)
		must(t, e.first.lead(t.Context(), longLease))
		open, written := slow.hold(t, http.MethodPost, false, e.first.write)
		e.depose(t)
		if guard {
			must(t, lacking(errorText(<-written), "may or may not have been processed"))
			e.first.wantWritten(t, 0)
		} else {
			open()
			must(t, <-written)
			e.first.wantWritten(t, 1)
		}

		e = newElection(t, c, p, releasing)
		must(t, e.first.lead(t.Context(), longLease))
		open, written = slow.hold(t, http.MethodPost, false, e.first.write)
		released := inBackground(t, e.first.release)
		if !guard {
			must(t, <-released)
			e.first.wantWritten(t, 0)
			return
		}
		adminWant(t, p.Pawl, "sessions --user "+releasing, "/leader no longer")
		select {
		case err := <-released:
			t.Fatalf("the release overtook an open write, and ended with %v", err)
		default:
		}
		open()
		must(t, errors.Join(<-written, <-released))
		e.first.wantWritten(t, 1)
	})
}

func errorText(err error) string {
	if err == nil {
		return "no error"
	}
	return err.Error()
}
