package doctor

import (
	"cmp"
	"maps"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/types"
)

// ProbeReport says how probes fail, and whether the failures follow a version of the nodes' software.
type ProbeReport struct {
	Clusters  []ProbeCluster  `json:"clusters"`
	Failures  []ProbeFailures `json:"failures"`
	LatePods  []LatePod       `json:"latePods"`
	Versions  []VersionRates  `json:"versions"`
	Standouts []Standout      `json:"standouts"`
	// Comparable is whether any version had another to compare with, and enough pods on both sides.
	Comparable bool  `json:"comparable"`
	Missing    []Gap `json:"missing"`
}

// ProbeCluster is what one cluster gave to the report.
type ProbeCluster struct {
	Context    string `json:"context,omitempty"`
	ProbedPods int    `json:"probedPods"`
	// Events counts Unhealthy events. From and To are the window that they cover, and are absent if there are none.
	Events int       `json:"events"`
	From   time.Time `json:"from,omitzero"`
	To     time.Time `json:"to,omitzero"`
}

// ProbeFailures counts the failures of one kind of probe with one handler, and the pods that had any.
type ProbeFailures struct {
	Probe         string `json:"probe"`
	Handler       string `json:"handler"`
	Timeouts      int    `json:"timeouts"`
	OtherFailures int    `json:"otherFailures"`
	Pods          int    `json:"pods"`
}

// LatePod is a pod that became ready long after its containers started.
type LatePod struct {
	Context           string    `json:"context,omitempty"`
	Namespace         string    `json:"namespace"`
	Name              string    `json:"name"`
	Node              string    `json:"node"`
	Started           time.Time `json:"started"`
	ReadyAfterSeconds int       `json:"readyAfterSeconds"`
}

// Probes counts probe failures and compares them across the versions in all the snapshots.
func Probes(snapshots []*Snapshot) *ProbeReport {
	survey := probeSurvey{
		report: &ProbeReport{Clusters: []ProbeCluster{}, Failures: []ProbeFailures{}, LatePods: []LatePod{}, Missing: []Gap{}},
		seen:   map[types.UID]bool{}, failed: map[failedPod]bool{},
	}
	var placed []*probedPod
	for _, s := range snapshots {
		placed = append(placed, survey.add(s)...)
	}
	report := survey.report
	slices.SortFunc(report.Failures, func(a, b ProbeFailures) int {
		return cmp.Or(cmp.Compare(a.Probe, b.Probe), cmp.Compare(a.Handler, b.Handler))
	})
	slices.SortStableFunc(report.LatePods, func(a, b LatePod) int { return cmp.Compare(b.ReadyAfterSeconds, a.ReadyAfterSeconds) })
	report.Versions = versionRates(placed)
	report.Standouts, report.Comparable = standouts(placed)
	return report
}

// probeSurvey builds a report from one cluster after another.
type probeSurvey struct {
	report *ProbeReport
	seen   map[types.UID]bool
	failed map[failedPod]bool
}

type failedPod struct{ context, pod, probe, handler string }

// first reports whether an object is new to the survey: two contexts may well name one cluster.
func (v *probeSurvey) first(uid types.UID) bool {
	seen := v.seen[uid]
	v.seen[uid] = true
	return !seen || uid == ""
}

// add returns the snapshot's probed pods whose node is known.
func (v *probeSurvey) add(s *Snapshot) []*probedPod {
	pods := v.probedPods(s)
	cluster := ProbeCluster{Context: s.Context, ProbedPods: len(pods)}
	orphans := v.addEvents(s, pods, &cluster)
	v.report.Clusters = append(v.report.Clusters, cluster)

	trouble := cluster.Events > 0
	var placed []*probedPod
	goneNodes := map[string]bool{}
	for _, pod := range pods {
		if late := pod.lateBy(); late > 0 {
			trouble = true
			v.report.LatePods = append(v.report.LatePods, LatePod{
				Context: s.Context, Namespace: pod.Namespace, Name: pod.Name, Node: pod.Spec.NodeName,
				Started: pod.started().UTC(), ReadyAfterSeconds: int(late.Seconds()),
			})
		}
		if pod.node != nil {
			placed = append(placed, pod)
		} else {
			goneNodes[pod.Spec.NodeName] = true
		}
	}
	v.report.Missing = append(v.report.Missing, s.probeGaps(trouble, orphans, slices.Sorted(maps.Keys(goneNodes)))...)
	return placed
}

func (v *probeSurvey) probedPods(s *Snapshot) []*probedPod {
	nodes := s.nodesByName()
	var pods []*probedPod
	for i := range s.Pods {
		pod := &s.Pods[i]
		if specs := probesOf(pod); len(specs) > 0 && pod.Spec.NodeName != "" && !finished(pod) && v.first(pod.UID) {
			pods = append(pods, &probedPod{Pod: pod, node: nodes[pod.Spec.NodeName], specs: specs})
		}
	}
	return pods
}

// addEvents gives each failure to its pod, and returns how many have none.
func (v *probeSurvey) addEvents(s *Snapshot, pods []*probedPod, cluster *ProbeCluster) (orphans int) {
	byKey := map[string]*probedPod{}
	for _, pod := range pods {
		for _, key := range pod.eventKeys() {
			byKey[key] = pod
		}
	}
	for i := range s.Events {
		event := &s.Events[i]
		about := event.InvolvedObject
		if event.Reason != reasonUnhealthy || about.Kind != "Pod" || !v.first(event.UID) {
			continue
		}
		f, key := parseFailure(event), eventKey(cmp.Or(about.Namespace, event.Namespace), about.Name, string(about.UID))
		if pod := byKey[key]; pod != nil {
			f.handler, key = f.handlerIn(pod.specs), eventKey(pod.Namespace, pod.Name, string(pod.UID))
			pod.failures = append(pod.failures, f)
		} else {
			orphans += f.count
		}
		v.count(f, failedPod{s.Context, key, f.probe, f.handler})
		cluster.Events++
		cluster.From, cluster.To = earlier(cluster.From, f.first).UTC(), later(cluster.To, f.last).UTC()
	}
	return orphans
}

func (v *probeSurvey) count(f failure, pod failedPod) {
	i := slices.IndexFunc(v.report.Failures, func(row ProbeFailures) bool { return row.Probe == f.probe && row.Handler == f.handler })
	if i < 0 {
		i = len(v.report.Failures)
		v.report.Failures = append(v.report.Failures, ProbeFailures{Probe: f.probe, Handler: f.handler})
	}
	row := &v.report.Failures[i]
	if f.timeout {
		row.Timeouts += f.count
	} else {
		row.OtherFailures += f.count
	}
	if !v.failed[pod] {
		v.failed[pod] = true
		row.Pods++
	}
}

// probeGaps says what is missing. Where no pod is in trouble, no version can stand out whatever the nodes are.
func (s *Snapshot) probeGaps(trouble bool, orphans int, goneNodes []string) []Gap {
	var gaps []Gap
	if s.forbids(resourceEvents) {
		gaps = append(gaps, s.permissionGap(resourceEvents, "probe failures are unknown", true))
	}
	if s.forbids(resourcePods) {
		gaps = append(gaps, s.permissionGap(resourcePods, "there are no rates, and late pods are unknown", true))
	} else if orphans > 0 {
		gaps = append(gaps, Gap{
			Context: s.Context, What: "the pods behind " + Count(orphans, "failure"),
			Effect: "they have ended or were deleted, so those failures are in no version's rate",
		})
	}
	if s.forbids(resourceNodes) {
		gaps = append(gaps, s.permissionGap(resourceNodes, "versions are unknown, so none is compared", trouble))
	} else if len(goneNodes) > 0 {
		gaps = append(gaps, Gap{
			Context: s.Context, What: "node " + strings.Join(goneNodes, ", "),
			Effect: "the versions of a deleted node are unknown, so its pods are in no version's rate",
		})
	}
	return gaps
}
