package session

import (
	"sync/atomic"

	pawlv1 "github.com/pawl-proxy/pawl/api/pawl/v1"
)

// A Fault is what one of the guarantees on writes is for.
type Fault int

// The faults, and how many there are.
const (
	DeposedWrite Fault = iota
	StaleAcquisition
	EarlyAnswer
	Faults
)

// An Outcome is what became of a fault.
type Outcome int

// The outcomes, as in pawlv1.Outcomes.
const (
	Prevented Outcome = iota
	Observed
	Missed
	outcomes
)

// WriteCounts are totals of faults.
type WriteCounts [Faults][outcomes]atomic.Uint64

// Describe returns the totals so far.
func (c *WriteCounts) Describe() *pawlv1.WriteCounts {
	describe := func(f Fault) *pawlv1.Outcomes {
		return &pawlv1.Outcomes{Prevented: c[f][Prevented].Load(), Observed: c[f][Observed].Load(), Missed: c[f][Missed].Load()}
	}
	return &pawlv1.WriteCounts{DeposedWrites: describe(DeposedWrite), StaleAcquisitions: describe(StaleAcquisition), EarlyAnswers: describe(EarlyAnswer)}
}
