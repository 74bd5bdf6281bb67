package cli

import (
	"context"
	"errors"
	"fmt"
	"io/fs"

	"github.com/spf13/cobra"
	"k8s.io/client-go/rest"

	"github.com/pawl-proxy/pawl/internal/clusterid"
	"github.com/pawl-proxy/pawl/internal/statedir"
)

// stateFlags find the state directory of the pawl that the user means.
type stateFlags struct {
	cluster  clusterFlags
	stateDir string
}

func (f *stateFlags) addFlags(cmd *cobra.Command) {
	cmd.Flags().StringVar(&f.stateDir, "state-dir", "", "state `directory` of the pawl (default: that of the kubeconfig's cluster)")
	f.cluster.addFlags(cmd)
}

// path never picks another cluster's directory than the one that a kubeconfig names, since commands also change things.
func (f *stateFlags) path() (string, error) { return f.pathBy(statedir.Choose) }

func (f *stateFlags) pathBy(choose func(*rest.Config, func() string) (statedir.Choice, error)) (string, error) {
	if f.stateDir != "" {
		return f.stateDir, nil
	}
	config, err := f.cluster.restConfig()
	if err != nil {
		if busy := busyDirs(""); len(busy) == 1 && f.cluster == (clusterFlags{}) {
			return busy[0], nil
		}
		return "", fmt.Errorf("cannot tell which pawl is meant without --state-dir: %w", err)
	}
	// Under "pawl run", the kubeconfig's server is the pawl itself.
	if busy := busyDirs(config.Host); len(busy) > 0 {
		return busy[0], nil
	}
	choice, err := choose(config, askUID(context.Background(), config))
	return choice.Path, err
}

func askUID(ctx context.Context, config *rest.Config) func() string {
	return func() string { return clusterid.UID(ctx, config) }
}

// busyDirs lists the default state directories in which a pawl runs: at the URL server, unless that is empty.
func busyDirs(server string) []string {
	var paths []string
	for _, dir := range statedir.Defaults() {
		running, _ := dir.Running()
		for _, r := range running {
			if server == "" || r.Server == server {
				paths = append(paths, dir.Path())
				break
			}
		}
	}
	return paths
}

// localState is a state directory and the pawls that run in it.
type localState struct {
	path    string
	dir     *statedir.Dir // Nil if no pawl has used it.
	running []statedir.Record
}

func (f *stateFlags) locate() (state localState, err error) {
	if state.path, err = f.path(); err != nil {
		return state, err
	}
	state.dir, err = statedir.Existing(state.path)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return state, nil
	case err != nil:
		return state, err
	}
	state.running, err = state.dir.Running()
	return state, err
}

func (s localState) notRunning() error {
	advice := `start one with "pawl serve" or "pawl run", or name one with --state-dir or --server`
	if busy := busyDirs(""); len(busy) > 0 {
		advice = "one for another cluster answers to --state-dir " + busy[0]
	}
	return fmt.Errorf("no pawl is running with the state directory %s; %s", s.path, advice)
}
