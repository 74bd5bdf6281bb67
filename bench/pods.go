package main

import (
	"context"
	"crypto/rand"
	_ "embed"
	"fmt"
	"slices"
	"strconv"
	"sync/atomic"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/uuid"
	"sigs.k8s.io/yaml"

	"github.com/pawl-proxy/pawl/internal/wire"
	"github.com/pawl-proxy/pawl/test/process"
)

const (
	podsPerNode  = 50
	podsPerLabel = 100
	podsPerTxn   = 100
)

//go:embed pod.yaml
var modelYAML []byte

func podName(i int) string { return fmt.Sprintf("app-%d-%05d", i/podsPerLabel, i) }

// addPods adds the pods numbered from one up to another. The apiserver fills in one model. Its
// copies go straight into etcd, since creating 50,000 would take longer than the whole benchmark.
func (r *rig) addPods(ctx context.Context, from, to int) error {
	progress("adding %d pods", to-from)
	model := &corev1.Pod{}
	if err := yaml.UnmarshalStrict(modelYAML, model); err != nil {
		return err
	}
	model, err := r.admin.Pods(metav1.NamespaceDefault).Create(ctx, model, metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}})
	if err != nil {
		return err
	}
	format := wire.Format{Encoding: wire.Protobuf, Item: wire.Type{APIVersion: "v1", Kind: "Pod"}}
	var puts []clientv3.Op
	for i := from; i < to; i++ {
		pod := copyOf(model, i, from, to)
		item, err := pod.Marshal()
		if err != nil {
			return err
		}
		puts = append(puts, clientv3.OpPut("/registry/pods/default/"+pod.Name, string(format.AppendObject(nil, item))))
	}
	var revision int64
	for batch := range slices.Chunk(puts, podsPerTxn) {
		response, err := r.cluster.Etcd.Client.Txn(ctx).Then(batch...).Commit()
		if err != nil {
			return err
		}
		revision = response.Header.Revision
	}
	return process.Poll(ctx, func(ctx context.Context) error {
		_, err := r.admin.Pods(metav1.NamespaceDefault).Get(ctx, podName(to-1), metav1.GetOptions{ResourceVersion: strconv.FormatInt(revision, 10)})
		return err
	})
}

// copyOf varies what differs between real pods. New pods get new nodes, so a node's list never grows.
func copyOf(model *corev1.Pod, i, from, to int) *corev1.Pod {
	pod, app := model.DeepCopy(), fmt.Sprint("app-", i/podsPerLabel)
	pod.Name, pod.UID, pod.ResourceVersion = podName(i), uuid.NewUUID(), ""
	pod.Labels["app"], pod.Labels["pod-template-hash"] = app, fmt.Sprintf("%x", 7919*(i/podsPerLabel+1)<<16)
	pod.OwnerReferences[0].Name, pod.OwnerReferences[0].UID = app, types.UID(fmt.Sprintf("%036d", i/podsPerLabel))
	pod.Spec.NodeName = fmt.Sprint("node-", from/podsPerNode+i%((to-from)/podsPerNode))
	pod.Status.Phase, pod.Status.PodIP = corev1.PodRunning, fmt.Sprintf("10.%d.%d.%d", i>>16, i>>8&255, i&255)
	pod.Status.ContainerStatuses = []corev1.ContainerStatus{{
		Name: "server", Image: pod.Spec.Containers[0].Image, Ready: true, ContainerID: "containerd://" + rand.Text() + rand.Text(),
	}}
	return pod
}

// touchPod makes the nth write to the pods, spread over all of them. It returns the new revision.
func (r *rig) touchPod(ctx context.Context, n int) (string, error) {
	pod, err := r.admin.Pods(metav1.NamespaceDefault).Patch(ctx, podName(n*7919%r.pods), types.MergePatchType, touch(), metav1.PatchOptions{})
	return pod.ResourceVersion, err
}

// touchOther writes to another resource than pods.
func (r *rig) touchOther(ctx context.Context, _ int) (string, error) {
	namespace, err := r.admin.Namespaces().Patch(ctx, metav1.NamespacePublic, types.MergePatchType, touch(), metav1.PatchOptions{})
	return namespace.ResourceVersion, err
}

func touch() []byte {
	return fmt.Appendf(nil, `{"metadata": {"annotations": {"touched": "%d"}}}`, time.Now().UnixNano())
}

// keepWriting writes at a rate until stop is called, which returns the rate that it reached.
func (r *rig) keepWriting(ctx context.Context, perSecond int, write func(context.Context, int) (string, error)) (stop func() (float64, error)) {
	var writers errgroup.Group
	var next, done atomic.Int64
	begun := time.Now()
	pacing, cancel := context.WithCancel(ctx)
	// There are enough writers to keep the rate up when each write is slow.
	for range perSecond/2 + 1 {
		writers.Go(func() error {
			for {
				n := next.Add(1)
				select {
				case <-pacing.Done():
				case <-time.After(time.Until(begun.Add(time.Duration(n) * time.Second / time.Duration(perSecond)))):
				}
				if pacing.Err() != nil {
					return nil
				}
				if _, err := write(ctx, int(n)); err != nil {
					return err
				}
				done.Add(1)
			}
		})
	}
	return func() (float64, error) {
		cancel()
		rate := float64(done.Load()) / time.Since(begun).Seconds()
		return rate, writers.Wait()
	}
}
