// Package binaries finds etcd and Kubernetes for tests, and gets each into the user's cache directory on first need.
//
// K8S=1.37 has Go build them from test/tools/go.mod, and K8S=1.34 and the like take conda-forge's kube-apiserver and
// kube-controller-manager. Without K8S each program is the first to be had of: that in KUBEBUILDER_ASSETS, one that was
// built, one that is installed, conda-forge's, and a new build.
package binaries

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
)

// BuiltVersion is the version of Kubernetes in test/tools/go.mod.
const BuiltVersion = builtMinor + ".2"

const builtMinor = "1.37"

// kineVersion is the version in test/tools/kine/go.mod.
const kineVersion = "0.16.3"

// Program is the file name of a binary.
type Program string

// The programs that Path knows.
const (
	Etcd              Program = "etcd"
	Etcdutl           Program = "etcdutl"
	APIServer         Program = "kube-apiserver"
	ControllerManager Program = "kube-controller-manager"
	Kubectl           Program = "kubectl"
	Kine              Program = "kine"
)

// Path returns a program for a Kubernetes version such as "1.30". The empty version is $K8S, or else the default.
func Path(ctx context.Context, program Program, version string) (string, error) {
	version = strings.TrimPrefix(cmp.Or(version, os.Getenv("K8S")), "v")
	if assets := os.Getenv("KUBEBUILDER_ASSETS"); assets != "" && version == "" {
		path := filepath.Join(assets, string(program))
		if exists(path) {
			return path, nil
		}
		if program == APIServer {
			return "", fmt.Errorf("KUBEBUILDER_ASSETS has no %s; correct or unset it", path)
		}
	}
	cache, err := os.UserCacheDir()
	if err != nil {
		return "", fmt.Errorf("nowhere to keep %s: %w", program, err)
	}
	if program == Kine {
		return fromSource(ctx, filepath.Join(cache, "pawl", "kine-"+kineVersion), program)
	}
	built := filepath.Join(cache, "pawl", "k8s-"+BuiltVersion)
	switch {
	case version == BuiltVersion, version == builtMinor:
	case version != "" && (program == APIServer || program == ControllerManager):
		return fromConda(ctx, cache, program, version)
	case exists(filepath.Join(built, string(program))):
	default:
		if path := readyMade(ctx, cache, program); path != "" {
			return path, nil
		}
	}
	return fromSource(ctx, built, program)
}

// readyMade returns a program that needs no build, or "". conda-forge's etcd is too old.
func readyMade(ctx context.Context, cache string, program Program) string {
	if path := installed(ctx, program); path != "" || condaPackages[program] == "" {
		return path
	}
	path, err := fromConda(ctx, cache, program, readyMadeMinor)
	if err != nil {
		return ""
	}
	return path
}

// ensure has create make target under another name, unless it exists. The rename keeps an interrupted attempt from
// counting as done.
func ensure(target, lockFile string, create func(partial string) error) error {
	if exists(target) {
		return nil
	}
	return locked(lockFile, func() error {
		if exists(target) {
			return nil
		}
		partial := target + ".partial"
		if err := errors.Join(os.MkdirAll(filepath.Dir(target), 0o750), os.RemoveAll(partial)); err != nil {
			return err
		}
		if err := create(partial); err != nil {
			return err
		}
		return os.Rename(partial, target)
	})
}

// locked makes parallel test processes take turns at work.
func locked(lockFile string, work func() error) error {
	if err := os.MkdirAll(filepath.Dir(lockFile), 0o750); err != nil {
		return err
	}
	lock, err := os.OpenFile(lockFile, os.O_CREATE|os.O_RDWR, 0o600)
	if err != nil {
		return err
	}
	defer lock.Close()
	if syscall.Flock(int(lock.Fd()), syscall.LOCK_EX|syscall.LOCK_NB) != nil {
		say("waiting for another build, which holds %s", lockFile)
		if err := syscall.Flock(int(lock.Fd()), syscall.LOCK_EX); err != nil {
			return fmt.Errorf("lock %s: %w", lockFile, err)
		}
	}
	return work()
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}

func say(format string, args ...any) { fmt.Fprintf(os.Stderr, format+"\n", args...) }
