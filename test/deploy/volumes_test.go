//go:build clients && linux

package deploy

import (
	"maps"
	"os"
	"path/filepath"
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

const serviceAccountPath = "/var/run/secrets/kubernetes.io/serviceaccount"

// mount lays a container's volumes out under its root.
func (p *pod) mount(t *testing.T, c *corev1.Container, root string) {
	t.Helper()
	// The admission plugin that would add this mount is off in test clusters.
	if !slices.ContainsFunc(c.VolumeMounts, func(m corev1.VolumeMount) bool { return m.MountPath == serviceAccountPath }) {
		writeFiles(t, root+serviceAccountPath, map[string]string{"token": p.token(t), "namespace": p.Namespace, "ca.crt": string(p.kubernetes.CA)})
	}
	for _, m := range c.VolumeMounts {
		volume := p.Spec.Volumes[slices.IndexFunc(p.Spec.Volumes, func(v corev1.Volume) bool { return v.Name == m.Name })]
		target := root + m.MountPath
		must(t, os.MkdirAll(filepath.Dir(target), 0o755))
		switch {
		case volume.EmptyDir != nil:
			p.mountDisk(t, string(p.UID)+m.Name, m.SubPath, target, true)
		case volume.PersistentVolumeClaim != nil:
			p.mountDisk(t, p.Namespace+"/"+volume.PersistentVolumeClaim.ClaimName, m.SubPath, target, p.Spec.SecurityContext.FSGroup != nil)
		case m.SubPath != "":
			writeFiles(t, root, map[string]string{m.MountPath: p.files(t, volume)[m.SubPath]})
		default:
			writeFiles(t, target, p.files(t, volume))
		}
	}
}

// mountDisk moves a directory to its next user. One file of it is linked, which keeps its owner and mode as a mount does.
func (n *node) mountDisk(t *testing.T, name, subPath, target string, writable bool) {
	t.Helper()
	n.mu.Lock()
	defer n.mu.Unlock()
	switch disk := n.disks[name]; {
	case subPath != "":
		must(t, os.Link(filepath.Join(disk, subPath), target))
		return
	case disk != "":
		must(t, os.Rename(disk, target))
	default:
		must(t, os.Mkdir(target, 0o755))
	}
	if n.disks[name] = target; writable {
		must(t, os.Chmod(target, 0o777))
	}
}

// files is the content of a volume that the kubelet fills.
func (p *pod) files(t *testing.T, v corev1.Volume) map[string]string {
	t.Helper()
	switch {
	case v.Secret != nil:
		return p.secret(t, v.Secret.SecretName, v.Secret.Items)
	case v.ConfigMap != nil:
		return p.configMap(t, v.ConfigMap.Name, v.ConfigMap.Items)
	case v.DownwardAPI != nil:
		return p.fields(t, v.DownwardAPI.Items)
	}
	files := map[string]string{}
	for _, source := range v.Projected.Sources {
		switch {
		case source.Secret != nil:
			maps.Copy(files, p.secret(t, source.Secret.Name, source.Secret.Items))
		case source.ConfigMap != nil:
			maps.Copy(files, p.configMap(t, source.ConfigMap.Name, source.ConfigMap.Items))
		case source.DownwardAPI != nil:
			maps.Copy(files, p.fields(t, source.DownwardAPI.Items))
		default:
			files[source.ServiceAccountToken.Path] = p.token(t)
		}
	}
	return files
}

func (p *pod) token(t *testing.T) string {
	t.Helper()
	// This would create an account that the manifests forgot.
	need(p.admin.CoreV1().ServiceAccounts(p.Namespace).Get(t.Context(), p.Spec.ServiceAccountName, metav1.GetOptions{}))(t)
	return need(p.ServiceAccount(t.Context(), p.Namespace, p.Spec.ServiceAccountName))(t).Token
}

func (p *pod) secret(t *testing.T, name string, items []corev1.KeyToPath) map[string]string {
	t.Helper()
	return pick(t, need(p.admin.CoreV1().Secrets(p.Namespace).Get(t.Context(), name, metav1.GetOptions{}))(t).Data, items)
}

func (p *pod) configMap(t *testing.T, name string, items []corev1.KeyToPath) map[string]string {
	t.Helper()
	files := pick(t, need(p.admin.CoreV1().ConfigMaps(p.Namespace).Get(t.Context(), name, metav1.GetOptions{}))(t).Data, items)
	for path, text := range files {
		files[path] = p.onLoopback(text)
	}
	return files
}

func (p *pod) fields(t *testing.T, items []corev1.DownwardAPIVolumeFile) map[string]string {
	t.Helper()
	files := map[string]string{}
	for _, item := range items {
		files[item.Path] = p.onLoopback(p.field(t, item.FieldRef.FieldPath))
	}
	return files
}

// pick returns the named keys, or all.
func pick[Value string | []byte](t *testing.T, data map[string]Value, items []corev1.KeyToPath) map[string]string {
	t.Helper()
	files := map[string]string{}
	for _, item := range items {
		if files[item.Path] = string(data[item.Key]); files[item.Path] == "" {
			t.Fatalf("the volume's source has no %s", item.Key)
		}
	}
	if items == nil {
		for key, value := range data {
			files[key] = string(value)
		}
	}
	return files
}

func writeFiles(t *testing.T, dir string, files map[string]string) {
	t.Helper()
	for name, content := range files {
		path := filepath.Join(dir, name)
		must(t, os.MkdirAll(filepath.Dir(path), 0o755))
		must(t, os.WriteFile(path, []byte(content), 0o644))
	}
}
