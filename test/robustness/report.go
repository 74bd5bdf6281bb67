package main

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/pawl-proxy/pawl/test/robustness/history"
	"github.com/pawl-proxy/pawl/test/robustness/validate"
)

const (
	historyFile = "history.json.gz"
	// examples is how many violations of each guarantee a report spells out.
	examples = 3
)

// An outcome is what a run leaves.
type outcome struct {
	history    *history.History
	violations []validate.Violation
	files      map[string]string // pawl's logs and profiles, by name
}

func (o outcome) count(guarantee error) (n int) {
	for _, violation := range o.violations {
		if violation.Breaks(guarantee) {
			n++
		}
	}
	return n
}

// String is the report.
func (o outcome) String() string {
	h := o.history
	setup := fmt.Sprintf("cache %s, linearizable %t", h.Cache, h.Linearizable)
	if h.Replicas == 0 {
		setup = "without pawl"
	}
	var f figures
	f.add(o)
	text := fmt.Appendf(nil, "%-16s %d (%s, %.0f s)\n%s", "seed", h.Seed, setup, h.Eras[len(h.Eras)-1].Ended.Seconds(), f)
	shown := map[error]int{}
	for _, violation := range o.violations {
		if shown[violation.Of]++; shown[violation.Of] <= examples {
			text = fmt.Appendln(text, " ", violation)
		}
	}
	return string(text)
}

// save writes what there is of the outcome to a new directory in parent, and returns that.
func (o outcome) save(parent string, seed uint64) (dir string, err error) {
	if dir, err = os.MkdirTemp(parent, fmt.Sprintf("pawl-robustness-seed-%d-", seed)); err != nil {
		return "", err
	}
	write := func(name string, content []byte) {
		err = errors.Join(err, os.WriteFile(filepath.Join(dir, name), content, 0o600))
	}
	for name, content := range o.files {
		write(name, []byte(content))
	}
	if o.history == nil {
		return dir, err
	}
	report := []byte(o.String() + "\nAll violations:\n")
	for _, violation := range o.violations {
		if report = fmt.Appendln(report, violation); violation.Picture != nil {
			write("porcupine.html", violation.Picture)
		}
	}
	write("report.txt", report)
	return dir, errors.Join(err, o.history.Save(filepath.Join(dir, historyFile)))
}

// recheck validates a saved history again. It starts no server.
func recheck(dir string) (outcome, error) {
	h, err := history.Load(filepath.Join(dir, historyFile))
	if err != nil {
		return outcome{}, err
	}
	return outcome{history: h, violations: validate.Check(h)}, nil
}
