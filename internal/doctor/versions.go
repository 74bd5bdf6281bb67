package doctor

import (
	"cmp"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
)

// Version is one version of one part of a node's software.
type Version struct {
	// Component is "runtime", "kubelet", "kernel" or "osImage".
	Component string `json:"component"`
	Version   string `json:"version"`
}

// VersionRates is how the probed pods on one version fare. The kubelet records no successes, so a rate is per pod and
// not per probe.
type VersionRates struct {
	Version
	Nodes               int     `json:"nodes"`
	ProbedPods          int     `json:"probedPods"`
	PodsWithTimeouts    int     `json:"podsWithTimeouts"`
	Timeouts            int     `json:"timeouts"`
	TimeoutsPerPod      float64 `json:"timeoutsPerPod"`
	OtherFailures       int     `json:"otherFailures"`
	OtherFailuresPerPod float64 `json:"otherFailuresPerPod"`
	LatePods            int     `json:"latePods"`
}

// versionsOf returns a node's versions, always in the same order of components.
func versionsOf(node *corev1.Node) [4]Version {
	info := node.Status.NodeInfo
	return [...]Version{
		{"runtime", cmp.Or(info.ContainerRuntimeVersion, unknown)},
		{"kubelet", cmp.Or(info.KubeletVersion, unknown)},
		{"kernel", cmp.Or(info.KernelVersion, unknown)},
		{"osImage", cmp.Or(info.OSImage, unknown)},
	}
}

// cohort is the pods on one version.
type cohort struct {
	Version
	component int // its index in versionsOf
	pods      []*probedPod
}

// cohorts groups pods by each component in turn.
func cohorts(pods []*probedPod) []cohort {
	var all []cohort
	for component := range versionsOf(&corev1.Node{}) {
		groups := map[Version][]*probedPod{}
		for _, pod := range pods {
			version := versionsOf(pod.node)[component]
			groups[version] = append(groups[version], pod)
		}
		for _, version := range slices.SortedFunc(maps.Keys(groups), func(a, b Version) int { return cmp.Compare(a.Version, b.Version) }) {
			all = append(all, cohort{version, component, groups[version]})
		}
	}
	return all
}

func versionRates(pods []*probedPod) []VersionRates {
	rates := []VersionRates{}
	for _, c := range cohorts(pods) {
		rates = append(rates, c.rates())
	}
	return rates
}

func (c cohort) rates() VersionRates {
	r := VersionRates{Version: c.Version, ProbedPods: len(c.pods)}
	nodes := map[*corev1.Node]bool{}
	for _, pod := range c.pods {
		nodes[pod.node] = true
		timeouts, _ := pod.tally(func(f failure) bool { return f.timeout })
		others, _ := pod.tally(func(f failure) bool { return !f.timeout })
		r.Timeouts += timeouts
		r.OtherFailures += others
		r.PodsWithTimeouts += min(timeouts, 1)
		if pod.lateBy() > 0 {
			r.LatePods++
		}
	}
	r.Nodes = len(nodes)
	r.TimeoutsPerPod = float64(r.Timeouts) / float64(r.ProbedPods)
	r.OtherFailuresPerPod = float64(r.OtherFailures) / float64(r.ProbedPods)
	return r
}
