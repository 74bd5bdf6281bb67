package doctor

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// What a version needs to stand out. The unit is the pod and not the failure: one broken pod fails thousands of times.
const (
	// MinPods is how many pods each side of a comparison needs.
	MinPods     = 10
	minAffected = 5
	minRatio    = 3
	minZ        = 3 // about one chance in 700
)

// Symptom is what a version can stand out for.
type Symptom string

// The symptoms.
const (
	Timeouts      Symptom = "timeouts"
	OtherFailures Symptom = "otherFailures"
	LateReadiness Symptom = "lateReadiness"
)

// Standout is a version whose pods fare much worse than those on the others.
type Standout struct {
	// Versions has several entries where the same pods are behind each, so that the data cannot tell them apart.
	Versions []Version `json:"versions"`
	Symptom  Symptom   `json:"symptom"`
	Handler  string    `json:"handler,omitempty"`
	Here     Sample    `json:"here"`
	Others   Sample    `json:"others"`
	// Caveat names another explanation that fits the data.
	Caveat string `json:"caveat,omitempty"`
}

// Sample is one side of a comparison: the pods that could have had the symptom, those that had it, and how often.
type Sample struct {
	Pods     int `json:"pods"`
	Affected int `json:"affected"`
	Count    int `json:"count"`
}

// observation is how much of a symptom one pod has.
type observation struct {
	pod   *probedPod
	count int
	score float64
}

// standouts compares each handler apart, so that a version is not blamed for the kind of probes that its pods use.
func standouts(pods []*probedPod) (found []Standout, compared bool) {
	found = []Standout{}
	search := func(symptom Symptom, handler string) {
		remaining := observe(pods, symptom, handler)
		for {
			best, enough := strongest(remaining)
			compared = compared || enough
			if best == nil {
				return
			}
			found = append(found, Standout{
				Versions: best.versions, Symptom: symptom, Handler: handler,
				Here: sampleOf(best.here), Others: sampleOf(best.others), Caveat: caveat(best.here),
			})
			// A version that only shares nodes with the culprit looks innocent once those nodes are set aside.
			remaining = best.others
		}
	}
	for _, symptom := range []Symptom{Timeouts, OtherFailures} {
		for _, handler := range []string{handlerExec, handlerHTTP, handlerTCP, handlerGRPC} {
			search(symptom, handler)
		}
	}
	search(LateReadiness, "")
	return found, compared
}

func observe(pods []*probedPod, symptom Symptom, handler string) []observation {
	var all []observation
	for _, pod := range pods {
		o := observation{pod: pod}
		switch {
		case symptom == LateReadiness:
			if pod.lateBy() > 0 {
				o.count, o.score = 1, 1
			}
		case pod.uses(handler):
			o.count, o.score = pod.tally(func(f failure) bool {
				return f.handler == handler && f.timeout == (symptom == Timeouts) && !pod.routine(f)
			})
		default:
			continue
		}
		all = append(all, o)
	}
	return all
}

// comparison sets the pods on a version against those on every other version of that component.
type comparison struct {
	versions     []Version
	here, others []observation
	z            float64
}

// strongest returns the version that stands out most, if any does, and whether there was enough data to compare any.
func strongest(all []observation) (best *comparison, enough bool) {
	pods := make([]*probedPod, len(all))
	for i, o := range all {
		pods[i] = o.pod
	}
	for _, candidate := range cohorts(pods) {
		c := compare(all, candidate)
		if candidate.Version.Version == unknown || len(c.here) < MinPods || len(c.others) < MinPods {
			continue
		}
		enough = true
		switch {
		case !c.standsOut():
		case best != nil && slices.Equal(best.here, c.here):
			best.versions = append(best.versions, candidate.Version)
		case best == nil || c.z > best.z:
			best = c
		}
	}
	return best, enough
}

func compare(all []observation, candidate cohort) *comparison {
	c := &comparison{versions: []Version{candidate.Version}}
	for _, o := range all {
		switch versionsOf(o.pod.node)[candidate.component].Version {
		case candidate.Version.Version:
			c.here = append(c.here, o)
		case unknown:
		default:
			c.others = append(c.others, o)
		}
	}
	c.z = rankSumZ(scores(c.here), scores(c.others))
	return c
}

func (c *comparison) standsOut() bool {
	if c.z < minZ || sampleOf(c.here).Affected < minAffected || !worse(c.here, c.others) {
		return false
	}
	// One sick node is not a bad version: where the version has other nodes, they must show it too.
	rest := withoutWorstNode(c.here)
	return len(rest) < MinPods || worse(rest, c.others)
}

// worse reports whether a has the symptom on minRatio times the share of pods, or minRatio times as often.
func worse(a, b []observation) bool {
	share := func(side []observation) float64 { return float64(sampleOf(side).Affected) / float64(len(side)) }
	return share(a) > 0 && (share(a) >= minRatio*share(b) || mean(scores(a)) >= minRatio*mean(scores(b)))
}

func withoutWorstNode(side []observation) []observation {
	totals := map[*corev1.Node]float64{}
	var worst *corev1.Node
	for _, o := range side {
		if totals[o.pod.node] += o.score; totals[o.pod.node] > totals[worst] {
			worst = o.pod.node
		}
	}
	return slices.DeleteFunc(slices.Clone(side), func(o observation) bool { return o.pod.node == worst })
}

func caveat(side []observation) string {
	nodes, owners := map[*corev1.Node]bool{}, map[string]bool{}
	var node, owner string
	for _, o := range side {
		if o.count == 0 {
			continue
		}
		node, owner = o.pod.node.Name, "Pod "+o.pod.Namespace+"/"+o.pod.Name
		if ref := metav1.GetControllerOfNoCopy(o.pod); ref != nil {
			owner = ref.Kind + " " + o.pod.Namespace + "/" + ref.Name
		}
		nodes[o.pod.node], owners[owner] = true, true
	}
	switch {
	case len(nodes) == 1:
		return "all the affected pods are on node " + node + ", which may itself be at fault"
	case len(owners) == 1:
		return "all the affected pods belong to " + owner + ", which may itself be at fault"
	default:
		return ""
	}
}

func sampleOf(side []observation) Sample {
	sample := Sample{Pods: len(side)}
	for _, o := range side {
		sample.Affected += min(o.count, 1)
		sample.Count += o.count
	}
	return sample
}

func scores(side []observation) []float64 {
	values := make([]float64, len(side))
	for i, o := range side {
		values[i] = o.score
	}
	return values
}
