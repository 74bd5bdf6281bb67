package cli

import (
	"bufio"
	"context"
	"errors"
	"os"
	"strings"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	pawlv1 "github.com/pawl-proxy/pawl/api/pawl/v1"
)

const (
	modeEnforce = "enforce"
	modeObserve = "observe"
	modeInherit = "inherit"
)

type modeFlags struct {
	remote remoteFlags
	output format
	user   string
}

func newModeCommand() *cobra.Command {
	var flags modeFlags
	cmd := &cobra.Command{
		Use:   "mode [enforce|observe|inherit]",
		Short: "Show or change whether pawl enforces or only observes",
		Long: `Show the mode, or change it until pawl restarts. A user's own mode outranks the default;
"inherit" takes it away. A change that raises or lifts a fence, or ends the refusals of old
processes, gets a warning first, and at a terminal a question.`,
		Example: `  pawl mode observe
  pawl mode enforce --user system:serviceaccount:databases:operator`,
		Args:      argCount(0, 1),
		ValidArgs: []string{modeEnforce, modeObserve, modeInherit},
		RunE: func(cmd *cobra.Command, args []string) error {
			if len(args) == 0 {
				answers, err := askOnce(cmd.Context(), &flags.remote, getModes)
				return errors.Join(err, printEach(cmd.OutOrStdout(), flags.output, answers, printModes))
			}
			return flags.set(cmd, args[0])
		},
	}
	flags.remote.addFlags(cmd)
	flags.output.addFlag(cmd)
	cmd.Flags().StringVar(&flags.user, "user", "", "change the mode of this `user` alone")
	completeUser(cmd, &flags.remote)
	return cmd
}

func (f *modeFlags) set(cmd *cobra.Command, word string) error {
	request := &pawlv1.SetModeRequest{User: f.user}
	switch {
	case cmd.Flags().Changed("user") && f.user == "":
		// An unset shell variable must not turn a change for one user into one for all.
		return usageErrorf("--user is empty; name a user, or leave the flag out to change the default")
	case word == modeEnforce:
		request.Mode = pawlv1.Mode_MODE_ENFORCE
	case word == modeObserve:
		request.Mode = pawlv1.Mode_MODE_OBSERVE
	case word == modeInherit && f.user != "":
		request.Inherit = true
	default:
		return usageErrorf("cannot set the mode to %q; use enforce, observe, or inherit with --user", word)
	}
	ts, err := f.remote.connect(cmd.Context())
	if err != nil {
		return err
	}
	defer ts.close()
	if f.user != "" && !request.GetInherit() && neverSeen(cmd.Context(), ts, f.user) {
		notef(cmd, "warning: pawl has not seen the user %q; check the name with \"pawl sessions\"", f.user)
	}
	if question := warnOfChange(cmd, ts, request); question != "" && !confirmed(cmd, question) {
		return errors.New("the mode is unchanged")
	}
	answers, err := ask(cmd.Context(), ts, func(ctx context.Context, t target) (*pawlv1.SetModeResponse, error) {
		return t.SetMode(ctx, request)
	})
	return errors.Join(err, printEach(cmd.OutOrStdout(), f.output, answers, printModes))
}

// confirmed asks a person at a terminal. A script has already decided.
func confirmed(cmd *cobra.Command, question string) bool {
	in, ok := cmd.InOrStdin().(*os.File)
	if !ok || !term.IsTerminal(int(in.Fd())) {
		return true
	}
	cmd.PrintErr(question + " [y/N] ")
	reply, _ := bufio.NewReader(in).ReadString('\n')
	return strings.HasPrefix(strings.ToLower(strings.TrimSpace(reply)), "y")
}

func getModes(ctx context.Context, t target) (*pawlv1.SetModeResponse, error) {
	s, err := getStatus(ctx, t)
	return &pawlv1.SetModeResponse{Mode: s.GetMode(), UserModes: s.GetUserModes()}, err
}

func printModes(p *page, modes *pawlv1.SetModeResponse) {
	p.linef("Mode: %s", modeName(modes.GetMode()))
	printUserModes(p, modes.GetUserModes())
}

func printUserModes(p *page, modes []*pawlv1.UserMode) {
	section(p, []string{"USER", "OWN MODE"}, modes, func(m *pawlv1.UserMode) []string {
		return []string{m.GetUser(), modeName(m.GetMode())}
	})
}
