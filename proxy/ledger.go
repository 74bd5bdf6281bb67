package proxy

import (
	"context"
	"errors"
	"fmt"
	"time"

	"k8s.io/client-go/rest"

	"github.com/pawl-proxy/pawl/internal/clusterid"
	"github.com/pawl-proxy/pawl/internal/ledger"
	"github.com/pawl-proxy/pawl/internal/witness"
)

const (
	// maxLedgers is how many pawls with AnyLedger can share a state directory.
	maxLedgers = 64
	// apartTimeout is how long a start waits to learn that the shared ledger is not the guarded etcd.
	apartTimeout = 2 * time.Second
	// apartRetry is the first pause before pawl asks again. Each is twice the last.
	apartRetry = 5 * time.Second
)

func (p *Proxy) openLedger() (file *ledger.File, err error) {
	for n := range maxLedgers {
		p.ledgerPath = p.dir.Ledger(n)
		if file, err = ledger.OpenOrWait(p.ledgerPath); !p.config.AnyLedger || !errors.Is(err, ledger.ErrLocked) {
			break
		}
	}
	return file, err
}

// dialLedger connects to the shared ledger, unless that is the guarded etcd.
func (p *Proxy) dialLedger() (*ledger.Etcd, error) {
	c := p.config
	shared, err := ledger.Dial(c.Ledger)
	if err != nil {
		return nil, err
	}
	p.closers = append(p.closers, shared.Close)
	cluster := rest.CopyConfig(c.Cluster)
	cluster.Host = c.Upstreams[0]
	guarded := ledger.Guarded{
		Endpoints: c.EtcdEndpoints, Prefix: c.EtcdPrefix, UID: func(ctx context.Context) string { return clusterid.UID(ctx, cluster) },
	}
	if len(c.EtcdEndpoints) > 0 {
		w, err := p.dialWitness()
		if err != nil {
			return nil, err
		}
		guarded.Header = w.Header
	}
	apart := func(ctx context.Context) error {
		ctx, cancel := context.WithTimeout(ctx, apartTimeout)
		defer cancel()
		return shared.Apart(ctx, guarded)
	}
	if err = apart(context.Background()); errors.Is(err, ledger.ErrGuarded) {
		return nil, err
	} else if err != nil {
		p.background(func(ctx context.Context) { p.askAgain(ctx, apart) })
	}
	return shared, nil
}

// askAgain only reports what it finds: to stop now would stop every client, and pawl's own ledger still holds its fences.
func (p *Proxy) askAgain(ctx context.Context, apart func(context.Context) error) {
	for pause := apartRetry; ; pause = min(2*pause, time.Hour) {
		select {
		case <-time.After(pause):
		case <-ctx.Done():
			return
		}
		if err := apart(ctx); errors.Is(err, ledger.ErrGuarded) {
			p.config.Log.Error("pawl will refuse to start again with this ledger", "cause", err)
			return
		} else if err == nil {
			return
		}
	}
}

// dialWitness returns the one connection to the cluster's etcd.
func (p *Proxy) dialWitness() (_ *witness.Witness, err error) {
	if c := p.config; p.witness == nil {
		p.witness, err = witness.New(witness.Config{
			Endpoints: c.EtcdEndpoints, Prefix: c.EtcdPrefix, CAFile: c.EtcdCAFile, CertFile: c.EtcdCertFile, KeyFile: c.EtcdKeyFile,
		})
		if err != nil {
			return nil, fmt.Errorf("%w; correct the --etcd flags", err)
		}
		p.closers = append(p.closers, p.witness.Close)
	}
	return p.witness, nil
}
