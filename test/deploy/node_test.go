//go:build clients && linux

package deploy

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"net"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/pawl-proxy/pawl/test/cluster"
	"github.com/pawl-proxy/pawl/test/pawltest"
	"github.com/pawl-proxy/pawl/test/process"
)

const apiPort, grpcPort, metricsPort = 6444, 6445, 6446

// An image is one static program.
type image struct {
	file, entrypoint string
	user             int64
}

// A node runs pods on loopback.
type node struct {
	images map[string]image
	// kubernetes is where the Service of that name leads.
	kubernetes cluster.Endpoint
	// disks has the directory of each claim and emptyDir.
	disks map[string]string
	mu    sync.Mutex
	dir   string
}

func newNode(t *testing.T, kubernetes cluster.Endpoint) *node {
	t.Helper()
	n := &node{kubernetes: kubernetes, disks: map[string]string{}, dir: t.TempDir()}
	dockerfile := regexp.MustCompile(`(?s)\nUSER (\d+).*\nENTRYPOINT \["(.+)"\]`).FindSubmatch(need(os.ReadFile("../../Dockerfile"))(t))
	if dockerfile == nil {
		t.Fatal("the Dockerfile has no numeric USER, or no ENTRYPOINT")
	}
	pull := func(program string) string {
		file := filepath.Join(n.dir, filepath.Base(program))
		must(t, os.WriteFile(file, need(os.ReadFile(program))(t), 0o755))
		return file
	}
	n.images = map[string]image{
		"pawl:dev": {pull(need(pawltest.Binary(t.Context()))(t)), string(dockerfile[2]), need(strconv.ParseInt(string(dockerfile[1]), 10, 32))(t)},
		"kubectl":  {file: pull(need(cluster.Kubectl(t.Context()))(t)), entrypoint: "/kubectl"},
	}
	return n
}

// A pod has no network of its own, so pawl's ports are exchanged for free ones wherever the pod names them.
type pod struct {
	corev1.Pod
	*site
	addrs map[int32]string
	hosts string
}

// pods waits until the controllers have made count pods with a label.
func (s *site) pods(t *testing.T, namespace, selector string, count int) (pods []*pod) {
	t.Helper()
	var list *corev1.PodList
	eventually(t, func(ctx context.Context) (err error) {
		list, err = s.admin.CoreV1().Pods(namespace).List(ctx, metav1.ListOptions{LabelSelector: selector})
		if err == nil && len(list.Items) != count {
			err = fmt.Errorf("%s has %d pods with %s, want %d", namespace, len(list.Items), selector, count)
		}
		return err
	})
	for _, item := range list.Items {
		p := &pod{Pod: item, site: s, addrs: map[int32]string{}}
		for _, port := range []int32{apiPort, grpcPort, metricsPort} {
			p.addrs[port] = need(process.FreeAddr())(t)
		}
		pods = append(pods, p)
	}
	return pods
}

// route makes a Service's name lead to an endpoint.
func (p *pod) route(host string, to cluster.Endpoint) {
	p.hosts, p.addrs[apiPort] = "127.0.0.1 "+host+"\n", to.Addr()
}

// onLoopback exchanges the ports in an argument, a variable or a kubeconfig, and keeps listeners off other addresses.
func (p *pod) onLoopback(text string) string {
	for port, addr := range p.addrs {
		named, free := strconv.Itoa(int(port)), addr[strings.LastIndex(addr, ":")+1:]
		switch text {
		case named:
			return free
		case ":" + named:
			return addr
		}
		text = strings.NewReplacer("=:"+named, "="+addr, ":"+named, ":"+free).Replace(text)
	}
	return text
}

func (p *pod) environment(t *testing.T, c *corev1.Container) map[string]string {
	t.Helper()
	host, port, err := net.SplitHostPort(p.kubernetes.Addr())
	must(t, err)
	env := map[string]string{"KUBERNETES_SERVICE_HOST": host, "KUBERNETES_SERVICE_PORT": port}
	for _, v := range c.Env {
		switch from := v.ValueFrom; {
		case from == nil:
			env[v.Name] = p.onLoopback(v.Value)
		case from.FieldRef != nil:
			env[v.Name] = p.field(t, from.FieldRef.FieldPath)
		case from.ResourceFieldRef != nil && from.ResourceFieldRef.Resource == "limits.memory":
			env[v.Name] = strconv.FormatInt(c.Resources.Limits.Memory().Value(), 10)
		default:
			t.Fatalf("the node cannot set %s", v.Name)
		}
	}
	return env
}

func (p *pod) field(t *testing.T, path string) string {
	t.Helper()
	fields := map[string]string{"metadata.name": p.Name, "metadata.namespace": p.Namespace}
	for key, value := range p.Annotations {
		fields["metadata.annotations['"+key+"']"] = value
	}
	if fields[path] == "" {
		t.Fatalf("the pod has no %s", path)
	}
	return fields[path]
}

// start runs a container until the test ends. A container that has no arguments gets args.
func (p *pod) start(t *testing.T, spec *corev1.Container, args ...string) *container {
	t.Helper()
	image, ok := p.images[spec.Image]
	if !ok {
		t.Fatalf("there is no image %q", spec.Image)
	}
	root := need(os.MkdirTemp(p.dir, "root-"))(t)
	must(t, os.Chmod(root, 0o755))
	must(t, os.Link(image.file, filepath.Join(root, image.entrypoint)))
	writeFiles(t, root, map[string]string{"etc/hosts": p.hosts})
	p.mount(t, spec, root)

	var env, references []string
	variables := p.environment(t, spec)
	for _, name := range slices.Sorted(maps.Keys(variables)) {
		env, references = append(env, name+"="+variables[name]), append(references, "$("+name+")", variables[name])
	}
	for _, arg := range spec.Args {
		args = append(args, strings.NewReplacer(references...).Replace(p.onLoopback(arg)))
	}
	user := cmp.Or(spec.SecurityContext.RunAsUser, p.Spec.SecurityContext.RunAsUser, &image.user)
	c := &container{spec: spec, pod: p}
	c.run(t, root, int(*user), env, image.entrypoint, args)
	return c
}
