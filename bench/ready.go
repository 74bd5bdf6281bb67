package main

import (
	"context"
	"crypto/tls"
	"encoding/gob"
	"net/http"
	"os"
	"path/filepath"
	"strconv"
	"time"

	"github.com/pawl-proxy/pawl/test/cluster"
	"github.com/pawl-proxy/pawl/test/process"
)

// readyBytes is all that the ready-bytes server knows. It is net/http at its fastest: it
// authenticates nobody, selects nothing and copies nothing.
type readyBytes struct {
	Addr    string
	Serving cluster.KeyPair
	// Bodies holds answers by request URI, then by Accept header.
	Bodies map[string]map[string][]byte
}

func (r *rig) startReady(ctx context.Context) (contender, error) {
	ca := cluster.NewCA("ready")
	ready := readyBytes{Serving: ca.Server(), Bodies: map[string]map[string][]byte{}}
	for _, q := range r.sample.queries() {
		a, err := r.apiserver.fetch(ctx, q)
		if err != nil {
			return contender{}, err
		}
		if ready.Bodies[q.uri] == nil {
			ready.Bodies[q.uri] = map[string][]byte{}
		}
		ready.Bodies[q.uri][q.encoding.ContentType()] = a.body
	}
	self, err := os.Executable()
	if err == nil {
		err = process.FreeAddrs(&ready.Addr)
	}
	if err == nil {
		err = ready.save(r.dir)
	}
	if err != nil {
		return contender{}, err
	}
	endpoint := cluster.Endpoint{URL: "https://" + ready.Addr, CA: ca.Cert}
	return r.startContender(ctx, contender{name: "ready bytes", config: endpoint.Config(reader)}, self, "-serve-ready="+r.dir)
}

func (ready readyBytes) save(dir string) error {
	file, err := os.Create(filepath.Join(dir, "ready"))
	if err != nil {
		return err
	}
	defer file.Close()
	return gob.NewEncoder(file).Encode(ready)
}

func serveReady(dir string) error {
	file, err := os.Open(filepath.Join(dir, "ready"))
	if err != nil {
		return err
	}
	defer file.Close()
	var ready readyBytes
	if err := gob.NewDecoder(file).Decode(&ready); err != nil {
		return err
	}
	server := &http.Server{
		Addr: ready.Addr, ReadHeaderTimeout: time.Minute, TLSConfig: &tls.Config{Certificates: []tls.Certificate{ready.Serving.TLS()}},
		Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			accept := r.Header.Get("Accept")
			body := ready.Bodies[r.RequestURI][accept]
			w.Header().Set("Content-Type", accept)
			w.Header().Set("Content-Length", strconv.Itoa(len(body)))
			_, _ = w.Write(body) // the client reports a short body
		}),
	}
	return server.ListenAndServeTLS("", "")
}
