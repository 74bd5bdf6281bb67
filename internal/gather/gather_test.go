package gather

import (
	"bytes"
	"errors"
	"io"
	"math/rand/v2"
	"net"
	"os"
	"testing"
	"testing/synctest"
	"time"

	"github.com/pawl-proxy/pawl/test/bubble"
)

// withPipe runs a test on a started Conn. A pipe has no buffer, so each read at its far end shows one write.
func withPipe(t *testing.T, test func(t *testing.T, c *Conn, far net.Conn)) {
	t.Helper()
	bubble.Test(t, func(t *testing.T) {
		near, far := net.Pipe()
		c := New(near, NewRoom(queueBytes))
		c.Start()
		defer c.Close()
		defer far.Close()
		test(t, c, far)
	})
}

func write(t *testing.T, c *Conn, text string) {
	t.Helper()
	if _, err := io.WriteString(c, text); err != nil {
		t.Fatal(err)
	}
}

func TestWritesThatMeetABusySenderLeaveTogether(t *testing.T) {
	withPipe(t, func(t *testing.T, c *Conn, far net.Conn) {
		write(t, c, "first")
		synctest.Wait()
		for _, text := range []string{"head", "body", "end"} {
			write(t, c, text)
		}
		began, buffer := time.Now(), make([]byte, 100)
		for _, want := range []string{"first", "headbodyend"} {
			if n, err := far.Read(buffer); err != nil || string(buffer[:n]) != want || time.Since(began) > 0 {
				t.Errorf("read %q, %v after %s; want %q at once", buffer[:n], err, time.Since(began), want)
			}
		}
	})
}

func TestEveryByteArrivesInOrderBeforeTheClose(t *testing.T) {
	withPipe(t, func(t *testing.T, c *Conn, far net.Conn) {
		source, want := rand.NewChaCha8([32]byte{1}), make([]byte, 10*maxQueued)
		_, _ = source.Read(want) // It never fails.
		go func() {
			reused := make([]byte, 20_000)
			for rest, random := want, rand.New(source); len(rest) > 0; {
				n := copy(reused[:random.IntN(len(reused))], rest)
				_, _ = c.Write(reused[:n]) // A failure shows as missing bytes.
				rest = rest[n:]
			}
			_ = c.SetWriteDeadline(time.Now()) // As crypto/tls does.
			c.Close()
		}()
		time.Sleep(grace / 2)
		if got, err := io.ReadAll(far); err != nil || !bytes.Equal(got, want) {
			t.Errorf("read %d bytes, %v; want the %d that were written", len(got), err, len(want))
		}
	})
}

func TestAStalledPeerStopsTheWriterUntilTheClose(t *testing.T) {
	withPipe(t, func(t *testing.T, c *Conn, _ net.Conn) {
		const record = 16 << 10
		accepted, ended := 0, make(chan error)
		go func() {
			for {
				n, err := c.Write(make([]byte, record))
				if accepted += n; err != nil {
					ended <- err
					return
				}
			}
		}()
		synctest.Wait()
		if accepted > 2*maxQueued {
			t.Errorf("%d bytes are held for a peer that reads nothing, want at most %d", accepted, 2*maxQueued)
		}
		began := time.Now()
		c.Close()
		if err := <-ended; err == nil || time.Since(began) != grace {
			t.Errorf("the write ended with %v and the close took %s, want an error and %s", err, time.Since(began), grace)
		}
	})
}

func TestAFailedSendReachesTheWriterAndTheReader(t *testing.T) {
	withPipe(t, func(t *testing.T, c *Conn, _ net.Conn) {
		_ = c.SetWriteDeadline(time.Now().Add(time.Minute))
		write(t, c, "unread")
		if _, err := c.Read(make([]byte, 1)); !errors.Is(err, io.ErrClosedPipe) {
			t.Errorf("the read ended with %v, want a closed connection", err)
		}
		if _, err := io.WriteString(c, "more"); !errors.Is(err, os.ErrDeadlineExceeded) {
			t.Errorf("the next write gave %v, want the deadline", err)
		}
	})
}

func TestBeforeTheStartAWriteKeepsItsDeadline(t *testing.T) {
	bubble.Test(t, func(t *testing.T) {
		near, _ := net.Pipe()
		c := New(near, NewRoom(queueBytes))
		defer c.Close()
		_ = c.SetWriteDeadline(time.Now())
		if _, err := io.WriteString(c, "unread"); !errors.Is(err, os.ErrDeadlineExceeded) {
			t.Errorf("the write gave %v, want the deadline", err)
		}
	})
}

func TestWithoutRoomAWriteGoesOutDirectly(t *testing.T) {
	withPipe(t, func(t *testing.T, stalled *Conn, stalledFar net.Conn) {
		write(t, stalled, "unread")
		near, far := net.Pipe()
		c := New(near, stalled.room)
		c.Start()
		defer c.Close()
		returned := make(chan error, 1)
		go func() {
			_, err := io.WriteString(c, "direct")
			returned <- err
		}()
		if synctest.Wait(); len(returned) > 0 {
			t.Error("a write was queued although the room is full")
		}
		for _, end := range []net.Conn{far, stalledFar} {
			if _, err := io.ReadFull(end, make([]byte, 6)); err != nil {
				t.Fatal(err)
			}
		}
		synctest.Wait()
		write(t, c, "queued again, or this would wait for ever")
	})
}
