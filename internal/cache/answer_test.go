package cache

import (
	"fmt"
	"math/rand/v2"
	"net/url"
	"strings"
	"testing"
	"testing/synctest"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/pawl-proxy/pawl/internal/wire"
)

func TestIndexesSelectWhatAScanWould(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		random := rand.New(rand.NewPCG(1, 2))
		pick := func(choices ...string) string { return choices[random.IntN(len(choices))] }
		r.warm(0)
		for range 500 {
			key := pick("a", "a-b", "ab") + "/" + pick("p", "q", "r")
			if r.pods[key] != nil && random.IntN(4) == 0 {
				r.remove(key, true)
			} else {
				r.put(key, "", pick("app=x", "app=", "apps=x"), pick("node=1", "node=2", "tier=3"))
			}
			byLabel := pick("", "app=x", "app=", "app!=x", "app", "!app", "app in (x)", "node in (1,2),apps=x", "app=x,node=1", "tier>2", "app=x,app=y")
			byField := pick("", "spec.nodeName=1", "spec.nodeName=", "spec.nodeName!=", "metadata.name=p", "metadata.name!=p",
				"metadata.namespace=a", "metadata.namespace!=a", "metadata.namespace=a,metadata.name=q,spec.nodeName=2")
			labelSelector, err := labels.Parse(byLabel)
			must(t, err)
			want := r.storage.list(wire.JSON, func(pod *corev1.Pod) bool {
				return labelSelector.Matches(labels.Set(pod.Labels)) && fields.ParseSelectorOrDie(byField).Matches(
					fields.Set{fieldName: pod.Name, fieldNamespace: pod.Namespace, fieldNode: pod.Spec.NodeName})
			})
			synctest.Wait()
			query := url.Values{"labelSelector": {byLabel}, "fieldSelector": {byField}, "resourceVersion": {"0"}}
			equal(t, string(want), r.body(r.read("pods?"+query.Encode(), recent(0))))
		}
	})
}

func TestGetsAndPages(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		r.warm(3)
		answer := r.read("namespaces/n/pods/p00001?resourceVersion=0", recent(0))
		equal(t, string(encode(wire.JSON, r.pods["n/p00001"])), r.body(answer))
		equal(t, 3, answer.Revision)
		r.declines("namespaces/n/pods/absent?resourceVersion=0", recent(0))
		r.declines("pods?limit=3", quorum())
		r.body(r.read("pods?limit=4", quorum()))
		r.body(r.read("pods?limit=1&resourceVersion=0", quorum()))
	})
}

func TestGzipRecompressesOnlyWhatChanged(t *testing.T) {
	for _, e := range []wire.Encoding{wire.JSON, wire.Protobuf} {
		inBubble(t, func(t *testing.T, r *rig) {
			r.header.Set("Accept", e.ContentType())
			r.header.Set("Accept-Encoding", "gzip")
			r.fill(400, 4000)
			r.isCurrent()
			req, col := r.find("pods")
			for i, change := range []func(){
				func() { r.put("n/p00200", strings.Repeat("y", 4000)) },
				func() { r.put("a/first", "") },
				func() { r.remove("a/first", true) },
				func() { r.put("n/huge", strings.Repeat("z", 2*writeSize)) },
			} {
				before := col.gzipView(req.selection).runs
				change()
				r.isCurrent()
				kept := 0
				for serial, run := range col.gzipView(req.selection).runs {
					if before[serial] == run {
						kept++
					}
				}
				if kept < len(before)/2 || kept == 0 {
					t.Fatalf("change %d kept %d of %d runs", i, kept, len(before))
				}
			}
			for i := range 2 * maxGzipViews {
				r.body(r.read(fmt.Sprintf("pods?labelSelector=app!%%3Da%d", i), recent(0)))
			}
			equal(t, maxGzipViews, len(col.gzips.views))
			col.dropGzips()
			equal(t, col.store.memory+col.history.memory, r.Status().Memory)
		})
	}
}
