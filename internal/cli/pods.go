package cli

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"slices"
	"strconv"

	"github.com/spf13/cobra"
	"google.golang.org/grpc"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/portforward"
	"k8s.io/client-go/transport/spdy"
	"k8s.io/streaming/pkg/httpstream"
)

const (
	// defaultSelector matches the chart's replicas and pods with the sidecar.
	defaultSelector = "pawl"
	// grpcPortName is not plain "grpc", which a sidecar's operator may use itself.
	grpcPortName    = "pawl-grpc"
	defaultGRPCPort = 6445
)

// podFlags choose pawls that run in the cluster.
type podFlags struct {
	namespace, selector string
}

func (f *podFlags) addFlags(cmd *cobra.Command) {
	cmd.Flags().StringVarP(&f.namespace, "namespace", "n", "", "ask the pods in this `namespace`, through port-forwarding (default with -l: the context's)")
	cmd.Flags().StringVarP(&f.selector, "selector", "l", "", "ask the pods with these `labels` (default with -n: "+defaultSelector+")")
}

func (f *remoteFlags) connectToPods(ctx context.Context) (ts targets, err error) {
	config, err := f.state.cluster.restConfig()
	if err != nil {
		return nil, err
	}
	client, err := corev1client.NewForConfig(config)
	if err != nil {
		return nil, err
	}
	token := f.token
	if token == "" {
		if token, err = bearerToken(ctx, config); err != nil {
			return nil, err
		}
	}
	pods, err := f.listPods(ctx, client)
	if err != nil {
		return nil, err
	}
	for _, pod := range pods {
		port := strconv.Itoa(grpcPort(pod.Spec))
		endpoint := client.RESTClient().Post().Namespace(pod.Namespace).Resource("pods").Name(pod.Name).SubResource("portforward").URL()
		// The tunnel is inside TLS, and ends on the pod's loopback.
		t, err := route{address: net.JoinHostPort("localhost", port), token: token}.dial(f.timeout,
			grpc.WithContextDialer(func(context.Context, string) (net.Conn, error) { return forwardPort(config, endpoint, port) }))
		if err != nil {
			ts.close()
			return nil, err
		}
		t.name = pod.Name
		ts = append(ts, t)
	}
	return ts, nil
}

// listPods keeps pending pods that have a node: a native sidecar runs while its pod is pending.
func (f *remoteFlags) listPods(ctx context.Context, client corev1client.PodsGetter) (pods []corev1.Pod, err error) {
	namespace, selector := f.pods.namespace, cmp.Or(f.pods.selector, defaultSelector)
	if namespace == "" {
		if namespace, err = f.state.cluster.namespace(); err != nil {
			return nil, err
		}
	}
	ctx, cancel := context.WithTimeout(ctx, f.timeout)
	defer cancel()
	list, err := client.Pods(namespace).List(ctx, metav1.ListOptions{LabelSelector: selector})
	if err != nil {
		return nil, fmt.Errorf("cannot list pawl's pods: %w; check -n and -l, and use a kubeconfig that does not go through pawl", err)
	}
	pods = slices.DeleteFunc(list.Items, func(pod corev1.Pod) bool {
		return pod.Spec.NodeName == "" || pod.Status.Phase == corev1.PodSucceeded || pod.Status.Phase == corev1.PodFailed
	})
	if len(pods) == 0 {
		return nil, fmt.Errorf("no pod with %s is running in namespace %s; check -n and -l", selector, namespace)
	}
	return pods, nil
}

func grpcPort(pod corev1.PodSpec) int {
	for _, container := range slices.Concat(pod.InitContainers, pod.Containers) {
		for _, port := range container.Ports {
			if port.Name == grpcPortName {
				return int(port.ContainerPort)
			}
		}
	}
	return defaultGRPCPort
}

// forwardPort connects to a port of a pod without opening one on this machine. Closing the result ends the tunnel.
func forwardPort(config *rest.Config, endpoint *url.URL, port string) (net.Conn, error) {
	tunnel, err := dialTunnel(config, endpoint)
	if err != nil {
		return nil, err
	}
	var stream httpstream.Stream
	// A kubelet waits for both streams.
	for _, streamType := range []string{corev1.StreamTypeError, corev1.StreamTypeData} {
		headers := http.Header{}
		headers.Set(corev1.StreamType, streamType)
		headers.Set(corev1.PortHeader, port)
		headers.Set(corev1.PortForwardRequestIDHeader, "0")
		if stream, err = tunnel.CreateStream(headers); err != nil {
			_ = tunnel.Close()
			return nil, err
		}
	}
	// A stream has no deadlines, which gRPC needs and a pipe has. gRPC reports a copy that breaks.
	near, far := net.Pipe()
	go func() {
		defer tunnel.Close()
		_, _ = io.Copy(stream, far)
	}()
	go func() {
		defer far.Close()
		_, _ = io.Copy(far, stream)
	}()
	return near, nil
}

// dialTunnel tries WebSocket and then SPDY, as kubectl does.
func dialTunnel(config *rest.Config, endpoint *url.URL) (httpstream.Connection, error) {
	webSocket, err := portforward.NewSPDYOverWebsocketDialerForStreaming(endpoint, config)
	if err != nil {
		return nil, err
	}
	transport, upgrader, err := spdy.RoundTripperFor(config)
	if err != nil {
		return nil, err
	}
	plain := spdy.NewDialerForStreaming(upgrader, &http.Client{Transport: transport}, http.MethodPost, endpoint)
	tunnel, _, err := portforward.NewFallbackDialerForStreaming(webSocket, plain, func(error) bool { return true }).
		Dial(portforward.PortForwardProtocolV1Name)
	return tunnel, err
}
