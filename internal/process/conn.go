package process

// A Conn is one connection of a client. The zero value is ready, and the table's lock guards it.
type Conn struct {
	processes map[*process]struct{}
	closed    bool
}

// carries notes a request of a process.
func (c *Conn) carries(p *process) {
	if c == nil || c.closed || len(c.processes) >= maxUsers {
		return
	}
	if _, known := c.processes[p]; known {
		return
	}
	if c.processes == nil {
		c.processes = map[*process]struct{}{}
	}
	c.processes[p] = struct{}{}
	p.connections++
}

// Closed says that a connection has ended. One that pawl closed shows nothing: its client may only be frozen.
func (t *Table) Closed(c *Conn, byClient bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for p := range c.processes {
		if p.connections--; p.connections == 0 && byClient {
			p.hangUp()
		}
	}
	c.processes, c.closed = nil, true
}

func (p *process) hangUp() {
	for _, t := range p.leadership.terms {
		t.hungUp = true
	}
}
