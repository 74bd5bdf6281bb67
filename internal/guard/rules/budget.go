package rules

import (
	"cmp"
	"slices"
	"time"
)

const (
	// Budget is how many requests a second the background may make, whatever clients do.
	Budget = 20
	// The core's check runs at least once in coreEvery, and one other task that has waited othersEvery runs in each
	// Interval, even in debt. Later intervals make up for it.
	coreEvery, othersEvery = 3 * Interval / 2, 3 * Interval
	// firstCost is what a task is expected to cost before it has run.
	firstCost = 4
)

// A run is the latest time that a background task was started, and the requests that it has made since.
type run struct {
	at   time.Time
	cost int
}

// afford returns the tasks that the budget allows now: the core's check, and then those that have waited longest.
func (m *Machine) afford(due []Task) (tasks []Task) {
	runs, core := map[Task]*run{}, Task{Kind: Background, Domain: m.core.Name}
	for _, task := range due {
		runs[task] = cmp.Or(m.runs[task], &run{at: m.now.Add(-Interval), cost: firstCost})
	}
	due = slices.DeleteFunc(due, func(task Task) bool { return task == core })
	slices.SortStableFunc(due, func(a, b Task) int { return runs[a].at.Compare(runs[b].at) })
	m.runs, m.credit = runs, min(m.credit+Budget, Budget)
	left := m.credit
	for i, task := range slices.Insert(due, 0, core) {
		waited := m.now.Sub(runs[task].at)
		switch {
		case task.Kind == PoisonTest: // It follows an incident, and has no budget.
		case i == 0 && (left > 0 || waited >= coreEvery), i == 1 && waited >= othersEvery, left > 0 && left >= min(runs[task].cost, Budget/2):
			left -= runs[task].cost
		default:
			continue
		}
		tasks, runs[task].at = append(tasks, task), m.now
	}
	return tasks
}
