package statedir

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"

	"k8s.io/client-go/rest"

	"github.com/pawl-proxy/pawl/internal/clusterid"
)

// A Choice is the default state directory for a kubeconfig.
type Choice struct {
	Path string
	// Others are the directories of the other clusters at the same URL, if Path is a new one beside them.
	Others []string

	claim   *cluster // what to store in it, if that has changed
	current *cluster // what it holds otherwise, if the route is known
}

// Choose finds the default directory for the cluster that a kubeconfig reaches, and changes nothing. A known route keeps
// its directory whatever the cluster says, so that a wipe is noticed. uid is asked only about a route that is not
// known, and may return "".
func Choose(config *rest.Config, uid func() string) (Choice, error) {
	first, err := Default(config.Host)
	if err != nil {
		return Choice{}, err
	}
	known, err := clustersAt(first)
	if err != nil {
		return Choice{}, err
	}
	return choose(first, known, clusterid.RouteOf(config), uid), nil
}

// Claim is Choose for a caller that goes on to use the directory, which from then on belongs to that cluster.
func Claim(config *rest.Config, uid func() string) (Choice, error) {
	uid = sync.OnceValue(uid)
	choice, err := Choose(config, uid)
	if err != nil || choice.claim == nil {
		return choice, err
	}
	choice.claim.learn(uid) // Not under the lock: it may be slow.
	// Pawls for two clusters may both have found the first directory free. Failing to lock is failing to write, below.
	first, _ := Default(config.Host)
	if os.MkdirAll(first, 0o700) == nil {
		if lock, err := openLocked(filepath.Join(first, "cluster.lock"), os.O_RDWR|os.O_CREATE, syscall.LOCK_EX); err == nil {
			defer lock.Close()
		}
	}
	if choice, err = Choose(config, uid); err != nil || choice.claim == nil {
		return choice, err
	}
	choice.claim.learn(uid)
	if err := choice.store(); err != nil && !Full(err) {
		return choice, fmt.Errorf("cannot use the state directory: %w; fix its permissions, or name another with --state-dir", err)
	}
	return choice, nil
}

// Settle says if a claimed directory is a new one beside others, and stores the claim if that found the disk full.
// It also follows the UID through a wipe, so that the cluster's other users are still led to its fence.
func (c *Choice) Settle(ctx context.Context, log *slog.Logger, uid func() string) {
	if len(c.Others) > 0 {
		log.Warn("this kubeconfig seems to reach another cluster than earlier ones at its URL, so it gets a new ledger; if it does not, name the earlier --state-dir",
			"stateDir", c.Path, "earlier", strings.Join(c.Others, ", "))
	}
	if c.current != nil {
		before := c.current.UID
		if c.current.learn(uid); c.current.UID != before {
			c.claim = c.current
		}
	}
	KeepTrying(ctx, log, clusterFile, c.store)
}

func (c *Choice) store() error {
	if c.claim == nil {
		return nil
	}
	data, err := json.Marshal(c.claim)
	if err = cmp.Or(err, os.MkdirAll(c.Path, 0o700)); err == nil {
		err = WriteFile(filepath.Join(c.Path, clusterFile), append(data, '\n'))
	}
	if err == nil {
		c.claim = nil
	}
	return err
}

func choose(first string, known []cluster, route clusterid.Route, askUID func() string) Choice {
	var nearest cluster
	likeness := clusterid.Apart
	for _, c := range known {
		for _, other := range c.Routes {
			if like := route.Like(other); like > likeness {
				nearest, likeness = c, like
			}
		}
	}
	switch {
	case likeness == clusterid.Equal && nearest.UID != "":
		return Choice{Path: nearest.path, current: &nearest}
	case likeness >= clusterid.Compatible:
		return nearest.with(route)
	case len(known) == 0:
		// A directory from before there were several goes to whoever comes first, with its ledger and its fence.
		return cluster{path: first}.with(route)
	}
	uid := askUID()
	if i := slices.IndexFunc(known, func(c cluster) bool { return c.UID == uid }); uid != "" && i >= 0 {
		return known[i].with(route)
	}
	if likeness == clusterid.OtherCaller && (uid == "" || nearest.UID == "") {
		// In doubt a fence must hold for every user. Nothing is stored, so that a later start can know better.
		return Choice{Path: nearest.path}
	}
	choice := cluster{path: first + "-" + route.Digest()}.with(route)
	for _, c := range known {
		choice.Others = append(choice.Others, c.path)
	}
	return choice
}
