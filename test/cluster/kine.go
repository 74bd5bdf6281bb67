package cluster

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"slices"
	"syscall"

	"github.com/pawl-proxy/pawl/test/binaries"
	"github.com/pawl-proxy/pawl/test/process"
)

// Postgres is one database under several kines, as k3s runs with an external datastore. It never waits for the disk.
type Postgres struct {
	// Kines are in the order of the apiservers that use them.
	Kines []*Kine

	bin, dir, url string
}

// Kine is one kine, whose address outlives its restarts.
type Kine struct {
	// Process is the latest run: Kill, Freeze, Thaw, Pid, Usage, Log.
	*process.Process
	addr string
}

// nobody is the user and group that Postgres gets in place of root, which it refuses.
const nobody = 65534

func (c *Cluster) startPostgres(ctx context.Context, kines int) (_ *Postgres, err error) {
	p := &Postgres{dir: c.Dir}
	if p.bin, err = binaries.PostgresDir(); err != nil {
		return nil, err
	}
	addr, err := process.FreeAddr()
	if err != nil {
		return nil, err
	}
	// It is outside Dir, which another user cannot enter.
	home, err := os.MkdirTemp("", "pawl-test-postgres-")
	if err != nil {
		return nil, err
	}
	c.onClose(func() { _ = os.RemoveAll(home) })
	password := rand.Text()
	p.url = fmt.Sprintf("postgres://kine:%s@%s/postgres?sslmode=disable", password, addr)
	data, err := p.initialize(ctx, home, password)
	if err != nil {
		return nil, err
	}
	host, port, _ := net.SplitHostPort(addr) // FreeAddr made it.
	program, args := p.unprivileged("postgres", "-D", data, "-h", host, "-p", port, "-k", "", "-F")
	server, err := process.Start(filepath.Join(c.Dir, "postgres.log"), nil, program, args...)
	if err != nil {
		return nil, err
	}
	c.onClose(func() {
		p.stopKines()
		server.Signal(syscall.SIGQUIT) // SIGKILL would leave its shared memory behind.
		<-server.Exited()
	})
	if err := server.Await(ctx, func(ctx context.Context) error { return p.run(ctx, "psql", "--no-psqlrc", "--command=SELECT 1") }); err != nil {
		return nil, err
	}
	for range kines {
		kine := &Kine{}
		if kine.addr, err = process.FreeAddr(); err != nil {
			return nil, err
		}
		p.Kines = append(p.Kines, kine)
	}
	return p, p.startKines(ctx)
}

// initialize makes a data directory in home.
func (p *Postgres) initialize(ctx context.Context, home, password string) (data string, err error) {
	data, passwordFile := filepath.Join(home, "data"), filepath.Join(home, "password")
	err = os.WriteFile(passwordFile, []byte(password), 0o600)
	if os.Geteuid() == 0 {
		err = errors.Join(err, os.Chown(home, nobody, nobody), os.Chown(passwordFile, nobody, nobody))
	}
	if err != nil {
		return "", err
	}
	program, args := p.unprivileged("initdb", "--pgdata="+data, "--username=kine", "--pwfile="+passwordFile, "--auth=scram-sha-256",
		"--no-sync", "--no-locale", "--encoding=UTF8")
	_, err = process.Output(process.Command(ctx, program, args...))
	return data, err
}

// unprivileged is the command line that runs one of Postgres' programs as somebody other than root.
func (p *Postgres) unprivileged(name string, args ...string) (string, []string) {
	program := filepath.Join(p.bin, name)
	if os.Geteuid() != 0 {
		return program, args
	}
	// A change of user clears the signal that ends a child with its parent.
	drop := []string{fmt.Sprint("--reuid=", nobody), fmt.Sprint("--regid=", nobody), "--clear-groups", "--pdeathsig=QUIT", program}
	return "setpriv", slices.Concat(drop, args)
}

// run runs one of Postgres' clients against the database.
func (p *Postgres) run(ctx context.Context, client string, args ...string) error {
	_, err := process.Output(process.Command(ctx, filepath.Join(p.bin, client), append(args, "--dbname="+p.url)...))
	return err
}

// startKines starts one after another, since each creates the table before it listens.
func (p *Postgres) startKines(ctx context.Context) error {
	program, err := binaries.Path(ctx, binaries.Kine, "")
	if err != nil {
		return err
	}
	for i, kine := range p.Kines {
		kine.Process, err = process.Start(filepath.Join(p.dir, fmt.Sprintf("kine-%d.log", i)), nil, program,
			"--endpoint="+p.url, "--listen-address="+kine.addr, "--metrics-bind-address=0",
			// Together they must stay within the 100 connections that Postgres allows.
			fmt.Sprint("--datastore-max-open-connections=", 80/len(p.Kines)))
		if err != nil {
			return err
		}
		err = kine.Await(ctx, func(context.Context) error {
			conn, err := net.Dial("tcp", kine.addr)
			if err != nil {
				return err
			}
			return conn.Close()
		})
		if err != nil {
			return err
		}
	}
	return nil
}

func (p *Postgres) stopKines() {
	for _, kine := range p.Kines {
		if kine.Process != nil {
			kine.Kill()
		}
	}
}

func (p *Postgres) addrs() []string {
	var addrs []string
	for _, kine := range p.Kines {
		addrs = append(addrs, kine.addr)
	}
	return addrs
}

// Snapshot saves the database with pg_dump, and returns the file.
func (p *Postgres) Snapshot(ctx context.Context) (string, error) {
	file := filepath.Join(p.dir, "dump-"+rand.Text()+".sql")
	return file, p.run(ctx, "pg_dump", "--clean", "--file="+file)
}

// Restore replaces the database with a snapshot while the kines are down. Apiservers are left as they are.
func (p *Postgres) Restore(ctx context.Context, snapshot string) error {
	p.stopKines()
	if err := p.run(ctx, "psql", "--no-psqlrc", "--set=ON_ERROR_STOP=1", "--file="+snapshot); err != nil {
		return err
	}
	return p.startKines(ctx)
}
