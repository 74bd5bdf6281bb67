package proxy

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"golang.org/x/time/rate"

	"github.com/pawl-proxy/pawl/internal/cache"
	"github.com/pawl-proxy/pawl/internal/guard"
	"github.com/pawl-proxy/pawl/internal/witness"
)

// The values of Config.Cache that are not names.
const (
	cacheAuto = "auto"
	cacheNone = "none"
)

const (
	defaultCacheMemory  = 512 << 20
	defaultMaxStaleness = 5 * time.Second
)

// caching is the proxy's part of the cache.
type caching struct {
	// cache is nil with --cache=none, and audit without --audit-log-path.
	cache *cache.Cache
	audit *cache.AuditLog
	names *cacheNames
	// auditFailure keeps a full disk from filling the log too.
	auditFailure rate.Sometimes
}

func (p *Proxy) wireCache() (err error) {
	auto, names, err := p.config.cacheChoice()
	if err != nil || !auto && len(names) == 0 {
		return err
	}
	config := cache.Config{
		Auto:         auto,
		Memory:       cmp.Or(p.config.CacheMemory, defaultCacheMemory),
		MaxStaleness: cmp.Or(p.config.MaxStaleness, defaultMaxStaleness),
		Source:       cacheSource{p},
		BuiltIn:      guard.BuiltIn,
		Log:          p.log,
	}
	if config.Witness, err = p.openWitness(); err != nil {
		return err
	}
	if path := p.config.AuditLogPath; path != "" {
		if p.caching.audit, err = cache.OpenAuditLog(path); err != nil {
			return err
		}
		p.caching.auditFailure.Interval = time.Minute
		p.closers = append(p.closers, func() { _ = p.caching.audit.Close() }) // every event has been written
	}
	p.caching.cache, p.caching.names = cache.New(config), newCacheNames(names)
	p.background(p.resolveCacheNames)
	p.background(func(ctx context.Context) {
		<-ctx.Done()
		p.caching.cache.Close()
	})
	return nil
}

// cacheChoice checks the cache's settings, and says what to cache.
func (c Config) cacheChoice() (auto bool, names []string, err error) {
	switch {
	case c.CacheMemory < 0:
		return false, nil, fmt.Errorf("--cache-memory cannot be negative (%d); use --cache=none for no cache", c.CacheMemory)
	case c.MaxStaleness < 0:
		return false, nil, fmt.Errorf("--max-staleness cannot be negative (%s); use --reads=linearizable for no staleness", c.MaxStaleness)
	case len(c.EtcdEndpoints) == 0 && c.EtcdCAFile+c.EtcdCertFile+c.EtcdKeyFile != "":
		return false, nil, errors.New("certificates for etcd are given, but not its address; add --etcd-endpoints")
	case len(c.Cache) == 0:
		return true, nil, nil
	case slices.Contains(c.Cache, cacheNone) && len(c.Cache) > 1:
		return false, nil, errors.New(`--cache=none cannot be combined with other values; give "none" alone`)
	}
	for _, name := range c.Cache {
		if name == cacheAuto {
			auto = true
		} else if name != cacheNone {
			err, names = cmp.Or(err, checkCacheName(name)), append(names, name)
		}
	}
	return auto, names, err
}

func (p *Proxy) openWitness() (*witness.Witness, error) {
	if len(p.config.EtcdEndpoints) == 0 {
		return nil, nil
	}
	w, err := witness.New(witness.Config{
		Endpoints: p.config.EtcdEndpoints, Prefix: p.config.EtcdPrefix,
		CAFile: p.config.EtcdCAFile, CertFile: p.config.EtcdCertFile, KeyFile: p.config.EtcdKeyFile,
	})
	if err != nil {
		return nil, fmt.Errorf("%w; correct the --etcd flags", err)
	}
	p.closers = append(p.closers, func() { _ = w.Close() }) // it only reads
	return w, nil
}

// cacheStatus describes the cache. With --cache=none it is the zero value.
func (p *Proxy) cacheStatus() cache.Status {
	if p.caching.cache == nil {
		return cache.Status{}
	}
	status := p.caching.cache.Status()
	status.Uncached = append(p.caching.names.unresolved(), status.Uncached...)
	return status
}
