package e2e

import (
	"crypto/tls"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"strings"
	"testing"

	"sigs.k8s.io/yaml"

	"github.com/pawl-proxy/pawl/test/cluster"
)

// Each kubeconfig must lead "pawl run" to the cluster, with its credential and in its namespace.
func TestKubeconfigsAsPeopleKeepThem(t *testing.T) {
	t.Parallel()
	c := sharedCluster(t)
	s := newSubject(t, c, 0)
	direct := c.APIServers[0].Endpoint
	config := func(server, user string) string {
		return fmt.Sprintf(`apiVersion: v1
kind: Config
current-context: work
contexts: [{name: work, context: {cluster: c, user: u, namespace: %s}}]
clusters: [{name: c, cluster: {certificate-authority: ca.crt, %s}}]
users: [{name: u, user: {%s}}]
`, s.namespace, server, user)
	}
	server, token := fmt.Sprintf("server: %q", direct.URL), "token: "+cluster.Admin.Token
	plain := config(server, token)
	asJSON, err := yaml.YAMLToJSON([]byte(plain))
	must(t, err)
	// The provider sends any JWT that has not expired, and only otherwise asks its issuer.
	account, err := c.ServiceAccount(t.Context(), s.namespace, "oidc")
	must(t, err)
	grant(t, c, account, configMapReader)
	oidc := fmt.Sprintf(`auth-provider: {name: oidc, config: {idp-issuer-url: %q, client-id: kubectl, id-token: %s}}`, direct.URL, account.Token)
	head, users, _ := strings.Cut(plain, "users:")

	for name, files := range map[string][]string{
		"CRLF and a byte order mark": {"\uFEFF" + strings.ReplaceAll(plain, "\n", "\r\n")},
		"JSON":                       {string(asJSON)},
		"several files":              {head, "current-context: other\nusers:" + users},
		"token file":                 {config(server, "tokenFile: token")},
		"client certificate":         {config(server, "client-certificate: me.crt, client-key: me.key")},
		"exec plugin":                {config(server, "exec: {apiVersion: client.authentication.k8s.io/v1, command: ./plugin, interactiveMode: Never}")},
		"oidc":                       {config(server, oidc)},
		"path prefix":                {config(fmt.Sprintf("server: %q", startGateway(t, c, "/k8s/clusters/a")+"/"), token)},
		"proxy-url and tls-server-name": {config(fmt.Sprintf(
			`server: "https://apiserver.invalid", tls-server-name: localhost, proxy-url: %q`, startTunnel(t, direct.Addr())), token)},
	} {
		t.Run(name, func(t *testing.T) {
			u := newCLIUser(t, direct)
			writeCredentials(t, c, u)
			u.kubeconfig = u.path("absent")
			for i, content := range files {
				path := u.path(fmt.Sprint("config-", i))
				must(t, os.WriteFile(path, []byte(content), 0o600))
				u.kubeconfig += string(os.PathListSeparator) + path
			}
			wantOutput(t, u.pawl(t, "run", "--", u.kubectl, "get", "configmap", "subject", "-o", "name"), 0, "configmap/subject")
		})
	}
}

// writeCredentials puts beside the kubeconfigs the files that they name by relative paths.
func writeCredentials(t *testing.T, c *cluster.Cluster, u cliUser) {
	t.Helper()
	_, _, err := c.CA.Client("me", "system:masters").Write(u.home, "me")
	must(t, err)
	credential, err := json.Marshal(map[string]any{
		"apiVersion": "client.authentication.k8s.io/v1", "kind": "ExecCredential", "status": map[string]string{"token": cluster.Admin.Token},
	})
	must(t, err)
	must(t, os.WriteFile(u.path("plugin"), fmt.Appendf(nil, "#!/bin/sh\necho '%s'\n", credential), 0o700))
	must(t, os.WriteFile(u.path("token"), []byte(cluster.Admin.Token+"\n"), 0o600))
	must(t, os.WriteFile(u.path("ca.crt"), c.CA.Cert, 0o600))
}

// startGateway serves the cluster beneath a path, as Rancher and the like do.
func startGateway(t *testing.T, c *cluster.Cluster, prefix string) string {
	t.Helper()
	upstream, err := url.Parse(c.APIServers[0].URL)
	must(t, err)
	forward := httputil.NewSingleHostReverseProxy(upstream)
	forward.Transport = c.APIServers[0].HTTPClient(cluster.Anonymous, cluster.HTTP1).Transport
	gateway := httptest.NewUnstartedServer(http.StripPrefix(prefix, forward))
	gateway.TLS = &tls.Config{Certificates: []tls.Certificate{c.CA.Server().TLS()}}
	gateway.StartTLS()
	t.Cleanup(gateway.Close)
	return gateway.URL + prefix
}

// startTunnel is an HTTP proxy that connects every client to one address, whichever it asks for.
func startTunnel(t *testing.T, to string) string {
	t.Helper()
	tunnel := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		upstream, err := net.Dial("tcp", to)
		if err != nil {
			http.Error(w, err.Error(), http.StatusBadGateway)
			return
		}
		defer upstream.Close()
		client, _, err := http.NewResponseController(w).Hijack()
		if err != nil {
			return
		}
		defer client.Close()
		_, _ = io.WriteString(client, "HTTP/1.1 200 OK\r\n\r\n")
		go func() { _, _ = io.Copy(client, upstream) }()
		_, _ = io.Copy(upstream, client)
	}))
	t.Cleanup(tunnel.Close)
	return tunnel.URL
}
