package main

import (
	"fmt"
	"io"
	"strings"
	"time"
)

// A narrator prints the lines of one telling, each with the time since it began.
type narrator struct {
	out   io.Writer
	start time.Time
}

func (n narrator) say(who, format string, args ...any) {
	fmt.Fprintf(n.out, "  %4.1fs  %-12s %s\n", time.Since(n.start).Seconds(), who, fmt.Sprintf(format, args...))
}

// announce begins a telling in which the operator runs under pawl with some flags.
func (s *stage) announce(flags []string) narrator {
	if len(flags) == 0 {
		fmt.Fprintln(s.out, "\nWithout the flag: pawl run -- ./operator")
	} else {
		fmt.Fprintf(s.out, "\nWith it: pawl run %s -- ./operator\n", strings.Join(flags, " "))
	}
	return narrator{s.out, time.Now()}
}
