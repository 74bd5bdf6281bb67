package session

import (
	"fmt"
	"maps"
	"sync"

	pawlv1 "github.com/pawl-proxy/pawl/api/pawl/v1"
	"github.com/pawl-proxy/pawl/internal/identity"
)

// Modes says for which users pawl only observes.
type Modes struct {
	mu      sync.RWMutex
	observe bool
	users   map[string]bool // exceptions, and whether each is observed
}

// NewModes returns a default mode with its exceptions.
func NewModes(observe bool, enforceUsers, observeUsers []string) (*Modes, error) {
	m := &Modes{observe: observe, users: map[string]bool{}}
	for _, user := range observeUsers {
		m.users[user] = true
	}
	for _, user := range enforceUsers {
		if m.users[user] {
			return nil, fmt.Errorf("user %q is in both --enforce-user and --observe-user; keep one", user)
		}
		m.users[user] = false
	}
	return m, nil
}

// Observed reports whether the user's requests go unchanged.
func (m *Modes) Observed(user string) bool {
	observed, _ := m.Of(user)
	return observed
}

// Of returns a user's mode. Where the default is to observe, a caller without a name is enforced
// if it may be a user who is, and those users are returned too.
func (m *Modes) Of(user string) (observed bool, mayBe []string) {
	m.mu.RLock()
	defer m.mu.RUnlock()
	if observed, ok := m.users[user]; ok {
		return observed, nil
	}
	if m.observe && identity.Nameless(user) {
		for other, observed := range m.users {
			if !observed && !identity.Nameless(other) {
				mayBe = append(mayBe, other)
			}
		}
	}
	return m.observe && len(mayBe) == 0, mayBe
}

// Set changes one user's mode, or the default if user is empty. An unspecified mode returns a user to the default.
func (m *Modes) Set(user string, mode pawlv1.Mode) {
	m.mu.Lock()
	defer m.mu.Unlock()
	switch observe := mode == pawlv1.Mode_MODE_OBSERVE; {
	case mode == pawlv1.Mode_MODE_UNSPECIFIED:
		delete(m.users, user)
	case user == "":
		m.observe = observe
	default:
		m.users[user] = observe
	}
}

// Get returns the default mode and the users that have their own.
func (m *Modes) Get() (observe bool, users map[string]bool) {
	m.mu.RLock()
	defer m.mu.RUnlock()
	return m.observe, maps.Clone(m.users)
}
