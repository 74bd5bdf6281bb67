package cli

import (
	"bytes"
	"fmt"
	"os"

	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"github.com/pawl-proxy/pawl/internal/statedir"
	"github.com/pawl-proxy/pawl/proxy"
)

const (
	serviceAccountToken = "/var/run/secrets/kubernetes.io/serviceaccount/token"
	// printToken gives a credential that has always expired, so that a client reads the token again for each request.
	printToken = `read -r token <"$0"; printf '{"apiVersion": "client.authentication.k8s.io/v1beta1", "kind": "ExecCredential", ` +
		`"status": {"token": "%s", "expirationTimestamp": "2000-01-01T00:00:00Z"}}' "$token"`
)

// serviceAccountUser follows the rotation of a pod's token. Go clients read tokenFile again, and then ignore exec. The
// JavaScript client ignores tokenFile, and so does the Python client if there is an empty token: it would read it only once.
func serviceAccountUser() *clientcmdapi.AuthInfo {
	return &clientcmdapi.AuthInfo{
		TokenFile: serviceAccountToken,
		Exec: &clientcmdapi.ExecConfig{
			APIVersion: "client.authentication.k8s.io/v1beta1", Command: "sh", Args: []string{"-c", printToken, serviceAccountToken},
			InteractiveMode: clientcmdapi.NeverExecInteractiveMode,
		},
	}
}

// clientKubeconfig returns a kubeconfig with one of each.
func clientKubeconfig(cluster *clientcmdapi.Cluster, user *clientcmdapi.AuthInfo, namespace string) ([]byte, error) {
	data, err := clientcmd.Write(clientcmdapi.Config{
		Clusters:       map[string]*clientcmdapi.Cluster{kubeconfigName: cluster},
		AuthInfos:      map[string]*clientcmdapi.AuthInfo{kubeconfigName: user},
		Contexts:       map[string]*clientcmdapi.Context{kubeconfigName: {Cluster: kubeconfigName, AuthInfo: kubeconfigName, Namespace: namespace}},
		CurrentContext: kubeconfigName,
	})
	if user.Exec != nil && user.Token == "" { // client-go leaves an empty token out.
		const tokenFile = "\n    tokenFile: " + serviceAccountToken
		data = bytes.Replace(data, []byte(tokenFile), []byte("\n    token: \"\""+tokenFile), 1)
	}
	return data, err
}

// publishPodKubeconfig comes before pawl serves, since a kubelet then starts the containers that mount the file.
func (f *proxyFlags) publishPodKubeconfig(p *proxy.Proxy) error {
	if f.writePodKubeconfig == "" {
		return nil
	}
	owner, err := f.ownerKubeconfig(p)
	if err != nil {
		return err
	}
	context := owner.Contexts[owner.CurrentContext]
	data, err := clientKubeconfig(owner.Clusters[context.Cluster], serviceAccountUser(), context.Namespace)
	if err != nil {
		return err
	}
	// A mount would keep a file that was replaced, and one that runs must not see it empty.
	if stored, _ := os.ReadFile(f.writePodKubeconfig); bytes.Equal(stored, data) {
		return nil
	}
	switch err := os.WriteFile(f.writePodKubeconfig, data, 0o644); { //nolint:gosec // It holds no secret, and is for other users.
	case statedir.Full(err):
		f.config.Log.Warn("the disk has no room for the pod's kubeconfig; make room and restart pawl", "cause", err)
	case err != nil:
		return fmt.Errorf("%w; name a writable file with --write-pod-kubeconfig", err)
	}
	return nil
}
