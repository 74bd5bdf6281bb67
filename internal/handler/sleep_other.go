//go:build !linux

package handler

import "time"

func sleepExactly(d time.Duration) { time.Sleep(d) }
