package apiclient_test

import (
	"context"
	"errors"
	"log/slog"
	"net/http"
	"net/url"
	"slices"
	"sync"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/pawl-proxy/pawl/internal/apiclient"
	"github.com/pawl-proxy/pawl/internal/identity"
	"github.com/pawl-proxy/pawl/internal/upstream"
	"github.com/pawl-proxy/pawl/internal/wire"
	"github.com/pawl-proxy/pawl/test/cluster"
	"github.com/pawl-proxy/pawl/test/process"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func connect(t *testing.T, server *cluster.APIServer, as cluster.Credential) apiclient.Client {
	config := server.Config(as)
	pool := must(upstream.New(upstream.Options{Cluster: config, URLs: []string{config.Host}, Log: slog.New(slog.DiscardHandler)}))
	var running sync.WaitGroup
	running.Go(func() { pool.Run(t.Context()) })
	t.Cleanup(running.Wait)
	return apiclient.Client{Pool: pool, Credential: identity.Own()}
}

func configMap(name string) upstream.Scope {
	return upstream.Scope{Resource: corev1.SchemeGroupVersion.WithResource("configmaps"), Namespace: "kube-public", Name: name}
}

func TestClient(t *testing.T) {
	server := cluster.New(t, cluster.Options{APIServers: 1}).APIServers[0]
	if err := server.Restart(t.Context()); err != nil { // Now it lacks the history of the first revisions.
		t.Fatal(err)
	}
	create := func(name string) *corev1.ConfigMap {
		return must(server.Client(cluster.Admin).CoreV1().ConfigMaps("kube-public").Create(t.Context(),
			&corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: name}}, metav1.CreateOptions{}))
	}
	client, first := connect(t, server, cluster.Admin), create("a")
	create("b")

	t.Run("reads an object's metadata", func(t *testing.T) { readsMetadata(t, client, first) })
	t.Run("tells what is absent from what is unserved", func(t *testing.T) { tellsWhatIsMissing(t, client) })
	t.Run("streams lists and watches", func(t *testing.T) { streams(t, client, first) })
	t.Run("keeps to a link, once that is vetted", func(t *testing.T) { keepsToALink(t, client) })
	t.Run("explains a refusal in either encoding", func(t *testing.T) {
		stranger := connect(t, server, cluster.User(1))
		for _, accept := range []string{apiclient.Whole, runtime.ContentTypeProtobuf} {
			_, err := stranger.Send(t.Context(), stranger.Request(configMap("").URL(url.Values{}), accept))
			answer, _ := errors.AsType[*apiclient.Error](err)
			if !errors.Is(err, apiclient.ErrRefused) || answer.Status.Reason != metav1.StatusReasonForbidden || answer.Link == nil {
				t.Errorf("%s: %v", accept, err)
			}
		}
	})
}

func readsMetadata(t *testing.T, client apiclient.Client, want *corev1.ConfigMap) {
	for _, read := range []func(context.Context, upstream.Scope, apiclient.Source) (apiclient.Answer, error){client.Get, client.List} {
		for _, from := range []apiclient.Source{apiclient.Quorum, apiclient.WatchCache} {
			var got apiclient.Answer
			err := process.Poll(t.Context(), func(ctx context.Context) (err error) {
				if got, err = read(ctx, configMap(want.Name), from); err == nil && got.UID == "" && from == apiclient.WatchCache {
					return errors.New("the watch cache does not have it yet")
				}
				return err
			})
			if err != nil || got.UID != string(want.UID) || got.Revision.String() != want.ResourceVersion || got.Link == nil {
				t.Errorf("got %+v, %v", got, err)
			}
		}
	}
}

func tellsWhatIsMissing(t *testing.T, client apiclient.Client) {
	unserved := configMap("a")
	unserved.Resource.Group = "example.com"
	if got := must(client.Get(t.Context(), configMap("absent"), apiclient.Quorum)); got.UID != "" || got.Unserved {
		t.Errorf("an absent object: %+v", got)
	}
	if got := must(client.List(t.Context(), configMap("absent"), apiclient.Quorum)); got.UID != "" || got.Listed == 0 {
		t.Errorf("a list of an absent object: %+v", got)
	}
	if got := must(client.Get(t.Context(), unserved, apiclient.Quorum)); !got.Unserved {
		t.Errorf("an unserved resource: %+v", got)
	}
	if _, err := client.List(t.Context(), unserved, apiclient.Quorum); !errors.Is(err, apiclient.ErrUnserved) || apiclient.CodeOf(err) != http.StatusNotFound {
		t.Errorf("a list of an unserved resource: %v", err)
	}
}

func streams(t *testing.T, client apiclient.Client, first *corev1.ConfigMap) {
	for _, accept := range []string{apiclient.Whole, runtime.ContentTypeProtobuf} {
		open := func(query url.Values) *upstream.Response {
			response := must(client.Send(t.Context(), client.Request(configMap("").URL(query), accept)))
			t.Cleanup(func() { response.Body.Close() })
			return response
		}
		var names []string
		list := must(apiclient.EachItem(open(url.Values{}), func(item wire.Item) error {
			names = append(names, item.Name)
			return nil
		}))
		if !slices.Equal(names, []string{"a", "b"}) || list.Head().ResourceVersion == "" {
			t.Errorf("%s: listed %v with %+v", accept, names, list.Head())
		}
		event, err := apiclient.EventsOf(open(url.Values{"watch": {"1"}, "resourceVersion": {first.ResourceVersion}})).Next()
		if err != nil || event.Meta.Name != "b" {
			t.Errorf("%s: the next event is %+v, %v", accept, event.Meta, err)
		}
		if _, err := apiclient.EventsOf(open(url.Values{"watch": {"1"}, "resourceVersion": {"1"}})).Next(); !apiclient.Expired(err) {
			t.Errorf("%s: a watch from before the apiserver's start got %v", accept, err)
		}
	}
}

func keepsToALink(t *testing.T, client apiclient.Client) {
	client.Link = must(client.Get(t.Context(), configMap("a"), apiclient.Quorum)).Link
	client.Link.Retire() // The pool would no longer choose it.
	if got := must(client.Get(t.Context(), configMap("a"), apiclient.Quorum)); got.Link != client.Link {
		t.Error("the read went over another link")
	}
	refusal := errors.New("poisoned")
	client.Vet = func(context.Context, *upstream.Link) error { return refusal }
	if _, err := client.Get(t.Context(), configMap("a"), apiclient.Quorum); !errors.Is(err, refusal) {
		t.Errorf("a read over a refused link got %v", err)
	}
}
