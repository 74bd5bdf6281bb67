package rules

import (
	"cmp"
	"slices"

	"github.com/pawl-proxy/pawl/internal/ledger"
	"github.com/pawl-proxy/pawl/internal/process"
)

// An IncidentKey names an incident whatever id a shared journal gives it.
type IncidentKey struct {
	Domain string
	Epoch  uint64
}

// KeyOf returns an incident's key.
func KeyOf(i ledger.Incident) IncidentKey { return IncidentKey{i.Domain, i.Epoch} }

// Incidents lists the incidents by id.
func (m *Machine) Incidents() []ledger.Incident { return slices.Clone(m.incidents) }

// Incident is zero for an unknown key.
func (m *Machine) Incident(key IncidentKey) ledger.Incident {
	return m.last(func(i ledger.Incident) bool { return KeyOf(i) == key })
}

func (m *Machine) latest(d *domain) ledger.Incident {
	return m.last(func(i ledger.Incident) bool { return i.Domain == d.Name })
}

func (m *Machine) last(match func(ledger.Incident) bool) ledger.Incident {
	for _, incident := range slices.Backward(m.incidents) {
		if match(incident) {
			return incident
		}
	}
	return ledger.Incident{}
}

// numbered gives a new incident the next id and its domain's next epoch.
func (m *Machine) numbered(incident ledger.Incident) ledger.Incident {
	incident.ID = 1
	for _, earlier := range m.incidents {
		incident.ID = max(incident.ID, earlier.ID+1)
		if earlier.Domain == incident.Domain {
			incident.Epoch = max(incident.Epoch, earlier.Epoch+1)
		}
	}
	return incident
}

// Amend adds to what is known of an incident, has it stored, and returns the whole.
func (m *Machine) Amend(account ledger.Incident) ledger.Incident {
	m.output.Amended = append(m.output.Amended, KeyOf(account))
	return m.Adopt(0, account)
}

// Adopt takes in an account that is stored already. The incident gets the id, unless that is 0.
func (m *Machine) Adopt(id uint64, account ledger.Incident) ledger.Incident {
	before := m.Incident(KeyOf(account))
	if account.Same(before) {
		account = before.Merged(account)
	}
	account.ID = cmp.Or(id, account.ID)
	m.incidents, _ = ledger.Retain(append(slices.DeleteFunc(m.Incidents(), account.Same), account))
	if m.output.Accounts = true; !account.Same(before) || len(account.Lost) != len(before.Lost) || account.Returned != before.Returned {
		d := m.domain(account.Domain)
		d.lost = lostHistories(m.incidents, d.Name)
		m.Retest(d.Name)
	}
	return account
}

// Pull takes in the incidents of a shared journal, whose ids count.
func (m *Machine) Pull(incidents []ledger.Incident) {
	var later []ledger.Incident
	for _, shared := range incidents {
		known := m.Incident(KeyOf(shared))
		// A replica that was cut off from the journal does not know the epoch. If storage passed its checks after that
		// epoch ended, it has found another rollback, which nobody has acknowledged.
		if known.Open() && !shared.Open() && !known.Opened.Equal(shared.Opened) && known.LastGood.After(shared.Ack.Time) {
			later = append(later, known)
		}
		if known.ID != shared.ID || known.Lacks(shared) {
			m.Amend(m.Adopt(shared.ID, shared))
		}
	}
	for _, incident := range later {
		m.Amend(m.numbered(incident))
	}
}

// BlockUnfollowed fences, without a word, each domain with an incident that Follow has yet to deal with.
func (m *Machine) BlockUnfollowed() {
	for _, incident := range m.incidents {
		if d := m.domain(incident.Domain); incident.Epoch >= d.Epoch {
			m.block(d, incident)
		}
	}
}

// Follow brings fences and epochs in line with the incidents, whoever opened or acknowledged them. It takes one step,
// and returns the incident whose fence that has lifted, if any.
func (m *Machine) Follow() (lifted ledger.Incident, more bool) {
	incidents := m.Incidents()
	slices.SortStableFunc(incidents, func(a, b ledger.Incident) int { return cmp.Compare(a.Epoch, b.Epoch) })
	for _, incident := range incidents {
		switch d := m.domain(incident.Domain); {
		case incident.Epoch < d.Epoch:
		case incident.Open():
			m.fence(d, Target{}, incident)
		case d.State != Fenced:
			// Another replica has opened and acknowledged it since the last look. Old processes are found behind a fence.
			m.block(d, incident)
			return ledger.Incident{}, true
		default:
			d.Traffic.Show(incident.HighWater)
			m.renew(d, true)
			m.enter(d, Healthy)
			d.Epoch, m.output.Accounts = incident.Epoch+1, true
			return incident, true
		}
	}
	return ledger.Incident{}, false
}

// Accounts lists, by id, the incidents whose fence is up or has been.
func (m *Machine) Accounts() (accounts []process.Account) {
	for _, incident := range m.incidents {
		d, resources := m.domain(incident.Domain), m.Resources(incident.Domain)
		account := process.Account{Incident: incident, Covers: resources.ByGroupResource, Past: incident.Epoch < d.Epoch}
		account.Resync = incident.Ack.By == ledger.ByResync || incident.Open() && m.Policy.resyncs(d.Name, resources)
		if account.Past || d.State == Fenced {
			accounts = append(accounts, account)
		}
	}
	return accounts
}
