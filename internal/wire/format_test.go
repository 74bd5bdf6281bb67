package wire_test

import (
	"bytes"
	"io"
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/pawl-proxy/pawl/internal/wire"
)

// reassemble takes a list apart and puts it together again.
func reassemble(t *testing.T, r io.Reader, e wire.Encoding) (list []byte, format wire.Format, items [][]byte) {
	t.Helper()
	reader := wire.NewListReader(r, e)
	for item, err := reader.Next(); err == nil; item, err = reader.Next() {
		items = append(items, bytes.Clone(item.Raw))
	}
	format, size := reader.Format(), 0
	for i, item := range items {
		list, size = format.AppendItem(list, item, i == 0), size+format.ItemSize(item, i == 0)
	}
	equal(t, len(list), size)
	head, tail := format.ListEnds("/pods", reader.Head().ResourceVersion, size)
	return slices.Concat(head, list, tail), format, items
}

func FuzzFormat(f *testing.F) {
	fuzzPods(f, func(t *testing.T, e wire.Encoding, pods []corev1.Pod, stream func([]byte) io.Reader) {
		list := &corev1.PodList{ListMeta: metav1.ListMeta{ResourceVersion: "9"}, Items: append([]corev1.Pod{}, pods...)}
		if len(pods)%2 == 1 {
			list.SetSelfLink("/pods")
		}
		want := encode(t, reference(e).Serializer, list)
		got, format, items := reassemble(t, stream(want), e)
		equal(t, string(want), string(got))

		for i, pod := range pods {
			equal(t, standalone(t, e, &pod), format.AppendObject(nil, items[i]))
			item, err := format.ItemOf(standalone(t, e, &pod))
			must(t, err)
			equal(t, items[i], item)

			labels := map[string]string{}
			must(t, wire.Labels(e, item, func(key, value []byte) { labels[string(key)] = string(value) }))
			equal(t, pod.Labels, labels)
			node, err := wire.NodeName(e, item)
			must(t, err)
			equal(t, pod.Spec.NodeName, string(node))

			pod.ResourceVersion = "1234567890"
			item, err = wire.WithResourceVersion(e, item, pod.ResourceVersion)
			must(t, err)
			equal(t, standalone(t, e, &pod), format.AppendObject(nil, item))
		}
	})
}

func TestCustomResourceListIsReassembledInItsOwnOrder(t *testing.T) {
	got, format, items := reassemble(t, bytes.NewReader([]byte(customList)), wire.JSON)
	equal(t, customList+"\n", string(got))
	equal(t, customItem, string(format.AppendObject(nil, items[0])))
}
