package doctor

import (
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/duration"

	"github.com/pawl-proxy/pawl/internal/escape"
)

// Reason says why a workload still has outdated pods.
type Reason string

// The reasons. The first three wait for a person.
const (
	OnDelete   Reason = "OnDelete"
	Partition  Reason = "Partition"
	Paused     Reason = "Paused"
	Stuck      Reason = "Stuck"
	InProgress Reason = "InProgress"
)

// Diagnosis is why a workload has not rolled, and what would finish it.
type Diagnosis struct {
	Reason   Reason    `json:"reason"`
	Detail   string    `json:"detail"`
	Commands []Command `json:"commands"`
}

// Command is a line for a POSIX shell, and what it is for. pawl never runs it.
type Command struct {
	Purpose string `json:"purpose"`
	Line    string `json:"line"`
}

// failingStates are the states of a pod that waiting rarely ends.
var failingStates = []string{
	"CrashLoopBackOff", "ImagePullBackOff", "ErrImagePull", "ErrImageNeverPull", "InvalidImageName",
	"CreateContainerConfigError", "CreateContainerError", "RunContainerError",
}

// patient is a workload under diagnosis, with its pods in order.
type patient struct {
	*workload
	cluster           *Snapshot
	updated, outdated []*corev1.Pod
}

func diagnose(w *workload, s *Snapshot) Diagnosis {
	p := patient{workload: w, cluster: s}
	for key, pods := range w.pods {
		if key == w.currentKey {
			p.updated = append(p.updated, pods...)
		} else {
			p.outdated = append(p.outdated, pods...)
		}
	}
	slices.SortFunc(p.updated, w.comparePods)
	slices.SortFunc(p.outdated, w.comparePods)

	switch {
	case w.paused:
		return Diagnosis{Paused, "the rollout is paused", []Command{p.kubectl("resume it", "rollout", "resume", p.ref())}}
	case w.onDelete:
		return p.waitsForDeletion()
	case w.partition > 0:
		return p.partitioned()
	default:
		return p.rolling()
	}
}

func (p patient) waitsForDeletion() Diagnosis {
	// One command that deleted every pod would take the whole workload down at once.
	commands := []Command{p.rollEveryPod("let the controller replace the pods in turn")}
	if len(p.outdated) > 0 {
		last := p.outdated[len(p.outdated)-1] // A StatefulSet rolls from its highest ordinal.
		commands = append(commands, p.kubectl("or keep OnDelete, and delete them one at a time", "delete", "pod", last.Name))
	}
	return Diagnosis{OnDelete, "the update strategy replaces a pod only when someone deletes it", commands}
}

func (p patient) partitioned() Diagnosis {
	detail := fmt.Sprintf("partition %d keeps ordinals below %d on their revision", p.partition, p.firstOrdinal+int(p.partition))
	release := p.rollEveryPod("lower the partition")
	free := slices.DeleteFunc(slices.Clone(p.outdated), p.holds)
	if len(free) == 0 && (p.pods != nil || p.statusOld <= p.partition) {
		return Diagnosis{Partition, detail, []Command{release}}
	}
	d := p.rolling()
	if len(free) < len(p.outdated) || p.pods == nil {
		release.Purpose = "then " + release.Purpose
		d.Detail, d.Commands = d.Detail+"; "+detail, append(d.Commands, release)
	}
	return d
}

// rolling tells a rollout that moves from one that does not.
func (p patient) rolling() Diagnosis {
	facts := slices.Clone(p.failures)
	idle := p.cluster.Time.Sub(p.lastProgress())
	if len(facts) == 0 && idle > p.deadline && p.pods != nil {
		facts = append(facts, "no progress for "+duration.HumanDuration(idle))
	}
	blocker := p.blocker()
	stuck := len(facts) > 0 || p.failing() || blocker != nil && p.blocksForGood(blocker)
	if !p.observed {
		facts = append(facts, "the controller has not yet seen the latest change")
	}
	if blocker != nil {
		facts = append(facts, p.describe(blocker))
	}
	if stuck {
		return Diagnosis{Stuck, strings.Join(facts, "; "), p.remedies(blocker)}
	}
	switch {
	case p.pods == nil:
		facts = append(facts, "without its pods, a slow rollout cannot be told from a stuck one")
	case len(facts) == 0:
		facts = append(facts, "the controller is replacing pods")
	}
	return Diagnosis{InProgress, strings.Join(facts, "; "), []Command{p.kubectl("wait for it", "rollout", "status", p.ref())}}
}

// lastProgress may be in the future: an old pod that is within its grace period is still making progress.
func (p patient) lastProgress() time.Time {
	last := later(p.current().promoted, p.progressed)
	if p.kind != kindDeployment { // Leaving OnDelete or lowering a partition starts a rollout with no new revision.
		last = later(last, lastWrite(p.ObjectMeta, "updateStrategy"))
	}
	for _, pod := range p.updated {
		last = later(last, later(pod.CreationTimestamp.Time, readySince(pod)))
	}
	for _, pod := range p.outdated {
		if pod.DeletionTimestamp != nil {
			last = later(last, pod.DeletionTimestamp.Time)
		}
	}
	return last
}

// failing reports whether a new pod cannot start, and the rollout has not gone on past it.
func (p patient) failing() bool {
	var lastFailing, lastOther time.Time
	for _, pod := range p.updated {
		if isFailing(pod) {
			lastFailing = later(lastFailing, pod.CreationTimestamp.Time)
		} else {
			lastOther = later(lastOther, pod.CreationTimestamp.Time)
		}
	}
	return !lastFailing.IsZero() && !lastOther.After(lastFailing)
}

func isFailing(pod *corev1.Pod) bool { return slices.Contains(failingStates, podState(pod)) }

// blocker returns the pod that the controller most likely waits for, or nil.
func (p patient) blocker() *corev1.Pod {
	unready := func(pod *corev1.Pod) bool { return podState(pod) != stateReady }
	all := slices.Concat(p.updated, p.outdated)
	for _, candidates := range []struct {
		pods  []*corev1.Pod
		match func(*corev1.Pod) bool
	}{{p.updated, isFailing}, {all, p.blocksForGood}, {all, unready}} {
		if i := slices.IndexFunc(candidates.pods, candidates.match); i >= 0 {
			return candidates.pods[i]
		}
	}
	return nil
}

// blocksForGood reports whether the controller must wait for a pod that waiting will not mend.
func (p patient) blocksForGood(pod *corev1.Pod) bool {
	return p.ordered && isFailing(pod) || p.downNode(pod) != ""
}

// downNode returns the name of the node that keeps a pod from starting or ending, if it is not ready. A Deployment's pod
// is evicted from there, and made again elsewhere.
func (p patient) downNode(pod *corev1.Pod) string {
	if p.kind == kindDeployment || podState(pod) == stateReady {
		return ""
	}
	name := nodeOf(pod)
	i := slices.IndexFunc(p.cluster.Nodes, func(node corev1.Node) bool { return node.Name == name })
	down := func(c corev1.NodeCondition) bool {
		return c.Type == corev1.NodeReady && c.Status != corev1.ConditionTrue
	}
	if i < 0 || !slices.ContainsFunc(p.cluster.Nodes[i].Status.Conditions, down) {
		return ""
	}
	return name
}

func (p patient) describe(pod *corev1.Pod) string {
	age := "old"
	if slices.Contains(p.updated, pod) {
		age = "new"
	}
	fact := fmt.Sprintf("%s pod %s is %s", age, pod.Name, podState(pod))
	if node := p.downNode(pod); node != "" {
		fact += " on node " + node + ", which is not ready"
	}
	return fact
}

func (p patient) remedies(blocker *corev1.Pod) []Command {
	undo := p.kubectl("or go back to the previous template", "rollout", "undo", p.ref())
	if blocker == nil {
		return []Command{p.kubectl("find the cause; the rollout goes on once it is fixed", "describe", p.ref()), undo}
	}
	describe := p.kubectl("find the cause; the rollout goes on once it is fixed", "describe", "pod", blocker.Name)
	switch node := p.downNode(blocker); {
	case node != "":
		return []Command{p.kubectl("mend the node, or delete it; the rollout then goes on", "describe", "node", node)}
	case slices.Contains(p.updated, blocker) && p.kind == kindStatefulSet:
		// An ordered StatefulSet waits for a broken pod to be ready even after its template has been mended.
		return []Command{describe, undo, p.kubectl("after any change of template, replace the pod that it waits for", "delete", "pod", blocker.Name)}
	case slices.Contains(p.updated, blocker):
		return []Command{describe, undo}
	case blocker.DeletionTimestamp == nil && !p.holds(blocker):
		return []Command{p.kubectl("replace the pod that it waits for", "delete", "pod", blocker.Name)}
	default:
		return []Command{describe}
	}
}

func (p patient) rollEveryPod(purpose string) Command {
	strategy := `"type":"RollingUpdate"`
	if p.kind == kindStatefulSet {
		strategy += `,"rollingUpdate":{"partition":0}`
	}
	return p.kubectl(purpose, "patch", p.ref(), "-p", `{"spec":{"updateStrategy":{`+strategy+`}}}`)
}

func (p patient) ref() string { return strings.ToLower(p.kind) + "/" + p.Name }

// kubectl returns a command that is aimed at the cluster that was read, whatever the user's current context.
func (p patient) kubectl(purpose string, args ...string) Command {
	words := []string{"kubectl"}
	if p.cluster.Kubeconfig != "" {
		words = append(words, "--kubeconfig", p.cluster.Kubeconfig)
	}
	if p.cluster.Context != "" {
		words = append(words, "--context", p.cluster.Context)
	}
	words = slices.Concat(words, []string{"-n", p.Namespace}, args)
	for i, word := range words {
		words[i] = escape.ShellWord(word)
	}
	return Command{Purpose: purpose, Line: strings.Join(words, " ")}
}
