package statedir

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/asn1"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"k8s.io/client-go/rest"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
)

const gateway = "https://gateway.example"

func certificateFor(subject pkix.Name) []byte {
	public, private, _ := ed25519.GenerateKey(rand.Reader)
	template := &x509.Certificate{Subject: subject}
	return certificatePEM(must(x509.CreateCertificate(rand.Reader, template, template, public, private)))
}

func withTLS(config rest.TLSClientConfig) *rest.Config {
	return &rest.Config{Host: gateway, TLSClientConfig: config}
}

func withCAs(cas ...[]byte) *rest.Config {
	return withTLS(rest.TLSClientConfig{CAData: slices.Concat(cas...)})
}

func withUser(name string) *rest.Config {
	return withTLS(rest.TLSClientConfig{CertData: certificateFor(pkix.Name{CommonName: name})})
}

func withPlugin(args string) *rest.Config {
	return &rest.Config{Host: gateway, ExecProvider: &clientcmdapi.ExecConfig{Args: strings.Fields(args)}}
}

// withTeleportIdentity has another address in each certificate, as Teleport's may.
func withTeleportIdentity(cluster string) *rest.Config {
	return withTLS(rest.TLSClientConfig{CertData: certificateFor(pkix.Name{CommonName: "bot", StreetAddress: []string{"root"}, ExtraNames: []pkix.AttributeTypeAndValue{
		{Type: asn1.ObjectIdentifier{1, 3, 9999, 1, 3}, Value: cluster}, {Type: asn1.ObjectIdentifier{1, 3, 9999, 1, 9}, Value: rand.Text()},
	}})})
}

func answering(uid string) func() string { return func() string { return uid } }

func claim(config *rest.Config, uid string) string {
	choice := must(Claim(config, answering(uid)))
	return choice.Path
}

func TestEachClusterAtOneURLHasItsOwnDirectory(t *testing.T) {
	const tsh = "kube credentials --teleport-cluster=root --kube-cluster="
	oldCA, newCA := certificateFor(pkix.Name{}), certificateFor(pkix.Name{})
	// The first cluster's UID is "a". The second start finds uid: "a" again, another, or none.
	for name, c := range map[string]struct {
		first, second *rest.Config
		uid           string
		same          bool
	}{
		"another server name":                {withTLS(rest.TLSClientConfig{ServerName: "a"}), withTLS(rest.TLSClientConfig{ServerName: "b"}), "", false},
		"another CA":                         {withCAs(oldCA), withCAs(newCA), "", false},
		"tsh for another cluster":            {withPlugin(tsh + "a"), withPlugin(tsh + "b"), "", false},
		"another cluster as a second word":   {withPlugin("get-token --cluster-name a"), withPlugin("get-token --cluster-name b"), "", false},
		"an identity for another cluster":    {withTeleportIdentity("a"), withTeleportIdentity("b"), "", false},
		"a subject that leads elsewhere":     {withUser("a"), withUser("b"), "b", false},
		"arguments that lead elsewhere":      {withPlugin("token a"), withPlugin("token b"), "b", false},
		"another user":                       {withUser("a"), withUser("b"), "a", true},
		"another user who may not ask":       {withUser("a"), withUser("b"), "", true},
		"a CA that was replaced":             {withCAs(oldCA), withCAs(newCA), "a", true},
		"a wipe and a CA that was added":     {withCAs(oldCA), withCAs(newCA, oldCA), "b", true},
		"a wipe and a renewed certificate":   {withUser("a"), withUser("a"), "b", true},
		"a wipe and a renewed identity":      {withTeleportIdentity("a"), withTeleportIdentity("a"), "b", true},
		"a wipe and tsh for an identity":     {withTeleportIdentity("a"), withPlugin(tsh + "a --proxy=gateway"), "b", true},
		"a wipe and a new token":             {&rest.Config{Host: gateway, BearerToken: "1"}, &rest.Config{Host: gateway, BearerToken: "2"}, "b", true},
		"a wipe and a user for a lost token": {&rest.Config{Host: gateway, BearerToken: "1"}, withUser("admin"), "b", true},
	} {
		t.Setenv("XDG_STATE_HOME", t.TempDir())
		first, second := claim(c.first, "a"), claim(c.second, c.uid)
		if first != must(Default(gateway)) || first == second != c.same {
			t.Errorf("%s: got %s and %s", name, first, second)
		}
		for config, want := range map[*rest.Config]string{c.first: first, c.second: second} {
			if got := must(Choose(config, answering(""))).Path; got != want {
				t.Errorf("%s: with the cluster down a command finds %s, want %s", name, got, want)
			}
		}
	}
}

func TestAnotherUserIsLedToTheFenceAfterAWipe(t *testing.T) {
	t.Setenv("XDG_STATE_HOME", t.TempDir())
	first := claim(withUser("operator"), "before")
	again := must(Claim(withUser("operator"), answering("after")))
	again.Settle(t.Context(), slog.New(slog.DiscardHandler), answering("after"))
	if got := claim(withUser("admin"), "after"); got != first {
		t.Errorf("got %s, want %s", got, first)
	}
}

func TestAReleasedDirectoryGoesWholeToItsFirstUser(t *testing.T) {
	t.Setenv("XDG_STATE_HOME", t.TempDir())
	released := must(Default(gateway))
	if err := os.CopyFS(released, os.DirFS("testdata/format-1")); err != nil {
		t.Fatal(err)
	}
	d := must(Open(claim(withTeleportIdentity("a"), "a")))
	if d.Path() != released || !strings.Contains(must(d.OwnerToken()), "TESTONLY") || string(must(os.ReadFile(d.file(formatFile)))) != "1\n" {
		t.Errorf("got %s, want %s as it was", d.Path(), released)
	}
}

func TestClusterFormat1Opens(t *testing.T) {
	t.Setenv("XDG_STATE_HOME", t.TempDir())
	sample := must(Default(gateway)) + "-sample"
	if err := os.CopyFS(sample, os.DirFS("testdata/cluster-1")); err != nil {
		t.Fatal(err)
	}
	// The digests are part of the format: others would lose the ledger.
	tsh := withPlugin("kube credentials --kube-cluster=a --teleport-cluster=root")
	tsh.ServerName, tsh.CAFile = "kube.gateway.example", "testdata/format-1/ca.crt"
	for _, config := range []*rest.Config{tsh, withUser("admin")} {
		if got := must(Choose(config, answering(""))); got.Path != sample || got.current == nil {
			t.Errorf("got %+v, want a known route to %s", got, sample)
		}
	}
	for content, want := range map[string]string{`{"format": 2}`: "upgrade pawl", `{"format": 1, "rou`: "cluster.json is damaged"} {
		if err := WriteFile(filepath.Join(sample, clusterFile), []byte(content)); err != nil {
			t.Fatal(err)
		}
		if _, err := Claim(tsh, answering("")); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", content, err, want)
		}
	}
}
