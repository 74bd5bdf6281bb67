package e2e

import (
	"context"
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/pawl-proxy/pawl/internal/wire"
	"github.com/pawl-proxy/pawl/test/binaries"
)

// scaledForRace shortens a heavy loop under the race detector.
func scaledForRace(n int) int {
	if binaries.RaceDetector() {
		return n / 3
	}
	return n
}

func cacheHit(header http.Header) bool { return header.Get("Pawl-Read") == "cache" }

// awaitCached repeats a read until the cache answers it.
func awaitCached(tb testing.TB, through rawClient, r rawRequest) (answer rawAnswer) {
	tb.Helper()
	eventually(tb, func(ctx context.Context) (err error) {
		if answer, err = through.ok(ctx, r); err == nil && !cacheHit(answer.header) {
			err = fmt.Errorf("%s was %s", r.path, answer.header.Get("Pawl-Read"))
		}
		return err
	})
	return answer
}

// cacheWatch opens a watch that the cache must serve.
func cacheWatch(tb testing.TB, through rawClient, r rawRequest) *wire.EventReader {
	tb.Helper()
	response, err := through.open(tb.Context(), r)
	must(tb, err)
	tb.Cleanup(func() { response.Body.Close() })
	if !cacheHit(response.Header) {
		tb.Fatalf("%s: %s, %s", r.path, response.Status, response.Header.Get("Pawl-Read"))
	}
	return wire.NewEventReader(response.Body, wire.EncodingOf(response.Header.Get("Content-Type")))
}

// cacheDiff compares two answers byte for byte, except for a list's revision: any write moves that.
func cacheDiff(direct, got rawAnswer) error {
	if want, have := cacheComparable(direct), cacheComparable(got); want != have {
		at := 0
		for at < min(len(want), len(have)) && want[at] == have[at] {
			at++
		}
		at = max(0, at-100)
		return fmt.Errorf("direct: %.300q\n%s: %.300q", want[at:], got.header.Get("Pawl-Read"), have[at:])
	}
	return nil
}

func cacheComparable(answer rawAnswer) string {
	body, e := string(answer.body), wire.EncodingOf(answer.header.Get("Content-Type"))
	if kind, _, _ := wire.Inspect(e, answer.body); strings.HasSuffix(kind.Kind, "List") {
		list := wire.NewListReader(strings.NewReader(body), e)
		var items []string
		for item, err := list.Next(); err == nil; item, err = list.Next() {
			items = append(items, string(item.Raw))
		}
		body = fmt.Sprint(list.Format(), list.Head().Continue != "", items)
	}
	return fmt.Sprint(answer.code, answer.header["Content-Type"], answer.header["Warning"], answer.header["Cache-Control"], body)
}
