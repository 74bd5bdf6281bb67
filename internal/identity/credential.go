// Package identity decides who calls, what they may read, and which credential
// goes on to the apiserver. Its one rule: pawl is never a way to gain rights.
package identity

import (
	"crypto/sha256"
	"maps"
	"net/http"
	"slices"
	"strconv"
	"strings"
)

const (
	impersonatePrefix = "Impersonate-"
	remotePrefix      = "X-Remote-"
	protocolHeader    = "Sec-Websocket-Protocol"
	bearerProtocol    = "base64url.bearer.authorization.k8s.io."
)

// A Credential is what an apiserver is shown for one caller. The zero value is anonymous.
type Credential struct {
	own           bool
	proven        bool
	authorization string
	header        http.Header // Impersonate-*; never changed once set
	key           *Key        // if it has been computed
}

// Own returns pawl's own credential: that of the upstream kubeconfig.
func Own() Credential {
	return Credential{own: true, proven: true}
}

// IsOwn reports whether the request travels with pawl's credential, as pawl
// itself or impersonating a user.
func (c Credential) IsOwn() bool { return c.own }

// Proven reports whether an apiserver has accepted the credential. Others must
// not share its connections, because one rejected request retires a connection.
func (c Credential) Proven() bool { return c.proven }

// String keeps the token out of logs and error messages.
func (c Credential) String() string { return "(credential)" }

// Apply makes h say who the caller is through this credential and nothing else.
func (c Credential) Apply(h http.Header) {
	for name := range h {
		if name == "Authorization" || strings.HasPrefix(name, impersonatePrefix) || strings.HasPrefix(name, remotePrefix) {
			delete(h, name)
		}
	}
	dropBearerProtocol(h)
	maps.Copy(h, c.header)
	if c.authorization != "" {
		h["Authorization"] = []string{c.authorization}
	}
}

// A Key identifies a credential together with its impersonation headers, without holding the token.
type Key [sha256.Size]byte

// Key returns the credential's key.
func (c Credential) Key() Key {
	if c.key != nil {
		return *c.key
	}
	// A header cannot hold a NUL, so two credentials cannot run together.
	text := strconv.AppendBool(make([]byte, 0, 2048), c.own)
	text = append(append(text, 0), c.authorization...)
	if len(c.header) > 0 { // Sorting nothing still allocates.
		for _, name := range slices.Sorted(maps.Keys(c.header)) {
			for _, value := range c.header[name] {
				text = append(append(append(append(text, 0), name...), 0), value...)
			}
		}
	}
	return sha256.Sum256(text)
}

func (c Credential) anonymous() bool {
	return !c.own && c.authorization == ""
}

// with returns the credential with further headers.
func (c Credential) with(header http.Header) Credential {
	merged := make(http.Header, len(c.header)+len(header))
	maps.Copy(merged, c.header)
	maps.Copy(merged, header)
	c.header, c.key = merged, nil
	return c
}

func dropBearerProtocol(h http.Header) {
	offered := strings.Join(h[protocolHeader], ",")
	if !strings.Contains(offered, bearerProtocol) {
		return
	}
	kept := slices.DeleteFunc(strings.Split(offered, ","), func(protocol string) bool {
		return strings.Contains(protocol, bearerProtocol)
	})
	delete(h, protocolHeader)
	if len(kept) > 0 {
		h.Set(protocolHeader, strings.TrimSpace(strings.Join(kept, ",")))
	}
}
