package handler

import (
	"os"
	"time"

	"golang.org/x/sys/unix"
)

// sleepExactly is needed because on Linux an idle Go program rounds a sleep up to whole milliseconds.
func sleepExactly(d time.Duration) {
	if d <= 0 {
		return
	}
	fd, err := unix.TimerfdCreate(unix.CLOCK_MONOTONIC, unix.TFD_NONBLOCK|unix.TFD_CLOEXEC)
	if err != nil {
		time.Sleep(d)
		return
	}
	timer := os.NewFile(uintptr(fd), "timer")
	defer timer.Close()
	if err := unix.TimerfdSettime(fd, 0, &unix.ItimerSpec{Value: unix.NsecToTimespec(int64(d))}, nil); err != nil {
		time.Sleep(d)
		return
	}
	_, _ = timer.Read(make([]byte, 8))
}
