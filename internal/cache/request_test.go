package cache

import (
	"net/http"
	"testing"

	"github.com/pawl-proxy/pawl/internal/wire"
)

func TestOnlyWhatCanBeAnsweredExactlyIsParsed(t *testing.T) {
	r := newRig(t)
	for uri, want := range map[string]bool{
		"/api/v1/pods?limit=500&resourceVersion=0&timeout=32s":                          true,
		"/api/v1/pods?limit=5&resourceVersion=7&resourceVersionMatch=NotOlderThan":      true,
		"/api/v1/namespaces/n?resourceVersion=0":                                        true,
		"/api/v1/watch/namespaces/n/pods/a":                                             true,
		"/api/v1/pods?watch=1&sendInitialEvents=true&resourceVersionMatch=NotOlderThan": true,
		"/api/v1/namespaces/n/pods/a":                                                   false,
		"/api/v1/namespaces/n/pods/a/status?resourceVersion=0":                          false,
		"/api/v1/namespaces/n/pods/a?resourceVersion=0&watch=1":                         false,
		"/api/v1/namespaces/n/namespaces":                                               false,
		"/api/v1/watch/namespaces/n/pods/a?fieldSelector=spec.nodeName%3Dx":             false,
		"/api/v1/pods/":                                             false,
		"/api/v1/p%6fds":                                            false,
		"/api/v1/pods?shardSelector=x":                              false,
		"/api/v1/pods?continue=x":                                   false,
		"/api/v1/pods?limit=5&resourceVersion=7":                    false,
		"/api/v1/pods?limit=x":                                      false,
		"/api/v1/pods?timeout=x":                                    false,
		"/api/v1/pods?pretty=true":                                  false,
		"/api/v1/pods?resourceVersion=00":                           false,
		"/api/v1/pods?resourceVersion=0&resourceVersion=1":          false,
		"/api/v1/pods?resourceVersion=7&resourceVersionMatch=Exact": false,
		"/api/v1/pods?resourceVersionMatch=NotOlderThan":            false,
		"/api/v1/pods?watch=1&sendInitialEvents=true":               false,
		"/api/v1/pods?watch=1&sendInitialEvents=false&resourceVersionMatch=NotOlderThan": false,
		"/api/v1/pods?labelSelector=a%3D%3D%3D":                                          false,
		"/api/v1/pods?fieldSelector=status.phase%3DRunning":                              false,
		"/api/v1/pods?fieldSelector=metadata.name%3Da/b":                                 false,
		"/api/v1/configmaps?fieldSelector=spec.nodeName%3Dx":                             false,
		"/api/v1/events":                      false,
		"/apis/coordination.k8s.io/v1/leases": false,
	} {
		if _, got := r.parse(uri); got != want {
			t.Errorf("%s: parsed is %v", uri, got)
		}
	}
	r.header = http.Header{"User-Agent": {"curl/8"}}
	_, indented := r.parse("/api/v1/pods")
	_, compact := r.parse("/api/v1/pods?pretty=false")
	equal(t, [2]bool{false, true}, [2]bool{indented, compact})
}

func TestNegotiate(t *testing.T) {
	const protobuf = "application/vnd.kubernetes.protobuf"
	for accept, want := range map[string][2]wire.Encoding{
		"":                              {wire.JSON, wire.JSON},
		"application/json, */*":         {wire.JSON, wire.JSON},
		protobuf + ", application/json": {wire.Protobuf, wire.JSON},
		protobuf + ", */*":              {wire.Protobuf, wire.JSON},
		protobuf:                        {wire.Protobuf, wire.Unknown},
		"*/*, " + protobuf:              {},
		"application/cbor, */*":         {},
		"application/json;as=Table;v=v1;g=meta.k8s.io,application/json": {},
	} {
		if got := [2]wire.Encoding{negotiate(accept, true), negotiate(accept, false)}; got != want {
			t.Errorf("%q: built-in and custom give %v", accept, got)
		}
	}
}
