package statedir

import (
	"errors"
	"os"
	"path/filepath"
	"syscall"
)

// WriteFile replaces the file at path with data, readable by its owner alone. A reader sees the old content or the new,
// also after a crash.
func WriteFile(path string, data []byte) error { return writeFile(path, data, 0o600) }

func writeFile(path string, data []byte, mode os.FileMode) error {
	f, err := os.CreateTemp(filepath.Dir(path), "."+filepath.Base(path)+".*")
	if err != nil {
		return err
	}
	_ = f.Chmod(mode) // Some file systems have no modes, and the file is private already.
	_, err = f.Write(data)
	if err = errors.Join(err, f.Sync(), f.Close()); err == nil {
		err = os.Rename(f.Name(), path)
	}
	if err != nil {
		_ = os.Remove(f.Name())
		return err
	}
	syncDir(filepath.Dir(path))
	return nil
}

// syncDir makes a rename last where the file system can: some network file systems refuse to sync a directory.
func syncDir(path string) {
	if dir, err := os.Open(path); err == nil {
		_ = dir.Sync()
		_ = dir.Close()
	}
}

// lock waits for the directory's lock. Closing the file releases it.
func (d *Dir) lock() (*os.File, error) {
	return openLocked(d.file(lockFile), os.O_RDWR|os.O_CREATE, syscall.LOCK_EX)
}

// openLocked opens a file and takes an flock on it, which the kernel drops however the process ends.
func openLocked(path string, flag, how int) (*os.File, error) {
	f, err := os.OpenFile(path, flag, 0o600)
	if err != nil {
		return nil, err
	}
	for err = syscall.EINTR; errors.Is(err, syscall.EINTR); {
		err = syscall.Flock(int(f.Fd()), how)
	}
	if err != nil {
		_ = f.Close()
		return nil, &os.PathError{Op: "lock", Path: path, Err: err}
	}
	return f, nil
}
