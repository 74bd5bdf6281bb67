// Package clusterid tells apart the clusters that answer at one URL: by what a kubeconfig says, which needs no network
// and outlasts a wipe, and by the UID of kube-system, which outlasts any change of kubeconfig.
package clusterid

import (
	"crypto/sha256"
	"crypto/x509"
	"encoding/asn1"
	"fmt"
	"os"
	"slices"
	"strings"

	"k8s.io/client-go/rest"
	"k8s.io/client-go/util/cert"
)

// teleportCluster is the part of a certificate's subject in which Teleport names the Kubernetes cluster.
var teleportCluster = asn1.ObjectIdentifier{1, 3, 9999, 1, 3}

// A Route is what, beside the URL, may decide which cluster a kubeconfig reaches. It leaves out what a rotation
// changes: tokens, keys and dates. The JSON names are a stored format.
type Route struct {
	// ServerName is the TLS server name, if the kubeconfig sets one.
	ServerName string `json:"serverName,omitempty"`
	// CAs are digests of the trusted authorities' keys.
	CAs []string `json:"cas,omitempty"`
	// Cluster is a digest of the cluster that the credential names.
	Cluster string `json:"cluster,omitempty"`
	// Caller is a digest of a certificate's subject, or of an exec plugin's arguments, where those name no cluster.
	Caller string `json:"caller,omitempty"`
}

// RouteOf reads a route from a kubeconfig. It runs no plugin. What cannot be read is left out: it fails elsewhere.
func RouteOf(config *rest.Config) Route {
	r := Route{ServerName: strings.ToLower(config.ServerName)}
	for _, ca := range certificates(config.CAData, config.CAFile) {
		r.CAs = append(r.CAs, digest(string(ca.RawSubjectPublicKeyInfo)))
	}
	slices.Sort(r.CAs)

	var clusters, caller []string
	if chain := certificates(config.CertData, config.CertFile); len(chain) > 0 {
		subject := chain[0].Subject
		caller = append([]string{subject.CommonName}, slices.Sorted(slices.Values(slices.Concat(subject.Organization, subject.OrganizationalUnit)))...)
		for _, name := range subject.Names {
			if name.Type.Equal(teleportCluster) { // The street address is the Teleport cluster that it belongs to.
				clusters = append([]string{fmt.Sprint(name.Value)}, subject.StreetAddress...)
			}
		}
	} else if exec := config.ExecProvider; exec != nil {
		clusters, caller = clustersIn(exec.Args), slices.Clone(exec.Args)
		for _, variable := range exec.Env {
			caller = append(caller, variable.Name+"="+variable.Value)
		}
	}
	if slices.Sort(clusters); len(clusters) > 0 {
		r.Cluster = digest(clusters...)
	} else if len(caller) > 0 {
		r.Caller = digest(caller...)
	}
	return r
}

// clustersIn returns the values of flags such as tsh's --kube-cluster, Rancher's --cluster and aws's --cluster-name.
func clustersIn(args []string) (clusters []string) {
	for i, arg := range args {
		flag, value, joined := strings.Cut(arg, "=")
		if !joined && i+1 < len(args) && !strings.HasPrefix(args[i+1], "-") {
			value = args[i+1]
		}
		flag = strings.TrimSuffix(strings.TrimSuffix(flag, "-name"), "-id")
		if strings.HasPrefix(flag, "--") && strings.HasSuffix(flag, "-cluster") && value != "" {
			clusters = append(clusters, value)
		}
	}
	return clusters
}

// A Likeness is how sure it is that two routes at one URL lead to one cluster.
type Likeness int

// The likenesses, from the least.
const (
	// Apart routes ask for different servers or clusters.
	Apart Likeness = iota
	// OtherCaller is most often another user of one cluster, but a gateway may choose the cluster by it.
	OtherCaller
	// Compatible routes agree in all that both say, as before and after a CA is added to a bundle.
	Compatible
	Equal
)

// Like compares two routes.
func (r Route) Like(other Route) Likeness {
	differ := func(a, b string) bool { return a != "" && b != "" && a != b }
	shareCA := len(r.CAs) == 0 || len(other.CAs) == 0 || slices.ContainsFunc(r.CAs, func(ca string) bool { return slices.Contains(other.CAs, ca) })
	switch {
	case r.ServerName != other.ServerName, !shareCA, differ(r.Cluster, other.Cluster):
		return Apart
	case differ(r.Cluster+r.Caller, other.Cluster+other.Caller):
		return OtherCaller
	case r.Digest() != other.Digest():
		return Compatible
	default:
		return Equal
	}
}

// Digest names the route.
func (r Route) Digest() string {
	return digest(append([]string{r.ServerName, r.Cluster, r.Caller}, r.CAs...)...)
}

func digest(parts ...string) string {
	sum := sha256.Sum256([]byte(strings.Join(parts, "\x00")))
	return fmt.Sprintf("%x", sum[:8])
}

func certificates(data []byte, file string) []*x509.Certificate {
	if len(data) == 0 && file != "" {
		data, _ = os.ReadFile(file)
	}
	parsed, _ := cert.ParseCertsPEM(data)
	return parsed
}
