package guard

import (
	"context"
	"maps"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/pawl-proxy/pawl/internal/guard/rules"
	"github.com/pawl-proxy/pawl/internal/guard/survey"
	"github.com/pawl-proxy/pawl/internal/ledger"
)

const (
	// surveyPatience is how long a look at an incident, or its acknowledgement, waits for the survey.
	surveyPatience = 5 * time.Second
	// lenderPatience is how long the requests that led to an incident stay open, lending their credentials to its survey.
	lenderPatience = 2 * time.Second
)

// A Change is a step in the life of an incident, as events name it.
type Change string

// The changes. With --on-rollback=resync, a long survey may end after the acknowledgement.
const (
	Opened       Change = "IncidentOpened"
	Surveyed     Change = "IncidentSurveyed"
	Acknowledged Change = "IncidentAcknowledged"
)

// startSurvey follows a new fence. The caller holds g.mu.
func (g *Guard) startSurvey(fence rules.Fence) {
	losses, ended := survey.New(fence, g.inventory, time.Now(), g.read), make(chan struct{})
	if !g.spawn(func() { defer close(ended); g.completeAccount(fence, losses) }) {
		return
	}
	g.surveys[fence.Incident.Domain] = ended
	if fence.Resync {
		g.spawn(func() {
			if await(g.ctx, ended, lenderPatience); g.ctx.Err() == nil {
				g.acknowledge(g.ctx, fence.Incident, ledger.Ack{By: ledger.ByResync})
			}
		})
	}
}

// lendToSurveys keeps the requests that wait for a check open a little longer.
func (g *Guard) lendToSurveys() {
	var surveys map[string]chan struct{}
	g.do(func(*rules.Machine) { surveys = maps.Clone(g.surveys) })
	for _, ended := range surveys {
		await(g.ctx, ended, lenderPatience)
	}
}

// completeAccount announces an incident, surveys it, and announces that.
func (g *Guard) completeAccount(fence rules.Fence, losses *survey.Survey) {
	incident := fence.Incident
	g.config.OnIncident(Opened, g.publish(ledger.Incident{Domain: incident.Domain, Epoch: incident.Epoch, Sessions: g.config.Sessions(fence.Resources.ByGroupResource)}))
	// What passes the fence must not be held to floors that storage no longer reaches.
	g.config.OnEpoch(func(r schema.GroupResource) bool {
		return fence.Resources(ledger.ResourceOf(r)) && rules.Exempt(ledger.ResourceOf(r))
	})
	// After a restart the losses are known. Each replica of a shared journal knows other objects.
	if !incident.Surveyed || g.config.Shared != nil {
		account := losses.Run(g.ctx)
		if g.ctx.Err() != nil {
			return
		}
		g.do(func(m *rules.Machine) { m.Amend(account) })
	}
	g.testPeers(g.ctx, incident.Domain)
	// Whoever sees that the survey is over may ask for what is kept when it is announced.
	incident = g.latestOf(incident)
	incident.Surveyed = true
	g.config.OnIncident(Surveyed, incident)
	g.publish(incident)
}

// publish amends an incident, saves it, and returns the whole.
func (g *Guard) publish(account ledger.Incident) ledger.Incident {
	g.do(func(m *rules.Machine) { m.Amend(account) })
	g.hearProcesses()
	g.saveIncidents()
	return g.latestOf(account)
}

func (g *Guard) latestOf(account ledger.Incident) (whole ledger.Incident) {
	g.do(func(m *rules.Machine) { whole = m.Incident(rules.KeyOf(account)) })
	return whole
}

// hearProcesses takes in what the processes have learnt.
func (g *Guard) hearProcesses() {
	g.do(func(m *rules.Machine) {
		for _, amendment := range g.config.Processes.Amendments() {
			if m.Incident(rules.KeyOf(amendment)).Same(amendment) {
				m.Amend(amendment)
			}
		}
	})
}

// followIncidents brings fences and epochs in line with the incidents.
func (g *Guard) followIncidents() {
	for more := true; more; {
		var lifted ledger.Incident
		if g.do(func(m *rules.Machine) { lifted, more = m.Follow() }); lifted.ID != 0 {
			g.config.OnIncident(Acknowledged, lifted)
		}
	}
}

// Incidents lists the incidents by id.
func (g *Guard) Incidents() (incidents []ledger.Incident) {
	g.do(func(m *rules.Machine) { incidents = m.Incidents() })
	return incidents
}

// Incident returns one incident, after a short wait for its survey.
func (g *Guard) Incident(ctx context.Context, id uint64) (incident ledger.Incident, err error) {
	var ended chan struct{}
	g.do(func(m *rules.Machine) {
		incident, err = ledger.Find(m.Incidents(), id)
		ended = g.surveys[incident.Domain]
	})
	if ended != nil && !incident.Surveyed {
		await(ctx, ended, surveyPatience)
		incident = g.latestOf(incident)
	}
	return incident, err
}

// Acknowledge lifts an incident's fence and starts a new epoch. Repeating it changes nothing, except that it can add
// AllowPoisoned or Restart. The warnings say what still stands in the way.
func (g *Guard) Acknowledge(ctx context.Context, id uint64, ack ledger.Ack) (ledger.Incident, []string, error) {
	incident, err := g.Incident(ctx, id)
	if err != nil {
		return incident, nil, err
	}
	incident = g.acknowledge(ctx, incident, ack)
	return incident, g.warnings(incident), nil
}

func (g *Guard) acknowledge(ctx context.Context, incident ledger.Incident, ack ledger.Ack) ledger.Incident {
	g.do(func(m *rules.Machine) { m.Retest(incident.Domain) })
	g.testPeers(ctx, incident.Domain)
	ack.Time = time.Now().UTC()
	incident = g.publish(ledger.Incident{Domain: incident.Domain, Epoch: incident.Epoch, Ack: ack})
	g.followIncidents()
	return incident
}

// Release lets an acknowledged incident's old processes delete. Repeating it changes nothing.
func (g *Guard) Release(ctx context.Context, id uint64, by string) (ledger.Incident, error) {
	incident, err := g.Incident(ctx, id)
	if err == nil {
		incident, err = incident.ReleasedBy(by)
	}
	if err != nil {
		return incident, err
	}
	return g.publish(incident), nil
}
