package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"text/tabwriter"
)

// The units that several scenarios share.
const (
	perSecond = "a second"
	cpuMicros = "CPU µs each"
)

// A report is what results.json holds.
type report struct {
	Setting      setting       `json:"setting"`
	Measurements []measurement `json:"measurements"`
	Targets      []target      `json:"targets"`
}

type setting struct {
	Kubernetes string `json:"kubernetes"`
	Go         string `json:"go"`
	Cores      int    `json:"cores"`
	Pods       int    `json:"pods"`
	Rounds     int    `json:"rounds"`
	Window     string `json:"window"`
}

type measurement struct {
	Scenario  string  `json:"scenario"`
	Case      string  `json:"case"`
	Contender string  `json:"contender"`
	Unit      string  `json:"unit"`
	Value     float64 `json:"value"`
}

// A target is a ratio within one run, and what it should be.
type target struct {
	Name  string  `json:"name"`
	Value float64 `json:"value"`
	Goal  string  `json:"goal"`
	Met   bool    `json:"met"`
}

// finite reports whether a figure could be measured. JSON has no other numbers.
func finite(value float64) bool { return !math.IsNaN(value) && !math.IsInf(value, 0) }

func (r *report) measure(scenario, name, contender, unit string, value float64) {
	if finite(value) {
		progress("  %-28s %-14s %10.2f %s", name, contender, value, unit)
		r.Measurements = append(r.Measurements, measurement{scenario, name, contender, unit, value})
	}
}

// rate returns a contender's answers a second, or NaN if they were not measured.
func (r *report) rate(scenario, name, contender string) float64 {
	for _, m := range r.Measurements {
		if m.Scenario == scenario && m.Case == name && m.Contender == contender && m.Unit == perSecond {
			return m.Value
		}
	}
	return math.NaN()
}

// speedup returns pawl's throughput as a multiple of another contender's.
func (r *report) speedup(scenario string, q query, other string) float64 {
	return r.rate(scenario, q.String(), "pawl") / r.rate(scenario, q.String(), other)
}

func (r *report) atLeast(goal float64, name string, value float64) {
	r.judge(target{name, value, fmt.Sprint("at least ", goal), value >= goal})
}

func (r *report) atMost(goal float64, name string, value float64) {
	r.judge(target{name, value, fmt.Sprint("at most ", goal), value <= goal})
}

// judge leaves out a target whose figures were not measured.
func (r *report) judge(t target) {
	if finite(t.Value) {
		r.Targets = append(r.Targets, t)
	}
}

// publish prints the targets, and writes the JSON and the chart.
func (r *report) publish(dir string) error {
	table := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
	fmt.Fprintf(table, "\nKubernetes %s, %d pods, %d cores\tMEASURED\tTARGET\t\n", r.Setting.Kubernetes, r.Setting.Pods, r.Setting.Cores)
	for _, t := range r.Targets {
		fmt.Fprintf(table, "%s\t%.2f\t%s\t%s\n", t.Name, t.Value, t.Goal, map[bool]string{true: "met", false: "SHORT"}[t.Met])
	}
	data, err := json.MarshalIndent(r, "", "  ")
	if err = errors.Join(err, table.Flush(), os.MkdirAll(dir, 0o755)); err != nil {
		return err
	}
	if chart := r.chart(); chart != nil {
		err = os.WriteFile(filepath.Join(dir, "reads.svg"), chart, 0o644)
	}
	progress("results are in %s", dir)
	return errors.Join(err, os.WriteFile(filepath.Join(dir, "results.json"), append(data, '\n'), 0o644))
}
