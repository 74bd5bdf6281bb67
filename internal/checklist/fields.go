package checklist

import (
	"bytes"
	"encoding/json"
	"fmt"
	"maps"
	"reflect"
	"regexp"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	utiljson "k8s.io/apimachinery/pkg/util/json"

	pawlv1 "github.com/pawl-proxy/pawl/api/pawl/v1"
	"github.com/pawl-proxy/pawl/internal/ledger"
)

const (
	maxFields = 50
	// maxText bounds a path and a value, in bytes.
	maxText = 200
	// shownBefore is how much of two long values is shown ahead of their first difference.
	shownBefore = 40
	hidden      = "(hidden)"
)

var secrets = ledger.Resource{Name: "secrets"}

// bookkeeping annotations change whenever an object is put back. The first also repeats the content, even a Secret's.
var bookkeeping = []string{corev1.LastAppliedConfigAnnotation, "deployment.kubernetes.io/revision", "deprecated.daemonset.template.generation"}

// compareFields lists where an object differs from its lost version, in what a person could put back. With hide set it
// gives no value at all, since tools copy a Secret's data into annotations of their own.
func compareFields(lost, stored []byte, hide bool) (fields []*pawlv1.FieldChange, more int, err error) {
	var sides [2]map[string]any
	for i, content := range [][]byte{lost, stored} {
		if sides[i], err = intent(content); err != nil {
			return nil, 0, err
		}
	}
	walk("", sides[0], sides[1], func(path string, lost, now any) {
		if len(fields) == maxFields {
			more++
			return
		}
		field := &pawlv1.FieldChange{Path: excerpt(path, 0)}
		field.Lost, field.Now = showValues(lost, now, hide)
		fields = append(fields, field)
	})
	return fields, more, nil
}

// intent is an object without what apiservers and controllers keep in it.
func intent(content []byte) (object map[string]any, err error) {
	if utiljson.Unmarshal(content, &object) != nil || object == nil {
		return nil, errNotJSON
	}
	metadata, _ := object["metadata"].(map[string]any)
	annotations, _ := metadata["annotations"].(map[string]any)
	for _, key := range bookkeeping {
		delete(annotations, key)
	}
	object["metadata"] = map[string]any{"labels": metadata["labels"], "annotations": annotations, "finalizers": metadata["finalizers"]}
	for _, key := range []string{"apiVersion", "kind", "status"} {
		delete(object, key)
	}
	return object, nil
}

// walk reports each leaf that differs. Null, an empty map and an empty list count as absent, since encodings differ on them.
func walk(path string, lost, now any, differ func(path string, lost, now any)) {
	lostMap, lostIsMap := lost.(map[string]any)
	nowMap, nowIsMap := now.(map[string]any)
	lostList, lostIsList := lost.([]any)
	nowList, nowIsList := now.([]any)
	switch {
	case (lostIsMap || lost == nil) && (nowIsMap || now == nil):
		for _, key := range keysOf(lostMap, nowMap) {
			walk(child(path, key), lostMap[key], nowMap[key], differ)
		}
	case (lostIsList || lost == nil) && (nowIsList || now == nil):
		walkLists(path, lostList, nowList, differ)
	case !reflect.DeepEqual(lost, now):
		differ(path, lost, now)
	}
}

// walkLists pairs items by name where they have one, so that one more container does not change all that follow it.
func walkLists(path string, lost, now []any, differ func(path string, lost, now any)) {
	lostByName, nowByName := byName(lost), byName(now)
	switch {
	case lostByName != nil && nowByName != nil:
		for _, name := range keysOf(lostByName, nowByName) {
			item := fmt.Sprintf("%s[name=%s]", path, name)
			if lostByName[name] == nil || nowByName[name] == nil {
				differ(item, lostByName[name], nowByName[name])
			} else {
				walk(item, lostByName[name], nowByName[name], differ)
			}
		}
		// The order of init containers or of variables has a meaning.
		if lostOrder, nowOrder := namesIn(lost, nowByName), namesIn(now, lostByName); !slices.Equal(lostOrder, nowOrder) {
			differ(path+"[*].name", lostOrder, nowOrder)
		}
	case len(lost) == len(now):
		for i := range lost {
			walk(fmt.Sprintf("%s[%d]", path, i), lost[i], now[i], differ)
		}
	case len(lost) == 0:
		differ(path, nil, now)
	case len(now) == 0:
		differ(path, lost, nil)
	default:
		differ(path, lost, now)
	}
}

func nameOf(item any) string {
	fields, _ := item.(map[string]any)
	name, _ := fields["name"].(string)
	return name
}

// byName is nil unless every item has a name of its own.
func byName(list []any) map[string]any {
	items := make(map[string]any, len(list))
	for _, item := range list {
		name := nameOf(item)
		if name == "" || items[name] != nil {
			return nil
		}
		items[name] = item
	}
	return items
}

// namesIn are the names of a list's items that the other list has too.
func namesIn(list []any, other map[string]any) (names []string) {
	for _, item := range list {
		if other[nameOf(item)] != nil {
			names = append(names, nameOf(item))
		}
	}
	return names
}

func keysOf(a, b map[string]any) []string {
	keys := slices.AppendSeq(slices.Collect(maps.Keys(a)), maps.Keys(b))
	slices.Sort(keys)
	return slices.Compact(keys)
}

var plainKey = regexp.MustCompile(`^[\w-]+$`)

func child(path, key string) string {
	if !plainKey.MatchString(key) {
		return path + "[" + strconv.Quote(key) + "]"
	}
	return strings.TrimPrefix(path+"."+key, ".")
}

// showValues gives two values as JSON, each empty if it is absent, and long ones from near their first difference.
func showValues(lost, now any, hide bool) (string, string) {
	var texts [2]string
	for i, value := range []any{lost, now} {
		var text bytes.Buffer
		encoder := json.NewEncoder(&text)
		encoder.SetEscapeHTML(false)
		switch {
		case value == nil:
		case hide:
			texts[i] = hidden
		case encoder.Encode(value) == nil:
			texts[i] = strings.TrimSuffix(text.String(), "\n")
		}
	}
	common := 0
	for common < min(len(texts[0]), len(texts[1])) && texts[0][common] == texts[1][common] {
		common++
	}
	from := 0
	if max(len(texts[0]), len(texts[1])) > maxText {
		from = max(0, common-shownBefore)
	}
	return excerpt(texts[0], from), excerpt(texts[1], from)
}

// excerpt never shares memory with a text that it cuts.
func excerpt(text string, from int) string {
	part := text[from:min(len(text), from+maxText)]
	if from+len(part) < len(text) {
		part += "..."
	}
	if from > 0 {
		part = "..." + part
	}
	return strings.ToValidUTF8(part, "")
}
