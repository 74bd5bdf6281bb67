package proxy

import (
	"net/url"

	"k8s.io/apimachinery/pkg/apis/meta/internalversion"
	"k8s.io/apimachinery/pkg/apis/meta/internalversion/scheme"
	"k8s.io/apimachinery/pkg/apis/meta/internalversion/validation"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/pawl-proxy/pawl/consistency"
)

// options are the options of a get, a list or a watch, as the apiserver reads them.
type options struct {
	internalversion.ListOptions
	// valid is false if a current apiserver would reject them. Such a request is forwarded as it is.
	valid bool
}

func (x *exchange) options() options {
	query, err := url.ParseQuery(x.r.URL.RawQuery)
	if err == nil {
		x.query = query
	}
	if len(query) == 0 {
		return options{valid: true}
	}
	var o options
	if x.kind == kindGet {
		o.ResourceVersion, o.valid = query.Get("resourceVersion"), true
		return o
	}
	if scheme.ParameterCodec.DecodeParameters(query, metav1.SchemeGroupVersion, &o.ListOptions) != nil {
		return options{}
	}
	o.Watch = x.kind == kindWatch
	o.valid = len(validation.ValidateListOptions(&o.ListOptions, true)) == 0
	if o.FieldSelector != nil && !o.FieldSelector.Empty() && x.info.Name != "" {
		// A watch of one object by its path takes no other field selector.
		name, _ := o.FieldSelector.RequiresExactMatch("metadata.name")
		o.valid = o.valid && name == x.info.Name
	}
	return o
}

func (o options) read() consistency.Read {
	return consistency.Read{
		ResourceVersion: o.ResourceVersion, Match: string(o.ResourceVersionMatch),
		Limited: o.Limit > 0 && !o.Watch, Continued: o.Continue != "",
	}
}

// plan says how a read with these options must be served.
func (o options) plan(seen consistency.Seen) consistency.Requirement {
	if !o.valid {
		return consistency.Requirement{Source: consistency.AsAsked}
	}
	return consistency.Plan(o.read(), seen)
}

// asked returns the revision that the client named, or 0.
func (o options) asked() consistency.Revision {
	revision, _ := consistency.ParseRevision(o.ResourceVersion)
	return revision
}

// opensWithState reports whether a watch begins with the objects that exist.
func (o options) opensWithState() bool {
	if o.SendInitialEvents != nil {
		return *o.SendInitialEvents
	}
	return o.asked() == 0
}

// upgraded returns a read's URL as a quorum read that keeps the shape the client expects.
func upgraded(asked *url.URL) *url.URL {
	query := asked.Query()
	if query.Get("resourceVersion") == "0" {
		// Revision 0 ignores limit and a quorum list does not: keeping it would page a client that expects everything.
		query.Del("limit")
	}
	query.Del("resourceVersion")
	query.Del("resourceVersionMatch")
	quorum := *asked
	quorum.RawQuery = query.Encode()
	return &quorum
}
