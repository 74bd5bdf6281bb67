package binaries

import (
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"

	utilversion "k8s.io/apimachinery/pkg/util/version"

	"github.com/pawl-proxy/pawl/test/process"
)

// readyMadeMinor is the oldest Kubernetes on which every test passes. conda-forge has it.
const readyMadeMinor = "1.34"

// versionOf says how each program tells its version, and the oldest that will do.
var versionOf = map[Program]struct {
	args   []string
	oldest string
}{
	APIServer:         {[]string{"--version"}, readyMadeMinor},
	ControllerManager: {[]string{"--version"}, readyMadeMinor},
	Kubectl:           {[]string{"version", "--client"}, readyMadeMinor},
	Etcd:              {[]string{"--version"}, "3.6"},
	Etcdutl:           {[]string{"version"}, "3.6"},
}

var firstVersion = regexp.MustCompile(`\d+\.\d+\.\d+`)

// installed returns a recent enough program from envtest's directories or the PATH, or "".
func installed(ctx context.Context, program Program) string {
	asked, known := versionOf[program]
	if !known {
		return ""
	}
	for _, path := range candidates(string(program)) {
		out, err := process.Command(ctx, path, asked.args...).Output()
		if v, parseErr := utilversion.ParseGeneric(firstVersion.FindString(string(out))); err == nil && parseErr == nil && v.AtLeast(utilversion.MustParseGeneric(asked.oldest)) {
			return path
		}
	}
	return ""
}

// candidates puts the newest of envtest's first.
func candidates(name string) (paths []string) {
	home, _ := os.UserHomeDir() // Without one the patterns match nothing.
	for _, store := range []string{
		filepath.Join(os.Getenv("XDG_DATA_HOME"), "kubebuilder-envtest"), filepath.Join(home, ".local", "share", "kubebuilder-envtest"),
		filepath.Join(home, "Library", "Application Support", "io.kubebuilder.envtest"),
	} {
		found, _ := filepath.Glob(filepath.Join(store, "k8s", "*", name))
		slices.Reverse(found)
		paths = append(paths, found...)
	}
	if path, err := exec.LookPath(name); err == nil {
		paths = append(paths, path)
	}
	return paths
}
