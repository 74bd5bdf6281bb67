package upstream

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
)

func (u *Upstream) noteDial(err error) { u.dialed.Do(func() { u.firstDial <- err }) }

// FailIfUnverified returns an error if the first connection to each upstream met a certificate that the kubeconfig does
// not trust. Unlike an outage, that does not pass.
func (p *Pool) FailIfUnverified(ctx context.Context) error {
	var err error
	for _, u := range p.upstreams {
		select {
		case <-ctx.Done():
			return nil
		case err = <-u.firstDial:
			if !errors.As(err, new(*tls.CertificateVerificationError)) {
				return nil
			}
			err = fmt.Errorf("cannot trust %s: %w; correct certificate-authority or tls-server-name in the kubeconfig", u.URL(), err)
		}
	}
	return err
}
