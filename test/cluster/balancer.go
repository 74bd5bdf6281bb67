package cluster

import (
	"io"
	"net"
	"slices"
	"sync"
	"time"
)

// Balancer is one address for several servers, as on a managed cluster. It gives each TCP connection to the next
// backend that accepts it, and knows nothing of their health.
type Balancer struct {
	Endpoint
	listener net.Listener
	backends []Endpoint
	workers  sync.WaitGroup

	mu       sync.Mutex
	pinned   []Endpoint
	next     int
	pause    time.Duration
	closed   bool
	accepted map[string]int
	open     map[net.Conn]string // A client's connection, and its backend's URL.
}

// Balance puts a balancer in front of some apiservers, by default all. It ends with the cluster.
func (c *Cluster) Balance(servers ...*APIServer) (*Balancer, error) {
	if len(servers) == 0 {
		servers = c.APIServers
	}
	var backends []Endpoint
	for _, server := range servers {
		backends = append(backends, server.Endpoint)
	}
	b, err := StartBalancer(backends...)
	if err != nil {
		return nil, err
	}
	c.onClose(b.Close)
	return b, nil
}

// StartBalancer balances over one or more endpoints that have the same CA.
func StartBalancer(backends ...Endpoint) (*Balancer, error) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return nil, err
	}
	b := &Balancer{
		Endpoint: Endpoint{URL: "https://" + listener.Addr().String(), CA: backends[0].CA},
		listener: listener,
		backends: backends,
		accepted: map[string]int{},
		open:     map[net.Conn]string{},
	}
	b.workers.Go(b.accept)
	return b, nil
}

// Pin sends new connections to the given backends only. With none, it undoes that.
func (b *Balancer) Pin(to ...Endpoint) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.pinned = to
}

// Slow pauses before passing on each chunk of up to 32 KiB, on every connection. Zero undoes that.
func (b *Balancer) Slow(pause time.Duration) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.pause = pause
}

// Cut closes the open connections to the given backends, by default all.
func (b *Balancer) Cut(to ...Endpoint) {
	b.mu.Lock()
	defer b.mu.Unlock()
	for client, backend := range b.open {
		if among(to, backend) {
			client.Close()
		}
	}
}

// Connections counts those open now, and all so far, to the given backends, by default all.
func (b *Balancer) Connections(to ...Endpoint) (open, total int) {
	b.mu.Lock()
	defer b.mu.Unlock()
	for _, backend := range b.open {
		if among(to, backend) {
			open++
		}
	}
	for backend, n := range b.accepted {
		if among(to, backend) {
			total += n
		}
	}
	return open, total
}

// Close stops listening and cuts every connection.
func (b *Balancer) Close() {
	b.listener.Close()
	b.mu.Lock()
	b.closed = true
	b.mu.Unlock()
	b.Cut()
	b.workers.Wait()
}

func among(chosen []Endpoint, url string) bool {
	return len(chosen) == 0 || slices.ContainsFunc(chosen, func(e Endpoint) bool { return e.URL == url })
}

func (b *Balancer) accept() {
	for {
		client, err := b.listener.Accept()
		if err != nil {
			return
		}
		order := b.order()
		b.workers.Go(func() {
			defer client.Close()
			for _, backend := range order {
				if server, err := net.DialTimeout("tcp", backend.Addr(), time.Second); err == nil {
					b.join(client, server, backend.URL)
					return
				}
			}
		})
	}
}

// order lists the backends to try for the next connection.
func (b *Balancer) order() []Endpoint {
	b.mu.Lock()
	defer b.mu.Unlock()
	choices := b.backends
	if len(b.pinned) > 0 {
		choices = b.pinned
	}
	first := b.next % len(choices)
	b.next++
	return slices.Concat(choices[first:], choices[:first])
}

// join copies both ways until either side ends.
func (b *Balancer) join(client, server net.Conn, backend string) {
	b.mu.Lock()
	b.open[client] = backend
	b.accepted[backend]++
	if b.closed {
		client.Close()
	}
	b.mu.Unlock()

	pass := func(to, from net.Conn) {
		_, _ = io.Copy(slowWriter{b, to}, from) // However it ended, the connection is over.
		to.Close()
		from.Close()
	}
	b.workers.Go(func() { pass(server, client) })
	pass(client, server)

	b.mu.Lock()
	delete(b.open, client)
	b.mu.Unlock()
}

type slowWriter struct {
	balancer *Balancer
	to       io.Writer
}

func (w slowWriter) Write(chunk []byte) (int, error) {
	w.balancer.mu.Lock()
	pause := w.balancer.pause
	w.balancer.mu.Unlock()
	time.Sleep(pause)
	return w.to.Write(chunk)
}
