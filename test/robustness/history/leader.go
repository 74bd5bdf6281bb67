package history

import "fmt"

// A LeaseChange is one commit of the Lease that the candidates elect on.
type LeaseChange struct {
	Revision int64
	// Holder is a process, or 0 after a release.
	Holder int64
	// Write identifies the request that made this version.
	Write int64
	// Seen is a time by which it had been committed.
	Seen Time
}

// A LeaseWrite is one request that takes, renews or releases the Lease.
type LeaseWrite struct {
	Client
	Write int64
	// Over is the holder in the version that it would replace, and Holder the one that it names. Either may be 0.
	Over, Holder int64
	// Second is its renewTime, as far as electors compare that.
	Second int64
	Call   Time
	Answer
}

func (w *LeaseWrite) String() string {
	return fmt.Sprintf("the write of the Lease from holder %d to %d by %s at replica %d, from %s to %s, answered %d %s",
		w.Over, w.Holder, w.User, w.Replica, w.Call, w.Return, w.Code, w.Error)
}

// A Freeze is a time in which a process that led sent no request about the Lease, and went on writing.
type Freeze struct {
	Process      int64
	Began, Ended Time
}

// Misses are what one life of a pawl had counted at its end.
type Misses struct {
	Replica int
	// Acquisitions were let through with a watch behind, and Answers were released without their event.
	Acquisitions, Answers int
}

// A Stream is one request of a Watch, from the header of its answer to its end.
type Stream struct {
	Began, Ended Time
	// Lost is set if it broke off or the client left it, and not if the server ended it.
	Lost bool `json:",omitempty"`
}
