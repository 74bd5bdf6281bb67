package cluster

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// Credential is a token, a client certificate, both or neither.
type Credential struct {
	// User is the name that an apiserver gives it.
	User  string
	Token string
	KeyPair
}

// Credentials that every cluster knows.
var (
	Admin     = Credential{User: "admin", Token: "admin-token"}
	Anonymous = Credential{User: "system:anonymous"}
	// ControllerManager has the rights that Kubernetes gives kube-controller-manager itself, and not its controllers.
	ControllerManager = Credential{User: "system:kube-controller-manager", Token: "controller-manager-token"}
)

// Users is how many users User can name.
const Users = 1000

// UserGroup has every User as a member.
const UserGroup = "testers"

// User is the static token of "user-n", who has no rights until a Grant.
func User(n int) Credential {
	return Credential{User: fmt.Sprintf("user-%d", n), Token: fmt.Sprintf("user-%d-token", n)}
}

// writeAuthFiles returns the apiserver flags that name the files.
func (c *Cluster) writeAuthFiles() ([]string, error) {
	tokens := fmt.Appendf(nil, "%s,%s,uid-%[2]s,system:masters\n", Admin.Token, Admin.User)
	tokens = fmt.Appendf(tokens, "%s,%s,uid-%[2]s\n", ControllerManager.Token, ControllerManager.User)
	for n := range Users {
		tokens = fmt.Appendf(tokens, "%s,%s,uid-%[2]s,%s\n", User(n).Token, User(n).User, UserGroup)
	}
	serving, signing := c.CA.Server("kubernetes.default.svc"), NewCA("service-accounts")
	kubelet, frontProxy := c.CA.Client("kube-apiserver", "system:masters"), c.FrontProxyCA.Client("front-proxy")
	flags := []string{
		"--authorization-mode=RBAC",
		"--service-account-issuer=https://kubernetes.default.svc",
		"--api-audiences=https://kubernetes.default.svc",
		"--requestheader-allowed-names=" + frontProxy.User,
		"--requestheader-username-headers=X-Remote-User",
		"--requestheader-group-headers=X-Remote-Group",
		"--requestheader-extra-headers-prefix=X-Remote-Extra-",
	}
	for flag, content := range map[string][]byte{
		"token-auth-file":                  tokens,
		"tls-cert-file":                    serving.Cert,
		"tls-private-key-file":             serving.Key,
		"client-ca-file":                   c.CA.Cert,
		"service-account-key-file":         signing.Cert,
		"service-account-signing-key-file": signing.Key,
		"kubelet-certificate-authority":    c.CA.Cert,
		"kubelet-client-certificate":       kubelet.Cert,
		"kubelet-client-key":               kubelet.Key,
		"requestheader-client-ca-file":     c.FrontProxyCA.Cert,
		"proxy-client-cert-file":           frontProxy.Cert,
		"proxy-client-key-file":            frontProxy.Key,
	} {
		path := filepath.Join(c.Dir, flag)
		if err := os.WriteFile(path, content, 0o600); err != nil {
			return nil, err
		}
		flags = append(flags, "--"+flag+"="+path)
	}
	return flags, nil
}

// ServiceAccount creates a service account unless it exists, and returns a new token that every apiserver accepts.
func (c *Cluster) ServiceAccount(ctx context.Context, namespace, name string) (Credential, error) {
	return c.issueToken(ctx, namespace, name, nil)
}

// Pod creates a pod, with a container and a service account of the same name, and returns a token that is bound to it.
func (c *Cluster) Pod(ctx context.Context, namespace, name string) (Credential, error) {
	server, err := c.anyRunning()
	if err != nil {
		return Credential{}, err
	}
	pod, err := server.admin.CoreV1().Pods(namespace).Create(ctx, &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Name: name},
		Spec:       corev1.PodSpec{ServiceAccountName: name, Containers: []corev1.Container{{Name: name, Image: name}}},
	}, metav1.CreateOptions{})
	if err != nil {
		return Credential{}, err
	}
	return c.issueToken(ctx, namespace, name, &authenticationv1.BoundObjectReference{APIVersion: "v1", Kind: "Pod", Name: name, UID: pod.UID})
}

func (c *Cluster) issueToken(ctx context.Context, namespace, name string, bound *authenticationv1.BoundObjectReference) (Credential, error) {
	server, err := c.anyRunning()
	if err != nil {
		return Credential{}, err
	}
	accounts := server.admin.CoreV1().ServiceAccounts(namespace)
	_, err = accounts.Create(ctx, &corev1.ServiceAccount{ObjectMeta: metav1.ObjectMeta{Name: name}}, metav1.CreateOptions{})
	if err != nil && !apierrors.IsAlreadyExists(err) {
		return Credential{}, err
	}
	request := &authenticationv1.TokenRequest{Spec: authenticationv1.TokenRequestSpec{BoundObjectRef: bound}}
	issued, err := accounts.CreateToken(ctx, name, request, metav1.CreateOptions{})
	if err != nil {
		return Credential{}, err
	}
	account := Credential{User: "system:serviceaccount:" + namespace + ":" + name, Token: issued.Status.Token}
	return account, c.awaitAll(ctx, func(ctx context.Context, s *APIServer) error {
		return s.Client(account).RESTClient().Get().AbsPath("/api").Do(ctx).Error()
	})
}

func (c *Cluster) anyRunning() (*APIServer, error) {
	running := c.running()
	if len(running) == 0 {
		return nil, errors.New("no apiserver is running")
	}
	return running[0], nil
}
