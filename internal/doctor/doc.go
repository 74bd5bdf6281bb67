// Package doctor reports on ways in which a cluster differs from what its owners believe.
//
// [ReadWorkloads] and [ReadProbes] copy what a report needs into a [Snapshot], with paged quorum lists and no writes.
// [Rollouts] and [Probes] are pure functions of snapshots: they have no I/O and no clock. The reports' JSON names are
// part of pawl's command line.
package doctor
