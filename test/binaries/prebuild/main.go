// Prebuild gets the named test binaries, or all of them, and prints their paths. Run before the tests, it keeps a long
// first build out of their timeout, and its progress in sight.
package main

import (
	"context"
	"fmt"
	"os"

	"github.com/pawl-proxy/pawl/test/binaries"
)

func main() {
	var programs []binaries.Program
	for _, name := range os.Args[1:] {
		programs = append(programs, binaries.Program(name))
	}
	if programs == nil {
		programs = binaries.All
	}
	for _, program := range programs {
		path, err := binaries.Path(context.Background(), program, "")
		if err != nil {
			fmt.Fprintln(os.Stderr, "prebuild:", err)
			os.Exit(1)
		}
		fmt.Println(path)
	}
}
