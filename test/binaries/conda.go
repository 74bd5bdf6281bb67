package binaries

import (
	"context"
	"fmt"
	"os/exec"
	"path/filepath"
	"regexp"

	"github.com/pawl-proxy/pawl/test/process"
)

var versionPattern = regexp.MustCompile(`^1\.\d+(\.\d+)?$`)

var condaPackages = map[Program]string{APIServer: "kubernetes-server", ControllerManager: "kubernetes-server", Kubectl: "kubernetes-client"}

func fromConda(ctx context.Context, cache string, program Program, version string) (string, error) {
	if !versionPattern.MatchString(version) {
		return "", fmt.Errorf("%q is not a Kubernetes version; write it like K8S=1.34", version)
	}
	prefix := filepath.Join(cache, "pawl", "conda-k8s-"+version)
	if program == Kubectl {
		prefix += "-client"
	}
	return filepath.Join(prefix, "bin", string(program)), ensure(prefix, prefix+".lock", func(partial string) error {
		for _, name := range []string{"micromamba", "mamba", "conda"} {
			installer, err := exec.LookPath(name)
			if err != nil {
				continue
			}
			say("installing %s %s from conda-forge into %s: this happens once, and takes about a minute", condaPackages[program], version, prefix)
			install := process.Command(ctx, installer, "create", "-y", "-q", "-p", partial, "-c", "conda-forge", condaPackages[program]+"="+version)
			if out, err := install.CombinedOutput(); err != nil {
				return fmt.Errorf("install Kubernetes %s: %w\n%s", version, err, out)
			}
			return nil
		}
		return fmt.Errorf("version %s comes from conda-forge; install micromamba, or unset K8S to have Go build %s", version, BuiltVersion)
	})
}
