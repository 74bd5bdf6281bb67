package process

import (
	"errors"
	"os"
	"testing"
	"time"
)

func TestOnlyAbandonedDirectoriesAreRemoved(t *testing.T) {
	parent := t.TempDir()
	create := func(pattern string, age time.Duration) string {
		dir, err := os.MkdirTemp(parent, pattern)
		if err := errors.Join(err, os.Chtimes(dir, time.Time{}, time.Now().Add(-age))); err != nil {
			t.Fatal(err)
		}
		return dir
	}
	inUse := create(rootPattern, time.Hour)
	lock, err := lockDir(inUse)
	if err != nil {
		t.Fatal(err)
	}
	defer lock.Close()
	kept := map[string]bool{inUse: true, create(rootPattern, 0): true, create("other", time.Hour): true, create(rootPattern, time.Hour): false}

	removeAbandoned(parent)
	for dir, want := range kept {
		if _, err := os.Stat(dir); (err == nil) != want {
			t.Errorf("%s: kept is %t, want %t", dir, err == nil, want)
		}
	}
}
