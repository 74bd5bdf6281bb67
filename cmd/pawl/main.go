// Pawl is a proxy that stops Kubernetes controllers from seeing the cluster go back in time.
package main

import (
	"context"
	"os"

	"github.com/pawl-proxy/pawl/internal/cli"
	"github.com/pawl-proxy/pawl/internal/limits"
)

func main() {
	limits.KeepResident()
	os.Exit(cli.Main(context.Background(), os.Args[1:], os.Stdin, os.Stdout, os.Stderr))
}
