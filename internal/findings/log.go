package findings

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"sync"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	pawlv1 "github.com/pawl-proxy/pawl/api/pawl/v1"
)

const (
	// Counts are stored every storeEvery, and a finding at once, but no sooner than storePause after the last.
	storeEvery, storePause = 30 * time.Second, 500 * time.Millisecond
	// keptInMemory bounds what waits for a disk that is full.
	keptInMemory = 24 * time.Hour
	maxText      = 512
)

// A Log takes what happens, and stores it soon after. It is safe for concurrent use, and Add never waits for a disk.
type Log struct {
	store   Store
	collect func() []*pawlv1.UserReport
	log     *slog.Logger
	found   chan struct{}

	mu      sync.Mutex
	pending map[time.Time]*hour

	storing sync.Mutex
	// unstored has the hours that the disk has refused, and failure why.
	unstored map[time.Time]*hour
	failure  error
}

// NewLog returns a Log, which must be Run. collect returns what has been counted elsewhere since its last call.
func NewLog(store Store, collect func() []*pawlv1.UserReport, log *slog.Logger) *Log {
	return &Log{store: store, collect: collect, log: log, found: make(chan struct{}, 1), pending: map[time.Time]*hour{}, unstored: map[time.Time]*hour{}}
}

// Add takes over something that has just happened.
func (l *Log) Add(user *pawlv1.UserReport) {
	now := timestamppb.Now()
	user.User, user.LastSeen = clip(user.GetUser()), now
	for _, f := range user.GetFindings() {
		f.Last, f.Lease, f.Example = now, clip(f.GetLease()), clip(f.GetExample())
	}
	for _, c := range user.GetCosts() {
		c.Last, c.Lease = now, clip(c.GetLease())
	}
	l.mu.Lock()
	hourAt(l.pending, now.AsTime().Truncate(time.Hour)).add(user)
	l.mu.Unlock()
	if len(user.GetFindings()) > 0 {
		select {
		case l.found <- struct{}{}:
		default:
		}
	}
}

// clip makes text that a client chose fit to be stored.
func clip(text string) string {
	if len(text) > maxText {
		text = strings.Clone(text[:maxText])
	}
	return strings.ToValidUTF8(text, "\uFFFD")
}

// Run stores until ctx ends, and once more then.
func (l *Log) Run(ctx context.Context) {
	defer l.flush()
	for {
		select {
		case <-ctx.Done():
			return
		case <-time.After(storeEvery):
		case <-l.found:
		}
		l.flush()
		select {
		case <-ctx.Done():
		case <-time.After(storePause):
		}
	}
}

// Read returns the report from a moment on. What it shows has been stored, unless it says otherwise.
func (l *Log) Read(since time.Time) *pawlv1.Report {
	l.flush()
	l.storing.Lock()
	defer l.storing.Unlock()
	report := l.store.Read(since)
	for _, h := range l.unstored {
		Merge(report, dropBefore(proto.CloneOf(h.report), since))
	}
	if l.failure != nil {
		report.Warnings = append(report.Warnings, fmt.Sprintf("the latest findings are only in memory: %v", l.failure))
	}
	return report
}

func (l *Log) flush() {
	l.storing.Lock()
	defer l.storing.Unlock()
	for _, user := range l.collect() {
		l.Add(user)
	}
	l.mu.Lock()
	pending := l.pending
	l.pending = map[time.Time]*hour{}
	l.mu.Unlock()
	for start, h := range pending {
		hourAt(l.unstored, start).addAll(h.report)
	}
	var failure error
	for start, h := range l.unstored {
		err := l.store.add(h.report, l.log)
		if failure = errors.Join(failure, err); err == nil || time.Since(start) > keptInMemory {
			delete(l.unstored, start)
		}
	}
	if failure != nil && l.failure == nil {
		l.log.Warn("cannot store the report; pawl keeps a day of it in memory, and tries again", "cause", failure)
	}
	l.failure = failure
}
