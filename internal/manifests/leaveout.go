package manifests

import (
	"encoding/json"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/pawl-proxy/pawl/internal/ledger"
)

// leaveOut drops what was being deleted, and what is made again from an owner that stays, or by Kubernetes.
func (s *Summary) leaveOut(copies []*Copy) []*Copy {
	byUID := make(map[string]*Copy, len(copies))
	for _, c := range copies {
		if c.UID != "" {
			byUID[c.UID] = c
		}
	}
	var deleting, owned, automatic []ledger.Key
	copies = slices.DeleteFunc(copies, func(c *Copy) bool {
		switch owner := byUID[c.Controller.UID]; {
		case c.Deleting:
			deleting = append(deleting, c.Key)
		// A claim that is made again is empty, while the lost one names the volume with the data.
		case owner != nil && !owner.Deleting && !inCycle(c, byUID) && c.Resource.String() != "persistentvolumeclaims":
			owned = append(owned, c.Key)
		case isAutomatic(*c):
			automatic = append(automatic, c.Key)
		default:
			return false
		}
		return true
	})
	if len(owned) > 0 {
		s.notef("left out, since a controller makes them again from an exported owner: %s; --all includes them", tally(owned))
	}
	if len(automatic) > 0 {
		s.notef("left out, since Kubernetes makes them again by itself: %s; --all includes them", tally(automatic))
	}
	if len(deleting) > 0 {
		s.notef("left out, since they were being deleted: %s; --all includes them", tally(deleting))
	}
	return copies
}

// inCycle reports whether an object's chain of controllers has no top, so that nothing would make it again.
func inCycle(c *Copy, byUID map[string]*Copy) bool {
	const deepest = 16
	for range deepest {
		if c = byUID[c.Controller.UID]; c == nil {
			return false
		}
	}
	return true
}

// isAutomatic reports whether Kubernetes makes an object for a namespace, a Service or a CustomResourceDefinition without
// naming that as its owner. An apply would race with it, and could fail because the object already exists.
func isAutomatic(c Copy) bool {
	read := func(into any) bool {
		content, err := c.Content()
		return err == nil && json.Unmarshal(content, into) == nil
	}
	var object metav1.PartialObjectMetadata
	switch c.Resource.String() {
	case "configmaps":
		return c.Name == "kube-root-ca.crt"
	case "serviceaccounts":
		var a corev1.ServiceAccount
		return c.Name == "default" && c.Fate == ledger.Vanished && read(&a) &&
			len(a.Labels)+len(a.Annotations)+len(a.ImagePullSecrets) == 0 && a.AutomountServiceAccountToken == nil
	case "endpoints":
		return read(&object) && (object.Labels["endpoints.kubernetes.io/managed-by"] == "endpoint-controller" ||
			object.Annotations[corev1.EndpointsLastChangeTriggerTime] != "")
	case "apiservices.apiregistration.k8s.io":
		return read(&object) && object.Labels["kube-aggregator.kubernetes.io/automanaged"] != ""
	default:
		return false
	}
}
