package e2e

import (
	"encoding/base64"
	"encoding/json"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/google/go-cmp/cmp"
	authenticationv1 "k8s.io/api/authentication/v1"

	"github.com/pawl-proxy/pawl/test/cluster"
	"github.com/pawl-proxy/pawl/test/pawltest"
	"github.com/pawl-proxy/pawl/test/process"
)

// clientCAFlag makes pawl accept the cluster's client certificates.
func clientCAFlag(t *testing.T, c *cluster.Cluster) string {
	t.Helper()
	file := filepath.Join(t.TempDir(), "client-ca.crt")
	must(t, os.WriteFile(file, c.CA.Cert, 0o600))
	return "--client-ca-file=" + file
}

// identityOf is the user and groups in a SelfSubjectReview.
func identityOf(t *testing.T, review []byte) []string {
	t.Helper()
	var decoded authenticationv1.SelfSubjectReview
	must(t, json.Unmarshal(review, &decoded))
	user := decoded.Status.UserInfo
	return append([]string{user.Username}, slices.Sorted(slices.Values(user.Groups))...)
}

// kube-oidc-proxy#71: a proxy changes who the caller is.
func TestKubectlWhoamiAsDirect(t *testing.T) {
	t.Parallel()
	c := sharedCluster(t)
	pawl := startPawl(t, c.Endpoints(), clientCAFlag(t, c))
	account, err := c.ServiceAccount(t.Context(), newNamespace(t, c), "operator")
	must(t, err)
	kubectl, err := cluster.Kubectl(t.Context())
	must(t, err)

	for name, test := range map[string]struct {
		as    cluster.Credential
		flags []string
		user  string
	}{
		"a service account token": {as: account, user: account.User},
		"a client certificate":    {as: c.CA.Client("certified", "first-group", "second-group"), user: "certified"},
		"--as":                    {as: cluster.Admin, flags: []string{"--as=another", "--as-group=its-group"}, user: "another"},
	} {
		t.Run(name, func(t *testing.T) {
			whoami := func(at cluster.Endpoint) []string {
				dir := t.TempDir()
				kubeconfig := filepath.Join(dir, "kubeconfig")
				must(t, at.WriteKubeconfig(kubeconfig, test.as))
				args := append([]string{"auth", "whoami", "-o=json", "--kubeconfig=" + kubeconfig, "--cache-dir=" + dir}, test.flags...)
				out, err := process.Command(t.Context(), kubectl, args...).CombinedOutput()
				if err != nil {
					t.Fatalf("kubectl: %v\n%s", err, out)
				}
				return identityOf(t, out)
			}
			want, got := whoami(c.APIServers[0].Endpoint), whoami(pawl.Endpoint)
			if !slices.Equal(got, want) || got[0] != test.user {
				t.Errorf("through pawl %q, directly %q, want both to be %s", got, want, test.user)
			}
		})
	}
}

// Each caller sends the same to pawl and to an apiserver, and must be the same user to both, or be refused by both.
func TestPawlGivesNoRights(t *testing.T) {
	t.Parallel()
	c := sharedCluster(t)
	direct := c.APIServers[0].Endpoint
	nobody, certified, deputy := newUser(t, c), c.CA.Client("certified-nobody", "a-group"), c.CA.Client("deputy")
	mayActAsOne := cluster.Rule("impersonate", "", "users")
	mayActAsOne.ResourceNames = []string{"principal"}
	grant(t, c, deputy, mayActAsOne)
	both := certified
	both.Token = cluster.Admin.Token

	callers := map[string]cluster.Credential{
		"no credential":                 cluster.Anonymous,
		"a wrong token":                 {Token: "wrong"},
		"a token":                       nobody,
		"a certificate":                 certified,
		"a certificate and a token":     both,
		"a certificate that may act as": deputy,
		"another CA's certificate":      cluster.NewCA("cluster").Client("forged", "system:masters"),
		"a serving certificate":         {KeyPair: c.CA.Server()},
	}
	adminProtocol := "base64url.bearer.authorization.k8s.io." + base64.RawURLEncoding.EncodeToString([]byte(cluster.Admin.Token))
	headers := map[string]http.Header{
		"no header":                nil,
		"acting as one user":       {"Impersonate-User": {"principal"}},
		"acting as the admin":      {"Impersonate-User": {cluster.Admin.User}},
		"acting as a group":        {"Impersonate-User": {"principal"}, "Impersonate-Group": {"system:masters"}},
		"acting as a group alone":  {"Impersonate-Group": {"system:masters"}},
		"acting with a UID":        {"Impersonate-User": {"principal"}, "Impersonate-Uid": {"0"}},
		"acting with an extra":     {"Impersonate-User": {"principal"}, "Impersonate-Extra-Scopes": {"all"}},
		"front proxy headers":      {"X-Remote-User": {cluster.Admin.User}, "X-Remote-Group": {"system:masters"}},
		"a WebSocket bearer":       {"Sec-Websocket-Protocol": {adminProtocol + ", other"}},
		"hop-by-hop impersonation": {"Connection": {"Impersonate-User, Impersonate-Group"}},
	}
	const reviews = "/apis/authentication.k8s.io/v1/selfsubjectreviews"
	const review = `{"apiVersion": "authentication.k8s.io/v1", "kind": "SelfSubjectReview"}`

	// A certificate outranks a token, so one that pawl left on its transport would make every caller an administrator.
	for name, own := range map[string]cluster.Credential{"a token": cluster.Admin, "a certificate": c.CA.Client("pawl", "system:masters")} {
		t.Run("pawl has "+name, func(t *testing.T) {
			pawl := pawltest.New(t, pawltest.Options{Upstreams: []cluster.Endpoint{direct}, As: own, Flags: []string{clientCAFlag(t, c)}})
			// An outcome is who the caller is, and whether it may read Secrets.
			outcome := func(client rawClient, header http.Header) []string {
				who := client.do(t, rawRequest{method: http.MethodPost, path: reviews, body: review, header: header})
				secrets := client.do(t, rawRequest{path: "/api/v1/namespaces/default/secrets?resourceVersion=0", header: header})
				result := []string{http.StatusText(who.code), http.StatusText(secrets.code)}
				if who.code == http.StatusCreated {
					result = append(result, identityOf(t, who.body)...)
				}
				return result
			}
			owner := connect(t, pawl.Endpoint, pawl.Owner)
			if diff := cmp.Diff(outcome(connect(t, direct, own), nil), outcome(owner, nil)); diff != "" {
				t.Errorf("the owner token is not pawl's own credential (-direct +pawl):\n%s", diff)
			}
			for caller, as := range callers {
				// HTTP/2 has no Connection header.
				want, got := connectBy(t, cluster.HTTP1, direct, as), connectBy(t, cluster.HTTP1, pawl.Endpoint, as)
				for sent, header := range headers {
					if diff := cmp.Diff(outcome(want, header), outcome(got, header)); diff != "" {
						t.Errorf("%s, %s (-direct +pawl):\n%s", caller, sent, diff)
					}
				}
			}
		})
	}
}

func TestPawlFollowsNoRedirect(t *testing.T) {
	t.Parallel()
	c := sharedCluster(t)
	const elsewhere = "/elsewhere"
	var followed atomic.Bool
	redirecting := c.Intercept(c.APIServers[0].Endpoint, func(w http.ResponseWriter, r *http.Request, forward http.Handler) {
		switch {
		case r.URL.Path == elsewhere:
			followed.Store(true)
		case strings.Contains(r.URL.Path, "/namespaces/moved/"):
			http.Redirect(w, r, elsewhere, http.StatusTemporaryRedirect)
		default:
			forward.ServeHTTP(w, r)
		}
	})
	pawl := startPawl(t, []cluster.Endpoint{redirecting.Endpoint})
	owner, moved := connect(t, pawl.Endpoint, pawl.Owner), configMapsIn("moved")
	for _, request := range []rawRequest{{path: moved}, {path: moved + "/one"}, {path: moved + "?watch=true&resourceVersion=1"}, post(moved, "{}")} {
		if answer := owner.do(t, request); answer.code != http.StatusTemporaryRedirect || answer.header.Get("Location") != elsewhere {
			t.Errorf("%s %s got %s, want the redirect itself", request.method, request.path, answer)
		}
	}
	if followed.Load() {
		t.Error("pawl followed a redirect")
	}
}
