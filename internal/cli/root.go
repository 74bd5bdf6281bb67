// Package cli is pawl's command line: commands, flags and tables.
package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/spf13/cobra"

	"github.com/pawl-proxy/pawl/internal/escape"
)

// Exit codes. "pawl run" passes on its command's instead.
const (
	exitFailure = 1
	exitUsage   = 2
)

// exitError ends the program with a code of its own. Without a cause it prints nothing, because the command has spoken.
type exitError struct {
	code  int
	cause error
}

func (e exitError) Error() string {
	if e.cause == nil {
		return fmt.Sprintf("exit status %d", e.code)
	}
	return e.cause.Error()
}

func (e exitError) Unwrap() error { return e.cause }

// usageErrorf is an error in what was typed.
func usageErrorf(format string, args ...any) error {
	return exitError{code: exitUsage, cause: fmt.Errorf(format, args...)}
}

// Main runs the command line args and returns the exit code.
func Main(ctx context.Context, args []string, stdin io.Reader, stdout, stderr io.Writer) int {
	root := newRoot(commands()...)
	root.SetIn(stdin)
	return execute(ctx, root, args, stdout, stderr)
}

func commands() []*cobra.Command {
	return []*cobra.Command{
		newRunCommand(), newServeCommand(), newKubeconfigCommand(),
		newStatusCommand(), newReportCommand(), newSessionsCommand(), newEventsCommand(), newModeCommand(), newIncidentsCommand(),
		newDoctorCommand(), newVersionCommand(), newChartCommand(),
	}
}

func newRoot(commands ...*cobra.Command) *cobra.Command {
	root := newGroup("pawl", "Stop Kubernetes controllers from seeing the cluster go back in time", commands...)
	root.Long = `pawl is a proxy between Kubernetes controllers and kube-apiservers. It stops controllers
from seeing the cluster go back in time.

Every flag can be set in the environment: --state-dir is PAWL_STATE_DIR.`
	root.SilenceErrors = true
	root.SilenceUsage = true
	root.PersistentPreRunE = func(cmd *cobra.Command, _ []string) error { return flagsFromEnvironment(cmd.Flags()) }
	root.SetFlagErrorFunc(func(cmd *cobra.Command, err error) error {
		return usageErrorf("%w; see \"%s --help\"", err, cmd.CommandPath())
	})
	return root
}

// newGroup is a command that only holds others. Cobra alone would answer a mistyped one with help and success.
func newGroup(name, short string, commands ...*cobra.Command) *cobra.Command {
	group := &cobra.Command{
		Use:                        name,
		Short:                      short,
		Args:                       cobra.ArbitraryArgs,
		SuggestionsMinimumDistance: 2,
		RunE: func(cmd *cobra.Command, args []string) error {
			if len(args) == 0 {
				return cmd.Help()
			}
			if near := cmd.SuggestionsFor(args[0]); len(near) > 0 {
				return usageErrorf("unknown command %q; did you mean \"%s %s\"?", args[0], cmd.CommandPath(), near[0])
			}
			return usageErrorf("unknown command %q; see \"%s --help\"", args[0], cmd.CommandPath())
		},
	}
	group.AddCommand(commands...)
	return group
}

// argCount accepts from least to most arguments.
func argCount(least, most int) cobra.PositionalArgs {
	return func(cmd *cobra.Command, args []string) error {
		switch {
		case len(args) < least:
			return usageErrorf("an argument is missing; usage: %s", cmd.UseLine())
		case len(args) > most:
			return usageErrorf("unexpected argument %q; usage: %s", args[most], cmd.UseLine())
		}
		return nil
	}
}

// execute runs root and reports an error as one line.
func execute(ctx context.Context, root *cobra.Command, args []string, stdout, stderr io.Writer) int {
	root.SetArgs(append([]string{}, args...)) // Cobra takes nil to mean os.Args.
	root.SetOut(stdout)
	root.SetErr(stderr)
	// Cobra's own group would write its help into a completion file, for a shell that it does not know.
	root.InitDefaultCompletionCmd(args...)
	if completion, _, err := root.Find([]string{"completion"}); err == nil {
		completion.Args, completion.RunE = root.Args, root.RunE
	}
	err := root.ExecuteContext(ctx)
	if err == nil {
		return 0
	}
	exit := exitError{code: exitFailure, cause: err}
	if errors.As(err, &exit); exit.cause != nil {
		printError(root, err)
	}
	return exit.code
}

// printError writes one line for each failure.
func printError(cmd *cobra.Command, err error) {
	var inner []error
	if joined, ok := err.(interface{ Unwrap() []error }); ok {
		inner = joined.Unwrap()
	}
	// fmt.Errorf can wrap several errors too, but then says more than they do.
	if len(inner) == 0 || err.Error() != errors.Join(inner...).Error() {
		notef(cmd, "%v", err)
		return
	}
	for _, err := range inner {
		printError(cmd, err)
	}
}

// notef writes one line to standard error.
func notef(cmd *cobra.Command, format string, args ...any) {
	cmd.PrintErrln("pawl:", escape.Text(strings.Join(strings.Fields(fmt.Sprintf(format, args...)), " ")))
}
