package handler

import (
	"io"

	"github.com/pawl-proxy/pawl/internal/limits"
	"github.com/pawl-proxy/pawl/internal/wire"
)

// largeItemBytes is what the reader of a list takes for an item of the largest size that a ConfigMap or a Secret can have.
const largeItemBytes = 2 << 20

// listBytes is what a list takes while it streams: the upstream's window, the head with its spare capacity, two chunks
// on their way, and the buffers of the reader and of gzip.
func listBytes() int { return limits.Window() + listPeek + 5*chunkSize }

// meter counts what upstreams answer from now on: the head of a list, or each whole object or event.
func (x *exchange) meter() {
	most := wire.MaxObjectSize
	if x.kind == kindList {
		most = listPeek
	}
	x.ctx = x.claim.Meter(x.ctx, most)
}

// An itemMeter counts the memory for an item that outgrows the buffer of a list's reader.
type itemMeter struct {
	io.Reader
	claim *limits.Claim
	// streaming is set for a list that is longer than its head.
	streaming bool
	// pending is how much has been read since the last item ended.
	pending int
}

func (m *itemMeter) Read(p []byte) (int, error) {
	if m.pending > chunkSize {
		size := 2 * m.pending
		if m.streaming {
			// Asking for plenty at the first sign lets most refusals come before the answer begins, as a Status.
			size = listBytes() + max(size, largeItemBytes)
		}
		if err := m.claim.HoldAnswer(size, true); err != nil {
			return 0, err
		}
	}
	n, err := m.Reader.Read(p)
	m.pending += n
	return n, err
}
