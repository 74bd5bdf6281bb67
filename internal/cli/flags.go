package cli

import (
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
)

// flagsFromEnvironment gives each flag that was not typed the value of its PAWL_ variable, if that is not empty.
func flagsFromEnvironment(flags *pflag.FlagSet) (err error) {
	flags.VisitAll(func(f *pflag.Flag) {
		variable := "PAWL_" + strings.ToUpper(strings.ReplaceAll(f.Name, "-", "_"))
		value := os.Getenv(variable)
		if err != nil || f.Changed || value == "" || f.Name == "help" {
			return
		}
		if setErr := flags.Set(f.Name, value); setErr != nil {
			err = usageErrorf("%s: %w", variable, setErr)
		}
	})
	return err
}

// choice is a flag that takes one of a few words.
type choice[T ~string] struct {
	value   *T
	allowed []T
}

// addChoice adds a flag whose default is the first allowed word.
func addChoice[T ~string](cmd *cobra.Command, value *T, name, shorthand, usage string, allowed ...T) {
	*value = allowed[0]
	c := choice[T]{value: value, allowed: allowed}
	cmd.Flags().VarP(c, name, shorthand, usage)
	// This fails only for a flag that is missing or already has a function.
	_ = cmd.RegisterFlagCompletionFunc(name, cobra.FixedCompletions(c.words(), cobra.ShellCompDirectiveNoFileComp))
}

func (c choice[T]) Set(word string) error {
	if !slices.Contains(c.allowed, T(word)) {
		return fmt.Errorf("use one of %s", strings.Join(c.words(), ", "))
	}
	*c.value = T(word)
	return nil
}

func (c choice[T]) String() string { return string(*c.value) }

func (c choice[T]) Type() string { return strings.Join(c.words(), "|") }

func (c choice[T]) words() []string {
	words := make([]string, len(c.allowed))
	for i, word := range c.allowed {
		words[i] = string(word)
	}
	return words
}
