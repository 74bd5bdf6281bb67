package e2e

import (
	"context"
	"errors"
	"net/http"
	"testing"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// wantLocked wants the refusal of an old process's write, which no client may take as a reason to try again.
func wantLocked(t *testing.T, err error, text string) {
	t.Helper()
	if !isLocked(err) {
		t.Fatalf("got %v, want 423 with %q", err, text)
	}
	if _, retry := apierrors.SuggestsClientDelay(err); retry {
		t.Errorf("the refusal asks for a retry: %v", err)
	}
	must(t, lacking(err.Error(), text))
}

func isLocked(err error) bool {
	status, ok := errors.AsType[*apierrors.StatusError](err)
	return ok && status.ErrStatus.Code == http.StatusLocked
}

func (s shelf) touch(ctx context.Context, name string) error {
	_, err := s.Patch(ctx, name, mergePatch, []byte(`{"metadata": {"labels": {"touched": "yes"}}}`), metav1.PatchOptions{})
	return err
}

// awaitWrite waits until a process may write again.
func awaitWrite(t *testing.T, s shelf, name string) {
	t.Helper()
	eventually(t, func(ctx context.Context) error { return s.touch(ctx, name) })
}
