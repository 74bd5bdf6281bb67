package cli

import (
	"cmp"
	"errors"
	"fmt"
	"net/url"

	"github.com/spf13/cobra"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
	"k8s.io/client-go/util/cert"

	"github.com/pawl-proxy/pawl/internal/statedir"
)

// kubeconfigName names the cluster, the user and the context in the kubeconfigs that pawl writes.
const kubeconfigName = "pawl"

type kubeconfigFlags struct {
	state     stateFlags
	inCluster bool
	url       string
	caFile    string
}

func newKubeconfigCommand() *cobra.Command {
	var flags kubeconfigFlags
	cmd := &cobra.Command{
		Use:   "kubeconfig",
		Short: "Print a kubeconfig that reaches pawl with the client's own credential",
		Long: `Print a kubeconfig with pawl's address and CA, and the credential of the current context.
It never holds the owner token, so its user has exactly the rights that it had without pawl.`,
		Example: `  pawl kubeconfig > pawl.kubeconfig
  pawl kubeconfig --in-cluster --url https://pawl.pawl-system.svc --certificate-authority ca.crt`,
		Args: argCount(0, 0),
		RunE: func(cmd *cobra.Command, _ []string) error { return flags.print(cmd) },
	}
	flags.state.addFlags(cmd)
	cmd.Flags().BoolVar(&flags.inCluster, "in-cluster", false, "use the service account of the pod that mounts the kubeconfig")
	cmd.Flags().StringVar(&flags.url, "url", "", "`URL` at which clients reach pawl (default: that of the running pawl)")
	addCAFlag(cmd, &flags.caFile)
	return cmd
}

func (f *kubeconfigFlags) print(cmd *cobra.Command) error {
	user, namespace, err := f.user()
	if err != nil {
		return err
	}
	cluster, err := f.cluster(cmd)
	if err != nil {
		return err
	}
	if user.ClientCertificate != "" || len(user.ClientCertificateData) > 0 {
		notef(cmd, "this user has a client certificate, which counts only if pawl runs with --client-ca-file")
	}
	data, err := clientKubeconfig(cluster, user, namespace)
	if err != nil {
		return err
	}
	_, err = cmd.OutOrStdout().Write(data)
	return err
}

// user is the client's own credential and namespace. In a pod, clients find the namespace beside the token.
func (f *kubeconfigFlags) user() (user *clientcmdapi.AuthInfo, namespace string, err error) {
	serviceAccount := serviceAccountUser()
	if f.inCluster {
		return serviceAccount, "", nil
	}
	if _, err := f.state.cluster.restConfig(); err != nil {
		return nil, "", err
	}
	raw, err := f.state.cluster.loader().RawConfig()
	if err != nil {
		return nil, "", err
	}
	context := raw.Contexts[cmp.Or(f.state.cluster.context, raw.CurrentContext)]
	if context == nil { // Only a pod's service account loads without one.
		return serviceAccount, "", nil
	}
	user = cmp.Or(raw.AuthInfos[context.AuthInfo], clientcmdapi.NewAuthInfo())
	if statedir.IsOwnerToken(user.Token) {
		return nil, "", errors.New("the kubeconfig holds pawl's owner token, not a credential of the client's; name the cluster's own with --kubeconfig")
	}
	return user, context.Namespace, nil
}

func (f *kubeconfigFlags) cluster(cmd *cobra.Command) (cluster *clientcmdapi.Cluster, err error) {
	if u, err := url.Parse(f.url); f.url != "" && (err != nil || u.Scheme != "https" || u.Host == "") {
		return nil, usageErrorf("--url %q is not of the form https://HOST:PORT", f.url)
	}
	cluster = &clientcmdapi.Cluster{}
	if f.url == "" || f.caFile == "" {
		if cluster, err = f.localCluster(cmd); err != nil {
			return nil, err
		}
	}
	if f.url != "" {
		cluster.Server, cluster.TLSServerName = f.url, ""
	}
	if f.caFile != "" {
		cluster.CertificateAuthorityData, err = readCA(f.caFile)
	}
	return cluster, err
}

// localCluster describes the oldest running pawl, or else the one that "pawl serve" would start.
func (f *kubeconfigFlags) localCluster(cmd *cobra.Command) (*clientcmdapi.Cluster, error) {
	state, err := f.state.locate()
	if err != nil {
		return nil, err
	}
	if len(state.running) > 0 {
		r := state.running[0]
		if r.CA == "" && f.caFile == "" {
			return nil, errors.New("pawl could not record its CA on a full disk; make room on it, or pass --certificate-authority")
		}
		return &clientcmdapi.Cluster{Server: r.Server, CertificateAuthorityData: []byte(r.CA), TLSServerName: r.ServerName}, nil
	}
	// Another cluster at the same URL must not get the directory whose CA is printed here.
	path, err := f.state.pathBy(statedir.Claim)
	if err != nil {
		return nil, err
	}
	dir, err := statedir.Open(path)
	if err != nil {
		return nil, err
	}
	ca, err := dir.CA()
	if err != nil {
		return nil, err
	}
	if err := dir.Unstored(); err != nil {
		return nil, fmt.Errorf("cannot store pawl's CA: %w; make room on the disk", err)
	}
	notef(cmd, "no pawl is running; this kubeconfig is for one that serves with the state directory %s", dir.Path())
	return &clientcmdapi.Cluster{Server: "https://" + defaultListen, CertificateAuthorityData: ca.PEM()}, nil
}

func addCAFlag(cmd *cobra.Command, file *string) {
	cmd.Flags().StringVar(file, "certificate-authority", "", "`file` of the CA that signed pawl's certificate (default: from the state directory)")
}

func readCA(file string) ([]byte, error) {
	certificates, err := cert.CertsFromFile(file)
	if err != nil {
		return nil, fmt.Errorf("cannot load --certificate-authority: %w; name a readable file of PEM certificates", err)
	}
	// Encoding them again leaves out any key that the file holds too.
	return cert.EncodeCertificates(certificates...)
}
