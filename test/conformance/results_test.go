package main

import (
	"io"
	"testing"
)

func TestCompare(t *testing.T) {
	for name, c := range map[string]struct {
		direct, proxied results
		same            bool
	}{
		"a failure both ways":    {results{"a": passed, "b": "failed"}, results{"a": passed, "b": "failed"}, true},
		"a failure through pawl": {results{"a": passed, "b": passed}, results{"a": passed, "b": "failed"}, false},
		"a spec that never ran":  {results{"a": passed, "b": passed}, results{"a": passed}, false},
		"nothing but failures":   {results{"a": "failed"}, results{"a": "failed"}, false},
	} {
		if err := compare(io.Discard, c.direct, c.proxied); (err == nil) != c.same {
			t.Errorf("%s: got %v", name, err)
		}
	}
}
