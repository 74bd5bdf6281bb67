package main

import (
	"net/http"
	"strings"
	"sync/atomic"
	"time"
)

// lateRelist makes the informer of Databases unlucky: when it has to list again, its back-off ends a fixed time after
// the API is back.
type lateRelist struct {
	next    http.RoundTripper
	delay   time.Duration
	watched *atomic.Bool
}

func (l lateRelist) RoundTrip(request *http.Request) (*http.Response, error) {
	if l.delay == 0 || !strings.HasSuffix(request.URL.Path, "/"+databases.Resource) {
		return l.next.RoundTrip(request)
	}
	query := request.URL.Query()
	if l.watched.Load() && (!query.Has("watch") || query.Has("sendInitialEvents")) {
		for !l.apiIsBack(request) && request.Context().Err() == nil {
			time.Sleep(time.Second)
		}
		time.Sleep(l.delay)
	}
	response, err := l.next.RoundTrip(request)
	if err == nil && response.StatusCode == http.StatusOK && query.Has("watch") {
		l.watched.Store(true)
	}
	return response, err
}

func (l lateRelist) apiIsBack(list *http.Request) bool {
	get := list.Clone(list.Context())
	get.URL.Path, get.URL.RawQuery = list.URL.Path+"/"+name, ""
	response, err := l.next.RoundTrip(get)
	if err != nil {
		return false
	}
	defer response.Body.Close()
	return response.StatusCode == http.StatusOK
}
