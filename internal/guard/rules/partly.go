package rules

import (
	"errors"
	"log/slog"
	"time"

	"github.com/pawl-proxy/pawl/internal/identity"
	"github.com/pawl-proxy/pawl/internal/ledger"
)

// pawl's own credential may be throttled while its callers are served. So a request whose check gets no answer has a
// Narrow one: of its own resource, with its own credential. If that fails, the request would have failed too.
//
// If it passes, and a read of pawl's own then fails again, the domain is PartlyChecked. Until a check of pawl's own
// passes, first reads have Narrow checks, and the background borrows the credentials of open requests. So does a test
// for poison that a request waits for.
const (
	// OwnPatience is how long a request waits for a check while none of pawl's reads is answered.
	OwnPatience = time.Second
	// narrowPatience outlasts the 15 s for which an apiserver queues a request.
	narrowPatience = 20 * time.Second
	// borrowedPatience keeps one slow caller from holding up the background.
	borrowedPatience = 2 * time.Second
)

// ErrOwnAnswers ends a Narrow check that has passed, but is not enough: pawl's own reads are answered again.
var ErrOwnAnswers = errors.New("pawl's own check can be made")

// As says whose credentials a job's reads use. The zero value is pawl's own, and then those of open requests.
type As struct {
	// Callers leaves out pawl's own.
	Callers bool
	// Credential and Resource, if set, leave only the open requests that have both.
	Credential identity.Key
	Resource   ledger.Resource
}

// Narrowed returns the check that stands in for a task, for a request with a credential.
func (r Request) Narrowed(task Task, credential identity.Key) Task {
	if task.Kind == PoisonTest {
		return Task{Kind: PoisonTest, Domain: task.Domain, At: task.At, As: As{Callers: true}}
	}
	return Task{Kind: Narrow, Domain: task.Domain, At: task.At, As: As{true, credential, r.Resource}}
}

// MayNarrow reports whether a Narrowed task may stand in for another. None outweighs what pawl has already read.
func (g *Gate) MayNarrow() bool { return g.State != Contradicted }

// testAsCallers stands in for a test for poison. It leaves pawl's credential out only if that still gets no answer.
func (m *Machine) testAsCallers(j *Job, d *domain, task Task, link Link) {
	test := func(borrow bool) {
		if borrow {
			j.as, j.patience = task.As, borrowedPatience
		}
		m.testForPoison(j, d, task.At, link)
	}
	if d.State == PartlyChecked || m.current(d, d.apiserver(task.At), link) {
		test(true)
		return
	}
	j.read(Read{Verb: Get, Ref: KubeSystem, Own: true, At: task.At, Timeout: getPatience / 2}, func(got Answer) { test(got.Outcome >= Failed) })
}

// checkAsCallers is a Narrow or a Borrowed check.
func (m *Machine) checkAsCallers(j *Job, d *domain, task Task, why Why) {
	begun := m.now
	if j.as, j.patience = task.As, borrowedPatience; task.Kind == Narrow {
		j.patience = narrowPatience
	}
	m.check(j, d, task, why)
	j.then(func() {
		if task.Kind == Narrow && !j.answered && d.State < Contradicted {
			// Nothing of the resource is on record, and storage must still show that it answers.
			j.read(Read{Verb: why.Verb, Ref: why.Ref, At: task.At}, func(got Answer) { j.got(got) })
		}
		j.then(func() { m.tryOwn(j, d, task, begun) })
	})
}

// tryOwn follows a check with callers' credentials that has passed.
func (m *Machine) tryOwn(j *Job, d *domain, task Task, begun time.Time) {
	enough := func() {
		if task.At != (Target{}) {
			d.apiserver(task.At).checked = begun
		}
	}
	switch {
	case m.pastWeighing(d):
	case d.State == PartlyChecked:
		enough()
	case task.Kind == Narrow || j.answered:
		patience := min(getPatience/2+3*j.latency, narrowPatience)
		j.read(Read{Verb: Get, Ref: KubeSystem, Own: true, Timeout: patience}, func(got Answer) {
			if got.Outcome < Failed || d.State >= Contradicted {
				j.end(ErrOwnAnswers)
			} else if enough(); j.answered {
				m.CheckPartly(d.Name, got.Err)
			}
		})
	}
}

// CheckPartly is for a domain whose own check has failed both before and after a caller's was answered.
func (m *Machine) CheckPartly(name string, cause error) {
	if d := m.domain(name); d.State == Healthy || d.State == Suspect {
		d.partly = cause.Error()
		m.enter(d, PartlyChecked)
		m.warn("pawl's own checks for rollbacks get no answer, so it checks with its callers' credentials",
			slog.String("domain", name), slog.Any("error", cause))
	}
}
