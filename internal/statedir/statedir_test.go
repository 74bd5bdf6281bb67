package statedir

import (
	"bytes"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"
)

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

// sample copies the committed directory of format 1.
func sample(t *testing.T) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "state")
	if err := os.CopyFS(path, os.DirFS("testdata/format-1")); err != nil {
		t.Fatal(err)
	}
	return path
}

func use(path string) error {
	d, err := Open(path)
	if err != nil {
		return err
	}
	_, tokenErr := d.OwnerToken()
	_, caErr := d.CA()
	return errors.Join(tokenErr, caErr)
}

func TestFormat1Opens(t *testing.T) {
	d := must(Open(sample(t)))
	if got, want := must(d.OwnerToken()), "pawl-TESTONLYTESTONLYTESTONLYTESTONLY"; got != want {
		t.Errorf("token = %q, want %q", got, want)
	}
	if got := must(d.CA()).PEM(); !bytes.Equal(got, must(os.ReadFile("testdata/format-1/ca.crt"))) {
		t.Errorf("the CA changed to %s", got)
	}
	if running := must(d.Running()); len(running) != 0 {
		t.Errorf("a record that nobody holds counts as running: %v", running)
	}

	defer must(openLocked(d.file("running/SAMPLE.json"), os.O_RDWR, syscall.LOCK_EX)).Close()
	want := Record{
		PID: 4242, Started: time.Date(2026, 1, 2, 3, 4, 5, 0, time.UTC),
		Server: "https://127.0.0.1:6444", GRPC: "127.0.0.1:6445", Metrics: "127.0.0.1:6446",
	}
	if running := must(d.Running()); len(running) != 1 || running[0] != want {
		t.Errorf("running = %v, want %v", running, want)
	}
}

func TestPawlsThatStartTogetherAgree(t *testing.T) {
	path := filepath.Join(t.TempDir(), "new", "state")
	secrets := make([]string, 16)
	var wg sync.WaitGroup
	for i := range secrets {
		wg.Go(func() {
			d := must(Open(path))
			secrets[i] = must(d.OwnerToken()) + string(must(d.CA()).PEM())
		})
	}
	wg.Wait()
	for i, s := range secrets {
		if s != secrets[0] {
			t.Errorf("pawl %d has another token or CA than pawl 0", i)
		}
	}
	for name, want := range map[string]fs.FileMode{".": 0o700, tokenFile: 0o600, caFile: 0o600, caCertFile: 0o644} {
		if got := must(os.Stat(filepath.Join(path, name))).Mode().Perm(); got != want {
			t.Errorf("%s has mode %o, want %o", name, got, want)
		}
	}
}

func TestAFileThatCannotBeUnderstoodIsNamedAndKept(t *testing.T) {
	for _, tc := range []struct{ file, content, want string }{
		{formatFile, "2\n", "upgrade pawl"},
		{formatFile, "", "format is damaged"},
		{tokenFile, "", "owner-token is damaged"},
		{tokenFile, "short\n", "owner-token is damaged"},
		{caFile, "-----BEGIN CERT", "ca.pem is damaged"},
	} {
		path := sample(t)
		file := filepath.Join(path, tc.file)
		if err := WriteFile(file, []byte(tc.content)); err != nil {
			t.Fatal(err)
		}
		if err := use(path); err == nil || !strings.Contains(err.Error(), tc.want) {
			t.Errorf("%s holding %q: got %v, want %q", tc.file, tc.content, err, tc.want)
		}
		if got := string(must(os.ReadFile(file))); got != tc.content {
			t.Errorf("%s was overwritten with %q", tc.file, got)
		}
	}
}

func TestARecordLastsUntilWithdrawn(t *testing.T) {
	d := must(Open(sample(t)))
	withdraw := must(d.Announce(Record{PID: 1}))
	if running := must(d.Running()); len(running) != 1 || running[0].PID != 1 {
		t.Errorf("running = %v, want the announced record", running)
	}
	withdraw()
	if left := must(d.runningFiles()); len(left) != 0 {
		t.Errorf("withdrawn or stale records remain: %v", left)
	}
}

func TestExistingMakesNothing(t *testing.T) {
	path := t.TempDir()
	if _, err := Existing(path); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("got %v, want fs.ErrNotExist", err)
	}
	if entries := must(os.ReadDir(path)); len(entries) != 0 {
		t.Errorf("made %v", entries)
	}
}

func TestDefaultIsOnePerCluster(t *testing.T) {
	t.Setenv("XDG_STATE_HOME", "/state")
	// The name is part of the format: another one would lose the CA and the ledger.
	const want = "/state/pawl/api.example.com-443-0e5417caad3b"
	for _, same := range []string{"https://api.example.com", "https://API.example.com:443/", "api.example.com"} {
		if got := must(Default(same)); got != want {
			t.Errorf("Default(%q) = %s, want %s", same, got, want)
		}
	}
	for _, other := range []string{"https://api.example.com:6443", "https://api.example.com/clusters/a", "https://[::1]"} {
		if got := must(Default(other)); got == want || filepath.Dir(got) != "/state/pawl" {
			t.Errorf("Default(%q) = %s, want a directory of its own", other, got)
		}
	}
}

func TestLedgersAreFoundByTheirNames(t *testing.T) {
	d := must(Open(t.TempDir()))
	for _, path := range []string{d.Ledger(0), d.Ledger(2), d.Ledger(0) + ".bak"} {
		if err := WriteFile(path, nil); err != nil {
			t.Fatal(err)
		}
	}
	if got, want := must(d.Ledgers()), []string{d.file("ledger-2.db"), d.file("ledger.db")}; !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}

func TestAHeldFileOutlastsASweepAndIsNoRecord(t *testing.T) {
	d := must(Open(t.TempDir()))
	path, release, err := d.Hold(".kubeconfig", []byte("kind: Config"))
	if err != nil {
		t.Fatal(err)
	}
	defer release()
	d.sweep()
	if got := string(must(os.ReadFile(path))); got != "kind: Config" || len(must(d.Running())) != 0 {
		t.Errorf("the file holds %q, and running = %v", got, must(d.Running()))
	}
}
