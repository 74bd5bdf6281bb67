package main

import (
	"context"
	"crypto/tls"
	"errors"
	"io"
	"log"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"time"

	"golang.org/x/sync/errgroup"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/pawl-proxy/pawl/test/cluster"
	"github.com/pawl-proxy/pawl/test/robustness/history"
)

const (
	// pollInterval is how often a kine learns of the others' writes, and lateBy allows for a poll that is slow.
	pollInterval = time.Second
	lateBy       = 2 * pollInterval
)

// A plane is a control plane that several runs may use, one after another.
type plane struct {
	*cluster.Cluster
	// pawlGrant names the role that pawlUser has now.
	pawlGrant string
}

func startPlane(ctx context.Context) (*plane, error) {
	if err := checkAddresses(); err != nil {
		return nil, err
	}
	c, err := cluster.Start(ctx, cluster.Options{
		APIServers: apiservers, Etcd: cluster.EtcdOptions{Members: etcdMembers}, KMS: true, Apart: []schema.GroupResource{cluster.Events},
	})
	if err != nil {
		return nil, err
	}
	p := &plane{Cluster: c}
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error {
		_, err := c.InstallCRD(ctx, cluster.CRD(widgets.group, widgets.kind))
		return err
	})
	group.Go(func() error { return errors.Join(p.grantPawl(ctx), p.setToken(pawlUser.Token)) })
	for n := range users + reconcilers {
		group.Go(func() error {
			_, err := c.Grant(ctx, cluster.User(n), namespace, cluster.Rule("*", "*", configMaps.name, widgets.name))
			return err
		})
	}
	if err := group.Wait(); err != nil {
		return nil, errors.Join(err, c.Close())
	}
	return p, nil
}

// lateLists makes the control plane act as if each apiserver had a kine of its own, on one database.
func (r *run) lateLists(ctx context.Context, s step) error {
	late := history.Lateness{Began: r.recorder.now(), By: lateBy}
	for _, server := range r.cluster.APIServers {
		server.Relay.Trail(pollInterval)
	}
	sleep(ctx, s.hold)
	err := r.cluster.Heal(ctx)
	late.Ended = r.recorder.now()
	r.recorder.record(func(h *history.History) { h.Late = append(h.Late, late) })
	return err
}

// gateway makes the balancer's address lead to a proxy that speaks only HTTP/1.1, for pawl and for twins alike.
func (r *run) gateway(ctx context.Context, s step) error {
	server, quiet := r.cluster.APIServers[s.target], log.New(io.Discard, "", 0)
	target, err := url.Parse(server.URL)
	if err != nil {
		return err
	}
	forward := httputil.NewSingleHostReverseProxy(target)
	forward.Transport, forward.FlushInterval, forward.ErrorLog = server.HTTPClient(cluster.Anonymous, cluster.HTTP2).Transport, -1, quiet
	gateway := httptest.NewUnstartedServer(forward)
	gateway.TLS, gateway.Config.ErrorLog = &tls.Config{Certificates: []tls.Certificate{r.cluster.CA.Server().TLS()}}, quiet
	gateway.StartTLS()
	defer gateway.Config.Close() // The server's own Close would wait for watches.

	r.back.Pin(cluster.Endpoint{URL: gateway.URL})
	r.cutUpstreams()
	sleep(ctx, s.hold)
	r.back.Pin()
	r.cutUpstreams()
	return ctx.Err()
}
