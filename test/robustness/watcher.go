package main

import (
	"context"
	"encoding/binary"
	"encoding/json"
	"errors"
	"io"
	"math/rand/v2"
	"net/http"
	"net/http/httptrace"
	"net/url"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/pawl-proxy/pawl/test/cluster"
	"github.com/pawl-proxy/pawl/test/robustness/history"
)

// A watcher learns a scope's state, and follows it until it is told to list again.
type watcher struct {
	*client
	resource resource
	watch    history.Watch
	// position is 0 until the opening state is known.
	position int64
	// started is called when it is.
	started func()
	opens   opening
}

// An opening is the ways in which a watcher may learn the state that it starts from.
type opening int

const (
	anyOpening opening = iota
	// markedOpening leaves out the plain watch, whose client cannot say when it has the whole state.
	markedOpening
)

func newWatcher(c *client, r resource, scope history.Scope) *watcher {
	return &watcher{client: c, resource: r, watch: history.Watch{Client: c.Client, Scope: scope, Asked: c.recorder.now()}, started: func() {}}
}

// watch is one life of a process that watches.
func (r *run) watch(ctx context.Context, random *rand.Rand, as cluster.Credential) {
	ctx, cancel := context.WithTimeout(ctx, pick(random, []time.Duration{time.Second, 2 * time.Second, 5 * time.Second, 30 * time.Second}))
	defer cancel()
	c := r.connect(random, sharedAddress, random.IntN(replicas), as)
	defer c.close()
	resource := pick(random, resources)
	for scope := c.scope(resource); ctx.Err() == nil; sleep(ctx, errorPause) {
		newWatcher(c, resource, scope).follow(ctx)
	}
}

// follow returns false if it got no opening state.
func (w *watcher) follow(ctx context.Context) bool {
	form, code := pick(w.random, []history.Form{history.Any, history.Any, history.Quorum}), 0
	if w.random.IntN(3) > 0 {
		code = w.open(ctx, form)
	} else if op := w.list(ctx, w.resource, w.watch.Scope, form, 0); op.Succeeded() {
		w.start(op.Revision)
	}
	if w.position == 0 {
		return false
	}
	for code != http.StatusGone && sleep(ctx, errorPause) {
		request := &history.Operation{}
		_ = w.stream(ctx, request, freshness(history.NotOlderThan, w.position), w.add) // It resumes after any error.
		code = request.Code
	}
	w.watch.Ended = w.recorder.now()
	w.recorder.record(func(h *history.History) { h.Watches = append(h.Watches, w.watch) })
	return true
}

func (w *watcher) start(from int64) {
	w.position, w.watch.From, w.watch.Began = from, from, w.recorder.now()
	w.started()
}

func (w *watcher) add(event history.Event) {
	w.position, w.watch.Events = event.Revision, append(w.watch.Events, event)
}

// open makes a watch that begins with the current state, and returns the code with which it ended.
//
// Only a streaming list marks the end of that state. But objects that are added later just extend it, so every leading
// ADDED event is taken as part of it: together they are the state just before the first event of another type.
func (w *watcher) open(ctx context.Context, form history.Form) int {
	query := freshness(form, 0)
	if w.random.IntN(2) == 0 || w.opens == markedOpening {
		query.Set("sendInitialEvents", "true")
		query.Set("resourceVersionMatch", "NotOlderThan")
		query.Set("allowWatchBookmarks", "true")
	}
	op := w.begin(history.Open, w.watch.Scope)
	op.Form = form
	err := w.stream(ctx, op, query, func(event history.Event) {
		switch {
		case w.position == 0 && event.Type == history.Added:
			op.Objects = append(op.Objects, event.Object)
			return
		case w.position == 0:
			if op.Revision = event.Revision; event.Type != history.Bookmark {
				op.Revision--
			}
			w.recorder.finish(op, nil)
			w.start(op.Revision)
		}
		w.add(event)
	})
	if w.position == 0 {
		if op.Abandoned = ctx.Err() != nil || errors.Is(err, io.EOF); op.Abandoned {
			err = errors.New("abandoned")
		}
		w.recorder.finish(op, err)
	}
	return op.Code
}

// stream makes one watch request. It notes in op the code of a refusal, in the stream or before it.
func (w *watcher) stream(ctx context.Context, op *history.Operation, query url.Values, each func(history.Event)) (err error) {
	query.Set("watch", "true")
	query.Set("timeoutSeconds", strconv.Itoa(pick(w.random, []int{3, 20, 300})))
	if w.random.IntN(2) == 0 {
		query.Set("allowWatchBookmarks", "true")
	}
	// With twins, send returns only at the first event.
	var began atomic.Int64
	ctx = httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{GotFirstResponseByte: func() { began.Store(int64(w.recorder.now())) }})
	response, err := w.send(ctx, op, w.resource, http.MethodGet, "?"+selecting(w.watch.Scope, query).Encode(), nil)
	if response == nil {
		return err
	}
	defer response.Body.Close()
	defer func() {
		lost := err != nil && !errors.Is(err, io.EOF)
		w.watch.Streams = append(w.watch.Streams, history.Stream{Began: history.Time(began.Load()), Ended: w.recorder.now(), Lost: lost})
	}()
	for next := framesOf(response); ; {
		var frame metav1.WatchEvent
		if err := next(&frame); err != nil {
			return err
		}
		if frame.Type == "ERROR" {
			var status metav1.Status
			err := decode(frame.Object.Raw, &status)
			op.Code, op.Error = int(status.Code), status.Message
			return err
		}
		var object metav1.PartialObjectMetadata
		_ = decode(frame.Object.Raw, &object) // What it leaves empty fails a validator.
		each(history.Event{Type: frame.Type, Object: objectOf(&object), At: w.recorder.now()})
	}
}

func framesOf(response *http.Response) (next func(*metav1.WatchEvent) error) {
	if !strings.HasPrefix(response.Header.Get("Content-Type"), runtime.ContentTypeProtobuf) {
		decoder := json.NewDecoder(response.Body)
		return func(event *metav1.WatchEvent) error { return decoder.Decode(event) }
	}
	return func(event *metav1.WatchEvent) error {
		var size uint32
		if err := binary.Read(response.Body, binary.BigEndian, &size); err != nil {
			return err
		}
		frame := make([]byte, size)
		if _, err := io.ReadFull(response.Body, frame); err != nil {
			return err
		}
		return event.Unmarshal(frame)
	}
}
