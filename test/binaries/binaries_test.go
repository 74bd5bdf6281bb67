package binaries

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
)

func TestBuiltVersionIsThatOfTheToolsModule(t *testing.T) {
	module, err := os.ReadFile("../tools/go.mod")
	if err != nil || !strings.Contains(string(module), "k8s.io/kubernetes v"+BuiltVersion) {
		t.Errorf("test/tools/go.mod does not require Kubernetes %s (%v)", BuiltVersion, err)
	}
}

func TestKineVersionIsThatOfItsModule(t *testing.T) {
	module, err := os.ReadFile("../tools/kine/go.mod")
	if err != nil || !strings.Contains(string(module), "github.com/k3s-io/kine v"+kineVersion) {
		t.Errorf("test/tools/kine/go.mod does not require kine %s (%v)", kineVersion, err)
	}
}

func TestEnsureCreatesOnceAndKeepsNoFailure(t *testing.T) {
	target := filepath.Join(t.TempDir(), "cache", "program")
	err := ensure(target, target+".lock", func(partial string) error {
		return errors.Join(os.WriteFile(partial, nil, 0o600), errors.New("interrupted"))
	})
	if err == nil || exists(target) {
		t.Fatalf("a failed build counts as done (%v)", err)
	}

	var builds atomic.Int32
	var callers sync.WaitGroup
	for range 3 {
		callers.Go(func() {
			err := ensure(target, target+".lock", func(partial string) error {
				builds.Add(1)
				return os.WriteFile(partial, nil, 0o600)
			})
			if err != nil || !exists(target) {
				t.Errorf("no program: %v", err)
			}
		})
	}
	callers.Wait()
	if builds.Load() != 1 {
		t.Errorf("built %d times", builds.Load())
	}
}

func TestPathFollowsTheEnvironment(t *testing.T) {
	assets := t.TempDir()
	if err := os.WriteFile(filepath.Join(assets, "etcd"), nil, 0o600); err != nil {
		t.Fatal(err)
	}
	t.Setenv("KUBEBUILDER_ASSETS", assets)
	t.Setenv("HOME", t.TempDir())
	t.Setenv("XDG_CACHE_HOME", t.TempDir())
	t.Setenv("PATH", "")
	for _, test := range []struct {
		k8s     string
		program Program
		want    string // In the path or the error.
	}{
		{"", Etcd, filepath.Join(assets, "etcd")},
		{"", APIServer, "correct or unset it"},
		{"1.30", APIServer, "install micromamba"},
		{"latest", APIServer, "write it like K8S=1.34"},
		{"1.30", "kubelet", "unknown program"},
	} {
		t.Setenv("K8S", test.k8s)
		got, err := Path(t.Context(), test.program, "")
		if err != nil {
			got = err.Error()
		}
		if !strings.Contains(got, test.want) {
			t.Errorf("%s with K8S=%q: got %q, want %q", test.program, test.k8s, got, test.want)
		}
	}
}

func TestARecentProgramOnTheMachineSparesABuild(t *testing.T) {
	home, bin := t.TempDir(), t.TempDir()
	for name, value := range map[string]string{"HOME": home, "XDG_CACHE_HOME": t.TempDir(), "XDG_DATA_HOME": "", "PATH": bin, "K8S": "", "KUBEBUILDER_ASSETS": ""} {
		t.Setenv(name, value)
	}
	install := func(path, says string) string {
		if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o700), os.WriteFile(path, []byte("#!/bin/sh\necho "+says), 0o700)); err != nil {
			t.Fatal(err)
		}
		return path
	}
	envtest := filepath.Join(home, ".local/share/kubebuilder-envtest/k8s")
	install(envtest+"/1.35.0-linux-amd64/kube-apiserver", "Kubernetes v1.35.0")
	install(envtest+"/1.30.0-linux-amd64/etcd", "etcd Version: 3.5.12")
	install(bin+"/kubectl", "Client Version: v1.29.0")
	for program, want := range map[Program]string{
		APIServer: install(envtest+"/1.36.1-linux-amd64/kube-apiserver", "Kubernetes v1.36.1"),
		Etcd:      install(bin+"/etcd", "etcd Version: 3.6.4"),
		Kubectl:   "", // It is too old, and there is no go to build one.
	} {
		if got, err := Path(t.Context(), program, ""); want != "" && got != want || (want == "") != (err != nil) {
			t.Errorf("%s: got %q (%v), want %q", program, got, err, want)
		}
	}
}
