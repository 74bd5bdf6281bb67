// Package docs tests that the manual points only at things that exist.
package docs

import (
	"io/fs"
	"os"
	"path"
	"regexp"
	"slices"
	"strings"
	"testing"
)

var (
	repository = os.DirFS("../..")

	codeBlock   = regexp.MustCompile("(?ms)^```.*?^```")
	link        = regexp.MustCompile(`\]\(([^)#:]*)(?:#([^)]*))?\)`) // A URL has a colon, and is left out.
	heading     = regexp.MustCompile(`(?m)^#+ (.*)$`)
	punctuation = regexp.MustCompile(`[^\w -]`)
	namedFile   = regexp.MustCompile("`((?:api|bench|cmd|consistency|deploy|docs|internal|proxy|test)/[\\w./-]*)[` ]")
	namedTest   = regexp.MustCompile("`(Test[A-Z]\\w*)`")
	testFunc    = regexp.MustCompile(`(?m)^func (Test\w+)\(`)
)

func TestEveryLinkLeadsSomewhere(t *testing.T) {
	for _, page := range pages(t) {
		for _, match := range link.FindAllStringSubmatch(prose(t, page), -1) {
			target, anchor := page, match[2]
			if match[1] != "" {
				target = path.Join(path.Dir(page), match[1])
			}
			if _, err := fs.Stat(repository, target); err != nil {
				t.Errorf("%s links to %s, which does not exist", page, target)
			} else if anchor != "" && !slices.Contains(anchors(prose(t, target)), anchor) {
				t.Errorf("%s links to #%s, which is no heading of %s", page, anchor, target)
			}
		}
	}
}

func TestEveryNamedFileExists(t *testing.T) {
	for _, page := range pages(t) {
		for _, name := range captures(namedFile, prose(t, page)) {
			if _, err := fs.Stat(repository, path.Clean(name)); err != nil {
				t.Errorf("%s names %s, which does not exist", page, name)
			}
		}
	}
}

func TestEveryNamedTestExists(t *testing.T) {
	var tests []string
	err := fs.WalkDir(repository, ".", func(name string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil:
			return err
		case entry.IsDir() && (entry.Name() == ".git" || entry.Name() == "node_modules"):
			return fs.SkipDir
		case strings.HasSuffix(name, "_test.go"):
			tests = append(tests, captures(testFunc, read(t, name))...)
		}
		return nil
	})
	if err != nil {
		t.Fatal(err)
	}
	for _, page := range pages(t) {
		for _, name := range captures(namedTest, prose(t, page)) {
			if !slices.Contains(tests, name) {
				t.Errorf("%s names %s, which does not exist", page, name)
			}
		}
	}
}

func pages(t *testing.T) []string {
	t.Helper()
	names, err := fs.Glob(repository, "docs/*.md")
	if len(names) == 0 {
		t.Fatalf("docs/ has no pages (%v)", err)
	}
	return append(names, "README.md", "CONTRIBUTING.md")
}

func read(t *testing.T, name string) string {
	t.Helper()
	text, err := fs.ReadFile(repository, name)
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}

// prose leaves out code blocks, where a shell comment looks like a heading.
func prose(t *testing.T, page string) string {
	t.Helper()
	return codeBlock.ReplaceAllString(read(t, page), "")
}

// anchors returns the headings as GitHub spells them in a link.
func anchors(text string) (all []string) {
	for _, title := range captures(heading, text) {
		all = append(all, strings.ReplaceAll(punctuation.ReplaceAllString(strings.ToLower(title), ""), " ", "-"))
	}
	return all
}

func captures(pattern *regexp.Regexp, text string) (all []string) {
	for _, match := range pattern.FindAllStringSubmatch(text, -1) {
		all = append(all, match[1])
	}
	return all
}
