package statedir

import (
	"net/url"
	"path/filepath"
	"strconv"
	"strings"
	"time"
)

// briefSuffix marks an empty file whose name is a record, but for its CA. A full disk seldom refuses an empty file,
// and with it commands still reach a pawl that is fenced.
const briefSuffix = ".brief"

func (r Record) briefName() string {
	return "." + url.Values{
		"pid": {strconv.Itoa(r.PID)}, "at": {strconv.FormatInt(r.Started.UnixMilli(), 10)}, "api": {r.Server}, "grpc": {r.GRPC}, "ledger": {r.Ledger},
	}.Encode() + briefSuffix
}

func parseBrief(path string) (r Record, ok bool) {
	_, query, _ := strings.Cut(strings.TrimSuffix(filepath.Base(path), briefSuffix), ".")
	values, err := url.ParseQuery(query)
	pid, _ := strconv.Atoi(values.Get("pid"))
	started, _ := strconv.ParseInt(values.Get("at"), 10, 64)
	r = Record{PID: pid, Started: time.UnixMilli(started), Server: values.Get("api"), GRPC: values.Get("grpc"), Ledger: values.Get("ledger")}
	return r, err == nil && r.GRPC != ""
}
