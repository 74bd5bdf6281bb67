package handler

import (
	"errors"
	"net/http"
	"testing"
	"time"
)

// A deadlineRecorder notes the deadline that was in force for a write.
type deadlineRecorder struct {
	http.ResponseWriter
	set, atWrite time.Time
}

func (d *deadlineRecorder) SetWriteDeadline(t time.Time) error {
	d.set = t
	return nil
}

func (d *deadlineRecorder) Write(p []byte) (int, error) {
	d.atWrite = d.set
	return d.ResponseWriter.Write(p)
}

func TestEveryAnswerButAStreamHasADeadline(t *testing.T) {
	relay := func(code int) func(*exchange) {
		return func(x *exchange) { _ = x.relay(jsonAnswer(code, "{}", nil)) }
	}
	for name, c := range map[string]struct {
		stream bool
		answer func(*exchange)
		want   bool
	}{
		"an apiserver's":     {false, relay(http.StatusOK), true},
		"the cache's":        {false, func(x *exchange) { _, _ = x.w.Write([]byte("{}")) }, true},
		"pawl's own error":   {false, func(x *exchange) { x.fail(errors.New("no")) }, true},
		"a stream's refusal": {true, relay(http.StatusForbidden), true},
		"a stream":           {true, relay(http.StatusOK), false},
	} {
		plain, client := exchangeOf(t, "GET /api/v1/pods")
		w := &deadlineRecorder{ResponseWriter: client}
		x := plain.h.parse(w, plain.r)
		if c.stream {
			t.Cleanup(x.openStream())
		}
		if c.answer(x); w.atWrite.IsZero() == c.want {
			t.Errorf("%s was written with the deadline %v", name, w.atWrite)
		}
	}
}
