// Package optin holds the Leases and the users for which writes are guarded, and remembers which of them have appeared.
package optin

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync/atomic"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation"
)

const every = "*"

// Names is what one flag names. The zero value names nothing. It is safe for concurrent use.
type Names struct{ seen map[string]*atomic.Bool }

// Leases takes the values of --leader-lease.
func Leases(values []string) (Names, error) {
	for _, value := range values {
		namespace, name, _ := strings.Cut(value, "/")
		switch {
		case value == every:
		case len(validation.IsDNS1123Label(namespace))+len(validation.IsDNS1123Subdomain(name)) > 0:
			return Names{}, fmt.Errorf(`--leader-lease %q is not the name of a Lease; give NAMESPACE/NAME as "kubectl get leases -A" shows them, or *`, value)
		case namespace == corev1.NamespaceNodeLease:
			return Names{}, fmt.Errorf("--leader-lease %q is a node's heartbeat, and elects no leader", value)
		}
	}
	return namesOf(values), nil
}

// Users takes the values of --events-first.
func Users(values []string) (Names, error) {
	for _, value := range values {
		if value == "" || value != strings.TrimSpace(value) {
			return Names{}, fmt.Errorf(`--events-first %q is not the name of a user; give one as "pawl sessions" shows it, or *`, value)
		}
	}
	return namesOf(values), nil
}

func namesOf(values []string) Names {
	n := Names{seen: map[string]*atomic.Bool{}}
	for _, value := range values {
		n.seen[value] = new(atomic.Bool)
	}
	return n
}

// Has reports whether something is named, and notes that it has appeared.
func (n Names) Has(name string) bool {
	if seen := n.seen[name]; seen != nil && !seen.Load() {
		seen.Store(true)
	}
	return n.Covers(name)
}

// Covers is Has for something that has not just appeared.
func (n Names) Covers(name string) bool {
	return n.seen[name] != nil || name != "" && n.seen[every] != nil
}

// Unseen lists the names that have not appeared.
func (n Names) Unseen() []string {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(n.seen)), func(name string) bool { return name == every || n.seen[name].Load() })
}
