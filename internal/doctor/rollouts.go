package doctor

import (
	"cmp"
	"maps"
	"slices"
	"strconv"
	"time"

	corev1 "k8s.io/api/core/v1"
)

// RolloutReport lists the workloads that have pods on an old revision.
type RolloutReport struct {
	Time time.Time `json:"time"`
	// Checked counts the workloads that were read, with or without findings.
	Checked   int       `json:"checked"`
	Workloads []Rollout `json:"workloads"`
	Missing   []Gap     `json:"missing"`
}

// Rollout is a workload with outdated pods.
type Rollout struct {
	Context   string   `json:"context,omitempty"`
	Kind      string   `json:"kind"`
	Namespace string   `json:"namespace"`
	Name      string   `json:"name"`
	Total     int      `json:"total"`
	Outdated  int      `json:"outdated"`
	Current   Revision `json:"current"`
	Diagnosis
	// Revisions is empty where only the workload's status could be read.
	Revisions []OldRevision `json:"revisions"`
}

// Revision identifies a pod template. What is not known is left out.
type Revision struct {
	// Name is that of the ControllerRevision or ReplicaSet, and Number the one that "kubectl rollout history" shows.
	Name   string `json:"name,omitempty"`
	Number int64  `json:"number,omitempty"`
}

// OldRevision is a revision that still has pods, and how the current one differs from it.
type OldRevision struct {
	Revision
	Pods []OutdatedPod `json:"pods"`
	// Changes is nil where the old template is missing.
	Changes     []Change `json:"changes"`
	RestartOnly bool     `json:"restartOnly"`
}

// OutdatedPod is a pod that is not on its workload's current revision.
type OutdatedPod struct {
	Name       string            `json:"name"`
	State      string            `json:"state"`
	Node       string            `json:"node,omitempty"`
	NodeLabels map[string]string `json:"nodeLabels,omitempty"`
	// Generation is the template generation of a DaemonSet's pod.
	Generation int64 `json:"generation,omitempty"`
	// Since is when the pod became outdated. Unless SinceExact, it may have been earlier.
	Since      time.Time `json:"since"`
	SinceExact bool      `json:"sinceExact"`
}

// Rollouts finds outdated pods. Each is reported with those labels of its node that nodeLabels names.
func Rollouts(snapshots []*Snapshot, nodeLabels []string) *RolloutReport {
	report := &RolloutReport{Workloads: []Rollout{}, Missing: []Gap{}}
	for _, s := range snapshots {
		report.Time = later(report.Time, s.Time.UTC().Truncate(time.Second))
		survey := rolloutSurvey{Snapshot: s, report: report, nodes: s.nodesByName(), nodeLabels: nodeLabels, goneNodes: map[string]bool{}}
		survey.run()
	}
	return report
}

// rolloutSurvey adds one cluster to a report.
type rolloutSurvey struct {
	*Snapshot
	report     *RolloutReport
	nodes      map[string]*corev1.Node
	nodeLabels []string
	goneNodes  map[string]bool
}

func (s *rolloutSurvey) run() {
	for _, resource := range s.Forbidden {
		s.report.Missing = append(s.report.Missing, s.rolloutGap(resource))
	}
	all := workloads(s.Snapshot)
	slices.SortStableFunc(all, func(a, b *workload) int {
		return cmp.Or(cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.Name, b.Name))
	})
	for _, w := range all {
		if w.DeletionTimestamp != nil {
			continue
		}
		s.report.Checked++
		if rollout := s.rollout(w); rollout.Outdated > 0 {
			rollout.Diagnosis = diagnose(w, s.Snapshot)
			s.report.Workloads = append(s.report.Workloads, rollout)
		}
	}
	for _, node := range slices.Sorted(maps.Keys(s.goneNodes)) {
		s.miss("node "+node, "it no longer exists, so its labels are unknown")
	}
}

func (s *Snapshot) rolloutGap(resource string) Gap {
	switch resource {
	case resourceNodes:
		return s.permissionGap(resource, "node labels are unknown", false)
	case resourcePods:
		return s.permissionGap(resource, "outdated pods are counted from each workload's status, and not named", false)
	case resourceReplicaSets:
		return s.permissionGap(resource, "a Deployment's outdated pods are counted from its status, and not named", false)
	case resourceControllerRevisions:
		return s.permissionGap(resource, "what changed in a DaemonSet or a StatefulSet is unknown", false)
	default:
		return s.permissionGap(resource, "they were not checked", true)
	}
}

func (s *rolloutSurvey) miss(what, effect string) {
	s.report.Missing = append(s.report.Missing, Gap{Context: s.Context, What: what, Effect: effect})
}

func (s *rolloutSurvey) rollout(w *workload) Rollout {
	current := w.current()
	rollout := Rollout{
		Context: s.Context, Kind: w.kind, Namespace: w.Namespace, Name: w.Name,
		Current: Revision{Name: current.name, Number: current.number}, Revisions: []OldRevision{},
	}
	if w.pods == nil {
		rollout.Total, rollout.Outdated = int(w.statusPods), int(w.statusOld)
		if w.kind == kindDaemonSet && w.statusOld > 0 && !s.forbids(resourcePods) {
			s.miss("the current revision of "+w.title(), "its outdated pods are counted from its status, and not named")
		}
	}
	for _, key := range slices.Sorted(maps.Keys(w.pods)) {
		rollout.Total += len(w.pods[key])
		if key != w.currentKey {
			rollout.Outdated += len(w.pods[key])
			rollout.Revisions = append(rollout.Revisions, s.oldRevision(w, key, current))
		}
	}
	slices.SortStableFunc(rollout.Revisions, func(a, b OldRevision) int { return cmp.Compare(a.Number, b.Number) })
	return rollout
}

func (s *rolloutSurvey) oldRevision(w *workload, key string, current revision) OldRevision {
	pods := slices.SortedFunc(slices.Values(w.pods[key]), w.comparePods)
	old, kept := w.history[key]
	if !kept {
		old.name = w.revisionName(key)
		for _, pod := range pods { // It was still current when its last pod was made.
			old.promoted = later(old.promoted, pod.CreationTimestamp.Time)
		}
	}
	result := OldRevision{Revision: Revision{Name: old.name, Number: old.number}, Changes: s.changes(w, old, current)}
	result.RestartOnly = restartOnly(result.Changes)
	since, exact := w.history.superseded(old, current)
	for _, pod := range pods {
		outdated := s.outdatedPod(pod)
		// Below a partition, a pod that is made again is outdated from its birth.
		outdated.Since, outdated.SinceExact = later(since, pod.CreationTimestamp.Time).UTC(), exact
		result.Pods = append(result.Pods, outdated)
	}
	return result
}

// changes returns nil, and says why in the report, where the templates cannot be compared.
func (s *rolloutSurvey) changes(w *workload, old, current revision) []Change {
	what := "revision " + cmp.Or(old.name, unknown) + " of " + w.title()
	if old.template == nil {
		if w.kind == kindDeployment || !s.forbids(resourceControllerRevisions) {
			s.miss(what, "it was pruned or cannot be read, so what changed is unknown")
		}
		return nil
	}
	changes, err := diffTemplates(old.template, current.template)
	if err != nil {
		s.miss(what, "what changed is unknown: "+err.Error())
		return nil
	}
	return append([]Change{}, changes...)
}

func (s *rolloutSurvey) outdatedPod(pod *corev1.Pod) OutdatedPod {
	outdated := OutdatedPod{Name: pod.Name, State: podState(pod), Node: nodeOf(pod), NodeLabels: map[string]string{}}
	outdated.Generation, _ = strconv.ParseInt(pod.Labels[labelTemplateGeneration], 10, 64) // Other kinds have none.
	node, exists := s.nodes[outdated.Node]
	if !exists {
		if outdated.Node != "" && !s.forbids(resourceNodes) {
			s.goneNodes[outdated.Node] = true
		}
		return outdated
	}
	for _, label := range s.nodeLabels {
		if value, ok := node.Labels[label]; ok {
			outdated.NodeLabels[label] = value
		}
	}
	return outdated
}

// comparePods orders pods by name, and a StatefulSet's by ordinal.
func (w *workload) comparePods(a, b *corev1.Pod) int {
	if w.kind == kindStatefulSet {
		return cmp.Compare(ordinal(a), ordinal(b))
	}
	return cmp.Compare(a.Name, b.Name)
}
