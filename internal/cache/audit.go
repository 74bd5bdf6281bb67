package cache

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"os"
	"sync"
	"time"

	authenticationv1 "k8s.io/api/authentication/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	utilnet "k8s.io/apimachinery/pkg/util/net"
	"k8s.io/apimachinery/pkg/util/uuid"
	auditv1 "k8s.io/apiserver/pkg/apis/audit/v1"
	"k8s.io/apiserver/pkg/endpoints/request"

	"github.com/pawl-proxy/pawl/internal/escape"
)

// maxAuditText bounds the headers that a client can put in the log, as the apiserver does.
const maxAuditText = 1024

// An AuditLog records the reads that no apiserver saw, as audit.k8s.io/v1 events, one on each line.
type AuditLog struct {
	mu  sync.Mutex
	out io.WriteCloser
}

type keepOpen struct{ io.Writer }

func (keepOpen) Close() error { return nil }

// OpenAuditLog appends to a file, or for "-" writes to standard output.
func OpenAuditLog(path string) (*AuditLog, error) {
	if path == "-" {
		return &AuditLog{out: keepOpen{os.Stdout}}, nil
	}
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return nil, fmt.Errorf("cannot open the audit log: %w; correct --audit-log-path", err)
	}
	return &AuditLog{out: file}, nil
}

// Close closes the file.
func (l *AuditLog) Close() error { return l.out.Close() }

// An Audited is a read that is about to be answered with status 200.
type Audited struct {
	Request *http.Request
	Info    *request.RequestInfo
	Arrived time.Time
	User    string
	// Source is "cache", or "shared" for the answer to another caller's identical request.
	Source string
}

// Record writes a read's event and returns its id. Call it before the answer goes out, and forward
// the read if it fails: then no read goes unrecorded.
func (l *AuditLog) Record(read Audited) (types.UID, error) {
	event := read.event()
	data, err := json.Marshal(event)
	if err != nil {
		return "", err
	}
	line := escape.JSON(string(data)) + "\n"
	l.mu.Lock()
	defer l.mu.Unlock()
	_, err = io.WriteString(l.out, line)
	return event.AuditID, err
}

func (a Audited) event() *auditv1.Event {
	event := &auditv1.Event{
		TypeMeta:   metav1.TypeMeta{APIVersion: auditv1.SchemeGroupVersion.String(), Kind: "Event"},
		Level:      auditv1.LevelMetadata,
		AuditID:    types.UID(clip(a.Request.Header.Get("Audit-Id"))),
		Stage:      auditv1.StageResponseComplete,
		RequestURI: a.Request.URL.RequestURI(),
		Verb:       a.Info.Verb,
		User:       authenticationv1.UserInfo{Username: a.User},
		UserAgent:  clip(a.Request.UserAgent()),
		ObjectRef: &auditv1.ObjectReference{
			APIGroup: a.Info.APIGroup, APIVersion: a.Info.APIVersion,
			Resource: a.Info.Resource, Namespace: a.Info.Namespace, Name: a.Info.Name,
		},
		ResponseStatus:           &metav1.Status{Code: http.StatusOK},
		RequestReceivedTimestamp: metav1.NewMicroTime(a.Arrived),
		StageTimestamp:           metav1.NowMicro(),
		Annotations:              map[string]string{"authorization.k8s.io/decision": "allow", "pawl/source": a.Source},
	}
	if event.AuditID == "" {
		event.AuditID = uuid.NewUUID()
	}
	if a.Info.Verb == verbWatch {
		event.Stage = auditv1.StageResponseStarted
	}
	for _, ip := range utilnet.SourceIPs(a.Request) {
		event.SourceIPs = append(event.SourceIPs, ip.String())
	}
	return event
}

func clip(text string) string { return text[:min(len(text), maxAuditText)] }
