package session

import (
	"strconv"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"

	pawlv1 "github.com/pawl-proxy/pawl/api/pawl/v1"
	"github.com/pawl-proxy/pawl/consistency"
)

var (
	pods    = schema.GroupResource{Resource: "pods"}
	widgets = schema.GroupResource{Group: "example.com", Resource: "widgets"}
)

// settle makes a first read on conn, answered by a quorum list at a revision.
func settle(s *Session, conn *Conn, resource schema.GroupResource, revision consistency.Revision) {
	floor := s.Floor(resource)
	floor.Read(conn, time.Now().Add(-time.Second))
	floor.Settle(revision, time.Now().Add(-time.Millisecond))
}

func expect(t *testing.T, s *Session, conn *Conn, resource schema.GroupResource, want consistency.Seen) {
	t.Helper()
	if got := s.Floor(resource).Read(conn, time.Now()); got != want {
		t.Errorf("%s has seen %+v of %s, want %+v", s.user, got, resource, want)
	}
}

func TestFirstReadsArePerConnectionSessionAndResource(t *testing.T) {
	table, conn := NewTable(10), new(Conn)
	operator := table.Acquire("operator")
	settle(operator, conn, pods, 7)

	expect(t, operator, conn, pods, consistency.Seen{Floor: 7})
	expect(t, operator, new(Conn), pods, consistency.Seen{Floor: 7, First: true})
	expect(t, operator, conn, widgets, consistency.Seen{First: true})
	expect(t, table.Acquire("other"), conn, pods, consistency.Seen{First: true})
}

func TestOnlyIdleSessionsAreEvicted(t *testing.T) {
	table, conn := NewTable(2), new(Conn)
	busy, idle := table.Acquire("busy"), table.Acquire("idle")
	settle(busy, conn, pods, 7)
	settle(idle, conn, pods, 7)
	table.Release(idle)
	for i := range 10 {
		table.Release(table.Acquire(strconv.Itoa(i)))
	}
	if table.Len() != 3 {
		t.Errorf("%d sessions are kept, want 2 idle and 1 busy", table.Len())
	}
	expect(t, table.Acquire("busy"), conn, pods, consistency.Seen{Floor: 7})
	expect(t, table.Acquire("idle"), conn, pods, consistency.Seen{First: true})
}

func TestARequestFromBeforeAResetCannotRaiseTheNewFloor(t *testing.T) {
	table, conn := NewTable(10), new(Conn)
	s := table.Acquire("operator")
	settle(s, conn, pods, 900)
	settle(s, conn, widgets, 900)
	open := s.Floor(pods)

	table.Reset(func(resource schema.GroupResource) bool { return resource == pods })
	settle(s, conn, pods, 5)
	open.Raise(901)

	expect(t, s, conn, pods, consistency.Seen{Floor: 5, Unknown: true})
	expect(t, s, conn, widgets, consistency.Seen{Floor: 900})
	if !open.Read(conn, time.Now()).First {
		t.Error("a read that holds a forgotten floor is not a first read")
	}
}

func TestInventedResourcesCannotGrowASessionOrAConnection(t *testing.T) {
	s, conn := NewTable(1).Acquire("tenant"), new(Conn)
	for i := range 3 * maxFloors {
		s.Floor(schema.GroupResource{Resource: strconv.Itoa(i)}).Read(conn, time.Now())
	}
	if len(s.floors) > maxFloors || len(conn.earliest) > maxMarks {
		t.Errorf("%d floors and %d marks are kept", len(s.floors), len(conn.earliest))
	}
}

func TestManyUsersInventingResourcesCannotGrowTheTable(t *testing.T) {
	const size, each = 100, 1000
	table := NewTable(size)
	for user := range size {
		s := table.Acquire(strconv.Itoa(user))
		for i := range each {
			s.Floor(schema.GroupResource{Resource: strconv.Itoa(i)})
		}
		table.Release(s)
		table.Release(table.Acquire(s.user))
	}
	if got, want := table.Len(), size*floorsPerSession/each; got != want {
		t.Errorf("%d sessions of %d floors are kept, want %d", got, each, want)
	}
}

func TestWithoutASessionEveryReadIsAFirstRead(t *testing.T) {
	var floor Floor
	floor.Settle(7, time.Now().Add(time.Hour))
	if got := floor.Read(new(Conn), time.Now()); got != (consistency.Seen{First: true}) {
		t.Errorf("seen %+v", got)
	}
}

func TestAUsersModeOutranksTheDefault(t *testing.T) {
	if _, err := NewModes(false, []string{"a"}, []string{"a"}); err == nil {
		t.Error("one user may be both enforced and observed")
	}
	modes, err := NewModes(true, []string{"a"}, nil)
	if err != nil {
		t.Fatal(err)
	}
	if modes.Observed("a") || !modes.Observed("b") {
		t.Error("want a enforced and b observed")
	}
	modes.Set("a", pawlv1.Mode_MODE_UNSPECIFIED)
	modes.Set("b", pawlv1.Mode_MODE_ENFORCE)
	if !modes.Observed("a") || modes.Observed("b") {
		t.Error("want a observed and b enforced")
	}
}

func TestACallerWithoutANameIsEnforcedIfItMayBeAUserWhoIs(t *testing.T) {
	for _, c := range []struct {
		enforced, caller string
		observed         bool
		mayBe            int
	}{
		{"a", "", false, 1},
		{"a", "credential:1", false, 1},
		{"a", "b", true, 0},
		{"a", "credential:2", true, 0},
		{"credential:3", "credential:1", true, 0},
	} {
		modes, err := NewModes(true, []string{c.enforced}, []string{"credential:2"})
		if err != nil {
			t.Fatal(err)
		}
		if observed, mayBe := modes.Of(c.caller); observed != c.observed || len(mayBe) != c.mayBe {
			t.Errorf("%+v: observed %t, may be %q", c, observed, mayBe)
		}
	}
}
