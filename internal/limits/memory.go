package limits

import (
	"math"
	"runtime/debug"
	"runtime/metrics"
	"sync"
	"sync/atomic"
	"time"
)

// What things take, beside the bytes that are counted one by one. BenchmarkHarmlessMemory holds them to the truth.
const (
	// programBytes are resident and unknown to Go's collector: the executable's pages, and the ledger's.
	programBytes = 48 << 20
	// tableBytes are the inventory, the sessions and the other tables that are bounded by their entries.
	tableBytes = 24 << 20
	// connBytes are a connection's goroutines and its TLS and HTTP buffers.
	connBytes = 64 << 10
	// requestBytes are an open request's goroutines and state on both sides, and a small answer.
	requestBytes = 48 << 10
	// tunnelBytes are a tunnel's own upstream connection and its two buffers.
	tunnelBytes = 128 << 10

	// UploadWindow is how much of a request's body an HTTP/2 client may send ahead, as to kube-apiserver.
	UploadWindow = 256 << 10

	// assumedLimit stands in for a GOMEMLIMIT that is not set. The cache comes on top.
	assumedLimit = 4 << 30
	// leastForClients keeps room for the largest request and answer, however small the limit or large the cache.
	leastForClients = 48 << 20
)

// MemoryLimit is GOMEMLIMIT as it was before KeepResident, or 0 if there is none.
var MemoryLimit = sync.OnceValue(func() int64 {
	if limit := debug.SetMemoryLimit(-1); limit != math.MaxInt64 {
		return limit
	}
	return 0
})

// KeepResident makes GOMEMLIMIT bound the resident set. The collector would let garbage fill all of it, with the
// program on top. It is for a process that is pawl and nothing else.
func KeepResident() {
	if limit := MemoryLimit(); limit > 0 {
		debug.SetMemoryLimit(heapOf(limit))
	}
}

// heapOf is the part of a limit that the collector may use. It overshoots a little while allocation is fast.
func heapOf(limit int64) int64 { return max(limit-programBytes-limit/32, limit/2) }

// DefaultCache is the cache's size under a limit, or under none.
func DefaultCache(limit int64) int64 {
	if limit == 0 {
		return 512 << 20
	}
	return limit / 4
}

// Window is how much of an answer an HTTP/2 upstream may send ahead, which pawl holds if the client is slower. A list
// moves at one window for each round trip at most, so it is as large as the memory allows.
func Window() int { return windowOf(MemoryLimit()) }

func windowOf(limit int64) int {
	if limit == 0 {
		limit = assumedLimit
	}
	return int(min(max(limit/2048, 256<<10), 4<<20))
}

// A Plan divides the memory. Its figures are bytes.
type Plan struct {
	// Shared is for connections, and for every request but a Lease's.
	Shared int64
	// Leases is for those of known users. Strangers get half as much again.
	Leases int64
	// Gathered is for the writes that wait under HTTP/2 connections.
	Gathered int64
	// Overcommitted is set if the limit has no room for the cache beside the least that clients need.
	Overcommitted bool

	heap int64
}

// PlanFor divides a limit, which may be 0 for none, beside a cache of the given size.
func PlanFor(limit, cache int64) Plan {
	if limit == 0 {
		limit = assumedLimit + cache
	}
	heap := heapOf(limit)
	// With less than a quarter left for garbage, the collector would run all the time.
	clients := heap - heap/4 - tableBytes - cache
	p := Plan{Overcommitted: clients < leastForClients, heap: heap}
	clients = max(clients, leastForClients)
	p.Leases, p.Gathered = max(clients/16, 6<<20), clients/16
	// A twentieth is left for the connections past the limit.
	p.Shared = (clients - p.Leases - p.Leases/2 - p.Gathered) / 21 * 20
	return p
}

// A gauge tells how much memory was live at the last collection. Thousands may ask at once, so it looks only now and then.
type gauge struct{ looked, bytes atomic.Int64 }

func (g *gauge) live() int64 {
	if now := time.Now().UnixMilli() / 5; g.looked.Swap(now) != now {
		samples := []metrics.Sample{{Name: "/gc/heap/live:bytes"}, {Name: "/memory/classes/heap/stacks:bytes"}}
		metrics.Read(samples)
		g.bytes.Store(int64(samples[0].Value.Uint64() + samples[1].Value.Uint64()))
	}
	return g.bytes.Load()
}
