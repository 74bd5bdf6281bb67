package validate

import (
	"net/http"
	"slices"
	"testing"

	"github.com/pawl-proxy/pawl/test/robustness/history"
)

const thingsPath = "/api/v1/namespaces/default/things"

// fails adds a request that fails after 0.1 s, and whose twins are served, unless the changes say otherwise.
func fails(method string, at history.Time, code int, changes ...func(*history.Failure)) edit {
	f := history.Failure{
		Request: history.Request{Client: client("reader"), Method: method, Path: thingsPath, Call: at},
		Answer:  history.Answer{Code: code, Return: at + s/10},
		Beside:  history.Answer{Code: 200, Return: at + s/100}, After: history.Answer{Code: 200, Return: at + s/5},
	}
	for _, change := range changes {
		change(&f)
	}
	return func(h *history.History) { h.Failures = append(h.Failures, f) }
}

func failedRead(at history.Time, code int, changes ...func(*history.Failure)) edit {
	return fails(http.MethodGet, at, code, changes...)
}

func failedWrite(at history.Time, code int, changes ...func(*history.Failure)) edit {
	return fails(http.MethodPost, at, code, changes...)
}

func twinsGet(beside, after int) func(*history.Failure) {
	return func(f *history.Failure) { f.Beside.Code, f.After.Code = beside, after }
}

func othersGive(codes ...int) func(*history.Failure) {
	return func(f *history.Failure) { f.Others = codes }
}

func asking(revision int64) func(*history.Failure) {
	return func(f *history.Failure) { f.Asked = revision }
}

func givenUpAfter(wait history.Time) func(*history.Failure) {
	return func(f *history.Failure) { f.GaveUp, f.Return = true, f.Call+wait }
}

func twinTakes(wait history.Time) func(*history.Failure) {
	return func(f *history.Failure) { f.Beside.Return = f.Call + wait }
}

func named(f *history.Failure)    { f.Path += "/a" }
func noRights(f *history.Failure) { f.NoRights = true }

// cut and outage last from 5 s to 6 s.
func cut(replica int) edit {
	return func(h *history.History) {
		h.Cuts = []history.Cut{{Replicas: []int{replica}, Began: 5 * s, Ended: 6 * s}}
	}
}

func outage(h *history.History) {
	h.Outages = append(h.Outages, history.Outage{Replicas: []int{0}, Began: 5 * s, Ended: 6 * s})
}

func falseIncident(h *history.History) {
	h.Incidents = append(h.Incidents, history.Incident{ID: "0", Found: 4 * s})
}

func TestAFailureThroughPawlAloneIsRejected(t *testing.T) {
	for name, e := range map[string]edit{
		"a refused read":                        failedRead(5*s, 503),
		"a refused write":                       failedWrite(5*s, 503),
		"pawl's own throttling":                 failedRead(5*s, 429, othersGive(200, 200, 200)),
		"an error unlike a broken apiserver's":  failedRead(5*s, 500, othersGive(200, 0, 429)),
		"a refusal of an absent object":         failedRead(5*s, 503, named, twinsGet(404, 200)),
		"a refusal of a create that conflicts":  failedWrite(5*s, 503, twinsGet(409, 201)),
		"a 503 in place of a 403":               failedRead(5*s, 503, noRights, twinsGet(403, 403)),
		"a refusal of what is only slow":        failedRead(5*s, 503, twinTakes(3*s)),
		"a read that hangs":                     failedRead(5*s, 0, givenUpAfter(10*s)),
		"a write that hangs":                    failedWrite(5*s, 0, givenUpAfter(5*s)),
		"a connection that pawl closes":         failedRead(5*s, 0),
		"an unknown outcome with no cut":        failedWrite(5*s, 502),
		"an unknown outcome after a cut":        all(cut(0), failedWrite(7*s, 502)),
		"an unknown outcome at another replica": all(cut(1), failedWrite(5*s, 502)),
		"a read in a cut":                       all(cut(0), failedRead(5*s, 502)),
		"a write that is not sent in a cut":     all(cut(0), failedWrite(5*s, 503)),
		"a refusal by a pawl that is starting":  all(outage, failedRead(5*s, 503)),
		"a refusal in a false incident":         all(falseIncident, failedRead(5*s, 503)),
		"a refusal after the acknowledgement":   failedRead(41*s, 503, asking(4)),
		"a 423 before any restore":              failedWrite(5*s, 423),
		"a 423 for a read":                      failedRead(41*s, 423),
		"a 410 before any restore":              failedRead(5*s, 410, asking(2)),
		"a 410 for a new revision":              failedRead(41*s, 410, asking(1000)),
		"a 410 for no revision":                 failedRead(41*s, 410),
		"twins that show nothing":               func(h *history.History) { h.Twins = history.Twins{Sent: 10, Served: 4} },
	} {
		t.Run(name, func(t *testing.T) {
			if violations := Check(edited(e)); !slices.ContainsFunc(violations, func(v Violation) bool { return v.Breaks(ErrHarmless) }) {
				t.Errorf("got %v", violations)
			}
		})
	}
}

func TestInnocentFailuresPass(t *testing.T) {
	for reason, edits := range map[string]map[string]edit{
		"given up early": {"a process that ends": failedRead(5*s, 0, givenUpAfter(s))},
		"failed directly too": {
			"a broken resource":              failedRead(5*s, 500, twinsGet(500, 0)),
			"a collection that is not there": failedRead(5*s, 503, twinsGet(404, 404)),
			"a cluster that fails meanwhile": failedRead(5*s, 503, twinsGet(200, 0)),
			"one apiserver's own answer":     failedRead(5*s, 410, asking(2), othersGive(200, 410, 200)),
			"a twin served only later":       failedRead(5*s, 0, givenUpAfter(5*s), twinTakes(6*s)),
		},
		"incident": {
			"behind the fence":           failedRead(35*s, 503),
			"open as the restore begins": failedRead(30*s-s/20, 503),
			"open at the end":            failedWrite(40*s-s/20, 503),
		},
		"old process":    {"a write": failedWrite(41*s, 423)},
		"lost revision":  {"expired": failedRead(41*s, 410, asking(4)), "too large": failedRead(41*s, 504, asking(4))},
		"connection cut": {"a read": all(outage, failedRead(5*s, 0))},
		"write cut": {
			"a killed apiserver": all(cut(0), failedWrite(5*s, 502)),
			"a frozen one":       all(cut(0), failedWrite(5*s, 0, givenUpAfter(5*s))),
		},
	} {
		for name, e := range edits {
			t.Run(reason+"/"+name, func(t *testing.T) {
				h := edited(e)
				if violations, excused := Check(h), Excuses(h); len(violations) > 0 || excused[reason] != 1 {
					t.Errorf("got %v, and the excuses %v", violations, excused)
				}
			})
		}
	}
}
