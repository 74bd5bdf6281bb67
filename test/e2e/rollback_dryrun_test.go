package e2e

import (
	"net/http"
	"testing"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes/scheme"

	"github.com/pawl-proxy/pawl/internal/ledger"
	"github.com/pawl-proxy/pawl/test/cluster"
	"github.com/pawl-proxy/pawl/test/pawltest"
)

// An object that pawl takes for deleted is not missed when a restore loses it.
func TestRollbackRecordsNoDryRunAsADeletion(t *testing.T) {
	t.Parallel()
	c := sharedCluster(t)
	namespace, p := newNamespace(t, c), startGuarded(t, pawltest.Options{Upstreams: c.Endpoints(), Flags: []string{"--cache=none"}})
	client, pods := connect(t, p.Endpoint, cluster.Admin), "/api/v1/namespaces/"+namespace+"/pods"

	dry := &metav1.DeleteOptions{DryRun: []string{metav1.DryRunAll}}
	remove := func(name, mediaType string, evict bool, options *metav1.DeleteOptions) {
		t.Helper()
		client.succeed(t, post(pods, `{"metadata": {"name": "`+name+`"}, "spec": {"containers": [{"name": "a", "image": "a"}]}}`))
		r, version := rawRequest{method: http.MethodDelete, path: pods + "/" + name, contentType: mediaType}, corev1.SchemeGroupVersion
		var object runtime.Object = options
		if evict {
			r.method, r.path, version = http.MethodPost, r.path+"/eviction", policyv1.SchemeGroupVersion
			object = &policyv1.Eviction{ObjectMeta: metav1.ObjectMeta{Name: name}, DeleteOptions: options}
		}
		format, _ := runtime.SerializerInfoForMediaType(scheme.Codecs.SupportedMediaTypes(), mediaType)
		r.body = runtime.EncodeOrDie(scheme.Codecs.EncoderForVersion(format.Serializer, version), object)
		client.succeed(t, r)
	}
	remove("json", acceptJSON, false, dry)
	remove("protobuf", acceptProtobuf, false, dry)
	remove("evicted-json", acceptJSON, true, dry)
	remove("evicted-protobuf", acceptProtobuf, true, dry)
	remove("real", acceptProtobuf, false, &metav1.DeleteOptions{})

	p.awaitStored(t, func(o ledger.Object) bool { return o.Name == "real" && o.State != ledger.Live })
	for _, name := range []string{"json", "protobuf", "evicted-json", "evicted-protobuf"} {
		p.awaitStored(t, func(o ledger.Object) bool {
			if o.Name == name && o.State != ledger.Live {
				t.Errorf("the dry run of %q is recorded as a deletion", name)
			}
			return o.Name == name
		})
	}
}
