package cli

import (
	"context"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	pawlv1 "github.com/pawl-proxy/pawl/api/pawl/v1"
	"github.com/pawl-proxy/pawl/internal/escape"
)

const completionTimeout = 2 * time.Second

// completeUser completes --user with the users that pawl has seen.
func completeUser(cmd *cobra.Command, remote *remoteFlags) {
	// This fails only for a flag that is missing or already has a function.
	_ = cmd.RegisterFlagCompletionFunc("user", completeWith(func(ctx context.Context, typed string) (users []string) {
		answers, _ := askOnce(ctx, remote, func(ctx context.Context, t target) ([]*pawlv1.Session, error) {
			return listSessions(ctx, t, &pawlv1.ListSessionsRequest{User: typed})
		})
		for _, a := range answers {
			for _, s := range a.value {
				users = append(users, s.GetUser())
			}
		}
		return users
	}))
}

// completeWith offers words that come from pawl, without keeping the shell waiting or giving it anything but text.
func completeWith(words func(ctx context.Context, typed string) []string) cobra.CompletionFunc {
	return func(cmd *cobra.Command, _ []string, typed string) ([]string, cobra.ShellCompDirective) {
		ctx, cancel := context.WithTimeout(cmd.Context(), completionTimeout)
		defer cancel()
		_ = flagsFromEnvironment(cmd.Flags()) // The command itself will report a bad variable.
		return slices.DeleteFunc(words(ctx, typed), func(word string) bool {
			return !strings.HasPrefix(word, typed) || escape.Text(word) != word
		}), cobra.ShellCompDirectiveNoFileComp
	}
}
