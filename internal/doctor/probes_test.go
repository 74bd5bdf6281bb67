package doctor

import (
	"fmt"
	"math"
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

var now = time.Date(2026, 4, 2, 12, 0, 0, 0, time.UTC)

func ago(d time.Duration) metav1.Time { return metav1.NewTime(now.Add(-d)) }

const (
	execTimeout = "Liveness probe failed: command timed out"
	execFailure = "Liveness probe failed: OCI runtime exec failed"
	notReady    = "Readiness probe failed: not yet"
)

// pool is a group of like nodes, and what happens to their pods, which started half an hour ago.
type pool struct {
	runtime, kernel string
	nodes, pods     int
	http            bool
	// The first affected pods, which are dealt to the nodes in turn unless oneNode, each have count failures.
	affected, count int
	oneNode         bool
	message         string
	span            time.Duration
	readyAfter      time.Duration
}

func fleet(pools ...pool) *Snapshot {
	s := &Snapshot{Time: now}
	for id, p := range pools {
		for i := range p.nodes {
			s.Nodes = append(s.Nodes, corev1.Node{
				ObjectMeta: metav1.ObjectMeta{Name: fmt.Sprintf("node-%d-%d", id, i)},
				Status:     corev1.NodeStatus{NodeInfo: corev1.NodeSystemInfo{ContainerRuntimeVersion: p.runtime, KernelVersion: p.kernel}},
			})
		}
		for i := range p.pods {
			p.addPod(s, id, i)
		}
	}
	return s
}

func (p pool) addPod(s *Snapshot, id, i int) {
	name, node, readyAfter := fmt.Sprintf("pod-%d-%d", id, i), i%p.nodes, time.Second
	probe := &corev1.Probe{ProbeHandler: corev1.ProbeHandler{Exec: &corev1.ExecAction{}}}
	if p.http {
		probe.ProbeHandler = corev1.ProbeHandler{HTTPGet: &corev1.HTTPGetAction{}}
	}
	if i < p.affected {
		if readyAfter = p.readyAfter; p.oneNode {
			node = 0
		}
		if p.count > 0 {
			s.Events = append(s.Events, corev1.Event{
				InvolvedObject: corev1.ObjectReference{Kind: "Pod", Name: name, UID: types.UID(name)},
				Reason:         reasonUnhealthy, Message: p.message, Count: int32(p.count),
				FirstTimestamp: ago(29*time.Minute + p.span), LastTimestamp: ago(29 * time.Minute),
			})
		}
	}
	s.Pods = append(s.Pods, corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Name: name, UID: types.UID(name)},
		Spec: corev1.PodSpec{
			NodeName: fmt.Sprintf("node-%d-%d", id, node), Containers: []corev1.Container{{LivenessProbe: probe, ReadinessProbe: probe}},
		},
		Status: running(30*time.Minute, readyAfter),
	})
}

func running(age, readyAfter time.Duration) corev1.PodStatus {
	return corev1.PodStatus{
		Conditions:        []corev1.PodCondition{{Type: corev1.PodReady, Status: corev1.ConditionTrue, LastTransitionTime: ago(age - readyAfter)}},
		ContainerStatuses: []corev1.ContainerStatus{{State: corev1.ContainerState{Running: &corev1.ContainerStateRunning{StartedAt: ago(age)}}}},
	}
}

func verdict(report *ProbeReport) string {
	if !report.Comparable {
		return "incomparable"
	}
	var words []string
	for _, s := range report.Standouts {
		for _, v := range s.Versions {
			words = append(words, v.Version)
		}
		words = append(words, string(s.Symptom), s.Handler, s.Caveat)
	}
	return strings.Join(strings.Fields(strings.Join(words, " ")), " ")
}

func TestWhichVersionStandsOut(t *testing.T) {
	pods := func(runtime string, pods, affected, count int, edits ...func(*pool)) pool {
		p := pool{runtime: runtime, kernel: "k", nodes: 5, pods: pods, affected: affected, count: count, message: execTimeout}
		for _, edit := range edits {
			edit(&p)
		}
		return p
	}
	kernel := func(name string) func(*pool) { return func(p *pool) { p.kernel = name } }
	message := func(text string) func(*pool) { return func(p *pool) { p.message = text } }
	quiet := pods("old", 100, 0, 0)
	for name, c := range map[string]struct {
		want  string
		pools []pool
	}{
		"one pod in a hundred":     {"new timeouts exec", []pool{pods("old", 2000, 1, 1), pods("new", 2000, 20, 1)}},
		"all pods, but more often": {"new timeouts exec", []pool{pods("old", 50, 50, 1), pods("new", 50, 50, 9)}},
		"beside one broken pod":    {"new timeouts exec", []pool{pods("old", 100, 1, 9000), pods("new", 100, 40, 2)}},
		"other failures":           {"new otherFailures exec", []pool{quiet, pods("new", 100, 30, 2, message(execFailure))}},
		"late pods":                {"new lateReadiness", []pool{quiet, pods("new", 100, 30, 0, func(p *pool) { p.readyAfter = 9 * time.Minute })}},
		"upgraded together":        {"new k2 timeouts exec", []pool{quiet, pods("new", 100, 30, 2, kernel("k2"))}},
		"a kernel that only shares nodes": {"new timeouts exec", []pool{
			pods("old", 300, 0, 0), pods("old", 100, 0, 0, kernel("k2")), pods("new", 100, 60, 2, kernel("k2")),
		}},
		"a version with one node": {"new timeouts exec all the affected pods are on node node-1-0, which may itself be at fault", []pool{
			quiet, pods("new", 30, 20, 2, func(p *pool) { p.nodes = 1 }),
		}},

		"evenly spread":          {"", []pool{pods("old", 100, 20, 3), pods("new", 100, 20, 3)}},
		"in proportion to pods":  {"", []pool{pods("old", 50, 5, 3), pods("new", 1000, 100, 3)}},
		"sure but slight":        {"", []pool{pods("old", 2000, 200, 1), pods("new", 2000, 300, 1)}},
		"one broken pod":         {"", []pool{quiet, pods("new", 100, 1, 9000)}},
		"one sick node":          {"", []pool{quiet, pods("new", 100, 20, 5, func(p *pool) { p.oneNode = true })}},
		"new pods that warm up":  {"", []pool{quiet, pods("new", 100, 90, 3, message(notReady))}},
		"counts that cover days": {"", []pool{pods("old", 50, 50, 48, func(p *pool) { p.span = 24 * time.Hour }), pods("new", 50, 50, 2)}},
		"other handlers":         {"", []pool{pods("old", 100, 0, 0, func(p *pool) { p.http = true }), pods("new", 100, 30, 2)}},

		"one version":        {"incomparable", []pool{pods("new", 100, 90, 9)}},
		"too few to compare": {"incomparable", []pool{pods("old", MinPods-1, 0, 0), pods("new", 100, 90, 9)}},
		"an unknown version": {"incomparable", []pool{pods("", 100, 0, 0), pods("new", 100, 90, 9)}},
	} {
		t.Run(name, func(t *testing.T) { expect(t, verdict(Probes([]*Snapshot{fleet(c.pools...)})), c.want) })
	}
}

func TestChanceRarelyStandsOut(t *testing.T) {
	const trials = 300
	random, alarms := rand.New(rand.NewPCG(1, 2)), 0
	for range trials {
		rate, pools := random.Float64()*0.3, make([]pool, 3)
		for i := range pools {
			p := pool{runtime: fmt.Sprint(i), nodes: 4, pods: 10 + random.IntN(100), count: 1, message: execTimeout}
			for range p.pods {
				if random.Float64() < rate {
					p.affected++
				}
			}
			pools[i] = p
		}
		alarms += len(Probes([]*Snapshot{fleet(pools...)}).Standouts)
	}
	if alarms > trials/100 {
		t.Errorf("%d false alarms in %d evenly spread clusters", alarms, trials)
	}
}

func TestRankSumAgreesWithChiSquareOnTwoValues(t *testing.T) {
	// For a 2x2 table, z*z is (n-1)/n of chi-square: here 3 of 4 against 1 of 6.
	want := (3*5 - 1) * math.Sqrt(9.0/(4*6*4*6))
	a, b := []float64{1, 1, 1, 0}, []float64{1, 0, 0, 0, 0, 0}
	if got := rankSumZ(a, b); math.Abs(got-want) > 1e-9 || math.Abs(rankSumZ(b, a)+want) > 1e-9 {
		t.Errorf("z = %v, want %v", got, want)
	}
}

func TestWhichPodsAreLate(t *testing.T) {
	const minute = time.Minute
	for name, c := range map[string]struct {
		readyAfter, initialDelay, failingAfter, want time.Duration
	}{
		"prompt":                    {readyAfter: minute},
		"late":                      {readyAfter: 9 * minute, want: 9 * minute},
		"told to wait":              {readyAfter: 9 * minute, initialDelay: 8 * minute},
		"a lapse, by its events":    {readyAfter: 9 * minute, failingAfter: 8 * minute},
		"a lapse, by its distance":  {readyAfter: 300 * minute},
		"failing all the long time": {readyAfter: 300 * minute, failingAfter: minute, want: 300 * minute},
	} {
		const age = 10 * time.Hour
		pod := probedPod{Pod: &corev1.Pod{Status: running(age, c.readyAfter)}, specs: []probeSpec{{kind: readiness, initialDelay: c.initialDelay}}}
		if c.failingAfter > 0 {
			pod.failures = []failure{{probe: readiness, first: ago(age - c.failingAfter).Time}}
		}
		if got := pod.lateBy(); got != c.want {
			t.Errorf("%s: late by %v, want %v", name, got, c.want)
		}
	}
}

func TestFailuresGoToThePodThatHadThem(t *testing.T) {
	s := fleet(pool{runtime: "new", nodes: 1, pods: 3, affected: 3, count: 2, message: execTimeout})
	s.Pods[0].UID = "made again under the same name"
	s.Pods[1].UID, s.Pods[1].Annotations = "mirror", map[string]string{corev1.MirrorPodAnnotationKey: string(s.Pods[1].UID)}
	report := Probes([]*Snapshot{s})
	expect(t, report.Failures, []ProbeFailures{{Probe: liveness, Handler: handlerExec, Timeouts: 6, Pods: 3}})
	expect(t, report.Versions[0], VersionRates{
		Version: Version{"runtime", "new"}, Nodes: 1, ProbedPods: 3, PodsWithTimeouts: 2, Timeouts: 4, TimeoutsPerPod: 4.0 / 3,
	})
	expect(t, report.Missing[0].What, "the pods behind 2 failures")
}
