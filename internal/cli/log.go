package cli

import (
	"context"
	"io"
	"log/slog"
	"strings"

	"github.com/spf13/cobra"
	"go.opentelemetry.io/otel"
	"k8s.io/klog/v2"

	"github.com/pawl-proxy/pawl/internal/escape"
)

// logFlags shape pawl's log.
type logFlags struct {
	format string
	level  string
}

func (f *logFlags) addFlags(cmd *cobra.Command, defaultLevel string) {
	addChoice(cmd, &f.format, "log-format", "", "format of the log on standard error", "text", "json")
	addChoice(cmd, &f.level, "log-level", "", "least severity that is logged", "debug", "info", "warn", "error")
	f.level = defaultLevel
	cmd.Flags().Lookup("log-level").DefValue = defaultLevel
}

func (f *logFlags) logger(w io.Writer) *slog.Logger {
	var level slog.Level
	_ = level.UnmarshalText([]byte(f.level)) // The flag takes only slog's names.
	options := &slog.HandlerOptions{Level: level}
	if f.format == "json" {
		return slog.New(slog.NewJSONHandler(jsonEscaper{w}, options))
	}
	return slog.New(slog.NewTextHandler(w, options))
}

// install also makes the logger that of the libraries, so that standard error has one format.
func (f *logFlags) install(w io.Writer) *slog.Logger {
	log := f.logger(w)
	slog.SetDefault(log)
	klog.SetSlogLogger(slog.New(libraryHandler{log.Handler()}))
	otel.SetErrorHandler(otel.ErrorHandlerFunc(func(err error) { log.Warn("cannot export telemetry", "error", err) }))
	return log
}

// jsonEscaper escapes the control characters that JSON allows. slog writes one whole record at a time.
type jsonEscaper struct{ w io.Writer }

func (e jsonEscaper) Write(record []byte) (int, error) {
	_, err := io.WriteString(e.w, escape.JSON(string(record)))
	return len(record), err
}

// malformedQuery begins an error that the request parser logs with the query, before anybody is authenticated.
const malformedQuery = "Couldn't parse request"

// libraryHandler logs what Kubernetes' libraries call information, such as "Starting controller", at the debug level.
type libraryHandler struct{ slog.Handler }

func (h libraryHandler) Handle(ctx context.Context, r slog.Record) error {
	if r.Level < slog.LevelWarn {
		r.Level = slog.LevelDebug
	}
	if !h.Enabled(ctx, r.Level) || strings.HasPrefix(r.Message, malformedQuery) {
		return nil
	}
	return h.Handler.Handle(ctx, r)
}

func (h libraryHandler) WithAttrs(attrs []slog.Attr) slog.Handler {
	return libraryHandler{h.Handler.WithAttrs(attrs)}
}

func (h libraryHandler) WithGroup(name string) slog.Handler {
	return libraryHandler{h.Handler.WithGroup(name)}
}
