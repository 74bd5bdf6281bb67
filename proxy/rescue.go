package proxy

import (
	"path/filepath"

	"github.com/pawl-proxy/pawl/internal/guard"
	"github.com/pawl-proxy/pawl/internal/ledger"
	"github.com/pawl-proxy/pawl/internal/manifests"
	"github.com/pawl-proxy/pawl/internal/rescue"
)

func (p *Proxy) wireRescue() error {
	p.rescuer = rescue.New(rescue.Config{
		Guard: p.guard, Pool: p.upstreams, Cache: p.caching.cache, Secrets: p.config.RescueSecrets, Log: p.log,
		Store: manifests.In(p.dir.Path()), Ledger: filepath.Base(p.ledgerPath),
		Alone: func() bool {
			ledgers, err := p.dir.Ledgers()
			return err == nil && len(ledgers) == 1
		},
	})
	p.background(p.rescuer.Run)
	return nil
}

func (p *Proxy) rescueOnOpening(change guard.Change, incident ledger.Incident) {
	if change == guard.Opened {
		p.rescuer.Opened(incident)
	}
}
