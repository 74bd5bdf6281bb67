package doctor

import (
	"bytes"
	"cmp"
	"encoding/json"
	"strconv"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// The Deployment controller's annotations on a ReplicaSet. The second is there once a rollback has reused it.
const (
	annotationRevision        = "deployment.kubernetes.io/revision"
	annotationRevisionHistory = "deployment.kubernetes.io/revision-history"
)

// revision is one pod template in a workload's history: a ControllerRevision or a ReplicaSet.
type revision struct {
	name     string
	number   int64                   // 0 if unknown
	template *corev1.PodTemplateSpec // nil if unknown
	created  time.Time
	// promoted is when the revision last became the current one. A rollback gives an old object a new number, so it can
	// be long after created. Unless exact, it is the latest that it can have been.
	promoted time.Time
	exact    bool
}

func fromControllerRevision(object *appsv1.ControllerRevision) revision {
	// The data is a patch that replaces the template.
	var patch struct {
		Spec struct {
			Template *corev1.PodTemplateSpec `json:"template"`
		} `json:"spec"`
	}
	if err := json.Unmarshal(object.Data.Raw, &patch); err != nil {
		patch.Spec.Template = nil // The report says that the template is missing.
	}
	return revision{
		name: object.Name, number: object.Revision, template: patch.Spec.Template,
		created: object.CreationTimestamp.Time, promoted: lastWrite(object, "revision"), exact: true,
	}
}

func fromReplicaSet(object *appsv1.ReplicaSet) revision {
	template := object.Spec.Template.DeepCopy()
	delete(template.Labels, appsv1.DefaultDeploymentUniqueLabelKey)
	number, _ := strconv.ParseInt(object.Annotations[annotationRevision], 10, 64) // 0 is unknown.
	created := object.CreationTimestamp.Time
	r := revision{name: object.Name, number: number, template: template, created: created, promoted: created, exact: true}
	if _, reused := object.Annotations[annotationRevisionHistory]; reused {
		r.promoted, r.exact = lastWrite(object, annotationRevision), false // Scaling moves that time too.
	}
	return r
}

// lastWrite returns when a manager of the field last changed the object, or else when the object was created.
func lastWrite(object metav1.Object, field string) time.Time {
	last := object.GetCreationTimestamp().Time
	for _, entry := range object.GetManagedFields() {
		if entry.Time != nil && entry.FieldsV1 != nil && bytes.Contains(entry.FieldsV1.GetRawBytes(), []byte(`"f:`+field+`"`)) {
			last = later(last, entry.Time.Time)
		}
	}
	return last
}

// history is the revisions that a workload still has, by the value that marks their pods.
type history map[string]revision

// find returns the key of the highest revision with that template, or "" if there is none.
func (h history) find(template *corev1.PodTemplateSpec) string {
	var found string
	for key, r := range h {
		if equality.Semantic.DeepEqual(r.template, template) &&
			(found == "" || cmp.Or(cmp.Compare(r.number, h[found].number), cmp.Compare(key, found)) > 0) {
			found = key
		}
	}
	return found
}

// superseded returns when old stopped being the current revision. Where the revision after it is gone, the time is not
// exact but the latest that it can have been.
func (h history) superseded(old, current revision) (when time.Time, exact bool) {
	when = current.promoted
	for _, r := range h {
		switch {
		case r.number <= old.number:
		case old.number > 0 && r.number == old.number+1:
			return r.promoted, r.exact
		case r.created.After(old.promoted): // It was current when it was made, whatever its number is now.
			when = earlier(when, r.created)
		case r.promoted.After(old.promoted):
			when = earlier(when, r.promoted)
		}
	}
	return when, false
}
