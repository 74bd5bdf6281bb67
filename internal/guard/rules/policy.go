package rules

import (
	"fmt"
	"strings"

	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/pawl-proxy/pawl/internal/ledger"
)

// A Policy says which incidents are acknowledged at once. The zero value fences everything.
type Policy struct {
	resync bool
	groups map[string]bool // exceptions, and whether each resyncs
}

// ParsePolicy reads the values of --on-rollback.
func ParsePolicy(rules []string) (Policy, error) {
	choices := map[string]bool{}
	for _, rule := range rules {
		group, action, named := strings.Cut(rule, "=")
		if !named {
			group, action = "", rule
		}
		if action != "fence" && action != "resync" {
			return Policy{}, fmt.Errorf("--on-rollback %q is not fence, resync, GROUP=fence or GROUP=resync", rule)
		}
		if named && len(validation.IsDNS1123Subdomain(group)) > 0 {
			return Policy{}, fmt.Errorf("--on-rollback %q names no API group; write one as in metrics.k8s.io=%s, or core=%[2]s", rule, action)
		}
		if named && BuiltIn(group) && action == "resync" {
			return Policy{}, fmt.Errorf("--on-rollback %q cannot hold: %s shares its storage with all built-in groups; write core=resync", rule, group)
		}
		if earlier, ok := choices[group]; ok && earlier != (action == "resync") {
			return Policy{}, fmt.Errorf("--on-rollback %q contradicts an earlier value; keep one", rule)
		}
		choices[group] = action == "resync"
	}
	policy := Policy{resync: choices[""], groups: choices}
	delete(choices, "")
	return policy, nil
}

// resyncs reports whether an incident in a domain is acknowledged at once. covered says what that would free.
func (p Policy) resyncs(domain string, covered Match) bool {
	for group, resync := range p.groups {
		// One group that asks for a fence keeps it up for all that share its storage.
		if !resync && group != ledger.CoreDomain && covered(ledger.Resource{Group: group}) {
			return false
		}
	}
	if _, apart := ledger.ApartResource(domain); apart {
		domain = ledger.CoreDomain
	}
	if resync, ok := p.groups[domain]; ok {
		return resync
	}
	return p.resync
}
