package handler

import (
	"net/url"

	"k8s.io/apimachinery/pkg/apis/meta/internalversion"
	"k8s.io/apimachinery/pkg/apis/meta/internalversion/scheme"
	"k8s.io/apimachinery/pkg/apis/meta/internalversion/validation"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/pawl-proxy/pawl/consistency"
	"github.com/pawl-proxy/pawl/internal/guard/rules"
	"github.com/pawl-proxy/pawl/internal/ledger"
)

// options are the options of a get, a list or a watch, as the apiserver reads them.
type options struct {
	internalversion.ListOptions
	// query holds the parameters that are well formed, and malformed is set if there are others.
	query     url.Values
	malformed bool
	// invalid is set if a current apiserver would reject the options. Such a request is forwarded as it is.
	invalid bool
	// asked is the revision that the client named, or 0.
	asked consistency.Revision
}

func (x *exchange) parseOptions() {
	if x.kind == kindOther || x.kind == kindWrite {
		return
	}
	o := &x.options
	query, err := url.ParseQuery(x.r.URL.RawQuery)
	o.query, o.malformed = query, err != nil
	switch {
	case x.kind == kindGet, len(query) == 0:
		o.ResourceVersion = query.Get("resourceVersion")
	case scheme.ParameterCodec.DecodeParameters(query, metav1.SchemeGroupVersion, &o.ListOptions) != nil:
		o.ListOptions, o.invalid = internalversion.ListOptions{}, true
	default:
		o.Watch = x.kind == kindWatch
		o.invalid = len(validation.ValidateListOptions(&o.ListOptions, true)) > 0
		if o.FieldSelector != nil && !o.FieldSelector.Empty() && x.info.Name != "" {
			// A watch of one object by its path takes no other field selector.
			name, _ := o.FieldSelector.RequiresExactMatch("metadata.name")
			o.invalid = o.invalid || name != x.info.Name
		}
	}
	if o.ResourceVersion != "" { // Failing to parse would allocate.
		o.asked, _ = consistency.ParseRevision(o.ResourceVersion)
	}
}

// plan says how a read with these options must be served.
func (o *options) plan(seen consistency.Seen) consistency.Requirement {
	if o.invalid {
		return consistency.Requirement{Source: consistency.AsAsked}
	}
	return consistency.Plan(consistency.Read{
		ResourceVersion: o.ResourceVersion, Match: string(o.ResourceVersionMatch),
		Limited: o.Limit > 0 && !o.Watch, Continued: o.Continue != "",
	}, seen)
}

// opensWithState reports whether a watch begins with the objects that exist.
func (o *options) opensWithState() bool {
	if o.SendInitialEvents != nil {
		return *o.SendInitialEvents
	}
	return o.asked == 0
}

// upgraded returns a read's URL as a quorum read that keeps the shape the client expects.
func upgraded(asked *url.URL, resource schema.GroupResource) *url.URL {
	query := asked.Query()
	if query.Get("resourceVersion") == "0" && !rules.IsEvents(ledger.ResourceOf(resource)) {
		// Revision 0 ignores limit and a quorum list does not: keeping it would page a client that expects everything.
		// It is the watch cache that ignores it, and Events have none.
		query.Del("limit")
	}
	query.Del("resourceVersion")
	query.Del("resourceVersionMatch")
	quorum := *asked
	quorum.RawQuery = query.Encode()
	return &quorum
}
