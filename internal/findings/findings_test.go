package findings

import (
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	pawlv1 "github.com/pawl-proxy/pawl/api/pawl/v1"
	"github.com/pawl-proxy/pawl/internal/optin"
	"github.com/pawl-proxy/pawl/test/bubble"
)

func newLog(t *testing.T) *Log {
	t.Helper()
	return NewLog(Beside(filepath.Join(t.TempDir(), "ledger.db")), func() []*pawlv1.UserReport { return nil }, slog.New(slog.DiscardHandler))
}

func found(user string, f *pawlv1.Finding) *pawlv1.UserReport {
	f.Count = 1
	return &pawlv1.UserReport{User: user, Findings: []*pawlv1.Finding{f}}
}

func faults(report *pawlv1.Report) (count uint64) {
	for _, u := range report.GetUsers() {
		for _, f := range u.GetFindings() {
			count += f.GetCount()
		}
	}
	return count
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestFormat1(t *testing.T) {
	report, err := load("testdata/format-1.json")
	must(t, err)
	u := report.GetUsers()[0]
	f, c := u.GetFindings()[0], u.GetCosts()[0]
	got := fmt.Sprintln(u.GetUser(), u.GetMode(), u.GetReads(), f.GetKind(), f.GetUpstream(), f.GetCount(), f.GetRevisionsBehind(), f.GetLast().AsTime(),
		c.GetKind(), c.GetRequests(), c.GetAtRisk(), c.GetTimed(), c.GetWaited().AsDuration())
	if want := "operator MODE_OBSERVE 7 StaleRead https://10.0.0.1:6443 2 31 2027-01-01 09:30:00 +0000 UTC QuorumRead 5 5 2 210ms\n"; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}

func TestHoursAddUpAndExpire(t *testing.T) {
	bubble.Test(t, func(t *testing.T) {
		l := newLog(t)
		for day := range 40 {
			l.Add(found("operator", &pawlv1.Finding{Kind: StalledWatch, Longest: durationpb.New(time.Duration(100 - day)), Example: fmt.Sprint(day)}))
			l.flush()
			time.Sleep(24 * time.Hour)
		}
		time.Sleep(2 * time.Hour)
		f := l.Read(time.Time{}).GetUsers()[0].GetFindings()[0]
		if f.GetCount() != 29 || f.GetLongest().AsDuration() != 89 || f.GetExample() != "39" {
			t.Errorf("the last 30 days have %v", f)
		}
		if files, _ := l.store.files(); len(files) != 31 {
			t.Errorf("%d hours are stored, want 31", len(files))
		}
		if got := faults(l.Read(time.Now().Add(-72 * time.Hour))); got != 2 {
			t.Errorf("the last three days have %d faults, want 2", got)
		}
	})
}

func TestACrowdIsCountedInBoundedSpace(t *testing.T) {
	bubble.Test(t, func(t *testing.T) {
		l := newLog(t)
		for i := range 3 * maxRows {
			l.Add(&pawlv1.UserReport{User: fmt.Sprint("reader-", i), Reads: 1, Costs: []*pawlv1.Cost{{Kind: FreshLeader, Lease: fmt.Sprint(i)}}})
		}
		l.Add(found("victim\xff"+strings.Repeat("é", maxText), &pawlv1.Finding{Kind: StaleRead, Upstream: "a"}))
		for i := range 3 * maxRows {
			if l.Add(found(fmt.Sprint("leader-", i%2*i), &pawlv1.Finding{Kind: DeposedWrite, Lease: fmt.Sprint(i)})); i%maxRows == 0 {
				l.flush()
			}
		}
		report, rows, reads := l.Read(time.Time{}), 0, uint64(0)
		for _, u := range report.GetUsers() {
			rows, reads = rows+1+len(u.GetFindings())+len(u.GetCosts()), reads+u.GetReads()
		}
		last := report.GetUsers()[len(report.GetUsers())-1]
		if rows > maxRows+10 || reads != 3*maxRows || faults(report) != 3*maxRows+1 || len(report.GetWarnings()) > 0 {
			t.Errorf("%d rows have %d reads and %d faults; %v", rows, reads, faults(report), report.GetWarnings())
		} else if !strings.HasPrefix(last.GetUser(), "victim") || len(last.GetFindings()) != 1 {
			t.Errorf("readers have crowded out a finding: the last user is %v", last)
		}
	})
}

func TestFilesThatCannotBeUsed(t *testing.T) {
	for name, test := range map[string]struct{ content, warning string }{
		"empty":        {"", "set aside"},
		"cut short":    {`{"format": 1, "report": {"us`, "set aside"},
		"not a report": {`{"format": 1, "report": {"users": 3}}`, "set aside"},
		"newer":        {`{"format": 2}`, "upgrade pawl"},
	} {
		bubble.Test(t, func(t *testing.T) {
			l := newLog(t)
			must(t, os.MkdirAll(l.store.dir, 0o700))
			must(t, os.WriteFile(filepath.Join(l.store.dir, time.Now().UTC().Format(hourLayout)+".json"), []byte(test.content), 0o600))
			l.Add(found("operator", &pawlv1.Finding{Kind: StaleRead}))
			if report := l.Read(time.Time{}); faults(report) != 1 || !strings.Contains(fmt.Sprint(report.GetWarnings()), test.warning) {
				t.Errorf("%s: got %v", name, report)
			}
			files, _ := l.store.files()
			if kept, _ := os.ReadFile(files[len(files)-1].path); string(kept) != test.content {
				t.Errorf("%s: the file now holds %q", name, kept)
			}
		})
	}
}

func TestWhatADiskRefusesIsStoredLater(t *testing.T) {
	l := newLog(t)
	obstacle := filepath.Dir(l.store.dir)
	must(t, os.WriteFile(obstacle, nil, 0o600))
	l.Add(found("operator", &pawlv1.Finding{Kind: StaleRead}))
	if report := l.Read(time.Time{}); faults(report) != 1 || !strings.Contains(fmt.Sprint(report.GetWarnings()), "only in memory") {
		t.Errorf("meanwhile: %v", report)
	}
	must(t, os.Remove(obstacle))
	if report := l.Read(time.Time{}); faults(report) != 1 || faults(l.store.Read(time.Time{})) != 1 || len(report.GetWarnings()) > 0 {
		t.Errorf("afterwards: %v", report)
	}
}

func TestReplicasTellOfOneRollback(t *testing.T) {
	merged := &pawlv1.Report{}
	for _, incident := range []uint64{1, 1, 2} {
		Merge(merged, &pawlv1.Report{Users: []*pawlv1.UserReport{found("operator", &pawlv1.Finding{Kind: Rollback, Incident: incident})}})
	}
	if faults(merged) != 2 {
		t.Errorf("got %v", merged)
	}
}

func TestAdviceLeavesOutWhatIsOn(t *testing.T) {
	report := &pawlv1.Report{Users: []*pawlv1.UserReport{
		{User: "observed", Mode: pawlv1.Mode_MODE_OBSERVE, Costs: []*pawlv1.Cost{{Kind: FreshLeader, Lease: "a/taken"}, {Kind: EventsFirst, AtRisk: 9}}},
		{User: OtherUsers, Mode: pawlv1.Mode_MODE_OBSERVE},
		found("late", &pawlv1.Finding{Kind: EarlyAnswer}),
		found("deposed", &pawlv1.Finding{Kind: DeposedWrite, Lease: "a/lost"}),
		found("guarded", &pawlv1.Finding{Kind: DeposedWrite, Lease: "a/guarded", Prevented: true}),
	}}
	leases, _ := optin.Leases([]string{"a/lost"})
	users, _ := optin.Users([]string{"*"})
	for want, on := range map[string]Settings{
		"--enforce-user=observed --events-first=late --leader-lease=a/lost --leader-lease=a/taken": {},
		"--enforce-user=observed --leader-lease=a/taken":                                           {leases, users},
	} {
		var got []string
		for _, step := range Advise(report, on) {
			got = append(got, step.GetFlag()+"="+step.GetValue())
		}
		if strings.Join(got, " ") != want {
			t.Errorf("got %v, want %s", got, want)
		}
	}
}
