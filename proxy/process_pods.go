package proxy

import (
	"context"
	"encoding/json"
	"net/http"
	"net/url"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/cache"

	"github.com/pawl-proxy/pawl/internal/identity"
	"github.com/pawl-proxy/pawl/internal/ledger"
	"github.com/pawl-proxy/pawl/internal/process"
	"github.com/pawl-proxy/pawl/internal/upstream"
)

const (
	// podInterval is how often one pod may be read, and podTimeout how long that may take.
	podInterval, podTimeout = 2 * time.Second, 2 * time.Second
	maxRecentPods           = 1024
	// sidecarName is the container of a pod that is pawl itself.
	sidecarName = "pawl"
)

// A podReader learns from an old process's pod whether it has restarted. It uses pawl's own credential, and without
// the right learns nothing.
type podReader struct {
	upstreams *upstream.Pool
	processes *process.Table
	recent    *cache.LRUExpireCache
}

func newPodReader(upstreams *upstream.Pool, processes *process.Table) podReader {
	return podReader{upstreams: upstreams, processes: processes, recent: cache.NewLRUExpireCache(maxRecentPods)}
}

// look reads a pod, unless it has just done so. It reports whether it may have learnt something.
func (r podReader) look(ctx context.Context, of ledger.Pod) bool {
	if _, recent := r.recent.Get(of); recent || of.UID == "" {
		return false
	}
	r.recent.Add(of, true, podInterval)
	ctx, cancel := context.WithTimeout(ctx, podTimeout)
	defer cancel()
	resp, err := r.upstreams.Read(ctx, &upstream.Request{
		Method: http.MethodGet, URL: &url.URL{Path: "/api/v1/namespaces/" + of.Namespace + "/pods/" + of.Name},
		Header: http.Header{"Accept": {"application/json"}}, Credential: identity.Own(), Urgent: true,
	})
	if err != nil {
		return false
	}
	defer resp.Body.Close()
	switch body := json.NewDecoder(resp.Content()); resp.StatusCode {
	case http.StatusOK:
		var pod corev1.Pod
		if body.Decode(&pod) != nil {
			return false
		}
		r.processes.SawPod(of, runningSince(pod.Status), string(pod.UID) != of.UID)
	case http.StatusNotFound:
		var status metav1.Status
		r.processes.SawPod(of, time.Time{}, body.Decode(&status) == nil && status.Reason == metav1.StatusReasonNotFound)
	default:
		return false
	}
	return true
}

// runningSince returns when the longest-running container started, or zero. A token does not say which container calls,
// so all must have restarted. And a restore takes restartCount back, so that the kubelet's next report would look like a rise.
func runningSince(status corev1.PodStatus) (since time.Time) {
	for _, container := range status.ContainerStatuses {
		running := container.State.Running
		if running != nil && container.Name != sidecarName && (since.IsZero() || running.StartedAt.Time.Before(since)) {
			since = running.StartedAt.Time
		}
	}
	return since
}
