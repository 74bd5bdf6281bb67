package wire_test

import (
	"bytes"
	"errors"
	"io"
	"strings"
	"testing"
	"testing/iotest"

	corev1 "k8s.io/api/core/v1"

	"github.com/pawl-proxy/pawl/internal/wire"
)

const (
	customItem = `{"apiVersion":"x.io/v1","data":{"metadata":{"name":"no"}},"kind":"Db","metadata":{"name":"a","resourceVersion":"3"}}`
	customList = `{"apiVersion":"x.io/v1","items":[` + customItem + `],"kind":"DbCollection","metadata":{"continue":"","resourceVersion":"5"}}`

	tableHead = `{"kind":"Table","apiVersion":"meta.k8s.io/v1","metadata":{"resourceVersion":`
	columns   = `[{"name":"Name"}]`
	rowA      = `{"cells":["a",1],"object":{"metadata":{"name":"a","namespace":"n","uid":"u","resourceVersion":"3"}}}`
	rowB      = `{"cells":["b",2],"object":null}`
	table     = tableHead + `"5"},"columnDefinitions":` + columns + `,"rows":[` + rowA + `,` + rowB + `]}`
)

func TestCustomResourceListStatesItsHeadAfterItsItems(t *testing.T) {
	got, err := readList(strings.NewReader(customList), wire.JSON)
	must(t, err)
	equal(t, []string{customItem}, got.Objects)
	equal(t, []wire.Meta{{Name: "a", ResourceVersion: "3"}}, got.Metas)
	equal(t, "5", got.Head.ResourceVersion)
	equal(t, wire.Type{APIVersion: "x.io/v1", Kind: "Db"}, got.Head.ItemType())
}

func TestTableBecomesOneTableForEachRow(t *testing.T) {
	got, err := readList(strings.NewReader(table), wire.JSON)
	must(t, err)
	equal(t, []string{
		tableHead + `"3"},"columnDefinitions":` + columns + `,"rows":[` + rowA + `]}`,
		tableHead + `"5"},"columnDefinitions":null,"rows":[` + rowB + `]}`,
	}, got.Objects)

	kind, meta, err := wire.Inspect(wire.JSON, []byte(table))
	must(t, err)
	equal(t, got.Head.ItemType(), kind)
	equal(t, wire.Meta{Namespace: "n", Name: "a", UID: "u", ResourceVersion: "5"}, meta)
}

func TestCutListIsNeverAShorterList(t *testing.T) {
	broken := errors.New("connection reset")
	for _, e := range encodings {
		whole := standalone(t, e, &corev1.PodList{Items: []corev1.Pod{*newPod("a", "", 0), *newPod("b", "", 0)}})
		for size := range len(bytes.TrimSuffix(whole, []byte("\x1a\x00\x22\x00"))) {
			if _, err := readList(bytes.NewReader(whole[:size]), e); !errors.Is(err, io.ErrUnexpectedEOF) {
				t.Fatalf("%v cut at %d of %d: %v", e, size, len(whole), err)
			}
		}
		if _, err := readList(io.MultiReader(bytes.NewReader(whole), iotest.ErrReader(broken)), e); !errors.Is(err, broken) {
			t.Fatalf("%v with an error in place of the end: %v", e, err)
		}
	}
}

func TestMalformedListsAreRefused(t *testing.T) {
	for _, body := range []string{
		`[]`, `{}`, `{"kind":"Status"}`, `{"items":[]}x`, `{"items":{}}`, `{"items":[1]}`, `{"kind":"PodList","items":[{},]}`,
		`{"kind":"PodList","items":[{}{}]}`, `{"items":[{"a":[}]}]}`, `{"items":[],}`, `{"items":[],"metadata":{"resourceVersion":5}}`,
		`{"items":[{"a":` + strings.Repeat("[", 20000),
	} {
		if _, err := readList(strings.NewReader(body), wire.JSON); !errors.Is(err, wire.ErrMalformed) {
			t.Errorf("%.40s: %v", body, err)
		}
	}
	if _, err := readList(bytes.NewReader(standalone(t, wire.Protobuf, newPod("a", "", 0))), wire.Protobuf); !errors.Is(err, wire.ErrMalformed) {
		t.Errorf("a pod read as a list: %v", err)
	}
}

// endless is a stream of one byte for ever.
type endless byte

func (e endless) Read(p []byte) (int, error) {
	return copy(p, bytes.Repeat([]byte{byte(e)}, len(p))), nil
}

func TestItemsAreBounded(t *testing.T) {
	if _, err := readList(io.MultiReader(strings.NewReader(`{"items":[{"a":"`), endless('x')), wire.JSON); !errors.Is(err, wire.ErrTooLarge) {
		t.Errorf("an endless JSON item: %v", err)
	}
	if _, err := wire.NewEventReader(endless(0xff), wire.Protobuf).Next(); !errors.Is(err, wire.ErrTooLarge) {
		t.Errorf("a 4 GB protobuf frame: %v", err)
	}
}

func BenchmarkListReader(b *testing.B) {
	list := &corev1.PodList{}
	for range 1000 {
		list.Items = append(list.Items, *newPod("web", strings.Repeat("word ", 200), 0))
	}
	for _, e := range encodings {
		body := standalone(b, e, list)
		b.Run(e.String(), func(b *testing.B) {
			b.SetBytes(int64(len(body)))
			b.ReportAllocs()
			for b.Loop() {
				reader := wire.NewListReader(bytes.NewReader(body), e)
				for err := error(nil); err == nil; {
					_, err = reader.Next()
				}
			}
		})
	}
}
