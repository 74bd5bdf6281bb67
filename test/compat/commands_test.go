package compat

import (
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/pawl-proxy/pawl/internal/cli"
)

var (
	commandSection = regexp.MustCompile(`(?s)\nAvailable Commands:\n(.*?)\n\n`)
	flagSection    = regexp.MustCompile(`(?s)\nFlags:\n.*`)
	flagLine       = regexp.MustCompile(`(?m)^  (?:(-\w),|   ) (--[\w-]+)`)
)

// commandNames returns every command and flag, as its help shows it to a user.
func commandNames(t *testing.T) []string {
	// No help lists the command that the Helm chart runs.
	return slices.Concat(namesUnder(t, "pawl"), namesUnder(t, "pawl chart-certificates"))
}

func namesUnder(t *testing.T, command string) []string {
	var help strings.Builder
	args := strings.Fields(command + " --help")[1:]
	// An unknown command gets its parent's help.
	if code := cli.Main(t.Context(), args, strings.NewReader(""), &help, &help); code != 0 || !strings.Contains(help.String(), "Usage:\n  "+command) {
		t.Errorf("%s --help exits with %d, and prints:\n%s", command, code, &help)
		return nil
	}
	names := []string{"command " + command}
	for _, line := range flagLine.FindAllStringSubmatch(flagSection.FindString(help.String()), -1) {
		short, long := line[1], line[2]
		if long == "--help" {
			continue
		}
		if names = append(names, "flag "+command+" "+long); short != "" {
			names = append(names, "flag "+command+" "+long+" "+short)
		}
	}
	if section := commandSection.FindStringSubmatch(help.String()); section != nil {
		for line := range strings.Lines(section[1]) {
			names = append(names, namesUnder(t, command+" "+strings.Fields(line)[0])...)
		}
	}
	return names
}
