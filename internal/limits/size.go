package limits

import (
	"fmt"
	"net/http"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apiserver/pkg/endpoints/request"
)

const (
	// Timeout is how long a client may take to send a body, and to read an answer or one chunk of a list.
	// It is the apiserver's default limit for a whole request.
	Timeout = time.Minute
	// MaxHeldBody is above the apiserver's own 3 MiB limit. A larger body is streamed, for the apiserver to refuse.
	MaxHeldBody = 4 << 20

	// maxHeaderBytes is below the 1 MiB at which net/http refuses by itself, without a Status.
	maxHeaderBytes = 256 << 10
	// maxBodyBytes is well above kube-apiserver's 3 MiB, for aggregated APIs that take more.
	maxBodyBytes = 16 << 20
	// maxSegmentBytes is the longest that an API group can be. Groups and resources become keys of pawl's tables.
	maxSegmentBytes = 253
)

// BoundRequest refuses a request that is too large in itself, and starts the time for its body.
func (c *Claim) BoundRequest(info *request.RequestInfo) error {
	if c.r.ContentLength != 0 {
		// Even to refuse a request, an HTTP/1.1 server waits for its body.
		_ = http.NewResponseController(c.w).SetReadDeadline(time.Now().Add(Timeout))
	}
	switch header := headerBytes(c.r); {
	case header > maxHeaderBytes:
		return pastLimit(http.StatusRequestHeaderFieldsTooLarge, metav1.StatusReasonBadRequest,
			"the request's URL and headers are %d bytes, past the limit of %d KiB; send a shorter selector or token", header, maxHeaderBytes>>10)
	case max(len(info.APIGroup), len(info.APIVersion), len(info.Resource)) > maxSegmentBytes:
		return pastLimit(http.StatusRequestURITooLong, metav1.StatusReasonBadRequest,
			"the request's API group, version or resource is past the limit of %d bytes; check its path", maxSegmentBytes)
	case c.r.ContentLength > maxBodyBytes && c.class != Stream:
		return pastLimit(http.StatusRequestEntityTooLarge, metav1.StatusReasonRequestEntityTooLarge,
			"the request's body is %d bytes, past the limit of %d MiB; send a smaller object", c.r.ContentLength, maxBodyBytes>>20)
	default:
		return nil
	}
}

func headerBytes(r *http.Request) int64 {
	size := len(r.RequestURI)
	for name, values := range r.Header {
		for _, value := range values {
			size += len(name) + len(value) + len(": \r\n")
		}
	}
	return int64(size)
}

// entryBytes is what a request takes before pawl has read its body or its answer.
func (c *Claim) entryBytes() int64 {
	// Headers are held as they came and as they go upstream, and the same goes for a body on its way.
	passing := c.r.ContentLength
	if passing < 0 || passing > UploadWindow {
		passing = UploadWindow
	}
	size := requestBytes + 2*(headerBytes(c.r)+passing)
	if len(c.r.Header["Upgrade"]) > 0 {
		size += tunnelBytes
	}
	return size
}

func pastLimit(code int32, reason metav1.StatusReason, format string, args ...any) error {
	return &apierrors.StatusError{ErrStatus: metav1.Status{
		Status: metav1.StatusFailure, Code: code, Reason: reason, Message: "pawl: " + fmt.Sprintf(format, args...),
	}}
}
