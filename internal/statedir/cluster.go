package statedir

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/pawl-proxy/pawl/internal/clusterid"
)

const (
	clusterFile = "cluster.json"
	// clusterFormat is that file's version. Each has a sample in testdata.
	clusterFormat = 1
	maxRoutes     = 64
)

// A cluster is what a default directory knows of the cluster that it belongs to.
type cluster struct {
	Format int `json:"format"`
	// UID is that of kube-system, when it was last asked for.
	UID string `json:"uid,omitempty"`
	// Routes are known to lead there, the latest last.
	Routes []clusterid.Route `json:"routes"`

	path string
}

func (c cluster) with(route clusterid.Route) Choice {
	others := slices.DeleteFunc(slices.Clone(c.Routes), func(r clusterid.Route) bool { return r.Like(route) == clusterid.Equal })
	c.Format, c.Routes = clusterFormat, others[max(0, len(others)+1-maxRoutes):]
	c.Routes = append(c.Routes, route)
	return Choice{Path: c.path, claim: &c}
}

func (c *cluster) learn(uid func() string) { c.UID = cmp.Or(uid(), c.UID) }

// clustersAt reads the directories of one URL, which begin with the name of its first.
func clustersAt(first string) (known []cluster, err error) {
	entries, _ := os.ReadDir(filepath.Dir(first)) // There may be none yet.
	for _, entry := range entries {
		d := &Dir{path: filepath.Join(filepath.Dir(first), entry.Name())}
		if d.path != first && !strings.HasPrefix(d.path, first+"-") || entry.Type().IsRegular() {
			continue
		}
		data, err := os.ReadFile(d.file(clusterFile))
		if errors.Is(err, fs.ErrNotExist) {
			continue
		}
		c := cluster{path: d.path}
		switch err = cmp.Or(err, json.Unmarshal(data, &c)); {
		case c.Format > clusterFormat:
			return nil, fmt.Errorf("%s has format %d and this pawl reads up to %d; upgrade pawl, or name a --state-dir", d.file(clusterFile), c.Format, clusterFormat)
		case err != nil || c.Format < 1 || len(c.Routes) == 0:
			return nil, d.damaged(clusterFile, cmp.Or(err, errors.New("it names no cluster")), "restore it, or name a --state-dir")
		}
		known = append(known, c)
	}
	return known, nil
}
