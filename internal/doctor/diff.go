package doctor

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
)

// Change is one field that differs between two pod templates. A value is nil where the field is not set, and is JSON
// unless it is a string.
type Change struct {
	Field string  `json:"field"`
	Old   *string `json:"old"`
	New   *string `json:"new"`
}

// diffTemplates lists the fields that differ, in a stable order.
func diffTemplates(before, after *corev1.PodTemplateSpec) ([]Change, error) {
	a, err := runtime.DefaultUnstructuredConverter.ToUnstructured(before)
	if err != nil {
		return nil, err
	}
	b, err := runtime.DefaultUnstructuredConverter.ToUnstructured(after)
	if err != nil {
		return nil, err
	}
	return diffObjects("", a, b), nil
}

// restartOnly reports whether the changes are those of "kubectl rollout restart", or of a tool that imitates it under
// its own prefix.
func restartOnly(changes []Change) bool {
	return len(changes) > 0 && !slices.ContainsFunc(changes, func(c Change) bool {
		return !strings.HasPrefix(c.Field, "metadata.annotations") || !strings.HasSuffix(strings.TrimSuffix(c.Field, "]"), "restartedAt")
	})
}

func diffValues(path string, a, b any) []Change {
	if reflect.DeepEqual(a, b) {
		return nil
	}
	var changes []Change
	switch cmp.Or(reflect.TypeOf(a), reflect.TypeOf(b)) {
	case reflect.TypeFor[map[string]any]():
		changes = diffObjects(path, as[map[string]any](a), as[map[string]any](b))
	case reflect.TypeFor[[]any]():
		changes = diffLists(path, as[[]any](a), as[[]any](b))
	}
	if len(changes) == 0 { // A scalar, a list of them, or an object that says something by being there: "emptyDir: {}".
		return []Change{{Field: path, Old: render(a), New: render(b)}}
	}
	return changes
}

func diffObjects(path string, a, b map[string]any) []Change {
	var changes []Change
	for _, key := range unionOfKeys(a, b) {
		field := path + "." + key
		if strings.ContainsAny(key, "./") {
			field = path + "[" + key + "]"
		}
		changes = append(changes, diffValues(strings.TrimPrefix(field, "."), a[key], b[key])...)
	}
	return changes
}

// diffLists pairs items by what identifies them, so that one insertion is not a change to every item after it.
// It returns nothing for lists of scalars, such as arguments, which read best whole.
func diffLists(path string, a, b []any) []Change {
	if !slices.ContainsFunc(slices.Concat(a, b), func(item any) bool { return as[map[string]any](item) != nil }) {
		return nil
	}
	for _, key := range []string{"mountPath", "name", "containerPort", "key", "topologyKey", "ip"} {
		namesA, itemsA := indexBy(key, a)
		namesB, itemsB := indexBy(key, b)
		if len(itemsA) == len(a) && len(itemsB) == len(b) {
			return slices.Concat(diffItems(path, itemsA, itemsB), diffOrder(path, namesA, namesB))
		}
	}
	return diffItems(path, byPosition(a), byPosition(b))
}

func diffItems(path string, a, b map[string]any) []Change {
	var changes []Change
	for _, name := range unionOfKeys(a, b) {
		changes = append(changes, diffValues(path+"["+name+"]", a[name], b[name])...)
	}
	return changes
}

// diffOrder reports items that changed places: init containers run in order, and variables expand in order.
func diffOrder(path string, a, b []string) []Change {
	common := func(names, others []string) []string {
		return slices.DeleteFunc(slices.Clone(names), func(name string) bool { return !slices.Contains(others, name) })
	}
	if slices.Equal(common(a, b), common(b, a)) {
		return nil
	}
	return []Change{{Field: path + " (order)", Old: render(a), New: render(b)}}
}

// indexBy returns the items that have the key, each without it, since the path will show it.
func indexBy(key string, list []any) (names []string, items map[string]any) {
	items = map[string]any{}
	for _, item := range list {
		object := maps.Clone(as[map[string]any](item))
		if name := render(object[key]); name != nil {
			delete(object, key)
			names, items[*name] = append(names, *name), object
		}
	}
	return names, items
}

func byPosition(list []any) map[string]any {
	items := make(map[string]any, len(list))
	for i, item := range list {
		items[strconv.Itoa(i)] = item
	}
	return items
}

func unionOfKeys(a, b map[string]any) []string {
	keys := slices.AppendSeq(slices.Collect(maps.Keys(a)), maps.Keys(b))
	slices.Sort(keys)
	return slices.Compact(keys)
}

// as returns the zero T where the value is absent or of another type.
func as[T any](value any) T {
	typed, _ := value.(T)
	return typed
}

func render(value any) *string {
	switch value := value.(type) {
	case nil:
		return nil
	case string:
		return &value
	}
	var text strings.Builder
	encoder := json.NewEncoder(&text)
	encoder.SetEscapeHTML(false) // Commands are full of && and >.
	if err := encoder.Encode(value); err != nil {
		return new(fmt.Sprint(value))
	}
	return new(strings.TrimSpace(text.String()))
}
