package cli

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"sync"
	"time"

	"github.com/spf13/cobra"

	pawlv1 "github.com/pawl-proxy/pawl/api/pawl/v1"
	"github.com/pawl-proxy/pawl/internal/escape"
)

// eventLine has fixed widths because the rows to come cannot be measured.
const eventLine = "%-20s   %-20s   %s"

func newEventsCommand() *cobra.Command {
	var remote remoteFlags
	var printer eventPrinter
	cmd := &cobra.Command{
		Use:   "events",
		Short: "Show pawl's recent events, and follow new ones",
		Long:  "Show pawl's recent events, and follow new ones until interrupted. -o json gives one event on each line.",
		Args:  argCount(0, 0),
		RunE: func(cmd *cobra.Command, _ []string) error {
			ctx, stop := untilSignal(cmd.Context())
			defer stop()
			ts, err := remote.connect(ctx)
			if err != nil {
				return err
			}
			defer ts.close()
			printer.w, printer.several = cmd.OutOrStdout(), len(ts) > 1
			if _, err = ask(ctx, ts, printer.follow); ctx.Err() != nil {
				return nil
			}
			return err
		},
	}
	remote.addFlags(cmd)
	printer.output.addFlag(cmd)
	return cmd
}

// eventPrinter merges the events of several pawls.
type eventPrinter struct {
	w       io.Writer
	output  format
	several bool

	header sync.Once
	mu     sync.Mutex
}

func (e *eventPrinter) follow(ctx context.Context, t target) (none struct{}, err error) {
	stream, err := t.WatchEvents(ctx, &pawlv1.WatchEventsRequest{Recent: true})
	if err != nil {
		return none, err
	}
	// A refusal comes without headers.
	if header, _ := stream.Header(); header != nil && e.output == formatTable {
		e.header.Do(func() { _, err = fmt.Fprintf(e.w, eventLine+"\n", "TIME", "TYPE", "MESSAGE") })
	}
	for err == nil {
		var response *pawlv1.WatchEventsResponse
		if response, err = stream.Recv(); err == nil {
			err = e.print(t.name, response.GetEvent())
		}
	}
	return none, err
}

func (e *eventPrinter) print(from string, event *pawlv1.Event) error {
	e.mu.Lock()
	defer e.mu.Unlock()
	switch e.output {
	case formatJSON:
		line, err := json.Marshal(item{from, event})
		if err == nil {
			_, err = fmt.Fprintln(e.w, escape.JSON(string(line)))
		}
		return err
	case formatYAML:
		return printDocument(e.w, item{from, event})
	}
	return e.output.print(e.w, item{from, event}, func(p *page) {
		message := event.GetMessage()
		if e.several {
			message = from + ": " + message
		}
		p.linef(eventLine, event.GetTime().AsTime().Format(time.RFC3339), event.GetType(), message)
	})
}
