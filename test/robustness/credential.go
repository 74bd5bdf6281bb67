package main

import (
	"context"
	"errors"
	"os"
	"path/filepath"

	"k8s.io/client-go/tools/clientcmd"

	"github.com/pawl-proxy/pawl/test/cluster"
)

// pawlUser is both replicas' own credential. An administrator could be neither throttled nor refused.
var pawlUser = cluster.User(101)

// expiredToken gets the 401 that an expired one does. No token that an apiserver issues expires within ten minutes.
const expiredToken = "expired"

func (p *plane) grantPawl(ctx context.Context) (err error) {
	p.pawlGrant, err = p.Grant(ctx, pawlUser, "", cluster.Rule("*", "*", "*"))
	return err
}

func (p *plane) tokenFile() string { return filepath.Join(p.Dir, "pawl.token") }

// setToken replaces pawl's token in one step, as a kubelet does.
func (p *plane) setToken(token string) error {
	next := p.tokenFile() + ".next"
	if err := os.WriteFile(next, []byte(token), 0o600); err != nil {
		return err
	}
	return os.Rename(next, p.tokenFile())
}

// writeKubeconfig returns a new file for a pawl.
func (p *plane) writeKubeconfig(server cluster.Endpoint) (string, error) {
	config := server.Kubeconfig(cluster.Credential{})
	for _, user := range config.AuthInfos {
		user.TokenFile = p.tokenFile()
	}
	file, err := os.CreateTemp(p.Dir, "pawl-*.kubeconfig")
	if err != nil {
		return "", err
	}
	return file.Name(), errors.Join(file.Close(), clientcmd.WriteToFile(config, file.Name()))
}

func (r *run) expirePawl(ctx context.Context, s step) error {
	if err := r.cluster.setToken(expiredToken); err != nil {
		return err
	}
	sleep(ctx, s.hold)
	return r.cluster.setToken(pawlUser.Token)
}

func (r *run) revokePawl(ctx context.Context, s step) error {
	if err := r.cluster.Revoke(ctx, pawlUser, "", r.cluster.pawlGrant); err != nil {
		return err
	}
	sleep(ctx, s.hold)
	return r.cluster.grantPawl(ctx)
}

func starvePawl(overflow cluster.Overflow) injector {
	return func(r *run, ctx context.Context, s step) error {
		starvation, err := r.cluster.Starve(ctx, pawlUser, overflow)
		if err != nil {
			return err
		}
		sleep(ctx, s.hold)
		return starvation.End(ctx)
	}
}

// ofPawl marks a fault that a run without pawl need not wait for.
func ofPawl(inject injector) injector {
	return func(r *run, ctx context.Context, s step) error {
		if r.options.direct {
			return nil
		}
		return inject(r, ctx, s)
	}
}
