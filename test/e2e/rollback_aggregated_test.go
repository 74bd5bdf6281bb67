package e2e

import (
	"context"
	"errors"
	"fmt"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/cache"

	"github.com/pawl-proxy/pawl/test/aggregated"
	"github.com/pawl-proxy/pawl/test/cluster"
	"github.com/pawl-proxy/pawl/test/pawltest"
)

// gitops-promoter#2059: an aggregated apiserver restarts empty, and an operator cleans up after the widgets that are gone.
func TestRollbackOfAnAggregatedAPIFencesOnlyItsGroup(t *testing.T) {
	t.Parallel()
	c := cluster.New(t, cluster.Options{})
	direct := c.APIServers[0].Endpoint
	forgetful := aggregated.New(t, c, aggregated.Options{Group: "forgetful.example.com"})
	opaque := aggregated.New(t, c, aggregated.Options{Group: "opaque.example.com", Opaque: true})
	t.Run("it is never cached", func(t *testing.T) { wantUncached(t, c, forgetful) })
	pawls := map[string]*guarded{
		"with rights":        startGuarded(t, pawltest.Options{Upstreams: c.Endpoints()}),
		"without any rights": startGuarded(t, pawltest.Options{Upstreams: c.Endpoints(), As: cluster.User(1)}),
	}
	fooled, operators := startWidgetOperator(t, c, forgetful, direct), map[*guarded]widgetOperator{}
	for _, p := range pawls {
		operators[p] = startWidgetOperator(t, c, forgetful, p.From(1))
		shelfOf(p.Endpoint, opaque.Widgets, "Widget", operators[p].namespace).create(t, "lost")
	}

	must(t, errors.Join(forgetful.RestartEmpty(t.Context()), opaque.RestartEmpty(t.Context())))

	// A watch from a revision that storage has not reached is silent, so it takes a list to show this operator the loss.
	fooled.resync(t)
	fooled.awaitSecrets(t, 0)
	concurrently(t, pawls, func(t *testing.T, p *guarded) {
		o := operators[p]
		want503(t, p.Endpoint, rawRequest{path: "/apis/forgetful.example.com/v1/namespaces/" + o.namespace + "/widgets"}, "incident 1")
		incident := p.wantIncidents(t, 1)
		if incident.GetDomain() != forgetful.Widgets.Group {
			t.Errorf("the incident is in the domain %q", incident.GetDomain())
		}
		wantSame(t, "the losses", map[string]string{"a": "vanished", "b": "vanished"}, fatesIn(incident, o.namespace))
		o.resync(t)

		configMapShelf(p.Endpoint, o.namespace).create(t, "core")
		others := shelfOf(p.Endpoint, opaque.Widgets, "Widget", o.namespace)
		others.create(t, "new")
		if listed, err := others.contents(t.Context(), "0"); len(listed) != 1 {
			t.Errorf("the group with opaque revisions lists %v, %v", listed, err)
		}
		o.awaitSecrets(t, 2)
		// Its informer holds the lost widgets, whichever API it would act on.
		wantLocked(t, o.secrets.Delete(t.Context(), "a", metav1.DeleteOptions{}), "until the incident is acknowledged")

		// What is put back before the acknowledgement is never missed.
		storage := shelfOf(direct, forgetful.Widgets, "Widget", o.namespace)
		storage.create(t, "a")
		p.ack(t, incident, false)
		o.informer.awaitEqual(t, storage)
		wantLocked(t, o.secrets.Delete(t.Context(), "a", metav1.DeleteOptions{}), "may not write")
		awaitWrite(t, o.secrets, "a")
		o.resync(t)
		o.awaitSecrets(t, 1)
		adminWant(t, p.Pawl, "status", "widgets.opaque.example.com")
		p.wantIncidents(t, 1)
	})
}

// A widgetOperator keeps a Secret for each Widget, and deletes those whose Widget is gone.
type widgetOperator struct {
	namespace        string
	widgets, secrets shelf
	informer         *follower
}

func startWidgetOperator(t *testing.T, c *cluster.Cluster, server *aggregated.Server, at cluster.Endpoint) widgetOperator {
	o := widgetOperator{namespace: newNamespace(t, c)}
	o.widgets = shelfOf(at, server.Widgets, "Widget", o.namespace)
	o.secrets = shelfOf(at, corev1.SchemeGroupVersion.WithResource("secrets"), "Secret", o.namespace)
	o.widgets.create(t, "a", "b")
	o.secrets.create(t, "a", "b")
	o.informer = o.widgets.follow(t)
	_, err := o.informer.AddEventHandler(cache.ResourceEventHandlerFuncs{DeleteFunc: func(any) { o.resync(t) }})
	must(t, err)
	return o
}

// resync deletes the orphans, if it can tell which they are.
func (o widgetOperator) resync(t *testing.T) {
	widgets, widgetsErr := o.widgets.contents(t.Context(), "")
	secrets, secretsErr := o.secrets.contents(t.Context(), "")
	for name := range secrets {
		if widgets[name] == "" && errors.Join(widgetsErr, secretsErr) == nil {
			_ = o.secrets.Delete(t.Context(), name, metav1.DeleteOptions{}) // Another resync may have been first.
		}
	}
}

func (o widgetOperator) awaitSecrets(t *testing.T, want int) {
	t.Helper()
	eventually(t, func(ctx context.Context) error {
		secrets, err := o.secrets.contents(ctx, "")
		if err == nil && len(secrets) < want {
			t.Fatalf("the operator has left only the Secrets %v", secrets)
		} else if len(secrets) > want {
			return fmt.Errorf("the Secrets are %v", secrets)
		}
		return err
	})
}
