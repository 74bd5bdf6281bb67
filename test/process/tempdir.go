package process

import (
	"os"
	"path/filepath"
	"sync"
	"syscall"
	"time"
)

const rootPattern = "pawl-test-servers-*"

// rootLock stays open, and so tells other processes that this one's files are in use.
var rootLock *os.File //nolint:unused // The garbage collector would close it.

var tempRoot = sync.OnceValues(func() (string, error) {
	removeAbandoned(os.TempDir())
	root, err := os.MkdirTemp("", rootPattern)
	if err != nil {
		return "", err
	}
	rootLock, err = lockDir(root)
	return root, err
})

// TempDir makes a directory for servers' files, which the caller removes. A test that times out or is interrupted cannot,
// and etcd's files are large, so a later process removes what an ended one has left.
func TempDir(name string) (string, error) {
	root, err := tempRoot()
	if err != nil {
		return "", err
	}
	return os.MkdirTemp(root, name+"-")
}

func removeAbandoned(parent string) {
	roots, _ := filepath.Glob(filepath.Join(parent, rootPattern)) // At worst, nothing is removed.
	for _, root := range roots {
		// A new one may be about to be locked.
		if info, err := os.Lstat(root); err != nil || !info.IsDir() || time.Since(info.ModTime()) < time.Minute {
			continue
		}
		if lock, err := lockDir(root); err == nil {
			_ = os.RemoveAll(root) // It may be another user's.
			lock.Close()
		}
	}
}

func lockDir(dir string) (*os.File, error) {
	file, err := os.Open(dir)
	if err != nil {
		return nil, err
	}
	if err := syscall.Flock(int(file.Fd()), syscall.LOCK_EX|syscall.LOCK_NB); err != nil {
		file.Close()
		return nil, err
	}
	return file, nil
}
