package binaries

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/pawl-proxy/pawl/test/process"
)

// sources gives each program's package, its module's directory under test/tools, and how long it takes on two cores when
// built in the order of All.
var sources = map[Program]struct{ pkg, module, takes string }{
	APIServer:         {"k8s.io/kubernetes/cmd/kube-apiserver", ".", "10 minutes"},
	Etcd:              {"go.etcd.io/etcd/server/v3", ".", "a minute"},
	Etcdutl:           {"go.etcd.io/etcd/etcdutl/v3", ".", "a minute"},
	Kubectl:           {"k8s.io/kubernetes/cmd/kubectl", ".", "2 minutes"},
	ControllerManager: {"k8s.io/kubernetes/cmd/kube-controller-manager", ".", "3 minutes"},
	// It needs older versions of etcd and Kubernetes than the others do.
	Kine: {"github.com/k3s-io/kine", "kine", "5 minutes"},
}

// All lists the programs that "make test" needs, which is all but Kine.
var All = []Program{APIServer, Etcd, Etcdutl, Kubectl, ControllerManager}

func fromSource(ctx context.Context, dir string, program Program) (string, error) {
	source, ok := sources[program]
	if !ok {
		return "", fmt.Errorf("unknown program %q; choose from %v", program, slices.Sorted(maps.Keys(sources)))
	}
	path := filepath.Join(dir, string(program))
	return path, ensure(path, dir+".lock", func(partial string) error {
		root, err := ModuleRoot(ctx)
		if err != nil {
			return err
		}
		say("building %s into %s: this happens once, and takes up to %s on two cores", program, dir, source.takes)
		start := time.Now()
		build := process.Command(ctx, "go", "build", "-buildvcs=false", "-ldflags", linkerFlags(), "-o", partial, source.pkg)
		build.Dir = filepath.Join(root, "test", "tools", source.module)
		build.Env = append(os.Environ(), "CGO_ENABLED=0", "GOWORK=off")
		building, done := context.WithCancel(ctx)
		defer done()
		go func() {
			_ = wait.PollUntilContextCancel(building, 20*time.Second, false, func(context.Context) (bool, error) {
				say("  still building %s after %s", program, time.Since(start).Round(time.Second))
				return false, nil
			})
		}()
		if out, err := build.CombinedOutput(); err != nil {
			return fmt.Errorf("build %s: %w\n%s", program, err, out)
		}
		say("built %s in %s", program, time.Since(start).Round(time.Second))
		return nil
	})
}

// linkerFlags stamps the version, which Kubernetes' own build takes from git.
func linkerFlags() string {
	const stamp = " -X k8s.io/component-base/version."
	parts := strings.Split(BuiltVersion, ".")
	return "-s -w" + stamp + "gitVersion=v" + BuiltVersion + stamp + "gitMajor=" + parts[0] + stamp + "gitMinor=" + parts[1]
}

// ModuleRoot is the top of the checkout that holds the working directory.
func ModuleRoot(ctx context.Context) (string, error) {
	out, err := process.Command(ctx, "go", "env", "GOMOD").Output()
	if err != nil {
		return "", fmt.Errorf("go env GOMOD: %w", err)
	}
	root := filepath.Dir(strings.TrimSpace(string(out)))
	if !exists(filepath.Join(root, "test", "tools", "go.mod")) {
		return "", errors.New("the working directory is outside pawl's checkout; run this from inside it")
	}
	return root, nil
}
