package e2e

import (
	"compress/gzip"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"regexp"
	"strconv"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/pawl-proxy/pawl/test/cluster"
)

// An object's step is a number in an annotation. Every encoding holds an annotation's bytes as they are, so one search
// tells how old an answer is in any of them.
var stepPattern = regexp.MustCompile(`step-(\d+)-end`)

// noStep means that an answer does not hold the object.
const noStep = -1

const (
	mergePatch = "application/merge-patch+json"
	// An apiserver compresses only responses over 128 KiB.
	enoughToCompress = 130 << 10
)

// stepMetadata is the metadata, as JSON members, of an object named "subject".
func stepMetadata(step int) string {
	return fmt.Sprintf(`"name": "subject", "labels": {"role": "subject"}, "annotations": {"step": "step-%d-end"}`, step)
}

func stepPatch(path string, step int) rawRequest {
	return rawRequest{method: http.MethodPatch, path: path, contentType: mergePatch, body: `{"metadata": {` + stepMetadata(step) + `}}`}
}

// readStep finds the first step in a response, and so does not wait for the end of a watch.
func readStep(ctx context.Context, from rawClient, r rawRequest) (int, error) {
	response, err := from.open(ctx, r)
	if err != nil {
		return noStep, err
	}
	defer response.Body.Close()
	var body io.Reader = response.Body
	switch {
	case response.StatusCode == http.StatusNotFound:
		return noStep, nil
	case response.StatusCode != http.StatusOK:
		text, _ := io.ReadAll(body)
		return noStep, fmt.Errorf("%s: %s: %.300q", r.path, response.Status, text)
	case response.Header.Get("Content-Encoding") == "gzip":
		if body, err = gzip.NewReader(body); err != nil {
			return noStep, err
		}
	}
	step, err := scanStep(body)
	if err == nil && !strings.Contains(r.path, "watch=") {
		_, err = io.Copy(io.Discard, body)
	}
	return step, err
}

func scanStep(body io.Reader) (int, error) {
	const overlap = 32 // More than a step's length, for one that spans two chunks.
	var window []byte
	chunk := make([]byte, 16<<10)
	for {
		n, err := body.Read(chunk)
		window = append(window[max(0, len(window)-overlap):], chunk[:n]...)
		switch match := stepPattern.FindSubmatch(window); {
		case match != nil:
			return strconv.Atoi(string(match[1]))
		case err == io.EOF:
			return noStep, nil
		case err != nil:
			return noStep, err
		}
	}
}

// awaitStep waits until a read gives a step.
func awaitStep(tb testing.TB, from rawClient, path string, want int) {
	tb.Helper()
	eventually(tb, func(ctx context.Context) error {
		got, err := readStep(ctx, from, rawRequest{path: path})
		if err == nil && got != want {
			err = fmt.Errorf("%s is at step %d, want %d", path, got, want)
		}
		return err
	})
}

// subject is a ConfigMap that is alone in its namespace and counts steps.
type subject struct {
	namespace, collection, path string
	// firstRevision is that of its creation, at step 0.
	firstRevision string
}

func newSubject(tb testing.TB, c *cluster.Cluster, padding int) subject {
	tb.Helper()
	s := subject{namespace: newNamespace(tb, c)}
	s.collection = configMapsIn(s.namespace)
	s.path = s.collection + "/subject"
	admin := connect(tb, c.APIServers[0].Endpoint, cluster.Admin)
	s.firstRevision = revisionOf(tb, admin.succeed(tb, post(s.collection, `{"metadata": {`+stepMetadata(0)+`}}`)))
	admin.succeed(tb, rawRequest{
		method: http.MethodPatch, path: s.path, contentType: mergePatch,
		body: fmt.Sprintf(`{"metadata": {"annotations": {"padding": %q}}}`, strings.Repeat("x", padding)),
	})
	return s
}

func configMapsIn(namespace string) string { return "/api/v1/namespaces/" + namespace + "/configmaps" }

func post(path, body string) rawRequest {
	return rawRequest{method: http.MethodPost, path: path, body: body}
}

// revisionOf reads the revision of an object or a list in JSON.
func revisionOf(tb testing.TB, answer rawAnswer) string {
	tb.Helper()
	var object metav1.PartialObjectMetadata
	must(tb, json.Unmarshal(answer.body, &object))
	return object.ResourceVersion
}
