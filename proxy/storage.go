package proxy

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"github.com/pawl-proxy/pawl/internal/cache"
	"github.com/pawl-proxy/pawl/internal/cachesource"
	"github.com/pawl-proxy/pawl/internal/findings"
	"github.com/pawl-proxy/pawl/internal/guard"
	"github.com/pawl-proxy/pawl/internal/guard/rules"
	"github.com/pawl-proxy/pawl/internal/ledger"
	"github.com/pawl-proxy/pawl/internal/limits"
	"github.com/pawl-proxy/pawl/internal/manifests"
	"github.com/pawl-proxy/pawl/internal/process"
	"github.com/pawl-proxy/pawl/internal/rescue"
	"github.com/pawl-proxy/pawl/internal/restarts"
	"github.com/pawl-proxy/pawl/internal/statedir"
)

func (p *Proxy) wireGuard() (err error) {
	c, h := p.config, p.h
	config := guard.Config{Pool: h.Upstreams, Sessions: h.Sessions.Users, OnEpoch: p.onEpoch, OnIncident: p.onIncident, Log: c.Log}
	if config.Heartbeat, err = guard.ParseHeartbeat(c.Heartbeat); err != nil {
		return err
	}
	if config.Policy, err = rules.ParsePolicy(c.OnRollback); err != nil {
		return err
	}
	if config.Ledger, err = p.openLedger(); err != nil {
		return err
	}
	p.closers = append(p.closers, config.Ledger.Close)
	if c.Ledger != "" {
		if config.Shared, err = p.dialLedger(); err != nil {
			return err
		}
	}
	h.Processes = process.NewTable(p.oneProcess())
	config.Processes = h.Processes
	if h.Guard, err = guard.New(config); err != nil {
		return err
	}
	h.Restarts = restarts.NewFinder(h.Upstreams, h.Processes, h.Guard.PartlyChecked)
	p.background(h.Guard.Run)
	return nil
}

// wireFindings keeps them beside the ledger, which no other running pawl has.
func (p *Proxy) wireFindings() error {
	r := p.h.Report
	r.Modes, r.Findings = p.h.Modes, findings.NewLog(findings.Beside(p.ledgerPath), r.Readers(p.h.Sessions), p.config.Log)
	p.background(r.Findings.Run)
	return nil
}

// oneProcess names the process that all callers are, if they are one. The ledger tells the pawls of one host apart.
func (p *Proxy) oneProcess() process.One {
	host, _ := os.Hostname() // Without it, only replicas that share a ledger are confused.
	here := host + ":" + p.ledgerPath
	switch {
	case p.config.Child:
		started := time.Now().UTC().Format(time.RFC3339Nano)
		return process.One{Name: fmt.Sprintf("command of pawl run on %s (pid %d, %s)", host, os.Getpid(), started), Parent: here}
	case p.config.OneProcess:
		return process.One{Name: "process behind " + here}
	default:
		return process.One{}
	}
}

// onEpoch forgets whatever was learned of some resources before storage rolled back.
func (p *Proxy) onEpoch(match guard.Match) {
	if p.h.Cache != nil {
		p.h.Cache.Reset(match)
	}
	p.h.Sessions.Reset(match)
}

func (p *Proxy) onIncident(change guard.Change, incident ledger.Incident) {
	if change == guard.Opened {
		p.rescuer.Opened(incident)
	}
	p.h.Report.Incident(change, incident)
}

func (p *Proxy) wireCache() (err error) {
	c, h := p.config, p.h
	if p.cacheNames, err = cachesource.ParseNames(c.Cache); err != nil || p.cacheNames.None {
		return err
	}
	config := cache.Config{
		Auto: p.cacheNames.Auto, Memory: c.CacheMemory, MaxStaleness: c.MaxStaleness, BuiltIn: rules.BuiltIn, Log: c.Log,
		Source: cachesource.Source{Pool: h.Upstreams, Feeds: h.Feeds, Guard: h.Guard, OnStall: h.Report.CacheStalled},
	}
	if len(c.EtcdEndpoints) > 0 {
		if config.Witness, err = p.dialWitness(); err != nil {
			return err
		}
	}
	if c.AuditLogPath != "" {
		if h.Audit, err = cache.OpenAuditLog(c.AuditLogPath); statedir.Full(err) {
			c.Log.Warn("the disk has no room for the audit log, so pawl forwards every read; make room and restart it", "cause", err)
			return nil
		} else if err != nil {
			return err
		}
		p.closers = append(p.closers, h.Audit.Close)
	}
	h.Cache = cache.New(config)
	p.background(func(ctx context.Context) {
		p.cacheNames.Resolve(ctx, h.Upstreams, h.Cache, c.Log)
		<-ctx.Done()
		h.Cache.Close()
	})
	return nil
}

// wireLimits gives clients the memory that the cache leaves.
func (p *Proxy) wireLimits() error {
	c, limit := p.config, limits.MemoryLimit()
	if p.h.Cache == nil {
		c.CacheMemory = 0
	}
	plan := limits.PlanFor(limit, c.CacheMemory)
	if plan.Overcommitted {
		c.Log.Warn("pawl may use more memory than GOMEMLIMIT; raise that, or lower --cache-memory", "limitMiB", limit>>20, "cacheMiB", c.CacheMemory>>20)
	}
	p.h.Limits = limits.Within(plan, c.Log)
	return nil
}

func (p *Proxy) wireRescue() error {
	p.rescuer = rescue.New(rescue.Config{
		Guard: p.h.Guard, Pool: p.h.Upstreams, Cache: p.h.Cache, Secrets: p.config.RescueSecrets, Log: p.config.Log,
		Store: manifests.In(p.dir.Path()), Ledger: filepath.Base(p.ledgerPath),
		Alone: func() bool {
			ledgers, err := p.dir.Ledgers()
			return err == nil && len(ledgers) == 1
		},
	})
	p.background(p.rescuer.Run)
	return nil
}
