package checklist

import (
	"cmp"
	"errors"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/json"

	pawlv1 "github.com/pawl-proxy/pawl/api/pawl/v1"
	"github.com/pawl-proxy/pawl/consistency"
	"github.com/pawl-proxy/pawl/internal/ledger"
	"github.com/pawl-proxy/pawl/internal/manifests"
)

// What has become of a lost object.
const (
	// Unchecked objects could not be read just now.
	Unchecked = "unchecked"
	// Lost objects are as the rollback left them, or still differ from their copy.
	Lost = "lost"
	// Deleted objects had reverted, and are now gone.
	Deleted = "deleted"
	// Changed objects had reverted and have been written since. There is no copy to compare them with.
	Changed = "changed"
	// Same objects reverted, and differ from their copy only in what no person would put back, such as the status.
	Same = "same"
	// Repaired objects have been put back or, if they had come back, deleted again.
	Repaired = "repaired"
)

var claims = ledger.Resource{Name: "persistentvolumeclaims"}

// A Loss is a lost object and what is known of it now.
type Loss struct {
	ledger.Loss
	// Surveyed is false for an object that only the rescue knows, and whose Found is therefore not known.
	Surveyed bool
	// Copy is nil if none was saved.
	Copy       *manifests.Copy
	Controller manifests.Owner
	State      string
	// Fields are content, and only for those who may read the object.
	Fields     []*pawlv1.FieldChange
	MoreFields int
}

// Losses joins an incident's losses with its copies, among which are objects that never passed through pawl. It takes
// at most limit, and says how many it left out.
func Losses(incident ledger.Incident, copies []manifests.Copy, limit int) (losses []Loss, omitted int) {
	at := make(map[ledger.Key]int, len(incident.Lost))
	for i, loss := range incident.Lost {
		at[loss.Object.Key] = i
		losses = append(losses, Loss{Loss: loss, Surveyed: true, State: Unchecked})
	}
	for n := range copies {
		c := &copies[n]
		switch i, listed := at[c.Key]; {
		case listed:
			losses[i].Copy, losses[i].Controller = c, c.Controller
		case len(losses) >= limit:
			omitted++
		default:
			loss := ledger.Loss{Object: c.Ref, Fate: cmp.Or(c.Fate, ledger.Vanished), Recorded: c.Sighting}
			losses = append(losses, Loss{Loss: loss, Copy: c, Controller: c.Controller, State: Unchecked})
		}
	}
	return losses, omitted
}

// Comparable reports whether Judge needs the content of the object and of its copy.
func (l *Loss) Comparable() bool { return l.Fate == ledger.Reverted && l.Copy != nil }

type object struct {
	Metadata metav1.ObjectMeta `json:"metadata"`
}

// errNotJSON stands in for causes that may quote content.
var errNotJSON = errors.New("the object is not JSON with metadata")

func parse(content []byte) (o object, err error) {
	if json.Unmarshal(content, &o) != nil {
		return o, errNotJSON
	}
	return o, nil
}

// Judge sets the state from the object that storage holds under that name now, which is nil if there is none.
func (l *Loss) Judge(incident ledger.Incident, stored, saved []byte) error {
	if stored == nil {
		l.State = map[ledger.Fate]string{ledger.Vanished: Lost, ledger.Reverted: Deleted, ledger.Resurrected: Repaired}[l.Fate]
		return nil
	}
	o, err := parse(stored)
	if err != nil {
		return err
	}
	revision, _ := consistency.ParseRevision(o.Metadata.ResourceVersion)
	now := consistency.Sighting{UID: string(o.Metadata.UID), Revision: revision}
	if owner := metav1.GetControllerOfNoCopy(&o.Metadata); owner != nil && l.Copy == nil && l.Fate != ledger.Vanished {
		l.Controller = manifests.Owner{APIVersion: owner.APIVersion, Kind: owner.Kind, Name: owner.Name, UID: string(owner.UID)}
	}
	switch {
	case l.Fate == ledger.Vanished:
		l.State = repairedIf(l.madeAgain(incident, now, o.Metadata.CreationTimestamp.Time))
	case l.Fate == ledger.Resurrected:
		l.State = repairedIf(now.UID != l.Found.UID || o.Metadata.DeletionTimestamp != nil)
	case l.Comparable():
		return l.compare(now, stored, saved)
	case now == l.Found:
		l.State = Lost
	case now == l.Recorded && incident.Returned:
		l.State = Repaired
	default:
		l.State = Changed
	}
	return nil
}

func repairedIf(repaired bool) string {
	if repaired {
		return Repaired
	}
	return Lost
}

// madeAgain tells an object that was put back from an earlier one of the same name, which the rollback brought back.
func (l *Loss) madeAgain(incident ledger.Incident, now consistency.Sighting, created time.Time) bool {
	switch {
	case now.UID == l.Recorded.UID, created.After(before(incident).Time):
		return true
	case l.Surveyed:
		return now.UID != l.Found.UID
	default:
		return !created.Before(incident.Opened.Truncate(time.Second))
	}
}

func (l *Loss) compare(now consistency.Sighting, stored, saved []byte) (err error) {
	if l.Fields, l.MoreFields, err = compareFields(saved, stored, l.Object.Resource == secrets); err != nil {
		return err
	}
	switch {
	case len(l.Fields) > 0:
		l.State = Lost
	case l.Surveyed && now != l.Found:
		l.State = Repaired
	default:
		l.State = Same
	}
	return nil
}

// NeedsPerson reports whether only a person will repair the loss. A controller looks after what it owns, except that a
// claim which it makes again is empty.
func (l *Loss) NeedsPerson() bool {
	resource := l.Object.Resource
	switch {
	case l.State != Lost && l.State != Deleted && l.State != Unchecked:
		return false
	case l.Copy != nil && l.Copy.Deleting && l.Fate == ledger.Vanished:
		return false
	}
	return (l.Controller.UID == "" || resource == claims) && manifests.WorthSaving(schema.GroupResource{Group: resource.Group, Resource: resource.Name})
}

func describeLosses(losses []Loss) []*pawlv1.Loss {
	described := make([]*pawlv1.Loss, len(losses))
	for i, l := range losses {
		described[i] = &pawlv1.Loss{
			Fate: string(l.Fate), Resource: l.Object.Resource.String(), Namespace: l.Object.Namespace, Name: l.Object.Name,
			RecordedUid: l.Recorded.UID, RecordedRevision: uint64(l.Recorded.Revision),
			FoundUid: l.Found.UID, FoundRevision: uint64(l.Found.Revision),
			State: l.State, NeedsPerson: l.NeedsPerson(), Saved: l.Copy != nil, Fields: l.Fields, MoreFields: uint32(l.MoreFields),
		}
		if owner := l.Controller; owner.UID != "" {
			described[i].Controller = &pawlv1.Owner{Kind: owner.Kind, Name: owner.Name, Uid: owner.UID}
		}
	}
	return described
}
