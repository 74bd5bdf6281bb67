package compat

import (
	"flag"
	"os"
	"slices"
	"strings"
	"testing"
)

const baselineFile, addedFile = "testdata/baseline/names.txt", "testdata/added.txt"

var add = flag.Bool("add", false, "put new names in "+addedFile)

func TestCommandsFlagsAndMetricsOnlyGrow(t *testing.T) {
	current := slices.Concat(commandNames(t), metricNames(t))
	added := readNames(t, addedFile)
	listed := slices.Concat(readNames(t, baselineFile), added)
	for _, name := range without(listed, current) {
		t.Errorf("%q is gone; users depend on it, so put it back", name)
	}
	unlisted := without(current, listed)
	if *add {
		writeNames(t, addedFile, slices.Concat(added, unlisted))
		return
	}
	for _, name := range unlisted {
		t.Errorf(`%q is new; if it is to stay for good, run "go test ./test/compat -add"`, name)
	}
}

func without(names, others []string) []string {
	return slices.DeleteFunc(slices.Clone(names), func(name string) bool { return slices.Contains(others, name) })
}

func readNames(t *testing.T, file string) []string {
	t.Helper()
	text, err := os.ReadFile(file)
	if err != nil {
		t.Fatal(err)
	}
	return strings.FieldsFunc(string(text), func(r rune) bool { return r == '\n' || r == '\r' })
}

func writeNames(t *testing.T, file string, names []string) {
	t.Helper()
	slices.Sort(names)
	if err := os.WriteFile(file, []byte(strings.Join(slices.Compact(names), "\n")+"\n"), 0o644); err != nil {
		t.Fatal(err)
	}
}
