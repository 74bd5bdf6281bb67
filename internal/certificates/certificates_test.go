package certificates

import (
	"bytes"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes/fake"
	"k8s.io/client-go/util/cert"
)

const host = "pawl.pawl-system.svc"

var name = types.NamespacedName{Namespace: "pawl-system", Name: "pawl-tls"}

func clientWith(data map[string][]byte) *fake.Clientset {
	return fake.NewClientset(&corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: name.Namespace, Name: name.Name}, Data: data})
}

func TestIssueKeepsWhatItIssued(t *testing.T) {
	client := clientWith(nil).CoreV1()
	var cas [2][]byte
	for i := range cas {
		err := Issue(t.Context(), client, name, []string{host, "pawl"})
		if err == nil {
			cas[i], err = Trust(t.Context(), client, name, "pawl")
		}
		if err != nil {
			t.Fatal(err)
		}
	}
	if !bytes.Equal(cas[0], cas[1]) {
		t.Error("the second run replaced the CA")
	}
}

func TestTrust(t *testing.T) {
	chain, key, err := cert.GenerateSelfSignedCertKey(host, nil, nil)
	if err != nil {
		t.Fatal(err)
	}
	otherChain, otherKey, err := cert.GenerateSelfSignedCertKey("other", nil, nil)
	if err != nil {
		t.Fatal(err)
	}
	for about, c := range map[string]struct {
		chain, key, ca []byte
		wantErr        string
	}{
		"no ca.crt":           {chain: chain, key: key},
		"a key beside the CA": {chain: chain, key: key, ca: append(bytes.Clone(chain), key...)},
		"an empty Secret":     {wantErr: "does not contain any valid"},
		"another name":        {chain: otherChain, key: otherKey, wantErr: "not " + host},
		"another key":         {chain: chain, key: otherKey, wantErr: "does not match"},
		"another CA":          {chain: chain, key: key, ca: otherChain, wantErr: "unknown authority"},
	} {
		t.Run(about, func(t *testing.T) {
			client := clientWith(map[string][]byte{"tls.crt": c.chain, "tls.key": c.key, "ca.crt": c.ca})
			ca, err := Trust(t.Context(), client.CoreV1(), name, host)
			switch {
			case c.wantErr != "" && (err == nil || !strings.Contains(err.Error(), c.wantErr)):
				t.Errorf("got the error %v, want %q", err, c.wantErr)
			case c.wantErr == "" && (err != nil || bytes.Contains(ca, []byte("PRIVATE"))):
				t.Errorf("got %v and the CA\n%s", err, ca)
			}
		})
	}
}
