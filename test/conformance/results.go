package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"slices"
	"strings"
)

const passed = "passed"

// results has the state of each spec that ran, by its name.
type results map[string]string

// readReport reads Ginkgo's JSON report.
func readReport(file string) (results, error) {
	var suites []struct {
		SpecReports []struct {
			ContainerHierarchyTexts []string
			LeafNodeText, State     string
			NumAttempts             int
		}
	}
	data, err := os.ReadFile(file)
	if err == nil {
		err = json.Unmarshal(data, &suites)
	}
	if err != nil {
		return nil, fmt.Errorf("the suite left no report: %w; see the log beside it", err)
	}
	ran := results{}
	for _, suite := range suites {
		for _, spec := range suite.SpecReports {
			if spec.NumAttempts > 0 {
				ran[strings.Join(append(spec.ContainerHierarchyTexts, spec.LeafNodeText), " ")] = spec.State
			}
		}
	}
	return ran, nil
}

// compare prints the counts, and each spec that did not pass both ways.
func compare(out io.Writer, direct, proxied results) error {
	all := maps.Clone(direct)
	maps.Copy(all, proxied)
	differing := 0
	for _, name := range slices.Sorted(maps.Keys(all)) {
		if direct[name] != passed || proxied[name] != passed {
			fmt.Fprintf(out, "direct %q, pawl %q: %s\n", direct[name], proxied[name], name)
		}
		if direct[name] != proxied[name] {
			differing++
		}
	}
	fmt.Fprintf(out, "direct:       %s\nthrough pawl: %s\n", direct, proxied)
	switch {
	case differing > 0:
		return fmt.Errorf("%d specs have another result through pawl", differing)
	case !slices.Contains(slices.Collect(maps.Values(direct)), passed):
		return errors.New("no spec passed, so the comparison shows nothing")
	}
	return nil
}

func (r results) String() string {
	type count struct{ passed, ran int }
	counts := map[bool]count{}
	for name, state := range r {
		conformance := strings.Contains(name, "[Conformance]")
		c := counts[conformance]
		if c.ran++; state == passed {
			c.passed++
		}
		counts[conformance] = c
	}
	return fmt.Sprintf("%d of %d conformance specs passed, and %d of %d others", counts[true].passed, counts[true].ran, counts[false].passed, counts[false].ran)
}
