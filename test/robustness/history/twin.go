package history

import (
	"fmt"
	"net/http"
	"strings"
)

// A Request is one HTTP request to pawl. Unlike an Operation, it may be one page of a list, a resumed watch or an informer's.
type Request struct {
	Client
	Method, Path, Query string
	// Asked is the revision that it names, if any.
	Asked int64 `json:",omitempty"`
	Call  Time
}

// An Answer is how a request or its twin ended. That of a watch goes as far as its first event.
type Answer struct {
	// Code is the HTTP status, that of a watch's ERROR event, or 0 if there was no whole answer.
	Code   int
	Error  string `json:",omitempty"`
	Return Time
	// GaveUp is set if the sender stopped waiting, or the timeout that it had asked for was over.
	GaveUp bool `json:",omitempty"`
}

// ByPawl reports whether the answer is an error of pawl's own.
func (a Answer) ByPawl() bool { return strings.HasPrefix(a.Error, "pawl: ") }

// IsRead reports whether the request changes nothing.
func (r *Request) IsRead() bool { return r.Method == http.MethodGet }

// ServedBy reports whether an answer is one that a healthy cluster gives. Which of those is right is for other checks:
// the objects change between a request and its twin.
func (r *Request) ServedBy(a Answer) bool {
	switch a.Code {
	case http.StatusNotFound:
		_, inNamespace, _ := strings.Cut(r.Path, "/namespaces/")
		return strings.Count(inNamespace, "/") == 2 // It names an object.
	case http.StatusConflict:
		return !r.IsRead() && !a.ByPawl()
	case http.StatusForbidden:
		return r.NoRights
	default:
		return a.Code/100 == 2
	}
}

// A Failure is a request that was not served through pawl, with the answers to its twins, which went directly.
type Failure struct {
	Request
	Answer
	// Beside is for the twin that was sent with the request. After is for one sent once that was served and the request had failed.
	Beside, After Answer
	// Others has the code that each apiserver then gave, if the request's was one that pawl passes on.
	Others []int `json:",omitempty"`
}

func (f *Failure) String() string {
	return fmt.Sprintf("%s %s?%s by %s at replica %d, from %s to %s, answered %d %s",
		f.Method, f.Path, f.Query, f.User, f.Replica, f.Call, f.Return, f.Code, f.Error)
}

// Twins counts the requests that had a twin, and those whose twin was served.
type Twins struct{ Sent, Served int }

// A Cut is a time in which a write that some replicas have sent on may never be answered: its apiserver, the connection
// to that, or etcd's leader is going away.
type Cut struct {
	Replicas     []int
	Began, Ended Time
}

// A Lateness is a time in which quorum lists may lack what was committed up to By earlier.
type Lateness struct{ Began, Ended, By Time }
