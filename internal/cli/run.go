package cli

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"syscall"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/sys/unix"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/pawl-proxy/pawl/internal/statedir"
	"github.com/pawl-proxy/pawl/proxy"
)

// A shell's exit codes.
const (
	exitCannotRun = 126
	exitNotFound  = 127
	exitSignal    = 128
)

const (
	freePort = "127.0.0.1:0"
	// commandGrace is how long the command has to end after the proxy under it has failed.
	commandGrace = 30 * time.Second
)

func newRunCommand() *cobra.Command {
	flags := proxyFlags{config: proxy.Config{AnyLedger: true, Child: true}}
	cmd := &cobra.Command{
		Use:   "run [flags] -- COMMAND [ARGUMENT...]",
		Short: "Run one command through a proxy of its own",
		Long: `Run a command with KUBECONFIG naming a proxy that lasts as long as the command does.
Signals are passed on, and pawl exits with the command's code.`,
		Example: `  pawl run -- ./my-operator
  pawl run --context staging -- kubectl get pods`,
		RunE: func(cmd *cobra.Command, args []string) error {
			if len(args) == 0 {
				return usageErrorf("no command to run; usage: %s", cmd.UseLine())
			}
			if _, err := exec.LookPath(args[0]); err != nil {
				return cannotRun(args[0], err)
			}
			return flags.serve(cmd.Context(), cmd, func(ctx context.Context, kubeconfig []byte) error {
				kubeconfig, err := flags.addUsersContexts(kubeconfig)
				if err != nil {
					return err
				}
				return runThrough(ctx, cmd, flags.config.StateDir, kubeconfig, args)
			})
		},
	}
	// The log shares a terminal with the command, so it says little.
	flags.addFlags(cmd, proxyDefaults{listen: freePort, grpcListen: freePort, metricsListen: freePort, logLevel: "warn"})
	cmd.Flags().SetInterspersed(false)
	return cmd
}

func runThrough(ctx context.Context, cmd *cobra.Command, stateDir string, kubeconfig []byte, args []string) error {
	path, remove, err := holdKubeconfig(stateDir, kubeconfig)
	if err != nil {
		return err
	}
	defer remove()

	child := exec.CommandContext(ctx, args[0], args[1:]...)
	child.Env = append(os.Environ(), clientcmd.RecommendedConfigPathEnvVar+"="+path)
	child.Stdin, child.Stdout, child.Stderr = cmd.InOrStdin(), cmd.OutOrStdout(), cmd.ErrOrStderr()
	child.Cancel = func() error { return child.Process.Signal(syscall.SIGTERM) }
	child.WaitDelay = commandGrace
	return supervise(child)
}

// holdKubeconfig writes the command's kubeconfig to the state directory or, if its disk is full, to a temporary one.
func holdKubeconfig(stateDir string, kubeconfig []byte) (path string, remove func(), err error) {
	dir, err := statedir.Open(stateDir)
	if err != nil {
		return "", nil, err
	}
	if path, remove, err = dir.Hold(".kubeconfig", kubeconfig); !statedir.Full(err) {
		return path, remove, err
	}
	for _, elsewhere := range []string{os.TempDir(), "/dev/shm"} {
		path = filepath.Join(elsewhere, "pawl-"+rand.Text()+".kubeconfig")
		if statedir.WriteFile(path, kubeconfig) == nil {
			return path, func() { _ = os.Remove(path) }, nil
		}
	}
	return "", nil, fmt.Errorf("no disk has room for the command's kubeconfig; make some, or set TMPDIR: %w", err)
}

// supervise runs child to its end. Signals go to it and not to the proxy, which it may need while it shuts down.
func supervise(child *exec.Cmd) error {
	passedOn := []os.Signal{syscall.SIGHUP, syscall.SIGINT, syscall.SIGQUIT, syscall.SIGTERM, syscall.SIGUSR1, syscall.SIGUSR2}
	signals := make(chan os.Signal, len(passedOn))
	for _, s := range passedOn {
		// The command inherits nohup's SIGHUP as ignored only if pawl leaves it so.
		if s != syscall.SIGHUP || !signal.Ignored(s) {
			signal.Notify(signals, s)
		}
	}
	defer signal.Stop(signals)

	defer dieWithPawl(child)()
	if err := child.Start(); err != nil {
		return cannotRun(child.Args[0], err)
	}
	ended := make(chan error, 1)
	go func() { ended <- child.Wait() }()
	for {
		select {
		case s := <-signals:
			if !fromKeyboard(s) {
				_ = child.Process.Signal(s) // It may just have ended.
			}
		case err := <-ended:
			return passOnExit(err)
		}
	}
}

// fromKeyboard reports whether the terminal has given s to the command too. A second Ctrl-C makes most operators exit
// without cleaning up.
func fromKeyboard(s os.Signal) bool {
	if s != syscall.SIGINT && s != syscall.SIGQUIT {
		return false
	}
	for _, fd := range []int{unix.Stdin, unix.Stdout, unix.Stderr} {
		if foreground, err := unix.IoctlGetInt(fd, unix.TIOCGPGRP); err == nil && foreground == unix.Getpgrp() {
			return true
		}
	}
	return false
}

func passOnExit(err error) error {
	exit, ok := errors.AsType[*exec.ExitError](err)
	if !ok {
		return err
	}
	if status, ok := exit.Sys().(syscall.WaitStatus); ok && status.Signaled() {
		return exitError{code: exitSignal + int(status.Signal())}
	}
	return exitError{code: exit.ExitCode()}
}

func cannotRun(name string, err error) error {
	if errors.Is(err, exec.ErrNotFound) || errors.Is(err, fs.ErrNotExist) {
		return exitError{code: exitNotFound, cause: fmt.Errorf("command %q was not found; check its spelling and PATH", name)}
	}
	return exitError{code: exitCannotRun, cause: fmt.Errorf("cannot run the command: %w; name an executable file", err)}
}
