package limits

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net/http"
	"testing"
)

func meteredAnswer(ctx context.Context, protoMajor int) io.Reader {
	resp := &http.Response{ProtoMajor: protoMajor, Body: io.NopCloser(bytes.NewReader(make([]byte, 64<<20)))}
	Metered(ctx, resp)
	return resp.Body
}

func TestAnAnswerIsCountedAsItArrives(t *testing.T) {
	l := limitsUnder(256 << 20)
	list, get := wantEntry(t, l, "a", aList), wantEntry(t, l, "a", aList)
	if _, err := io.Copy(io.Discard, meteredAnswer(list.Meter(t.Context(), 128<<10), 2)); err != nil || list.Answer() != 256<<10 {
		t.Errorf("a list that streams counts %d: %v", list.Answer(), err)
	}
	ctx := get.Meter(t.Context(), 64<<20)
	_, _ = io.Copy(io.Discard, meteredAnswer(ctx, 2))
	wantRefusal(t, context.Cause(ctx), "memory for requests")
}

func TestAStreamCountsOnlyWhatItHasNotSent(t *testing.T) {
	l := limitsUnder(256 << 20)
	c := wantEntry(t, l, "a", aWatch)
	ctx, idle := c.Meter(t.Context(), 64<<20), l.shared.used
	body := meteredAnswer(ctx, 1)
	for range 30 {
		if _, err := io.CopyN(io.Discard, body, 1<<20); err != nil || c.Answer() != 2<<20 {
			t.Fatalf("an event of a megabyte counts %d: %v", c.Answer(), err)
		}
		c.Sent(0)
	}
	if l.shared.used != idle+connBytes {
		t.Errorf("between events it counts %d more, want only its upstream connection", l.shared.used-idle)
	}
	if _, _ = io.Copy(io.Discard, body); !errors.Is(context.Cause(ctx), errNoRoom) {
		t.Errorf("without room it ended with %v, want no Status", context.Cause(ctx))
	}
}
