package clusterid

import (
	"context"
	"encoding/json"
	"io"
	"net/http"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"
)

const (
	// patience is how long a start may wait for a cluster that does not answer.
	patience = 3 * time.Second
	// maxNamespace is above the size of any object.
	maxNamespace = 4 << 20
)

// UID asks a cluster for the UID of kube-system. It is empty if the cluster is down or does not allow that.
func UID(ctx context.Context, config *rest.Config) string {
	client, err := rest.HTTPClientFor(config)
	if err != nil {
		return ""
	}
	server, _, err := rest.DefaultServerUrlFor(config)
	if err != nil {
		return ""
	}
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, server.JoinPath("api/v1/namespaces/kube-system").String(), http.NoBody)
	if err != nil {
		return ""
	}
	request.Close = true
	request.Header.Set("Accept", "application/json")
	response, err := client.Do(request)
	if err != nil {
		return ""
	}
	defer response.Body.Close()
	var namespace metav1.PartialObjectMetadata
	if response.StatusCode != http.StatusOK || json.NewDecoder(io.LimitReader(response.Body, maxNamespace)).Decode(&namespace) != nil {
		return ""
	}
	return string(namespace.UID)
}
