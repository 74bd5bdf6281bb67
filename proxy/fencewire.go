package proxy

import (
	"errors"

	"github.com/pawl-proxy/pawl/internal/guard"
	"github.com/pawl-proxy/pawl/internal/ledger"
	"github.com/pawl-proxy/pawl/internal/process"
)

// maxLedgers is how many pawls with AnyLedger can share a state directory.
const maxLedgers = 64

func (p *Proxy) wireFence() (err error) {
	config := guard.Config{Pool: p.upstreams, Sessions: p.sessionsOf, OnEpoch: p.newEpoch, OnIncident: p.onIncident, Log: p.log}
	if config.Heartbeat, err = guard.ParseHeartbeat(p.config.Heartbeat); err != nil {
		return err
	}
	if config.Policy, err = guard.ParsePolicy(p.config.OnRollback); err != nil {
		return err
	}
	if config.Ledger, err = p.openLedger(); err != nil {
		return err
	}
	p.closers = append(p.closers, func() { _ = config.Ledger.Close() }) // Every write is already on disk.
	p.processes = process.NewTable(p.oneProcess())
	config.Processes, p.pods = p.processes, newPodReader(p.upstreams, p.processes)
	if p.config.Ledger != "" {
		shared, err := ledger.Dial(p.config.Ledger)
		if err != nil {
			return err
		}
		config.Shared, p.closers = shared, append(p.closers, func() { _ = shared.Close() })
	}
	if p.guard, err = guard.New(config); err != nil {
		return err
	}
	p.background(p.guard.Run)
	return nil
}

func (p *Proxy) openLedger() (file *ledger.File, err error) {
	for n := range maxLedgers {
		p.ledgerPath = p.dir.Ledger(n)
		if file, err = ledger.Open(p.ledgerPath); !p.config.AnyLedger || !errors.Is(err, ledger.ErrLocked) {
			break
		}
	}
	return file, err
}

// newEpoch forgets whatever was learned of some resources before storage rolled back.
func (p *Proxy) newEpoch(match guard.Match) {
	if p.caching.cache != nil {
		p.caching.cache.Reset(match)
	}
	p.sessions.Reset(match)
}

func (p *Proxy) onIncident(change guard.Change, incident ledger.Incident) {
	p.rescueOnOpening(change, incident)
	p.reportIncident(change, incident)
}

// sessionsOf names the sessions that have seen any of some resources.
func (p *Proxy) sessionsOf(match guard.Match) (users []string) {
	for _, session := range p.sessions.List() {
		for resource := range session.Floors {
			if match(resource) {
				users = append(users, session.User)
				break
			}
		}
	}
	return users
}
