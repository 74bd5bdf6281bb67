// Package escape keeps text that clients chose from acting on a terminal or a shell, or reordering a line. Each format gets
// its own escapes, so a parser still reads the same text.
package escape

import (
	"bytes"
	"fmt"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf16"

	nodes "go.yaml.in/yaml/v3"
	"sigs.k8s.io/yaml"
)

// Text spells out, as Go does, every character that is not printable.
func Text(s string) string {
	return replace(s, func(r rune) bool { return !unicode.IsPrint(r) }, func(r rune) string { return strings.Trim(strconv.QuoteRune(r), "'") })
}

// JSON escapes what encoding/json leaves as it is: DEL, the C1 controls, and marks such as those of direction.
func JSON(document string) string {
	return replace(document, hidden, func(r rune) string {
		var escaped strings.Builder
		for _, unit := range utf16.AppendRune(nil, r) {
			fmt.Fprintf(&escaped, `\u%04x`, unit)
		}
		return escaped.String()
	})
}

// YAML converts a JSON document.
func YAML(document []byte) ([]byte, error) {
	// The parser refuses control characters, and takes no surrogate pairs.
	spell := func(text []byte) []byte {
		return []byte(replace(string(text), hidden, func(r rune) string { return fmt.Sprintf(`\U%08x`, r) }))
	}
	converted, err := yaml.JSONToYAML(spell(document))
	if err != nil || !bytes.ContainsFunc(converted, hidden) {
		return converted, err
	}
	// Only a string in double quotes can hold an escape.
	var root nodes.Node
	if err := nodes.Unmarshal(converted, &root); err != nil {
		return nil, err
	}
	quoteHidden(&root)
	var quoted bytes.Buffer
	encoder := nodes.NewEncoder(&quoted)
	encoder.SetIndent(2)
	encoder.CompactSeqIndent()
	if err := encoder.Encode(&root); err != nil {
		return nil, err
	}
	err = encoder.Close()
	return spell(quoted.Bytes()), err
}

func quoteHidden(node *nodes.Node) {
	if strings.ContainsFunc(node.Value, hidden) {
		node.Style = nodes.DoubleQuotedStyle
	}
	for _, child := range node.Content {
		quoteHidden(child)
	}
}

func hidden(r rune) bool { return r > '~' && !unicode.IsPrint(r) }

func replace(s string, needed func(rune) bool, spell func(rune) string) string {
	var b strings.Builder
	for _, r := range s {
		if needed(r) {
			b.WriteString(spell(r))
		} else {
			b.WriteRune(r)
		}
	}
	return b.String()
}
