package cli

import (
	"cmp"
	"fmt"
	"slices"

	pawlv1 "github.com/pawl-proxy/pawl/api/pawl/v1"
)

const allNamespaces = "<all>"

func cacheSummary(c *pawlv1.CacheStatus) string {
	if c.GetLimitBytes() == 0 {
		return "off"
	}
	return size(c.GetBytes()) + " of " + size(c.GetLimitBytes())
}

func printCache(p *page, cache *pawlv1.CacheStatus) {
	var witnessProblems [][]string
	header := []string{"CACHED", "NAMESPACE", "ENCODING", "OBJECTS", "SIZE", "WATCHERS", "REVISION", "LAST PROOF", "HIT RATE"}
	section(p, header, cache.GetCollections(), func(c *pawlv1.CachedCollection) []string {
		if c.GetWitnessProblem() != "" {
			witnessProblems = append(witnessProblems, []string{c.GetResource(), c.GetWitnessProblem()})
		}
		var hitRate string
		if reads := c.GetHits() + c.GetMisses(); reads > 0 {
			hitRate = fmt.Sprintf("%d%%", 100*c.GetHits()/reads)
		}
		return []string{
			c.GetResource(), cmp.Or(c.GetNamespace(), allNamespaces), c.GetEncoding(), number(uint64(c.GetObjects())), size(c.GetBytes()),
			number(uint64(c.GetWatchers())), number(c.GetRevision()), fmt.Sprintf("%s, %s ago", c.GetProof(), age(c.GetProved())), hitRate,
		}
	})
	section(p, []string{"NOT CACHED", "NAMESPACE", "REASON"}, cache.GetUncached(), func(u *pawlv1.UncachedCollection) []string {
		return []string{u.GetResource(), cmp.Or(u.GetNamespace(), allNamespaces), u.GetReason()}
	})
	section(p, []string{"WITHOUT THE WITNESS", "REASON"}, witnessProblems, slices.Clone)
}

// size is in Kubernetes' binary units, rounded up to at most four digits.
func size(bytes uint64) string {
	units := []string{"", "Ki", "Mi", "Gi"}
	for len(units) > 1 && bytes > 9999 {
		bytes, units = (bytes+1023)/1024, units[1:]
	}
	return number(bytes) + units[0]
}
