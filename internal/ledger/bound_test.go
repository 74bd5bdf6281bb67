package ledger

import (
	"errors"
	"os"
	"testing"
	"time"
)

const datedSample = "testdata/format-1-dated.db"

// dated is sample with the optional fields that date a rollback and say what was watched.
func dated() (Records, Incident) {
	records, incident := sample()
	watches := Watches{Whole: []Resource{{Group: "apps", Name: "deployments"}}, Partial: []Resource{{Name: "pods"}}}
	records.Objects[0].Noted = incident.LastGood.UnixMilli()
	records.Summary.Domains[CoreDomain] = Domain{
		Epoch: 1, Watches: watches, Unrecorded: []Resource{{Group: "rbac.authorization.k8s.io", Name: "roles"}},
		Beats: []Beats{{First: incident.Opened.Add(-time.Hour), Last: incident.LastGood, Longest: 1100 * time.Millisecond}},
	}
	incident.Watches = watches
	for i, side := range []Side{After, ProbablyBefore, Before} {
		incident.Bounds = append(incident.Bounds, Bound{Side: side, Time: incident.LastGood.Add(time.Duration(i-9) * time.Second), Basis: "a basis"})
	}
	return records, incident
}

func TestTheSampleWithTimesOpensAndMergesWithItself(t *testing.T) {
	wantRecords, wantIncident := dated()
	if *writeSample {
		file := open(t, datedSample)
		_, err := file.Merge(t.Context(), wantIncident)
		must(t, errors.Join(err, file.Save(Batch{Records: wantRecords}), file.Close()))
	}
	content, err := os.ReadFile(datedSample)
	path := newPath(t)
	must(t, errors.Join(err, os.WriteFile(path, content, 0o600)))
	file := open(t, path)
	records, err := file.Load()
	must(t, err)
	equal(t, wantRecords, records)
	incidents, err := file.Incidents(t.Context())
	must(t, err)
	equal(t, []Incident{wantIncident}, incidents)
	equal(t, wantIncident, incidents[0].Merged(wantIncident))

	_, undated := sample()
	equal(t, true, undated.Lacks(wantIncident))
	equal(t, wantIncident, undated.Merged(wantIncident))
}
