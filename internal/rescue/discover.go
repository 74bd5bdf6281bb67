package rescue

import (
	"context"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/pawl-proxy/pawl/internal/guard/rules"
	"github.com/pawl-proxy/pawl/internal/ledger"
	"github.com/pawl-proxy/pawl/internal/manifests"
)

// A task is a resource to save. One without a Resource is an API version whose resources must first be learned, and
// the zero task is to learn the versions. Each apiserver is asked: a lost CRD is known only to the poisoned ones.
type task = schema.GroupVersionResource

// versions returns the API versions of the incident's domain, each group's preferred one first.
func (a *apiserver) versions(ctx context.Context) (tasks []task, err error) {
	var list metav1.APIGroupList
	if err := a.send.get(ctx, "/apis", acceptWhole, &list); err != nil {
		return nil, err
	}
	core := metav1.GroupVersionForDiscovery{Version: "v1"}
	for _, group := range slices.Insert(list.Groups, 0, metav1.APIGroup{PreferredVersion: core}) {
		// Before 1.22, "extensions" is a second name for objects of other groups.
		if !a.covers(schema.GroupResource{Group: group.Name}) || group.Name == "extensions" || a.isApart(ctx, group) {
			continue
		}
		for _, version := range slices.Insert(group.Versions, 0, group.PreferredVersion) {
			if t := (task{Group: group.Name, Version: version.Version}); t.Version != "" && !slices.Contains(tasks, t) {
				tasks = append(tasks, t)
			}
		}
	}
	return tasks, nil
}

// isApart reports whether a group that the guard has never met, and so counts with the core, is an aggregated one.
func (a *apiserver) isApart(ctx context.Context, group metav1.APIGroup) bool {
	if a.first.Domain != ledger.CoreDomain || rules.BuiltIn(group.Name) {
		return false
	}
	var apiService struct {
		Spec struct {
			Service *struct{} `json:"service"`
		} `json:"spec"`
	}
	err := a.send.get(ctx, "/apis/apiregistration.k8s.io/v1/apiservices/"+group.PreferredVersion.Version+"."+group.Name, acceptWhole, &apiService)
	return err == nil && apiService.Spec.Service != nil
}

// resources returns the resources of an API version that can be both read and put back.
func (a *apiserver) resources(ctx context.Context, version schema.GroupVersion) (tasks []task, err error) {
	served, err := a.send.resources(ctx, version)
	for _, resource := range served {
		can := func(verb string) bool { return slices.Contains(resource.Verbs, verb) }
		if !strings.Contains(resource.Name, "/") && can("list") && can("get") && (can("create") || can("update")) {
			tasks = a.appendNew(tasks, version.WithResource(resource.Name))
		}
	}
	return tasks, err
}

// surveyedResources stands in for discovery where pawl may not ask.
func (a *apiserver) surveyedResources() (tasks []task) {
	for _, loss := range a.surveyed {
		tasks = a.appendNew(tasks, resourceOf(loss.Object))
	}
	return tasks
}

// appendNew takes each resource at one version only.
func (a *apiserver) appendNew(tasks []task, t task) []task {
	if resource := t.GroupResource(); !a.known[resource] && manifests.WorthSaving(resource) {
		a.known[resource] = true
		return append(tasks, t)
	}
	return tasks
}
