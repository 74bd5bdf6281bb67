package telemetry

import (
	"context"
	"strings"

	"go.opentelemetry.io/otel/metric"

	pawlv1 "github.com/pawl-proxy/pawl/api/pawl/v1"
)

// observe reports one series, with labels as alternating names and values.
type observe func(value float64, labels ...string)

// statusMetric is read from the status at each scrape, so it costs requests nothing and agrees with "pawl status".
// A name that ends in _total is a counter.
type statusMetric struct {
	name, help string
	read       func(*pawlv1.GetStatusResponse, observe)
}

var statusMetrics = []statusMetric{
	{"pawl_info", "Always 1, with the version and the default mode.", func(s *pawlv1.GetStatusResponse, o observe) {
		o(1, "version", s.GetVersion(), "mode", strings.ToLower(strings.TrimPrefix(s.GetMode().String(), "MODE_")))
	}},
	{"pawl_sessions", "Sessions that pawl remembers.", func(s *pawlv1.GetStatusResponse, o observe) {
		o(float64(s.GetSessions()))
	}},
	{"pawl_upstream_healthy", "1 if the upstream passes its health checks.", func(s *pawlv1.GetStatusResponse, o observe) {
		for _, u := range s.GetUpstreams() {
			o(truth(u.GetHealthy()), "upstream", u.GetUrl())
		}
	}},
	{"pawl_upstream_lag_seconds", "The longest lag of the upstream's resources.", func(s *pawlv1.GetStatusResponse, o observe) {
		for _, u := range s.GetUpstreams() {
			o(u.GetLag().AsDuration().Seconds(), "upstream", u.GetUrl())
		}
	}},
	{"pawl_resource_lag_seconds", "For how long a resource has been behind storage on an upstream.", func(s *pawlv1.GetStatusResponse, o observe) {
		for _, u := range s.GetUpstreams() {
			for _, lag := range u.GetResourceLags() {
				o(lag.GetLag().AsDuration().Seconds(), "upstream", u.GetUrl(), "resource", lag.GetResource())
			}
		}
	}},
	{"pawl_feed_moves_total", "Watches moved to another upstream or connection.", func(s *pawlv1.GetStatusResponse, o observe) {
		for _, moves := range s.GetFeedMoves() {
			o(float64(moves.GetCount()), "reason", moves.GetReason())
		}
	}},
	{"pawl_would_upgrade_reads_total", "Reads that observe mode left alone and enforce mode would have upgraded.", func(s *pawlv1.GetStatusResponse, o observe) {
		o(float64(s.GetReads().GetWouldUpgrade()))
	}},
	{"pawl_stale_reads_total", "Lists that observe mode let through below their session's floor.", func(s *pawlv1.GetStatusResponse, o observe) {
		o(float64(s.GetReads().GetStale()))
	}},
	{"pawl_unprotected_requests_total", "Requests that passed without pawl's guarantees.", func(s *pawlv1.GetStatusResponse, o observe) {
		for _, r := range s.GetUnprotectedResources() {
			o(float64(r.GetRequests()), "resource", r.GetResource(), "reason", r.GetReason())
		}
	}},
	{"pawl_deposed_writes_total", "Writes by a process whose term as a leader had ended.", eachOutcome((*pawlv1.WriteCounts).GetDeposedWrites)},
	{"pawl_stale_acquisitions_total", "Acquisitions of a Lease by a process whose watches were behind.", eachOutcome((*pawlv1.WriteCounts).GetStaleAcquisitions)},
	{"pawl_early_answers_total", "Answers to writes that were ready before the writer was sent the event.", eachOutcome((*pawlv1.WriteCounts).GetEarlyAnswers)},
	{"pawl_incident_open", "1 while the domain has an incident that awaits an acknowledgement.",
		eachDomain(func(d *pawlv1.Domain) float64 { return truth(d.GetOpenIncident() != 0) })},
	{"pawl_poisoned_upstreams", "Upstreams that hold history which the domain has lost.",
		eachDomain(func(d *pawlv1.Domain) float64 { return float64(len(d.GetPoisoned())) })},
	{"pawl_old_processes", "Processes that were shown a lost history, by what they may not do.", func(s *pawlv1.GetStatusResponse, o observe) {
		var writes, deletes float64
		for _, old := range s.GetRollbacks().GetOldProcesses() {
			writes, deletes = writes+truth(old.GetWritesRefused()), deletes+truth(old.GetDeletesRefused())
		}
		o(writes, "refused", "writes")
		o(deletes, "refused", "deletes")
	}},
	{"pawl_rescue_running", "1 until pawl has saved what the domain's latest incident lost. Poisoned apiservers must run until then.",
		eachDomain(func(d *pawlv1.Domain) float64 { return truth(d.GetRescue() != nil && !d.GetRescue().GetOver()) })},
	{"pawl_rescued_objects", "Lost objects of the domain's latest incident that pawl has a copy of.",
		eachDomain(func(d *pawlv1.Domain) float64 { return float64(d.GetRescue().GetSaved()) })},
	{"pawl_last_check_timestamp_seconds", "When a check of the domain last passed; 0 if none has.",
		eachDomain(func(d *pawlv1.Domain) float64 { return float64(d.GetLastCheck().GetSeconds()) })},
	{"pawl_rollback_checks_total", "Checks for rollbacks, by whether they got an answer.", func(s *pawlv1.GetStatusResponse, o observe) {
		o(float64(s.GetRollbacks().GetChecksPassed()), "result", "passed")
		o(float64(s.GetRollbacks().GetChecksFailed()), "result", "failed")
	}},
	{"pawl_ledger_healthy", "0 while the ledger cannot be written.", func(s *pawlv1.GetStatusResponse, o observe) {
		o(truth(s.GetRollbacks().GetLedgerProblem() == ""))
	}},
	{"pawl_heartbeat_healthy", "0 while a configured heartbeat cannot be written.", func(s *pawlv1.GetStatusResponse, o observe) {
		o(truth(s.GetRollbacks().GetHeartbeatProblem() == ""))
	}},
	{"pawl_cache_bytes", "Memory that the cache holds.", func(s *pawlv1.GetStatusResponse, o observe) {
		o(float64(s.GetCache().GetBytes()))
	}},
	{"pawl_cache_limit_bytes", "The bound on the cache's memory; 0 without a cache.", func(s *pawlv1.GetStatusResponse, o observe) {
		o(float64(s.GetCache().GetLimitBytes()))
	}},
	{"pawl_missing_permissions", "Permissions that pawl's own credential lacks.", func(s *pawlv1.GetStatusResponse, o observe) {
		o(float64(len(s.GetMissingPermissions())))
	}},
}

func eachDomain(value func(*pawlv1.Domain) float64) func(*pawlv1.GetStatusResponse, observe) {
	return func(s *pawlv1.GetStatusResponse, o observe) {
		for _, d := range s.GetRollbacks().GetDomains() {
			o(value(d), "domain", d.GetName())
		}
	}
}

func eachOutcome(fault func(*pawlv1.WriteCounts) *pawlv1.Outcomes) func(*pawlv1.GetStatusResponse, observe) {
	return func(s *pawlv1.GetStatusResponse, o observe) {
		outcomes := fault(s.GetWrites())
		o(float64(outcomes.GetPrevented()), "outcome", "prevented")
		o(float64(outcomes.GetObserved()), "outcome", "observed")
		o(float64(outcomes.GetMissed()), "outcome", "missed")
	}
}

func observeStatus(meter metric.Meter, status func() *pawlv1.GetStatusResponse) error {
	instruments := make([]metric.Float64Observable, len(statusMetrics))
	observables := make([]metric.Observable, len(statusMetrics))
	for i, m := range statusMetrics {
		var err error
		if instruments[i], err = m.instrument(meter); err != nil {
			return err
		}
		observables[i] = instruments[i]
	}
	_, err := meter.RegisterCallback(func(_ context.Context, observer metric.Observer) error {
		now := status()
		for i, m := range statusMetrics {
			m.read(now, func(value float64, labels ...string) { observer.ObserveFloat64(instruments[i], value, with(labels...)) })
		}
		return nil
	}, observables...)
	return err
}

func (m statusMetric) instrument(meter metric.Meter) (metric.Float64Observable, error) {
	if strings.HasSuffix(m.name, "_total") {
		return meter.Float64ObservableCounter(m.name, metric.WithDescription(m.help))
	}
	return meter.Float64ObservableGauge(m.name, metric.WithDescription(m.help))
}

func truth(b bool) float64 {
	if b {
		return 1
	}
	return 0
}
