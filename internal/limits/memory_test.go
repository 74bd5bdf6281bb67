package limits

import (
	"fmt"
	"net"
	"testing"
	"testing/synctest"
	"time"

	"github.com/pawl-proxy/pawl/test/bubble"
)

// fill opens requests until one is refused, and returns those that were not.
func fill(t *testing.T, l *Limits, user, line string) (open []*Claim) {
	t.Helper()
	for {
		c := claimOf(t, l, line)
		c.r.Header.Set("Authorization", fmt.Sprintf("Bearer %01200d", 0)) // A service account's token.
		if err := c.Enter(user); err != nil {
			wantRefusal(t, err, "GOMEMLIMIT")
			c.Release()
			return open
		}
		open = append(open, c)
	}
}

func TestAPlanFitsItsLimit(t *testing.T) {
	for _, limit := range []int64{256 << 20, 512 << 20, 1 << 30, 16 << 30} {
		for _, cache := range []int64{0, DefaultCache(limit)} {
			p := PlanFor(limit, cache)
			live := tableBytes + cache + p.Shared + p.Shared/20 + p.Leases + p.Leases/2 + p.Gathered
			if p.Overcommitted || live > p.heap-p.heap/4 || p.heap+programBytes > limit {
				t.Errorf("under %d MiB with a cache of %d MiB, %d MiB may be live: %+v", limit>>20, cache>>20, live>>20, p)
			}
			t.Logf("limit %d, cache %d: shared %d, Leases %d MiB; window %d KiB; one user %d watches; %d connections", limit>>20, cache>>20,
				p.Shared>>20, p.Leases>>20, windowOf(limit)>>10, p.Shared*3/4/(requestBytes+2500), p.Shared/2/connBytes)
		}
	}
	if p := PlanFor(256<<20, 512<<20); !p.Overcommitted || p.Shared < 8*MaxHeldBody {
		t.Errorf("beside a cache that is larger than the limit: %+v", p)
	}
}

func TestOneUsersInformersFit(t *testing.T) {
	for limit, want := range map[int64]int{256 << 20: 500, 1 << 30: 4500} {
		if got := len(fill(t, limitsUnder(limit), "operator", aWatch)); got < want {
			t.Errorf("under %d MiB a user gets %d watches, want %d", limit>>20, got, want)
		}
	}
}

func TestCrowdsLeaveRoomForOthersAndGiveEverythingBack(t *testing.T) {
	l := limitsUnder(256 << 20)
	all := append(fill(t, l, "", aList), fill(t, l, "first", aWatch)...)
	if err := all[len(all)-1].HoldAnswer(3<<20, true); err != nil {
		t.Errorf("a client at its limit cannot be sent a large event: %v", err)
	}
	all = append(all, fill(t, l, "second", aList)...)
	all = append(all, wantEntry(t, l, "modest", aList))
	for i := range 20 {
		all = append(all, fill(t, l, fmt.Sprint(i), aWatch)...)
	}
	if l.shared.used > l.plan.Shared {
		t.Errorf("%d bytes of %d are taken", l.shared.used, l.plan.Shared)
	}
	all = append(all, wantEntry(t, l, "first", aLease), wantEntry(t, l, "", aLease))
	for _, c := range all {
		c.Release()
	}
	if l.shared.used != 0 || len(l.shared.held)+len(l.strangers.memory.held)+len(l.leases.memory.held) != 0 {
		t.Errorf("it still counts %v", l.shared.held)
	}
}

func TestConnectionsCountAsMemory(t *testing.T) {
	bubble.Test(t, func(t *testing.T) {
		l, pipes := limitsUnder(256<<20), &pipeListener{accepted: make(chan net.Conn, 1)}
		listener := l.Listener(pipes)
		accept := func() *Conn {
			pipes.dial()
			conn, _ := listener.Accept()
			return conn.(*Conn)
		}
		if conn := accept(); l.shared.used != connBytes || conn.Close() != nil || l.shared.used != 0 {
			t.Errorf("after one connection %d bytes are taken", l.shared.used)
		}
		l.shared.add("others", l.plan.Shared)
		conn := accept()
		defer conn.Close()
		list, lease := claimOf(t, l, aList), claimOf(t, l, aLease)
		list.conn, lease.conn = conn, conn
		wantRefusal(t, list.Enter("user"), "memory for connections")
		if err := lease.Enter("user"); err != nil {
			t.Errorf("a Lease was refused: %v", err)
		}
	})
}

func TestABlockedStreamIsCountedAndCutOnlyWhenMemoryIsShort(t *testing.T) {
	bubble.Test(t, func(t *testing.T) {
		l, live, cut := limitsUnder(256<<20), make(chan int64, 1), make(chan bool, 1)
		l.live = func() int64 {
			select {
			case bytes := <-live:
				return bytes
			default:
				return 0
			}
		}
		c := wantEntry(t, l, "slow", aWatch)
		idle := l.shared.used
		blockFor := func(d time.Duration) int64 {
			c.Sending(func() { cut <- true })
			time.Sleep(d)
			synctest.Wait()
			counted := c.blocked
			c.Sent(0)
			return counted
		}
		if quick, slow := blockFor(blockedAfter/2), blockFor(time.Second); quick != 0 || slow < int64(Window()) || l.shared.used != idle {
			t.Errorf("a quick write counted %d and a blocked one %d, and %d stayed", quick, slow, l.shared.used-idle)
		}
		fill(t, l, "slow", aWatch)
		if blockFor(time.Second); len(cut) > 0 {
			t.Error("a stream was cut off while memory was plentiful")
		}
		time.AfterFunc(time.Second/2, func() { live <- l.plan.heap })
		if blockFor(time.Second); len(cut) == 0 {
			t.Error("a blocked stream without room outlasted a shortage")
		}
	})
}
