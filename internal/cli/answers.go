package cli

import (
	"encoding/json"
	"io"
	"strconv"
	"strings"
	"time"

	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"
	"k8s.io/apimachinery/pkg/util/duration"

	pawlv1 "github.com/pawl-proxy/pawl/api/pawl/v1"
)

// item is a message for -o json and yaml: as gRPC's JSON has it, with one more field, "pawl", for where it came from.
type item struct {
	from    string
	message proto.Message
}

func (i item) MarshalJSON() ([]byte, error) {
	data, err := protojson.MarshalOptions{EmitDefaultValues: true}.Marshal(i.message)
	if err != nil {
		return nil, err
	}
	var fields map[string]json.RawMessage
	if err := json.Unmarshal(data, &fields); err != nil {
		return nil, err
	}
	if fields["pawl"], err = json.Marshal(i.from); err != nil {
		return nil, err
	}
	return json.Marshal(fields)
}

// printEach writes one document, or one section under a heading, for each pawl.
func printEach[T proto.Message](w io.Writer, output format, answers []answer[T], human func(*page, T)) error {
	for i, a := range answers {
		if i > 0 && output == formatYAML {
			_, _ = io.WriteString(w, "---\n") // The next write would fail too.
		}
		err := output.print(w, item{a.from, a.value}, func(p *page) {
			if i > 0 {
				p.blank()
			}
			if a.among > 1 {
				p.linef("==> %s <==", a.from)
			}
			human(p, a.value)
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// printMerged writes one list, named name, of what all the pawls hold. The table names the pawl only if there are several.
func printMerged[T proto.Message](w io.Writer, output format, name string, answers []answer[[]T], header []string, row func(T) []string) error {
	items, several := []item{}, len(answers) > 0 && answers[0].among > 1
	var rows [][]string
	for _, a := range answers {
		for _, message := range a.value {
			items = append(items, item{a.from, message})
			cells := row(message)
			if several {
				cells = append([]string{a.from}, cells...)
			}
			rows = append(rows, cells)
		}
	}
	if several {
		header = append([]string{"PAWL"}, header...)
	}
	return output.print(w, map[string][]item{name: items}, func(p *page) {
		if len(rows) == 0 {
			p.linef("No %s found.", name)
			return
		}
		p.table(header, rows)
	})
}

// section writes a table after an empty line, unless it has no rows.
func section[T any](p *page, header []string, items []T, row func(T) []string) {
	if len(items) == 0 {
		return
	}
	rows := make([][]string, len(items))
	for i, item := range items {
		rows[i] = row(item)
	}
	p.blank()
	p.table(header, rows)
}

func modeName(mode pawlv1.Mode) string {
	return strings.ToLower(strings.TrimPrefix(mode.String(), "MODE_"))
}

func number(n uint64) string { return strconv.FormatUint(n, 10) }

// age is the time since t as kubectl prints it, and empty for no time.
func age(t *timestamppb.Timestamp) string {
	if t == nil {
		return ""
	}
	return duration.HumanDuration(max(0, time.Since(t.AsTime())))
}
