package e2e

import (
	"context"
	"crypto/tls"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"github.com/pawl-proxy/pawl/test/cluster"
	"github.com/pawl-proxy/pawl/test/pawltest"
)

// startTwoClusterGateway serves the second cluster to whoever says "b" in a server name, a certificate or a token.
func startTwoClusterGateway(t *testing.T, ca *cluster.CA, a, b cluster.Endpoint) string {
	t.Helper()
	proxyTo := func(to cluster.Endpoint) http.Handler {
		target, err := url.Parse(to.URL)
		must(t, err)
		return &httputil.ReverseProxy{Transport: connect(t, to, cluster.Admin).client.Transport, Rewrite: func(r *httputil.ProxyRequest) {
			r.SetURL(target)
			r.Out.Header.Del("Authorization")
		}, ErrorHandler: func(w http.ResponseWriter, _ *http.Request, _ error) { w.WriteHeader(http.StatusBadGateway) }}
	}
	toA, toB := proxyTo(a), proxyTo(b)
	gateway := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if certificates := r.TLS.PeerCertificates; r.TLS.ServerName == "b" || r.Header.Get("Authorization") == "Bearer b" ||
			len(certificates) > 0 && certificates[0].Subject.CommonName == "b" {
			toB.ServeHTTP(w, r)
		} else {
			toA.ServeHTTP(w, r)
		}
	}))
	gateway.EnableHTTP2 = true
	gateway.TLS = &tls.Config{Certificates: []tls.Certificate{ca.Server("a", "b").TLS()}, ClientAuth: tls.RequestClientCert}
	gateway.StartTLS()
	t.Cleanup(gateway.Close)
	return gateway.URL
}

func TestHarmlessClustersAtOneURLHaveALedgerEach(t *testing.T) {
	t.Parallel()
	a, ca := cluster.New(t, cluster.Options{}), cluster.NewCA("gateway")
	gateway := startTwoClusterGateway(t, ca, a.APIServers[0].Endpoint, sharedCluster(t).APIServers[0].Endpoint)
	kubectl, err := cluster.Kubectl(t.Context())
	must(t, err)
	tsh := filepath.Join(t.TempDir(), "tsh")
	must(t, os.WriteFile(tsh, []byte(`#!/bin/sh
echo '{"apiVersion": "client.authentication.k8s.io/v1beta1", "kind": "ExecCredential", "status": {"token": "'${3#*=}'"}}'`), 0o700))

	// Each call makes a new credential.
	ways := map[string]func(string, *clientcmdapi.Cluster, *clientcmdapi.AuthInfo){
		"server name": func(name string, c *clientcmdapi.Cluster, u *clientcmdapi.AuthInfo) {
			c.TLSServerName, u.Token = name, t.TempDir()
		},
		"certificate": func(name string, _ *clientcmdapi.Cluster, u *clientcmdapi.AuthInfo) {
			pair := ca.Client(name)
			u.ClientCertificateData, u.ClientKeyData = pair.Cert, pair.Key
		},
		"plugin": func(name string, _ *clientcmdapi.Cluster, u *clientcmdapi.AuthInfo) {
			u.Exec = &clientcmdapi.ExecConfig{
				APIVersion: "client.authentication.k8s.io/v1beta1", Command: tsh, Args: []string{"kube", "credentials", "--kube-cluster=" + name},
			}
		},
	}
	homes := t.TempDir()
	pawl := func(way, name string, args ...string) pawltest.Result {
		config := cluster.Endpoint{URL: gateway, CA: ca.Cert}.Kubeconfig(cluster.Anonymous)
		ways[way](name, config.Clusters["test"], config.AuthInfos["test"])
		file := filepath.Join(t.TempDir(), "config")
		must(t, clientcmd.WriteToFile(config, file))
		result, err := pawltest.Run(t.Context(), []string{"XDG_STATE_HOME=" + filepath.Join(homes, way), "KUBECONFIG=" + file}, args...)
		must(t, err)
		return result
	}
	read := []string{"run", "--drain-period=10ms", "--", kubectl, "get", "--request-timeout=3s", "--raw=/api/v1/namespaces"}
	for way := range ways {
		for _, name := range []string{"a", "b", "a"} {
			if result := pawl(way, name, read...); result.ExitCode != 0 {
				t.Fatalf("cluster %s by its %s: %s", name, way, result.Stderr)
			}
		}
	}

	must(t, a.Etcd.Wipe(t.Context()))
	must(t, a.RestartAPIServers(t.Context()))
	for way := range ways {
		eventually(t, func(context.Context) error {
			if result := pawl(way, "a", read...); result.ExitCode == 0 {
				t.Fatalf("by its %s, the wiped cluster was served", way)
			}
			return lacking(pawl(way, "a", "incidents", "list").Stdout, "core")
		})
		if result, listed := pawl(way, "b", read...), pawl(way, "b", "incidents", "list"); result.ExitCode != 0 || strings.Contains(listed.Stdout, "core") {
			t.Errorf("by its %s, the other cluster got %s%s", way, result.Stderr, listed.Stdout)
		}
	}
}

func TestHarmlessALedgerInTheGuardedEtcdIsRefused(t *testing.T) {
	t.Parallel()
	c := sharedCluster(t)
	own := c.Etcd.URLs()[0]
	ledger := "--ledger=" + strings.Replace(own, "http", "etcd", 1)
	for evidence, flags := range map[string][]string{
		"namespace kube-system":  {ledger},
		"is in --etcd-endpoints": {ledger, "--etcd-endpoints=" + own},
	} {
		p, err := pawltest.Start(t.Context(), pawltest.Options{Upstreams: c.Endpoints(), Flags: flags})
		if err == nil {
			must(t, p.Close())
			t.Fatalf("pawl started with %s", flags)
		}
		must(t, lacking(err.Error(), "the cluster's own etcd", evidence))
	}
	innocent, err := cluster.StartEtcd(t.Context(), t.TempDir(), cluster.EtcdOptions{})
	must(t, err)
	t.Cleanup(innocent.Close)
	startPawl(t, c.Endpoints(), "--ledger="+strings.Replace(innocent.URLs()[0], "http", "etcd", 1), "--etcd-endpoints="+own)
}
