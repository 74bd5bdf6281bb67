package statedir

import (
	"crypto/sha256"
	"fmt"
	"net"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"strings"
)

const maxReadableName = 80

var unsafeInName = regexp.MustCompile(`[^a-z0-9.]+`)

// Default is the state directory for the first cluster at serverURL, under the user's state directory. See Choose.
func Default(serverURL string) (string, error) {
	root, err := root()
	if err != nil {
		return "", err
	}
	if !strings.Contains(serverURL, "://") {
		serverURL = "https://" + serverURL
	}
	u, err := url.Parse(serverURL)
	if err != nil || u.Host == "" {
		return "", fmt.Errorf("the kubeconfig's server %q is not a URL; write it as https://HOST:PORT", serverURL)
	}
	port := u.Port()
	if port == "" {
		port = "443"
	}
	host := net.JoinHostPort(strings.ToLower(u.Hostname()), port)
	readable := strings.Trim(unsafeInName.ReplaceAllString(host, "-"), "-")
	// Gateways put many clusters behind one host, so the path counts too.
	sum := sha256.Sum256([]byte(host + strings.TrimRight(u.Path, "/")))
	return filepath.Join(root, fmt.Sprintf("%.*s-%x", maxReadableName, readable, sum[:6])), nil
}

// Defaults lists the user's default state directories, one for each cluster that pawl has served.
func Defaults() []*Dir {
	root, err := root()
	if err != nil {
		return nil
	}
	entries, _ := os.ReadDir(root)
	var dirs []*Dir
	for _, entry := range entries {
		if d, err := Existing(filepath.Join(root, entry.Name())); err == nil {
			dirs = append(dirs, d)
		}
	}
	return dirs
}

// root follows the XDG base directory rules, which say to ignore a relative path.
func root() (string, error) {
	if dir := os.Getenv("XDG_STATE_HOME"); filepath.IsAbs(dir) {
		return filepath.Join(dir, "pawl"), nil
	}
	home, err := os.UserHomeDir()
	if err != nil {
		return "", fmt.Errorf("cannot choose a state directory: %w; name one with --state-dir", err)
	}
	return filepath.Join(home, ".local", "state", "pawl"), nil
}
