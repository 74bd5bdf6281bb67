// Package statedir keeps what pawl stores between runs: the owner token, the CA that it serves with, and the records by
// which commands find a running pawl. Several pawls may share one directory.
//
// Format 1 is:
//
//	format           the format's number
//	lock             held while a file is made, so that pawls that start together agree
//	owner-token      the owner token
//	ca.pem           the CA's certificate and private key
//	ca.crt           the certificate alone, for clients
//	ledger[-N].db    the ledgers, which have a format of their own
//	manifests/       copies of the objects that incidents lost, likewise
//	report/          what went wrong and what was prevented, likewise
//	cluster.json     in a default directory, which of the clusters at its URL it belongs to; it has a format of its own
//	running/ID.json  one record for each running pawl, locked for as long as it runs
//	running/ID.*     other files that last only as long as their lock
//
// A file appears whole or not at all, and one that cannot be understood is never replaced.
package statedir

import (
	"bytes"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"sync"
)

const (
	currentFormat = 1

	formatFile = "format"
	lockFile   = "lock"
	tokenFile  = "owner-token"

	tokenPrefix = "pawl-"
)

// tokenPattern is RFC 6750's bearer token, at a length that cannot be guessed.
var tokenPattern = regexp.MustCompile(`^[A-Za-z0-9._~+/-]{26,}=*$`)

var generatedToken = regexp.MustCompile(`^` + tokenPrefix + `[A-Z2-7]{26,}$`)

// Dir is a state directory.
type Dir struct {
	path    string
	patient bool // it keeps in memory what a full disk refuses

	mu       sync.Mutex
	unstored []unstored
}

// Open returns the state directory at path, and makes it if there is none. On a full disk it works from memory:
// see Retry.
func Open(path string) (*Dir, error) {
	path, err := filepath.Abs(path)
	if err == nil {
		err = os.MkdirAll(path, 0o700)
	}
	if err != nil && !Full(err) {
		return nil, fmt.Errorf("cannot make the state directory: %w; name a writable one with --state-dir", err)
	}
	d := &Dir{path: path, patient: true}
	format, err := d.readOrCreate(formatFile, func() ([]byte, error) { return fmt.Appendln(nil, currentFormat), nil })
	if err != nil {
		return nil, err
	}
	return d, d.checkFormat(format)
}

// Existing returns the state directory at path and makes nothing. If no pawl has used it, the error is fs.ErrNotExist.
func Existing(path string) (*Dir, error) {
	path, err := filepath.Abs(path)
	if err != nil {
		return nil, err
	}
	d := &Dir{path: path}
	format, err := os.ReadFile(d.file(formatFile))
	if err != nil {
		return nil, fmt.Errorf("cannot read the state directory: %w", err)
	}
	return d, d.checkFormat(format)
}

// Path is the directory's absolute path.
func (d *Dir) Path() string { return d.path }

// OwnerToken returns the token that stands for pawl's own credential, and makes it on first use.
func (d *Dir) OwnerToken() (string, error) {
	data, err := d.readOrCreate(tokenFile, func() ([]byte, error) {
		return fmt.Appendln(nil, tokenPrefix+rand.Text()+rand.Text()), nil
	})
	if err != nil {
		return "", err
	}
	token := strings.TrimSpace(string(data))
	if !tokenPattern.MatchString(token) {
		return "", d.damaged(tokenFile, errors.New("it holds no token of 26 or more characters"),
			"restore it, or delete it to get a new token and write kubeconfigs again")
	}
	return token, nil
}

// IsOwnerToken reports whether token has the form of one that some pawl made. It proves nothing about who holds it.
func IsOwnerToken(token string) bool { return generatedToken.MatchString(token) }

func (d *Dir) checkFormat(data []byte) error {
	format, err := strconv.Atoi(strings.TrimSpace(string(data)))
	switch {
	case err != nil || format < 1:
		return d.damaged(formatFile, errors.New("it holds no format number"), "restore it, or name another --state-dir")
	case format > currentFormat:
		return fmt.Errorf("state directory %s has format %d and this pawl reads up to %d; upgrade pawl, or name another --state-dir",
			d.path, format, currentFormat)
	}
	return nil
}

// readOrCreate returns the named file's content. Of all processes that find it missing, one generates it.
func (d *Dir) readOrCreate(name string, generate func() ([]byte, error)) ([]byte, error) {
	data, err := os.ReadFile(d.file(name))
	if errors.Is(err, fs.ErrNotExist) {
		data, err = d.create(name, generate)
	}
	if err != nil {
		return nil, fmt.Errorf("cannot use the state directory: %w; fix its permissions, or name another with --state-dir", err)
	}
	return data, nil
}

func (d *Dir) create(name string, generate func() ([]byte, error)) ([]byte, error) {
	made, err := generate()
	if err != nil {
		return nil, err
	}
	data, inUse := made, false
	err = d.storeOrKeep(name, func() error {
		stored, err := d.writeIfAbsent(name, made)
		switch {
		case err != nil:
			inUse = true
		case !inUse:
			data = stored
		case !bytes.Equal(stored, made):
			return errors.New("another pawl has stored its own meanwhile")
		}
		return err
	})
	return data, err
}

// writeIfAbsent returns what the file then holds.
func (d *Dir) writeIfAbsent(name string, data []byte) ([]byte, error) {
	if err := os.MkdirAll(d.path, 0o700); err != nil {
		return nil, err
	}
	lock, err := d.lock()
	if err != nil {
		return nil, err
	}
	defer lock.Close()
	if stored, err := os.ReadFile(d.file(name)); !errors.Is(err, fs.ErrNotExist) {
		return stored, err
	}
	return data, WriteFile(d.file(name), data)
}

func (d *Dir) file(name string) string { return filepath.Join(d.path, name) }

func (d *Dir) damaged(name string, cause error, fix string) error {
	return fmt.Errorf("%s is damaged (%w); %s", d.file(name), cause, fix)
}
