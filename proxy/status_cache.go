package proxy

import (
	pawlv1 "github.com/pawl-proxy/pawl/api/pawl/v1"
	"github.com/pawl-proxy/pawl/internal/admin"
)

func (p *Proxy) describeCache(s *pawlv1.GetStatusResponse) {
	now := p.cacheStatus()
	s.Cache = &pawlv1.CacheStatus{Bytes: uint64(now.Memory), LimitBytes: uint64(now.MemoryLimit)}
	for _, c := range now.Collections {
		s.Cache.Collections = append(s.Cache.Collections, &pawlv1.CachedCollection{
			Resource: c.Resource.GroupResource().String(), Version: c.Resource.Version, Namespace: c.Namespace, Encoding: c.Encoding.String(),
			Objects: uint32(c.Objects), Watchers: uint32(c.Watchers), Bytes: uint64(c.Memory), Revision: uint64(c.Revision),
			Proof: c.Proof, Proved: admin.Timestamp(c.Proved), Hits: c.Hits, Misses: c.Misses, WitnessProblem: c.WitnessError,
		})
	}
	for _, u := range now.Uncached {
		s.Cache.Uncached = append(s.Cache.Uncached, &pawlv1.UncachedCollection{Resource: u.Resource, Namespace: u.Namespace, Reason: u.Reason})
		if u.Permission != "" {
			s.MissingPermissions = append(s.MissingPermissions, &pawlv1.MissingPermission{Permission: u.Permission, Cost: "its reads are forwarded, not cached"})
		}
	}
}
