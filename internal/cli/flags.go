package cli

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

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

// positiveDuration is a flag for which zero would silently mean the default.
type positiveDuration time.Duration

func addDuration(cmd *cobra.Command, value *time.Duration, name string, byDefault time.Duration, usage string) {
	*value = byDefault
	cmd.Flags().Var((*positiveDuration)(value), name, usage)
}

func (d *positiveDuration) Set(text string) error {
	value, err := time.ParseDuration(text)
	if err != nil || value <= 0 {
		return errors.New("give a time above zero, with its unit, such as 5s or 200ms")
	}
	*d = positiveDuration(value)
	return nil
}

func (d *positiveDuration) String() string { return time.Duration(*d).String() }

func (d *positiveDuration) Type() string { return "duration" }
