package rules_test

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/pawl-proxy/pawl/consistency"
	"github.com/pawl-proxy/pawl/internal/guard/rules"
	"github.com/pawl-proxy/pawl/internal/ledger"
)

// A state is objects and one counter: what etcd holds, or a watch cache.
type state struct {
	revision consistency.Revision
	objects  map[ledger.Key]consistency.Sighting
}

func (s state) clone() state { return state{s.revision, maps.Clone(s.objects)} }

// A change is a write. A deletion has no UID.
type change struct {
	key ledger.Key
	consistency.Sighting
}

func (s *state) apply(c change) {
	if s.revision, s.objects[c.key] = c.Revision, c.Sighting; c.UID == "" {
		delete(s.objects, c.key)
	}
}

// A server is an apiserver of 1.31 or later, and the one link to it.
type server struct {
	*link
	cache state
	// backlog is what its cache has yet to be sent, while it is stalled.
	backlog       []change
	stalled, down bool
	// unnoticed keeps one that is down among the ready.
	unnoticed bool
	// storage is set if its etcd member has a history of its own.
	storage *state
	// Until caughtUp, its quorum lists show trailing.
	trailing state
	caughtUp time.Time
}

type link struct {
	url    string
	dialed time.Time
	closed bool
}

func (l *link) URL() string       { return l.url }
func (l *link) Dialed() time.Time { return l.dialed }
func (l *link) Closed() bool      { return l.closed }
func (l *link) Usable() bool      { return !l.closed }

// A cluster models storage and its watch caches, as they were measured to behave. It is a rules.World.
type cluster struct {
	now               time.Time
	storage, snapshot state
	servers           []*server
	uids              int
	// outcomes are those of the resources that do not answer, and backends those of the groups that are not local.
	outcomes map[ledger.Resource]rules.Outcome
	backends map[string]string
	// history is storage's, since it was last compacted.
	history map[consistency.Revision]state
	// apart, if it has objects, is the Leases' own etcd.
	apart state
	// own is the outcome of every read with pawl's credential.
	own rules.Outcome
	// unready is set if every health check fails.
	unready bool
	// requests counts those that reach an apiserver.
	requests int
}

func newCluster(urls ...string) *cluster {
	c := &cluster{
		now: time.Unix(1e9, 0), storage: state{objects: map[ledger.Key]consistency.Sighting{}},
		outcomes: map[ledger.Resource]rules.Outcome{}, backends: map[string]string{}, history: map[consistency.Revision]state{},
	}
	c.write(rules.KubeSystem.Key)
	for _, url := range urls {
		c.servers = append(c.servers, &server{link: &link{url: url}})
		c.restart(c.servers[len(c.servers)-1])
	}
	return c
}

func (c *cluster) storageOf(resource ledger.Resource) *state {
	if resource == rules.Leases && c.apart.objects != nil {
		return &c.apart
	}
	return &c.storage
}

// write creates or updates an object.
func (c *cluster) write(key ledger.Key) change {
	uid := c.storageOf(key.Resource).objects[key].UID
	if uid == "" {
		c.uids++
		uid = fmt.Sprint("uid-", c.uids)
	}
	return c.commit(key, uid)
}

func (c *cluster) commit(key ledger.Key, uid string) change {
	storage := c.storageOf(key.Resource)
	committed := change{key, consistency.Sighting{UID: uid, Revision: storage.revision + 1}}
	if storage.apply(committed); storage == &c.apart {
		return committed
	}
	c.history[committed.Revision] = storage.clone()
	for _, s := range c.servers {
		s.backlog = append(s.backlog, committed)
		s.catchUp()
	}
	return committed
}

// catchUp skips what is not above the cache's revision, as a watch of etcd does after a plain restore.
func (s *server) catchUp() {
	for !s.stalled && len(s.backlog) > 0 {
		if s.backlog[0].Revision > s.cache.revision {
			s.cache.apply(s.backlog[0])
		}
		s.backlog = s.backlog[1:]
	}
}

func (c *cluster) restart(s *server) {
	c.now, s.closed = c.now.Add(time.Millisecond), true
	*s = server{link: &link{url: s.url, dialed: c.now}, cache: c.storage.clone()}
}

// restore leaves the watch caches as they are, unless it bumps the revision and so has them rebuilt.
func (c *cluster) restore(bump consistency.Revision) {
	c.storage = c.snapshot.clone()
	c.storage.revision += bump
	maps.DeleteFunc(c.history, func(r consistency.Revision, _ state) bool { return bump > 0 || r > c.storage.revision })
	for _, s := range c.servers {
		if bump > 0 {
			s.cache, s.backlog = c.storage.clone(), nil
		}
	}
}

// trail keeps a server's quorum lists as they are now, as a kine's are until it next polls its database.
func (c *cluster) trail(s *server, pause time.Duration) {
	if !c.now.Before(s.caughtUp) {
		s.trailing, s.caughtUp = c.storage.clone(), c.now.Add(pause)
	}
}

// lists returns where a quorum list comes from: the watch cache, unless that is behind.
func (c *cluster) lists(s *server) state {
	if c.now.Before(s.caughtUp) {
		return s.trailing
	} else if s.cache.revision >= c.storage.revision {
		return s.cache
	}
	return c.storage
}

func (c *cluster) answer(s *server, read rules.Read) rules.Answer {
	outcome := c.outcomes[read.Ref.Resource]
	switch {
	case s.down:
		outcome = rules.Failed
	case read.As.Resource.Name != "" && read.As.Resource != read.Ref.Resource && !read.Own:
		return rules.Answer{Outcome: rules.Refused, Err: errors.New("refused")}
	case read.Own || !read.As.Callers:
		outcome = cmp.Or(c.own, outcome)
	}
	if _, kept := c.history[read.Exact]; read.Exact != 0 && !kept {
		outcome = cmp.Or(outcome, rules.Broken)
	}
	if c.requests++; outcome != rules.Answered {
		return rules.Answer{Outcome: outcome, Err: errors.New([]string{"", "refused", "unserved", "broken", "failed", "500", "throttled"}[outcome]), Link: s.link}
	}
	from, answer := c.storage, rules.Answer{Link: s.link}
	switch {
	case read.Backend && (read.As.Callers || c.outcomes[rules.APIServices] == rules.Refused):
		return rules.Answer{Outcome: rules.Refused, Err: errors.New("refused")}
	case read.Backend:
		return rules.Answer{Backend: cmp.Or(c.backends[read.Ref.Resource.Group], rules.LocalBackend)}
	case c.storageOf(read.Ref.Resource) == &c.apart:
		from = c.apart
	case s.storage != nil:
		from = *s.storage
	case read.Exact != 0:
		from = c.history[read.Exact]
	case read.Cached:
		from = s.cache
	case read.Verb == rules.List:
		from = c.lists(s)
	}
	if answer.Sighting = from.objects[read.Ref.Key]; read.Verb == rules.List {
		answer.Listed = from.revision
	}
	if read.Whole {
		answer.Names = map[ledger.Key]bool{}
		for key := range from.objects {
			answer.Names[key] = true
		}
	}
	return answer
}

func (c *cluster) server(url string) *server {
	return c.servers[slices.IndexFunc(c.servers, func(s *server) bool { return s.url == url })]
}

func (c *cluster) Ready() (urls []string) {
	for _, s := range c.servers {
		if (!s.down || s.unnoticed) && !c.unready {
			urls = append(urls, s.url)
		}
	}
	return urls
}

func (c *cluster) Shared() bool            { return false }
func (c *cluster) Borrows(rules.Link) bool { return false }

func (c *cluster) Rights(_ rules.Target, _ rules.Verb, as rules.As) func(ledger.Resource) map[string]bool {
	return func(r ledger.Resource) map[string]bool {
		if c.outcomes[r] == rules.Refused || as.Resource.Name != "" && as.Resource != r {
			return nil
		}
		return map[string]bool{"": true}
	}
}
