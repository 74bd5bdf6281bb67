// Package consistency holds the rules by which pawl keeps a client from seeing
// a cluster go back in time.
//
// It does no I/O, reads no clock and starts no goroutine. Callers say what
// happened and when, and the package decides: a [Floor] records what a session
// has seen of one resource, and [Plan] says how its next [Read] must be served.
package consistency
