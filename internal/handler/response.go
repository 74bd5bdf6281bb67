package handler

import (
	"bufio"
	"cmp"
	"errors"
	"io"
	"net"
	"net/http"
	"strconv"
	"sync"

	"github.com/pawl-proxy/pawl/internal/limits"
	"github.com/pawl-proxy/pawl/internal/report"
	"github.com/pawl-proxy/pawl/internal/upstream"
)

// chunkSize is the unit in which bodies are copied.
const chunkSize = 64 << 10

// After a failed write a chunk is not put back: the HTTP/2 server may still be reading it.
var chunks = sync.Pool{New: func() any { return new([chunkSize]byte) }}

// servedHeaders spare each read an allocation. Nothing changes them.
var servedHeaders = map[string][]string{
	report.Forwarded: {report.Forwarded}, report.Upgraded: {report.Upgraded}, report.Cached: {report.Cached},
}

// A response is the way to the client. Every answer goes through it.
type response struct {
	http.ResponseWriter
	x    *exchange
	code int // 0 until the answer begins
}

func (r *response) begin(code int) {
	if r.code != 0 {
		return
	}
	x := r.x
	if r.code = code; x.kind != kindOther && x.kind != kindWrite {
		r.Header()["Pawl-Read"] = servedHeaders[cmp.Or(x.outcome.Served, report.Forwarded)]
	}
	if x.end == nil || code >= http.StatusMultipleChoices { // A stream may last, but its refusal may not.
		x.claim.BoundAnswer()
	}
	if x.kind == kindWatch {
		x.h.Report.Read(&x.outcome)
	}
}

func (r *response) WriteHeader(code int) {
	if code >= http.StatusOK {
		r.begin(code)
	}
	r.ResponseWriter.WriteHeader(code)
}

func (r *response) Write(p []byte) (int, error) {
	r.begin(http.StatusOK)
	return r.ResponseWriter.Write(p)
}

// Hold lets the cache count what it takes to make an answer.
func (r *response) Hold(size int) error { return r.x.claim.HoldAnswer(size, true) }

func (r *response) Hijack() (net.Conn, *bufio.ReadWriter, error) {
	conn, buffered, err := http.NewResponseController(r.ResponseWriter).Hijack()
	if err == nil {
		r.begin(http.StatusSwitchingProtocols)
	}
	return conn, buffered, err
}

// Unwrap is for http.ResponseController.
func (r *response) Unwrap() http.ResponseWriter { return r.ResponseWriter }

// start begins the answer with an apiserver's headers.
func (r *response) start(code int, header http.Header) {
	r.Header()["Content-Type"] = nil // or net/http would guess one
	copyEndToEnd(r.Header(), header)
	r.WriteHeader(code)
}

// relay sends an apiserver's answer on as it is, and closes it.
func (x *exchange) relay(resp *upstream.Response) error {
	defer resp.Body.Close()
	if !resp.Whole {
		return x.relayPieces(resp, func() {})
	}
	if len(resp.Head) > 0 {
		x.w.Header().Set("Content-Length", strconv.Itoa(len(resp.Head)))
	}
	x.w.start(resp.StatusCode, resp.Header)
	_, _ = x.w.Write(resp.Head) // if the client has gone, there is nobody to tell
	return nil
}

// relayPieces sends each piece of an answer on as it arrives, and calls before ahead of each.
func (x *exchange) relayPieces(resp *upstream.Response, before func()) error {
	held, stream := cap(resp.Head)+chunkSize, x.end != nil
	if !stream {
		held += windowFor(resp)
	}
	// Any other method may have had its effect.
	if err := x.claim.HoldAnswer(held, x.r.Method == http.MethodGet); err != nil {
		return err
	}
	x.w.start(resp.StatusCode, resp.Header)
	send := func(piece []byte) error {
		if stream {
			x.claim.Sending(x.end)
			defer x.claim.Sent(held)
		}
		if len(piece) > 0 { // Some statuses allow no write at all.
			if _, err := x.w.Write(piece); err != nil {
				return err
			}
		}
		if resp.ContentLength >= 0 {
			return nil
		}
		return http.NewResponseController(&x.w).Flush()
	}
	if err := send(nil); err != nil {
		return err
	}
	chunk, _ := chunks.Get().(*[chunkSize]byte)
	for body := resp.Content(); ; {
		n, err := body.Read(chunk[:])
		if n > 0 {
			before()
			if err := send(chunk[:n]); err != nil {
				return err
			}
		}
		if errors.Is(err, io.EOF) {
			chunks.Put(chunk)
			return nil
		} else if err != nil {
			return err
		}
	}
}

// windowFor is the most of an answer that can wait in its upstream connection.
func windowFor(resp *upstream.Response) int {
	if resp.ContentLength >= 0 {
		return int(min(resp.ContentLength, int64(limits.Window())))
	}
	return limits.Window()
}
