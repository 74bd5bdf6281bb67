// Package restarts learns from a refused process's pod whether that process has restarted, and tells the table of
// processes. It uses pawl's own credential, and without the right to get pods learns nothing.
package restarts

import (
	"context"
	"errors"
	"net/url"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/cache"

	"github.com/pawl-proxy/pawl/internal/apiclient"
	"github.com/pawl-proxy/pawl/internal/identity"
	"github.com/pawl-proxy/pawl/internal/ledger"
	"github.com/pawl-proxy/pawl/internal/process"
	"github.com/pawl-proxy/pawl/internal/upstream"
)

const (
	// interval is how often one pod may be read, and timeout how long a look may take.
	interval, timeout = 2 * time.Second, 2 * time.Second
	// briefly is the timeout while pawl's credential is known to be throttled. A write may have waited for that to show.
	briefly         = 250 * time.Millisecond
	maxRecent       = 1024
	concurrentReads = 8
	// sidecarName is the container of a pod that is pawl itself.
	sidecarName = "pawl"
)

// A Finder reads the pods of processes whose writes are refused.
type Finder struct {
	client    apiclient.Client
	processes *process.Table
	recent    *cache.LRUExpireCache
	throttled func(schema.GroupResource) bool
}

// NewFinder returns a Finder. throttled reports whether pawl's own reads of a resource get no answer.
func NewFinder(pool *upstream.Pool, processes *process.Table, throttled func(schema.GroupResource) bool) *Finder {
	client := apiclient.Client{Pool: pool, Credential: identity.Own(), UserAgent: "pawl", Urgent: true}
	return &Finder{client: client, processes: processes, recent: cache.NewLRUExpireCache(maxRecent), throttled: throttled}
}

// Look reads a pod, unless it has just done so. It reports whether it may have learnt something.
func (f *Finder) Look(ctx context.Context, at ledger.Pod) bool {
	if _, recent := f.recent.Get(at); recent || at.UID == "" {
		return false
	}
	f.recent.Add(at, true, interval)
	patience := timeout
	if f.throttled(corev1.Resource("pods")) {
		patience = briefly
	}
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	var pod corev1.Pod
	target := &url.URL{Path: "/api/v1/namespaces/" + at.Namespace + "/pods/" + at.Name}
	if _, err := f.client.Decode(ctx, f.client.Request(target, apiclient.Whole), &pod); err != nil && !errors.Is(err, apiclient.ErrAbsent) {
		return false
	}
	f.processes.SawPod(at, runningSince(pod.Status), string(pod.UID) != at.UID)
	return true
}

// LookAll reads the pods of an incident's old processes, as many as it can in the time of one look.
func (f *Finder) LookAll(ctx context.Context, incident uint64) {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	var reads errgroup.Group
	reads.SetLimit(concurrentReads)
	for _, old := range f.processes.Old() {
		if old.Incident == incident && ctx.Err() == nil {
			reads.Go(func() error {
				f.Look(ctx, old.Pod)
				return nil
			})
		}
	}
	_ = reads.Wait()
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
