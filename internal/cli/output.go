package cli

import (
	"bufio"
	"encoding/json"
	"fmt"
	"io"
	"strings"
	"text/tabwriter"

	"github.com/spf13/cobra"

	"github.com/pawl-proxy/pawl/internal/escape"
)

// format is the value of -o.
type format string

const (
	formatTable format = "table"
	formatJSON  format = "json"
	formatYAML  format = "yaml"
)

func (f *format) addFlag(cmd *cobra.Command) {
	addChoice(cmd, f, "output", "o", "output format", formatTable, formatJSON, formatYAML)
}

// print writes report as JSON or YAML, or lets human write it for a person.
func (f format) print(w io.Writer, report any, human func(*page)) error {
	if f == formatTable {
		p := &page{w: bufio.NewWriter(w)}
		human(p)
		return p.w.Flush()
	}
	data, err := json.MarshalIndent(report, "", "  ")
	if err != nil {
		return err
	}
	if f == formatJSON {
		data = []byte(escape.JSON(string(data)) + "\n")
	} else if data, err = escape.YAML(data); err != nil {
		return err
	}
	_, err = w.Write(data)
	return err
}

// printDocument writes one of several YAML documents.
func printDocument(w io.Writer, report any) error {
	if _, err := io.WriteString(w, "---\n"); err != nil {
		return err
	}
	return formatYAML.print(w, report, nil)
}

// page writes text for a person. Whatever it is given stays text: names come from the cluster and its clients.
// A failed write is reported by format.print.
type page struct {
	w *bufio.Writer
}

// linef writes one line.
func (p *page) linef(format string, args ...any) {
	_, _ = fmt.Fprintln(p.w, escape.Text(fmt.Sprintf(format, args...)))
}

// blank writes an empty line.
func (p *page) blank() { p.linef("") }

// table writes aligned columns in kubectl's manner, with <none> for an empty cell. The header may be nil.
func (p *page) table(header []string, rows [][]string) {
	if header != nil {
		rows = append([][]string{header}, rows...)
	}
	columns := tabwriter.NewWriter(p.w, 6, 4, 3, ' ', 0)
	for _, row := range rows {
		cells := make([]string, len(row))
		for i, cell := range row {
			if cells[i] = escape.Text(cell); cell == "" {
				cells[i] = "<none>"
			}
		}
		_, _ = fmt.Fprintln(columns, strings.Join(cells, "\t"))
	}
	_ = columns.Flush()
}
