package guard

import (
	"github.com/pawl-proxy/pawl/consistency"
	"github.com/pawl-proxy/pawl/internal/ledger"
	"github.com/pawl-proxy/pawl/internal/process"
)

// exchangeAccounts tells the processes of incidents that have changed, and takes in what they have learnt. An incident
// is told only once its fence is up. The caller holds g.turning and g.mu, which it releases for a while.
func (g *Guard) exchangeAccounts() {
	var accounts []process.Account
	tell := g.untold
	if tell {
		g.untold, accounts = false, g.accounts()
	}
	g.mu.Unlock()
	if tell {
		g.config.Processes.Follow(accounts)
	}
	amendments := g.config.Processes.Amendments()
	g.mu.Lock()
	for _, amendment := range amendments {
		if g.incident(keyOf(amendment)).Same(amendment) {
			g.amend(amendment)
		}
	}
}

// accounts needs g.mu.
func (g *Guard) accounts() (accounts []process.Account) {
	for _, incident := range g.incidents {
		d := g.domain(incident.Domain)
		account := process.Account{Incident: incident, Covers: g.covers(d), Past: incident.Epoch < d.Epoch}
		if !account.Past && d.open == 0 {
			g.untold = true
			continue
		}
		account.Resync = incident.Ack.By == ledger.ByResync || incident.Open() && g.config.Policy.resyncs(d.name, account.Covers)
		accounts = append(accounts, account)
	}
	return accounts
}

// followProcesses is exchangeAccounts for a caller that holds no lock.
func (g *Guard) followProcesses() {
	g.turning.Lock()
	defer g.turning.Unlock()
	g.locked(g.exchangeAccounts)
}

// MayBeLost reports whether the client may have a revision from a history that storage has lost.
func (p *Pass) MayBeLost(revision consistency.Revision) bool {
	p.g.mu.Lock()
	defer p.g.mu.Unlock()
	return p.mayBeLost(revision)
}

func (p *Pass) mayBeLost(revision consistency.Revision) bool {
	s := p.g.scope(p.resource())
	return revision <= s.boundary() && !p.g.positions.given.has(p.position(s, revision))
}
