package main

import (
	"cmp"
	"fmt"
)

// An ack is how the incident is acknowledged.
type ack string

const (
	// unprotected switches to observe mode at the acknowledgement: watches end with 410, and writes pass at once.
	unprotected ack = "unprotected"
	ackPlain    ack = "ack"
	ackRestart  ack = "ack --restart"
)

// A fault makes a recovery harder.
type fault string

const (
	noFault    fault = ""
	outage     fault = "outage"
	killBefore fault = "kill before"
	killAfter  fault = "kill after"
)

// A plan sets one drill apart.
type plan struct {
	bumped bool
	ack    ack
	fault  fault
}

func (p plan) restoreName() string {
	if p.bumped {
		return "bumped"
	}
	return "plain"
}

func (p plan) String() string {
	return fmt.Sprintf("%s restore, %s, %s", p.restoreName(), p.ack, cmp.Or(p.fault, "no fault"))
}

// plans lists the drills without protection, and then those with it.
func plans(controls, drills int) []plan {
	return append(inTurn(controls, []ack{unprotected}, noFault),
		inTurn(drills, []ack{ackPlain, ackRestart}, noFault, outage, killBefore, killAfter, noFault)...)
}

// inTurn makes count plans that take every combination, one fault after another.
func inTurn(count int, acks []ack, faults ...fault) (all []plan) {
	for i := range count {
		all = append(all, plan{bumped: i%2 == 1, ack: acks[i/2%len(acks)], fault: faults[i/2/len(acks)%len(faults)]})
	}
	return all
}
