package statedir

import (
	"fmt"
	"os"
	"regexp"
)

var ledgerName = regexp.MustCompile(`^ledger(-[0-9]+)?\.db$`)

// Ledger is the path of the nth ledger, counting from 0. Pawls that run at once each take another.
func (d *Dir) Ledger(n int) string {
	if n == 0 {
		return d.file("ledger.db")
	}
	return d.file(fmt.Sprintf("ledger-%d.db", n))
}

// Ledgers lists the paths of the ledgers that exist.
func (d *Dir) Ledgers() ([]string, error) {
	entries, err := os.ReadDir(d.path)
	if err != nil {
		return nil, fmt.Errorf("cannot list the ledgers: %w", err)
	}
	var paths []string
	for _, entry := range entries {
		if ledgerName.MatchString(entry.Name()) {
			paths = append(paths, d.file(entry.Name()))
		}
	}
	return paths, nil
}
