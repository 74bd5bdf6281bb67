package e2e

import (
	"context"
	"strings"
	"testing"
	"time"

	"github.com/pawl-proxy/pawl/test/binaries"
	"github.com/pawl-proxy/pawl/test/cluster"
)

// readForm is one way to ask for the subject's current state.
type readForm struct {
	path string
	// quorum forms are right even on a lagging apiserver, if late.
	quorum bool
}

func (f readForm) isWatch() bool { return strings.Contains(f.path, "watch=") }
func (f readForm) isList() bool  { return !f.isWatch() && !strings.Contains(f.path, "/subject") }

// readForms has those that Kubernetes 1.minor knows.
func (s subject) readForms(minor int) map[string]readForm {
	const anyRevision = "resourceVersion=0"
	oldRevision, watch := "resourceVersion="+s.firstRevision, s.collection+"?watch=true&timeoutSeconds=10"
	forms := map[string]readForm{
		"get":                     {path: s.path, quorum: true},
		"get at 0":                {path: s.path + "?" + anyRevision},
		"get at an old revision":  {path: s.path + "?" + oldRevision},
		"list":                    {path: s.collection, quorum: true},
		"list at 0":               {path: s.collection + "?limit=500&" + anyRevision},
		"list at an old revision": {path: s.collection + "?" + oldRevision},
		"list by selectors":       {path: "/api/v1/configmaps?labelSelector=role&fieldSelector=metadata.namespace%3D" + s.namespace + "&" + anyRevision},
		"watch":                   {path: watch},
		"watch at 0":              {path: watch + "&" + anyRevision},
	}
	if minor >= 19 {
		forms["list not older than"] = readForm{path: s.collection + "?resourceVersionMatch=NotOlderThan&" + oldRevision}
	}
	if minor >= 34 {
		stream := watch + "&sendInitialEvents=true&allowWatchBookmarks=true&resourceVersionMatch=NotOlderThan"
		forms["streaming list"] = readForm{path: stream}
		forms["streaming list at 0"] = readForm{path: stream + "&" + anyRevision}
	}
	return forms
}

type encodedRead struct {
	rawRequest
	protocol cluster.Protocol
}

// encodings asks for the form in every media type, with and without gzip.
func (f readForm) encodings() map[string]encodedRead {
	metadata := asMetadata
	if f.isList() {
		metadata = asMetadataList
	}
	reads := map[string]encodedRead{"JSON over HTTP 1.1": {rawRequest{path: f.path}, cluster.HTTP1}}
	for name, accept := range map[string]string{
		"JSON":              acceptJSON,
		"protobuf":          acceptProtobuf,
		"JSON metadata":     acceptJSON + metadata,
		"protobuf metadata": acceptProtobuf + metadata,
		"Table":             acceptJSON + asTable,
	} {
		reads[name] = encodedRead{rawRequest{path: f.path, accept: accept}, cluster.HTTP2}
		reads[name+" gzipped"] = encodedRead{rawRequest{path: f.path, accept: accept, gzip: true}, cluster.HTTP2}
	}
	return reads
}

// The subject is at trueStep, and the lagging apiserver's watch cache at staleStep.
const staleStep, trueStep = 1, 2

// leaveBehind stops an apiserver's watch caches one step before the subject's last.
func (s subject) leaveBehind(t *testing.T, lagging *cluster.APIServer) {
	t.Helper()
	admin := connect(t, lagging.Endpoint, cluster.Admin)
	admin.succeed(t, stepPatch(s.path, staleStep))
	awaitStep(t, admin, s.path+"?resourceVersion=0", staleStep)
	lagging.Relay.Hold()
	admin.succeed(t, stepPatch(s.path, trueStep))
}

// promptly is the time for a read that must not wait out the 3 s for which a lagging apiserver blocks.
func promptly() time.Duration {
	if binaries.RaceDetector() {
		return 2900 * time.Millisecond
	}
	return 2 * time.Second
}

func TestGuaranteeFreshStart(t *testing.T) {
	c := borrowCluster(t)
	lagging := c.APIServers[0] // The one that pawl prefers, and that a new balancer picks first.
	user := newUser(t, c, cluster.Rule("get,list,watch", "", "configmaps"))
	s := newSubject(t, c, enoughToCompress)
	s.leaveBehind(t, lagging)
	forms := s.readForms(lagging.Minor)

	phases := map[string]func(*testing.T, readForm){
		"direct reads are stale": func(t *testing.T, form readForm) {
			got, err := readStep(t.Context(), connect(t, lagging.Endpoint, user), rawRequest{path: form.path})
			must(t, err)
			// A recent apiserver ends a watch that names no revision with an error event.
			refused := got == noStep && form.isWatch() && !strings.Contains(form.path, "resourceVersion=")
			if form.quorum && got != trueStep || !form.quorum && got != staleStep && !refused {
				t.Errorf("read step %d from the lagging apiserver", got)
			}
		},
	}
	alone := startPawl(t, []cluster.Endpoint{lagging.Endpoint})
	phases["with only the lagging apiserver"] = func(t *testing.T, form readForm) {
		got, err := readStep(t.Context(), connect(t, alone.Endpoint, user), rawRequest{path: form.path})
		// A watch may be refused, but never stale.
		if got != trueStep && (!form.isWatch() || got != noStep) {
			t.Errorf("read step %d (%v), want %d", got, err, trueStep)
		}
	}
	concurrently(t, phases, func(t *testing.T, test func(*testing.T, readForm)) { concurrently(t, forms, test) })

	for name, form := range forms {
		t.Run(name, func(t *testing.T) {
			eachTopology(t, c, func(t *testing.T, upstreams []cluster.Endpoint) {
				// A new pawl has yet to learn that the apiserver lags, and has no floors.
				pawl := startPawl(t, upstreams)
				concurrently(t, form.encodings(), func(t *testing.T, read encodedRead) {
					ctx, cancel := context.WithTimeout(t.Context(), promptly())
					defer cancel()
					got, err := readStep(ctx, connectBy(t, read.protocol, pawl.Endpoint, user), read.rawRequest)
					if got != trueStep || err != nil {
						t.Errorf("read step %d (%v), want %d", got, err, trueStep)
					}
				})
			})
		})
	}
}
