package doctor

import (
	"fmt"
	"testing"

	corev1 "k8s.io/api/core/v1"
)

func TestMessagesOfOldAndNewKubelets(t *testing.T) {
	for message, want := range map[string]string{
		`Liveness probe failed: command timed out: "check" timed out after 1s`:                                       "liveness exec true",
		`Readiness probe failed: command "sh -c check" timed out`:                                                    "readiness exec true",
		`Liveness probe failed: command timed out`:                                                                   "liveness exec true",
		`Liveness probe errored: rpc error: code = DeadlineExceeded desc = context deadline exceeded`:                "liveness exec true",
		`Readiness probe errored: rpc error: code = Unknown desc = failed to exec in container: timeout 1s exceeded`: "readiness exec true",
		`Startup probe errored and resulted in unknown state: rpc error: code = DeadlineExceeded desc = x`:           "startup exec true",
		`Readiness probe errored and resulted in unknown state: rpc error: code = NotFound desc = no running task`:   "readiness exec false",
		`(combined from similar events): Liveness probe failed: command timed out`:                                   "liveness exec true",
		"Liveness probe failed: curl: (28) Operation timed out\ncontext deadline exceeded":                           "liveness unknown false",
		`Liveness probe failed: `: "liveness unknown false",
		`Liveness probe failed: Get "http://p/": context deadline exceeded (Client.Timeout exceeded while awaiting x)`:     "liveness http true",
		`Liveness probe failed: Get http://p/: net/http: request canceled (Client.Timeout exceeded while awaiting x)`:      "liveness http true",
		`Readiness probe failed: Get "https://p/": dial tcp p:443: i/o timeout`:                                            "readiness http true",
		`Readiness probe failed: Get "http://p/timeout": dial tcp p:80: connect: connection refused`:                       "readiness http false",
		`Readiness probe failed: HTTP probe failed with statuscode: 504`:                                                   "readiness http false",
		`Startup probe failed: dial tcp p:80: i/o timeout`:                                                                 "startup tcp true",
		`Startup probe failed: dial tcp p:80: connect: connection refused`:                                                 "startup tcp false",
		`Liveness probe failed: timeout: failed to connect service "p:80" within 1s: context deadline exceeded`:            "liveness grpc true",
		`Liveness probe failed: timeout: health rpc did not complete within 1s`:                                            "liveness grpc true",
		`Liveness probe failed: service unhealthy (responded with "NOT_SERVING")`:                                          "liveness grpc false",
		`Liveness probe failed: error: this server does not implement the grpc health protocol (grpc.health.v1.Health): x`: "liveness grpc false",
		`something else timed out`: "unknown unknown false",
	} {
		f := parseFailure(&corev1.Event{Message: message})
		if got := fmt.Sprint(f.probe, " ", f.handler, " ", f.timeout); got != want {
			t.Errorf("%s\ngot %s, want %s", message, got, want)
		}
	}
}

func TestAnEventCountsOnce(t *testing.T) {
	for event, want := range map[string]int{
		"{}":                             1,
		"{count: 7}":                     7,
		"{series: {count: 7}}":           7,
		"{count: 7, series: {count: 7}}": 7,
		"{count: 1, series: {count: 7}}": 7,
	} {
		expect(t, parseFailure(parse[corev1.Event](t, event)).count, want)
	}
}

func TestThePodNamesTheHandler(t *testing.T) {
	specs := probesOf(parse[corev1.Pod](t, `spec:
  initContainers: [{name: sidecar, livenessProbe: {tcpSocket: {port: 1}}}]
  containers: [{name: app, livenessProbe: {exec: {}}, readinessProbe: {grpc: {port: 1, service: s}}}]`))
	for f, want := range map[failure]string{
		{container: "app", probe: liveness, handler: handlerGRPC}: handlerExec,
		{container: "sidecar", probe: liveness, handler: unknown}: handlerTCP,
		{probe: readiness, handler: unknown}:                      handlerGRPC,
		{probe: liveness, handler: unknown}:                       unknown,
		{container: "app", probe: startup, handler: handlerHTTP}:  handlerHTTP,
	} {
		expect(t, f.handlerIn(specs), want)
	}
}
