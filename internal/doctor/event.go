package doctor

import (
	"regexp"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
)

// reasonUnhealthy is the reason of the event that the kubelet records for a failed probe.
const reasonUnhealthy = "Unhealthy"

// The kinds of probe and their handlers. Either is unknown where neither the event nor the pod tells.
const (
	liveness  = "liveness"
	readiness = "readiness"
	startup   = "startup"

	handlerExec = "exec"
	handlerHTTP = "http"
	handlerTCP  = "tcp"
	handlerGRPC = "grpc"

	unknown = "unknown"
)

// failure is one Unhealthy event: a probe that failed one or more times.
type failure struct {
	container   string
	probe       string
	handler     string
	timeout     bool
	count       int
	first, last time.Time
}

// probeMessage splits what the kubelet writes. The prefix marks an event that stands for many different messages, of
// which it keeps the last. Its count holds only those, so the events before it are not counted again.
var probeMessage = regexp.MustCompile(
	`(?s)^(?:\(combined from similar events\): )?(Liveness|Readiness|Startup) probe (failed|errored)(?: and resulted in \w+ state)?:?\s*(.*)$`)

// messageForms recognises the kubelet's own words. They are anchored because an exec probe's output lands in the same
// place, and a command that prints "timeout" and exits has not timed out.
var messageForms = []struct {
	handler       string
	form, timeout *regexp.Regexp
}{
	{handlerExec, regexp.MustCompile(`^(command timed out|command ".*" timed out|OCI runtime exec failed)`), regexp.MustCompile(`^command`)},
	{handlerHTTP, regexp.MustCompile(`^(Get "?https?://|HTTP probe failed)`), networkTimeout},
	{handlerTCP, regexp.MustCompile(`^dial tcp`), networkTimeout},
	{handlerGRPC, regexp.MustCompile(`^((timeout|error): (failed to connect service|health rpc|this server)|service unhealthy)`), regexp.MustCompile(`^timeout`)},
}

var (
	networkTimeout = regexp.MustCompile(`Client\.Timeout|context deadline exceeded|i/o timeout|TLS handshake timeout|connection timed out`)
	// runtimeTimeout is how a container runtime reports one, in a probe that "errored".
	runtimeTimeout = regexp.MustCompile(`DeadlineExceeded|timeout \S+ exceeded|command timed out`)
)

func parseFailure(event *corev1.Event) failure {
	f := failure{probe: unknown, handler: unknown, count: max(1, int(event.Count))}
	if _, name, ok := strings.Cut(event.InvolvedObject.FieldPath, "{"); ok { // spec.containers{name}
		f.container = strings.TrimSuffix(name, "}")
	}
	f.first = earlier(event.FirstTimestamp.Time, event.EventTime.Time)
	f.last = later(event.LastTimestamp.Time, event.EventTime.Time)
	if series := event.Series; series != nil { // A series and a count are two records of one number.
		f.count, f.last = max(f.count, int(series.Count)), later(f.last, series.LastObservedTime.Time)
	}
	if f.first = earlier(f.first, f.last); f.first.IsZero() {
		f.first = event.CreationTimestamp.Time
	}
	f.last = later(f.first, f.last)
	if parts := probeMessage.FindStringSubmatch(event.Message); parts != nil {
		f.probe = strings.ToLower(parts[1])
		f.handler, f.timeout = classify(parts[2] == "errored", parts[3])
	}
	return f
}

func classify(errored bool, output string) (handler string, timeout bool) {
	for _, m := range messageForms {
		if m.form.MatchString(output) {
			return m.handler, m.timeout.MatchString(output)
		}
	}
	handler = unknown
	if errored && strings.HasPrefix(output, "rpc error") { // Only exec probes go through the runtime.
		handler = handlerExec
	}
	return handler, errored && (runtimeTimeout.MatchString(output) || networkTimeout.MatchString(output))
}

// probeSpec is one probe of one container.
type probeSpec struct {
	container, kind, handler string
	initialDelay             time.Duration
}

// probesOf includes init containers, because those that are sidecars have probes.
func probesOf(pod *corev1.Pod) []probeSpec {
	var specs []probeSpec
	for _, c := range slices.Concat(pod.Spec.InitContainers, pod.Spec.Containers) {
		for i, probe := range []*corev1.Probe{c.LivenessProbe, c.ReadinessProbe, c.StartupProbe} {
			if probe != nil {
				kind := [...]string{liveness, readiness, startup}[i]
				specs = append(specs, probeSpec{c.Name, kind, handlerOf(probe), seconds(probe.InitialDelaySeconds)})
			}
		}
	}
	return specs
}

func handlerOf(probe *corev1.Probe) string {
	switch {
	case probe.Exec != nil:
		return handlerExec
	case probe.HTTPGet != nil:
		return handlerHTTP
	case probe.TCPSocket != nil:
		return handlerTCP
	case probe.GRPC != nil:
		return handlerGRPC
	default:
		return unknown
	}
}

// handlerIn prefers the pod's spec to the message, since a command can print what the kubelet would: grpc_health_probe
// does. It keeps the message's handler where several probes of the pod could be meant.
func (f failure) handlerIn(specs []probeSpec) string {
	handler := f.handler
	matches := 0
	for _, spec := range specs {
		if spec.kind == f.probe && (f.container == "" || spec.container == f.container) {
			if matches++; matches > 1 && spec.handler != handler {
				return f.handler
			}
			handler = spec.handler
		}
	}
	return handler
}
