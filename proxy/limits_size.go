package proxy

import (
	"fmt"
	"net/http"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

const (
	// maxHeaderBytes is below the 1 MiB at which net/http refuses by itself, without a Status.
	maxHeaderBytes = 256 << 10
	// maxBodyBytes is well above kube-apiserver's 3 MiB, for aggregated APIs that take more.
	maxBodyBytes = 16 << 20
	// maxSegmentBytes is the longest that an API group can be. Groups and resources become keys of pawl's tables.
	maxSegmentBytes = 253
	// answerTimeout is how long a client may take to read an answer that is not a stream.
	answerTimeout = time.Minute
)

// checkSize refuses a request that is too large in itself.
func (x *exchange) checkSize() error {
	if x.r.ContentLength != 0 {
		// Even to refuse a request, an HTTP/1.1 server waits for its body.
		_ = http.NewResponseController(&x.w).SetReadDeadline(time.Now().Add(bodyTimeout))
	}
	switch header := headerBytes(x.r); {
	case header > maxHeaderBytes:
		return pastLimit(http.StatusRequestHeaderFieldsTooLarge, metav1.StatusReasonBadRequest,
			"the request's URL and headers are %d bytes, past the limit of %d KiB; send a shorter selector or token", header, maxHeaderBytes>>10)
	case max(len(x.info.APIGroup), len(x.info.APIVersion), len(x.info.Resource)) > maxSegmentBytes:
		return pastLimit(http.StatusRequestURITooLong, metav1.StatusReasonBadRequest,
			"the request's API group, version or resource is past the limit of %d bytes; check its path", maxSegmentBytes)
	case x.r.ContentLength > maxBodyBytes && !x.isStream():
		return pastLimit(http.StatusRequestEntityTooLarge, metav1.StatusReasonRequestEntityTooLarge,
			"the request's body is %d bytes, past the limit of %d MiB; send a smaller object", x.r.ContentLength, maxBodyBytes>>20)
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

// isStream reports whether the request may stay open for long: a watch, a log, a tunnel, or a pod's or service's proxy.
func (x *exchange) isStream() bool {
	return x.kind == kindWatch || connectSubresources.Has(x.info.Subresource)
}

// boundAnswer keeps a client that stops reading from holding its answer for ever. Call it as the answer begins.
func (x *exchange) boundAnswer() {
	if x.end == nil {
		_ = http.NewResponseController(&x.w).SetWriteDeadline(time.Now().Add(answerTimeout))
	}
}

func pastLimit(code int32, reason metav1.StatusReason, format string, args ...any) error {
	return &apierrors.StatusError{ErrStatus: metav1.Status{
		Status: metav1.StatusFailure, Code: code, Reason: reason, Message: "pawl: " + fmt.Sprintf(format, args...),
	}}
}
