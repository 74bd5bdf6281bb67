package rescue

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/pawl-proxy/pawl/consistency"
	"github.com/pawl-proxy/pawl/internal/ledger"
	"github.com/pawl-proxy/pawl/internal/manifests"
	"github.com/pawl-proxy/pawl/internal/upstream"
	"github.com/pawl-proxy/pawl/internal/wire"
)

const (
	concurrentGets = 8
	// stride is how many objects are compared before the lost among them are dealt with.
	stride = 256
	// maxRemembered bounds the owners, and the API versions, that a pass remembers.
	maxRemembered = 20_000
)

var (
	// errNoStorage delays a rescue for as long as it lasts.
	errNoStorage = errors.New("no apiserver can read storage")
	// errGetRefused is not believed at once: an apiserver that has just started refuses everyone until it has read the roles.
	errGetRefused = errors.New("a get was refused")
)

// storage tells what is stored now. It makes a get for each object, since even a quorum list may show the lost history.
type storage struct {
	send   sender
	owners map[string]bool // by UID: whether it exists
	kinds  map[schema.GroupVersion][]metav1.APIResource
}

func (j *job) newStorage() *storage {
	vet := j.Guard.VetForGets(j.first.Domain)
	return &storage{
		owners: map[string]bool{}, kinds: map[schema.GroupVersion][]metav1.APIResource{},
		send: func(ctx context.Context, request *upstream.Request) (*upstream.Response, error) {
			request.Vet = vet
			return j.Pool.Read(ctx, request)
		},
	}
}

func (s *storage) get(ctx context.Context, ref ledger.Ref) (version, error) {
	var object struct {
		Metadata struct {
			UID             string `json:"uid"`
			ResourceVersion string `json:"resourceVersion"`
			Generation      int64  `json:"generation"`
		} `json:"metadata"`
	}
	if err := s.send.get(ctx, pathOf(ref), acceptMetadata, &object); err != nil && !absent(err) {
		return version{}, unlessAnswered(err)
	}
	revision, _ := consistency.ParseRevision(object.Metadata.ResourceVersion)
	return version{consistency.Sighting{UID: object.Metadata.UID, Revision: revision}, object.Metadata.Generation}, nil
}

// unlessAnswered tells a fault of all storage from an answer about one resource.
func unlessAnswered(err error) error {
	code, answered := errors.AsType[refusal](err)
	switch {
	case code == http.StatusTooManyRequests, code == http.StatusGatewayTimeout:
		return fmt.Errorf("%w: %w", errNoStorage, err)
	case forbidden(err):
		return fmt.Errorf("%w: %w", errGetRefused, err)
	case answered, errors.Is(err, wire.ErrMalformed):
		return err
	default:
		return errNoStorage
	}
}

// compare calls each, in order, with what storage has under the name of every candidate. It takes the survey's word where
// that is about the same version.
func (s *storage) compare(
	ctx context.Context, all []candidate, surveyed map[ledger.Key]ledger.Loss, each func(*candidate, version) error,
) error {
	for some := range slices.Chunk(all, stride) {
		stored := make([]version, len(some))
		gets, getting := errgroup.WithContext(ctx)
		gets.SetLimit(concurrentGets)
		for i, c := range some {
			if loss := surveyed[c.Key]; loss.Recorded == c.Sighting {
				stored[i].Sighting = loss.Found
				continue
			}
			gets.Go(func() (err error) {
				stored[i], err = s.get(getting, c.Ref)
				return err
			})
		}
		if err := gets.Wait(); err != nil {
			return err
		}
		for i, found := range stored {
			if err := each(&some[i], found); err != nil {
				return err
			}
		}
	}
	return nil
}

// live returns the UIDs of the owners that storage is seen to hold.
func (s *storage) live(ctx context.Context, namespace string, owners []manifests.Owner) (uids []string, err error) {
	for _, owner := range owners {
		exists, known := s.owners[owner.UID]
		if !known {
			if exists, err = s.holds(ctx, namespace, owner); errors.Is(err, errNoStorage) {
				return nil, err
			}
			if len(s.owners) >= maxRemembered {
				clear(s.owners)
			}
			s.owners[owner.UID] = exists
		}
		if exists {
			uids = append(uids, owner.UID)
		}
	}
	return uids, nil
}

func (s *storage) holds(ctx context.Context, namespace string, owner manifests.Owner) (bool, error) {
	version, err := schema.ParseGroupVersion(owner.APIVersion)
	if err != nil || strings.ContainsAny(owner.Name, "/%") {
		return false, err
	}
	served, known := s.kinds[version]
	if !known {
		if served, err = s.send.resources(ctx, version); err != nil && !absent(err) {
			return false, unlessAnswered(err)
		}
		if len(s.kinds) < maxRemembered {
			s.kinds[version] = served
		}
	}
	i := slices.IndexFunc(served, func(r metav1.APIResource) bool { return r.Kind == owner.Kind && !strings.Contains(r.Name, "/") })
	if i < 0 {
		return false, nil
	}
	if !served[i].Namespaced {
		namespace = ""
	}
	stored, err := s.get(ctx, refOf(version.WithResource(served[i].Name), namespace, owner.Name))
	return stored.Exists() && stored.UID == owner.UID, err
}
