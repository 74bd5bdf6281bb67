package feed

import (
	"cmp"
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/pawl-proxy/pawl/consistency"
	"github.com/pawl-proxy/pawl/internal/apiclient"
)

// The end-to-end tests use real apiservers. These model the watch cache of one
// resource, for faults at an exact moment and for minutes that pass at once. Other resources are never written.

// A store is etcd. Its lock also guards its apiservers.
type store struct {
	mu       sync.Mutex
	revision consistency.Revision
	history  []change
	changed  chan struct{} // closed and replaced by each edit
}

// edit changes the store or an apiserver.
func (s *store) edit(change func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	change()
	close(s.changed)
	s.changed = make(chan struct{})
}

// write commits one revision. With no names it is a write to another resource.
func (s *store) write(kind watch.EventType, namespace string, names ...string) (changes []change) {
	s.edit(func() {
		s.revision++
		for _, name := range names {
			changes = append(changes, change{kind, namespace, name, s.revision})
		}
		s.history = append(s.history, changes...)
	})
	return changes
}

type apiserver struct {
	*store
	// start is where its history begins, progress how far etcd has said that nothing happened, and held, if set, where its cache stopped.
	start, progress, held consistency.Revision
	// old is set for Kubernetes before 1.31, whose quorum lists leave the cache alone.
	old bool
	// refuse, if set, may answer a request with a status code.
	refuse func(*http.Request) int
	// Streams opened before the latest cut are ended, and those before the latest mute are silent.
	cuts, mutes int

	// streams are the requests of feeds, and twins those of twins.
	requests, streams, twins int
	// others is the watch caches of the other resources. It is nil in that one.
	others *apiserver
}

func (a *apiserver) cacheRevision() consistency.Revision {
	if a.held > 0 {
		return a.held
	}
	revision := max(a.start, a.progress)
	if len(a.history) > 0 && a.others != nil {
		revision = max(revision, a.history[len(a.history)-1].revision)
	}
	return revision
}

func (a *apiserver) hold() { a.edit(func() { a.held = a.cacheRevision() }) }
func (a *apiserver) heal() { a.edit(func() { a.held, a.refuse = 0, nil }) }
func (a *apiserver) cut()  { a.edit(func() { a.cuts++ }) }
func (a *apiserver) mute() { a.edit(func() { a.mutes++ }) }

func (a *apiserver) restart() {
	for _, cache := range []*apiserver{a, a.others} {
		a.edit(func() { cache.start, cache.held, cache.refuse, cache.cuts = a.revision, 0, nil, cache.cuts+1 })
	}
}

func (a *apiserver) answer(code int, to func(*http.Request) bool) {
	a.edit(func() {
		a.refuse = func(r *http.Request) int { return map[bool]int{true: code}[to(r)] }
	})
}

func anything(*http.Request) bool { return true }
func lists(r *http.Request) bool  { return !r.URL.Query().Has("watch") }

// holds returns the events of a request's namespace that the cache has.
func (a *apiserver) holds(r *http.Request) []change {
	_, namespace, narrowed := strings.Cut(strings.TrimSuffix(r.URL.Path, "/pods"), "/namespaces/")
	cached := a.cacheRevision()
	return slices.DeleteFunc(slices.Clone(a.history), func(c change) bool {
		return a.others == nil || c.revision > cached || narrowed && c.namespace != namespace
	})
}

func (a *apiserver) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if a.others != nil && strings.Contains(r.URL.Path, "/others") {
		a.others.ServeHTTP(w, r)
		return
	} else if a.others != nil && !strings.HasSuffix(r.URL.Path, "/pods") {
		return
	}
	w.Header().Set("Content-Type", "application/json")
	a.mu.Lock()
	defer a.mu.Unlock()
	a.requests++
	switch {
	case a.refuse != nil && a.refuse(r) > 0:
		w.WriteHeader(a.refuse(r))
	case lists(r):
		a.list(w, r)
	default:
		a.watch(w, r)
	}
}

// list gives one item for each event, which is enough to tell two caches apart.
func (a *apiserver) list(w http.ResponseWriter, r *http.Request) {
	query, revision := r.URL.Query(), a.cacheRevision()
	if !query.Has("resourceVersion") {
		if revision = a.revision; !a.old {
			a.progress = revision
		}
		// From 1.31 a quorum list waits for the cache, and then goes to etcd.
		for began := time.Now(); !a.old && a.cacheRevision() < revision && time.Since(began) < 3*time.Second; a.mu.Lock() {
			a.mu.Unlock()
			time.Sleep(50 * time.Millisecond)
		}
	}
	var items []string
	if !query.Has("fieldSelector") {
		for _, c := range a.holds(r) {
			items = append(items, c.object())
		}
	}
	fmt.Fprintf(w, `{"kind":"PodList","apiVersion":"v1","metadata":{"resourceVersion":"%d"},"items":[%s]}`, revision, strings.Join(items, ","))
}

func (c change) object() string {
	return fmt.Sprintf(`{"kind":"Pod","apiVersion":"v1","metadata":{"namespace":%q,"name":%q,"resourceVersion":"%d"}}`, c.namespace, c.name, c.revision)
}

// watch holds the lock except while it waits.
func (a *apiserver) watch(w http.ResponseWriter, r *http.Request) {
	from, _ := consistency.ParseRevision(r.URL.Query().Get("resourceVersion"))
	seconds, _ := strconv.Atoi(r.URL.Query().Get("timeoutSeconds"))
	twin := seconds == 0 && r.Header.Get("Accept") == apiclient.Metadata
	if twin {
		a.twins++
	} else if seconds == 0 {
		a.streams++
	}
	if from < a.start {
		status, _ := json.Marshal(apierrors.NewResourceExpired("too old").ErrStatus)
		fmt.Fprintf(w, `{"type":"ERROR","object":{"kind":"Status","apiVersion":"v1",%s}`, status[1:])
		return
	}
	timeout := cmp.Or(time.Duration(seconds)*time.Second, 24*time.Hour)
	end, bookmarks := time.After(timeout), time.NewTicker(min(time.Minute, (timeout-2*time.Second).Abs()+time.Millisecond))
	defer bookmarks.Stop()
	cuts, mutes, sent, bookmark := a.cuts, a.mutes, 0, false
	// A bookmark must be past the events that the watch began with, even those that it filtered out.
	began := from
	if len(a.history) > 0 && a.others != nil {
		began = max(from, min(a.cacheRevision(), a.history[len(a.history)-1].revision))
	}
	for cuts == a.cuts {
		due := slices.DeleteFunc(a.holds(r), func(c change) bool { return c.revision <= from })[sent:]
		sent += len(due)
		if bookmark && a.cacheRevision() > began {
			due = append(due, change{kind: watch.Bookmark, revision: a.cacheRevision()})
		}
		silent, changed := mutes != a.mutes && seconds == 0, a.changed
		a.mu.Unlock()
		for _, c := range due {
			if !silent {
				fmt.Fprintf(w, `{"type":%q,"object":%s}`, c.kind, c.object())
			}
		}
		_ = http.NewResponseController(w).Flush()
		select {
		case <-changed:
			bookmark = false
		case <-bookmarks.C:
			bookmark = true
		case <-end:
			cuts = -1
		case <-r.Context().Done():
			cuts = -1
		}
		a.mu.Lock()
	}
}
