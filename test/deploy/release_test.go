//go:build clients && linux

package deploy

import (
	"slices"
	"testing"

	batchv1 "k8s.io/api/batch/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/client-go/kubernetes"

	"github.com/pawl-proxy/pawl/test/cluster"
)

// A release is the chart, installed under the name "pawl".
type release struct {
	*site
	namespace string
	replicas  []*container
	// service stands in for the Service.
	service *cluster.Balancer
}

func (r *release) host() string { return "pawl." + r.namespace + ".svc" }

// runJob runs the one Job that the release has now.
func (r *release) runJob(t *testing.T) {
	t.Helper()
	jobs := need(r.admin.BatchV1().Jobs(r.namespace).List(t.Context(), metav1.ListOptions{}))(t).Items
	// No garbage collector runs, so a replaced Job may linger.
	jobs = slices.DeleteFunc(jobs, func(j batchv1.Job) bool { return j.DeletionTimestamp != nil })
	if len(jobs) != 1 {
		t.Fatalf("the release has %d Jobs, want 1", len(jobs))
	}
	p := r.pods(t, r.namespace, "job-name="+jobs[0].Name, 1)[0]
	p.start(t, &p.Spec.Containers[0]).output(t)
}

// startReplicas runs the pods that the Service selects, until their probes pass.
func (r *release) startReplicas(t *testing.T, count int) {
	t.Helper()
	service := need(r.admin.CoreV1().Services(r.namespace).Get(t.Context(), "pawl", metav1.GetOptions{}))(t)
	var backends []cluster.Endpoint
	for _, p := range r.pods(t, r.namespace, labels.FormatLabels(service.Spec.Selector), count) {
		replica := p.start(t, &p.Spec.Containers[0])
		replica.awaitProbes(t)
		r.replicas = append(r.replicas, replica)
		backends = append(backends, cluster.Endpoint{URL: "https://" + replica.addr(t, service.Spec.Ports[0].TargetPort.StrVal), CA: r.ca(t, r.namespace)})
	}
	r.service = need(cluster.StartBalancer(backends...))(t)
	t.Cleanup(r.service.Close)
}

// ca is the CA that the release has shipped to a namespace.
func (r *release) ca(t *testing.T, namespace string) []byte {
	t.Helper()
	ca := need(r.admin.CoreV1().ConfigMaps(namespace).Get(t.Context(), "pawl-kubeconfig", metav1.GetOptions{}))(t).Data["ca.crt"]
	if ca == "" {
		t.Fatalf("the kubeconfig in %s has no CA", namespace)
	}
	return []byte(ca)
}

// client makes a new connection to one replica, which must prove to be the Service.
func (r *release) client(replica *container, as cluster.Credential) *kubernetes.Clientset {
	config := cluster.Endpoint{URL: "https://" + replica.pod.addrs[apiPort], CA: r.service.CA}.Config(as)
	config.ServerName = r.host()
	return kubernetes.NewForConfigOrDie(config)
}
