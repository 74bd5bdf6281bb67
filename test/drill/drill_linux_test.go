package main

import (
	"testing"

	"github.com/go-logr/logr"
	"k8s.io/klog/v2"
)

// Only Linux has loopback addresses beside 127.0.0.1 without being given them.
func TestControllersDamageWhatWasRestoredOnlyWithoutProtection(t *testing.T) {
	klog.SetLogger(logr.Discard())
	// The operators without an election meet here what they would after a plain "ack".
	for _, p := range []plan{{ack: unprotected}, {ack: ackRestart}} {
		t.Run(string(p.ack), func(t *testing.T) {
			t.Parallel()
			out := run(t.Context(), p, settings{watch: shortestWatch, busy: make(chan struct{}, 1)})
			if t.Log(out); out.err != nil {
				t.Fail()
			}
		})
	}
}
