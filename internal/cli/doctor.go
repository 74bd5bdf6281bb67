package cli

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"github.com/pawl-proxy/pawl/internal/doctor"
)

// The exit codes of "pawl doctor", which are those of diff.
const (
	exitFindings = 1
	exitTrouble  = 2
)

// doctorRequestTimeout bounds each page, so that a scheduled job ends even if the apiserver never answers.
const doctorRequestTimeout = time.Minute

func newDoctorCommand() *cobra.Command {
	group := newGroup("doctor", "Report on ways in which a cluster differs from what its owners believe",
		newDoctorRolloutsCommand(), newDoctorProbesCommand())
	group.Long = group.Short + `.

The reports only read, and need no running proxy. They exit 0 when clean, 1 on findings and 2 on errors.`
	return group
}

// doctorFlags are the flags of every report.
type doctorFlags struct {
	kubeconfig    string
	contexts      []string
	namespace     string
	allNamespaces bool
	output        format
}

func (f *doctorFlags) addFlags(cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.StringVar(&f.kubeconfig, "kubeconfig", "", "kubeconfig `file` of the cluster (default: $KUBECONFIG, in-cluster, ~/.kube/config)")
	flags.StringArrayVar(&f.contexts, "context", nil, "`name` of a kubeconfig context; repeat it to read several clusters (default: the current one)")
	flags.StringVarP(&f.namespace, "namespace", "n", "", "`name` of the namespace (default: the context's)")
	flags.BoolVarP(&f.allNamespaces, "all-namespaces", "A", false, "read every namespace, whatever -n says")
	f.output.addFlag(cmd)
	// This fails only for a flag that is missing or already has a function.
	_ = cmd.RegisterFlagCompletionFunc("context", func(*cobra.Command, []string, string) ([]string, cobra.ShellCompDirective) {
		raw, _ := (&clusterFlags{kubeconfig: f.kubeconfig}).loader().RawConfig()
		return contextNames(raw), cobra.ShellCompDirectiveNoFileComp
	})
}

type (
	// snapshotReader is doctor.ReadWorkloads or doctor.ReadProbes.
	snapshotReader func(context.Context, kubernetes.Interface, doctor.Target) (*doctor.Snapshot, error)

	// examination is a report, ready to print.
	examination struct {
		report   any
		missing  *[]doctor.Gap // in report
		findings int
		human    func(*page)
	}
)

// run prints a report on the clusters that could be read, and returns the exit code as an error.
func (f *doctorFlags) run(cmd *cobra.Command, read snapshotReader, examine func([]*doctor.Snapshot) examination) error {
	if f.namespace != "" && len(validation.IsDNS1123Label(f.namespace)) > 0 {
		return usageErrorf("%q is not the name of a namespace; give one name to -n, or use -A", f.namespace)
	}
	snapshots, unread, err := f.readAll(cmd.Context(), read)
	if len(snapshots) == 0 {
		return exitError{code: exitTrouble, cause: err}
	}
	e := examine(snapshots)
	*e.missing = append(*e.missing, unread...)
	err = errors.Join(err, f.output.print(cmd.OutOrStdout(), e.report, func(p *page) {
		e.human(p)
		printGaps(p, *e.missing)
	}))
	blind := slices.IndexFunc(*e.missing, func(gap doctor.Gap) bool { return gap.HidesFindings })
	switch {
	case err != nil:
		return exitError{code: exitTrouble, cause: err}
	case e.findings > 0:
		return exitError{code: exitFindings}
	case blind >= 0:
		return exitError{code: exitTrouble, cause: fmt.Errorf("the report is partial, and cannot be called clean without %s", (*e.missing)[blind].What)}
	}
	return nil
}

// readAll goes on past a cluster that it cannot read.
func (f *doctorFlags) readAll(ctx context.Context, read snapshotReader) (snapshots []*doctor.Snapshot, unread []doctor.Gap, err error) {
	contexts := f.contexts
	if len(contexts) == 0 {
		contexts = []string{""}
	}
	for i, name := range contexts {
		if slices.Contains(contexts[:i], name) {
			continue
		}
		snapshot, readErr := f.readOne(ctx, name, read)
		if readErr == nil {
			snapshots = append(snapshots, snapshot)
			continue
		}
		unread = append(unread, doctor.Gap{Context: name, What: "the whole cluster", Effect: readErr.Error(), HidesFindings: true})
		if len(contexts) > 1 {
			readErr = fmt.Errorf("context %s: %w", name, readErr)
		}
		err = errors.Join(err, readErr)
	}
	return snapshots, unread, err
}

func (f *doctorFlags) readOne(ctx context.Context, name string, read snapshotReader) (*doctor.Snapshot, error) {
	cluster := clusterFlags{kubeconfig: f.kubeconfig, context: name}
	config, err := cluster.restConfig()
	if err != nil {
		return nil, err
	}
	target := doctor.Target{Kubeconfig: f.kubeconfig, Context: name, Namespace: f.namespace}
	if f.allNamespaces {
		target.Namespace = ""
	} else if f.namespace == "" {
		if target.Namespace, err = cluster.namespace(); err != nil {
			return nil, err
		}
	}
	config.QPS = -1 // There is only ever one request in flight.
	config.Timeout = doctorRequestTimeout
	config.AcceptContentTypes = runtime.ContentTypeProtobuf + "," + runtime.ContentTypeJSON
	config.WarningHandler = rest.NoWarnings{}
	client, err := kubernetes.NewForConfig(config)
	if err != nil {
		return nil, err
	}
	return read(ctx, client, target)
}

func printGaps(p *page, gaps []doctor.Gap) {
	if len(gaps) == 0 {
		return
	}
	p.blank()
	p.linef("This report is partial. Missing:")
	for _, gap := range gaps {
		p.linef("  %s%s: %s", gap.What, inContext(gap.Context), gap.Effect)
	}
}

func inContext(name string) string {
	if name == "" {
		return ""
	}
	return " (context " + name + ")"
}

func doctorTime(t time.Time) string { return t.UTC().Format(time.RFC3339) }
