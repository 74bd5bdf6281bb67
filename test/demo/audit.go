package main

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"path/filepath"
	"strings"
	"time"

	auditv1 "k8s.io/apiserver/pkg/apis/audit/v1"

	"github.com/pawl-proxy/pawl/test/binaries"
	"github.com/pawl-proxy/pawl/test/cluster"
)

// auditFlags make an apiserver record writes in its log.
func auditFlags(ctx context.Context) ([]string, error) {
	root, err := binaries.ModuleRoot(ctx)
	return []string{"--audit-log-path=-", "--audit-policy-file=" + filepath.Join(root, "test", "demo", "testdata", "audit.yaml")}, err
}

// A write is one that an apiserver accepted. It was committed between its two times.
type write struct {
	// program is the name of the writer's executable, with which client-go begins its User-Agent.
	program           string
	uri               string
	arrived, answered time.Time
}

func (w write) String() string { return w.uri + " at " + w.answered.String() }

// An audit is an apiserver's own account of the writes in a namespace. It owes nothing to pawl or to the writers' logs.
type audit struct {
	server    *cluster.APIServer
	namespace string
	offset    int
	writes    []write
}

// read takes in what the apiserver has logged since the last call.
func (a *audit) read() error {
	for line := range strings.Lines(a.server.Log()[a.offset:]) {
		if !strings.HasSuffix(line, "\n") {
			break
		}
		a.offset += len(line)
		if !strings.HasPrefix(line, `{"kind":"Event"`) || !strings.Contains(line, `"namespace":"`+a.namespace+`"`) {
			continue
		}
		var event auditv1.Event
		if err := json.Unmarshal([]byte(line), &event); err != nil {
			return fmt.Errorf("the audit log of %s: %w", a.server.Name, err)
		}
		if event.ResponseStatus != nil && event.ResponseStatus.Code < http.StatusMultipleChoices {
			program, _, _ := strings.Cut(event.UserAgent, "/")
			a.writes = append(a.writes, write{program, event.RequestURI, event.RequestReceivedTimestamp.Time, event.StageTimestamp.Time})
		}
	}
	return nil
}

// since lists the writes of a program that may have been committed after a moment.
func (a *audit) since(moment time.Time, program string) (writes []write) {
	for _, w := range a.writes {
		if w.program == program && w.answered.After(moment) {
			writes = append(writes, w)
		}
	}
	return writes
}
