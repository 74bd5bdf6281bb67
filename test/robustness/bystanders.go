package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
	"google.golang.org/protobuf/encoding/protowire"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/uuid"

	"github.com/pawl-proxy/pawl/test/cluster"
	"github.com/pawl-proxy/pawl/test/process"
)

// These faults befall objects that the workload does not use, and that pawl must first have seen. The requests for them
// have twins, and no other check.

const (
	asideNamespace = "kube-public"
	asidePath      = "/api/v1/namespaces/" + asideNamespace + "/"
	// showPatience is enough for a pawl to restart.
	showPatience = 5 * time.Second
	asidePause   = 10 * time.Millisecond
	// massObjects is how many a mass deletion takes, and massWorkers how many at once.
	massObjects, massWorkers = 1000, 16
	// keyIDField is that of the EncryptedObject in which KMS v2 stores a Secret.
	keyIDField = 2
)

// stopKMS leaves one Secret that no apiserver can read.
func (r *run) stopKMS(ctx context.Context, s step) error {
	name := fmt.Sprint("secret-", serial.Add(1))
	secret := &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Name: name}}
	secrets := r.cluster.APIServers[s.target].Client(cluster.Admin).CoreV1().Secrets(asideNamespace)
	if _, err := secrets.Create(ctx, secret, metav1.CreateOptions{}); err != nil {
		return err
	}
	r.show(ctx, "secrets/"+name)
	r.cluster.KMS.Stop()
	err := r.rekey(ctx, name)
	r.keepReading(ctx, s.hold, func(int) string { return "secrets/" + name })
	if err := errors.Join(err, r.cluster.KMS.Start()); err != nil {
		return err
	}
	for _, server := range r.cluster.APIServers {
		reader := server.Client(cluster.Admin).CoreV1().Secrets(asideNamespace)
		err = errors.Join(err, process.Poll(ctx, func(ctx context.Context) error {
			_, err := reader.Get(ctx, name, metav1.GetOptions{})
			return err
		}))
	}
	return errors.Join(err, secrets.Delete(ctx, name, metav1.DeleteOptions{}), r.cluster.Heal(ctx))
}

// rekey stores a Secret under a key ID that no apiserver has met, so that each must ask the plugin. In protobuf, a
// field's last value is the one that counts.
func (r *run) rekey(ctx context.Context, name string) error {
	etcd, key := r.cluster.Etcd.Client, registry+"secrets/"+asideNamespace+"/"+name
	stored, err := etcd.Get(ctx, key)
	if err != nil {
		return err
	}
	for _, kv := range stored.Kvs {
		_, err = etcd.Put(ctx, key, string(protowire.AppendString(protowire.AppendTag(kv.Value, keyIDField, protowire.BytesType), name)))
	}
	return err
}

// freezeEvents stops the etcd that holds only Events, which fails every apiserver's /readyz.
func (r *run) freezeEvents(ctx context.Context, s step) error {
	name := fmt.Sprint("event-", serial.Add(1))
	event := &corev1.Event{ObjectMeta: metav1.ObjectMeta{Name: name}, InvolvedObject: corev1.ObjectReference{Namespace: asideNamespace}}
	events := r.cluster.APIServers[s.target].Client(cluster.Admin).CoreV1().Events(asideNamespace)
	if _, err := events.Create(ctx, event, metav1.CreateOptions{}); err != nil {
		return err
	}
	r.show(ctx, "events")
	r.cluster.SecondEtcd.Freeze()
	r.keepReading(ctx, s.hold, func(int) string { return "events" })
	r.cluster.SecondEtcd.Thaw()
	return r.cluster.Heal(ctx)
}

// deleteMany takes ConfigMaps from under pawl, and then asks it for them one by one.
func (r *run) deleteMany(ctx context.Context, s step) error {
	etcd, batch := r.cluster.Etcd.Client, serial.Add(1)
	nameOf := func(i int) string { return fmt.Sprintf("mass-%d-%d", batch, i%massObjects) }
	// Straight in etcd, which is many times faster.
	each := func(change func(key, name string) error) error {
		var group errgroup.Group
		group.SetLimit(massWorkers)
		for i := range massObjects {
			group.Go(func() error { return change(registry+"configmaps/"+asideNamespace+"/"+nameOf(i), nameOf(i)) })
		}
		return group.Wait()
	}
	createErr := each(func(key, name string) error {
		_, err := etcd.Put(ctx, key, fmt.Sprintf(
			`{"apiVersion":"v1","kind":"ConfigMap","metadata":{"namespace":%q,"name":%q,"uid":%q}}`, asideNamespace, name, uuid.NewUUID()))
		return err
	})
	r.show(ctx, "configmaps")
	deleteErr := each(func(key, _ string) error {
		_, err := etcd.Delete(ctx, key)
		return err
	})
	r.keepReading(ctx, s.hold, func(i int) string { return "configmaps/" + nameOf(i) })
	return errors.Join(createErr, deleteErr)
}

// show reads a path once through each replica. If that keeps failing, the twins tell of it.
func (r *run) show(ctx context.Context, path string) {
	r.atEachReplica(ctx, showPatience, func(ctx context.Context, c *client) {
		for !c.readAside(ctx, path) {
			if !sleep(ctx, errorPause) {
				return
			}
		}
	})
}

func (r *run) keepReading(ctx context.Context, hold time.Duration, path func(turn int) string) {
	r.atEachReplica(ctx, hold, func(ctx context.Context, c *client) {
		for turn := 0; sleep(ctx, asidePause); turn++ {
			c.readAside(ctx, path(turn))
		}
	})
}

func (r *run) atEachReplica(ctx context.Context, limit time.Duration, do func(context.Context, *client)) {
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	var running sync.WaitGroup
	for replica := range replicas {
		running.Go(func() {
			c := r.connect(rand.New(rand.NewPCG(r.options.seed, 3)), newAddress(), replica, cluster.Admin)
			defer c.close()
			do(ctx, c)
		})
	}
	running.Wait()
}

// readAside reports whether it got 200.
func (c *client) readAside(ctx context.Context, path string) bool {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, c.config.Host+asidePath+path, http.NoBody)
	if err != nil {
		return false
	}
	response, err := c.http.Do(request)
	if err != nil {
		return false
	}
	defer response.Body.Close()
	_, err = io.Copy(io.Discard, response.Body)
	return err == nil && response.StatusCode == http.StatusOK
}
