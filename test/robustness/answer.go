package main

import (
	"bytes"
	"encoding/base64"
	"encoding/json"
	"errors"
	"io"
	"net/http"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/pawl-proxy/pawl/test/robustness/history"
)

func describe(request *http.Request, client history.Client, call history.Time) history.Request {
	query := request.URL.Query()
	asked := number(query.Get("resourceVersion"))
	// A later page has its revision in its token.
	var page struct{ RV int64 }
	if token, _ := base64.RawURLEncoding.DecodeString(query.Get("continue")); len(token) > 0 && json.Unmarshal(token, &page) == nil {
		asked = page.RV
	}
	return history.Request{Client: client, Method: request.Method, Path: request.URL.Path, Query: request.URL.RawQuery, Asked: asked, Call: call}
}

type readCloser struct {
	io.Reader
	io.Closer
}

// answerOf reads enough of a response to say how its request ended, and leaves the body as if it had not.
func answerOf(request *http.Request, response *http.Response, err error, recorder *recorder) history.Answer {
	var answer history.Answer
	if err == nil {
		var seen bytes.Buffer
		body := response.Body
		response.Body = io.NopCloser(io.TeeReader(body, &seen))
		if response.StatusCode == http.StatusOK && request.URL.Query().Has("watch") {
			answer, err = readFirstEvent(request, response, recorder)
		} else {
			answer, err = readWhole(response, recorder)
		}
		response.Body = readCloser{io.MultiReader(&seen, body), body}
	}
	if err != nil {
		return history.Answer{Error: err.Error(), Return: recorder.now(), GaveUp: request.Context().Err() != nil}
	}
	return answer
}

func readWhole(response *http.Response, recorder *recorder) (history.Answer, error) {
	if response.StatusCode/100 == 2 {
		_, err := io.Copy(io.Discard, response.Body)
		return history.Answer{Code: response.StatusCode, Return: recorder.now()}, err
	}
	text, err := io.ReadAll(response.Body)
	return history.Answer{Code: response.StatusCode, Error: messageOf(text), Return: recorder.now()}, err
}

// readFirstEvent is needed because a watch is often refused within its stream. One that stays quiet has been served: the
// check of Live watches knows whether an event was due.
func readFirstEvent(request *http.Request, response *http.Response, recorder *recorder) (history.Answer, error) {
	served := history.Answer{Code: http.StatusOK, Return: recorder.now()}
	var frame metav1.WatchEvent
	switch err := framesOf(response)(&frame); {
	case err == nil && frame.Type == "ERROR":
		var status metav1.Status
		err := decode(frame.Object.Raw, &status)
		return history.Answer{Code: int(status.Code), Error: status.Message, Return: recorder.now()}, err
	case err == nil, errors.Is(err, io.EOF), request.Context().Err() != nil:
		return served, nil
	default:
		return history.Answer{}, err
	}
}

// messageOf returns that of a Status, or else the text itself.
func messageOf(text []byte) string {
	var status metav1.Status
	if decode(text, &status) != nil {
		return string(text)
	}
	return status.Message
}
