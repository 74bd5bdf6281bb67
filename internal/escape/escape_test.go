package escape

import (
	"encoding/json"
	"maps"
	"math/rand/v2"
	"strings"
	"testing"
	"unicode"

	"sigs.k8s.io/yaml"
)

func TestAnyTextIsPrintableAndReadsBackTheSame(t *testing.T) {
	pieces := []string{"\x1b", "\x7f", "\u009b", "\u202e", "\u00a0", "\u2028", "\U000e0001", "😀", "é", "\n", " ", `\`, `\u202e`, `"`, "'", ": ", "#", "yes", "1"}
	random := rand.New(rand.NewPCG(1, 0))
	text := func() (s string) {
		var b strings.Builder
		for range random.IntN(5) {
			b.WriteString(pieces[random.IntN(len(pieces))])
		}
		return b.String()
	}
	for range 2000 {
		want := map[string]string{"a": text(), "b": text(), "key " + text(): "value"}
		document, err := json.Marshal(want)
		if err != nil {
			t.Fatal(err)
		}
		asJSON := JSON(string(document))
		asYAML, err := YAML(document)
		if err != nil {
			t.Fatalf("%q: %v", want, err)
		}
		var fromJSON, fromYAML map[string]string
		if json.Unmarshal([]byte(asJSON), &fromJSON) != nil || yaml.Unmarshal(asYAML, &fromYAML) != nil || !maps.Equal(want, fromJSON) || !maps.Equal(want, fromYAML) {
			t.Fatalf("%q reads back as %q from %s, and as %q from\n%s", want, fromJSON, asJSON, fromYAML, asYAML)
		}
		all := Text(want["a"]) + asJSON + strings.ReplaceAll(string(asYAML), "\n", "")
		if strings.ContainsFunc(all, func(r rune) bool { return !unicode.IsPrint(r) }) {
			t.Fatalf("%q is written as %q", want, all)
		}
	}
}
