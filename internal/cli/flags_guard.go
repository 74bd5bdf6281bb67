package cli

import "github.com/spf13/cobra"

func (f *proxyFlags) addGuardFlags(cmd *cobra.Command) {
	flags, c := cmd.Flags(), &f.config
	flags.StringSliceVar(&c.OnRollback, "on-rollback", nil, "what an incident does, as `[GROUP=]fence|resync`; repeatable (default: fence)")
	flags.StringVar(&c.Heartbeat, "heartbeat", "", "Lease, as `NAMESPACE/NAME`, that this replica updates every second to notice any restore; or configmaps/NAMESPACE/NAME")
	flags.BoolVar(&c.RescueSecrets, "rescue-secrets", false, "also save the Secrets that a rollback lost, unencrypted, in the state directory")
	flags.StringVar(&c.Ledger, "ledger", "", "`URL` of an etcd, not the cluster's, through which replicas share incidents, as etcd://HOST:PORT[/PREFIX]")
	flags.StringSliceVar(&c.LeaderLeases, "leader-lease", nil, "Lease, as `NAMESPACE/NAME` or *, whose holder may write only during its term, and takes it only with current watches; repeatable")
	flags.StringSliceVar(&c.EventsFirst, "events-first", nil, "`user`, or *, whose writes are answered only after its watches were sent the event; repeatable")
	if !c.Child {
		flags.BoolVar(&c.OneProcess, "one-process", false, "take all callers for one process, as a sidecar's are")
	}
}
