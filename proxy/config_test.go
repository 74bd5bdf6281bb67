package proxy

import (
	"strings"
	"testing"
	"time"

	"k8s.io/client-go/rest"
)

func TestAProbeIntervalThatWouldBreakABoundIsRefused(t *testing.T) {
	for interval, valid := range map[time.Duration]bool{
		0: true, 5 * time.Second: true, 80 * time.Second: true, time.Second: false, 81 * time.Second: false, -time.Minute: false,
	} {
		_, err := Config{Cluster: &rest.Config{}, ProbeInterval: interval}.complete()
		if (err == nil) != valid || err != nil && !strings.Contains(err.Error(), "give 5s to 80s") {
			t.Errorf("%s: got %v", interval, err)
		}
	}
}
