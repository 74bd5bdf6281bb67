package binaries

import (
	"errors"
	"os/exec"
	"path/filepath"
)

// PostgresDir is the directory of postgres, initdb, pg_dump and psql: that of the initdb on the PATH, or else Debian's.
func PostgresDir() (string, error) {
	if initdb, err := exec.LookPath("initdb"); err == nil {
		initdb, err = filepath.EvalSymlinks(initdb)
		return filepath.Dir(initdb), err
	}
	installed, _ := filepath.Glob("/usr/lib/postgresql/*/bin/initdb") // The pattern is valid.
	if len(installed) == 0 {
		return "", errors.New(`found no Postgres; install Debian's or conda-forge's "postgresql", or put initdb on the PATH`)
	}
	return filepath.Dir(installed[len(installed)-1]), nil
}
