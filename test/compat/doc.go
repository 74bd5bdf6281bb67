// Package compat holds pawl's public surface to what an earlier commit had. "make lint" runs check.sh:
//
//   - apidiff compares the exported Go API with testdata/baseline/go;
//   - buf breaking compares the gRPC API with testdata/baseline/proto;
//   - the test here looks for every command, flag and metric in testdata/baseline/names.txt and testdata/added.txt.
//
// record.sh writes the baseline from the commit that testdata/baseline/commit names. It is checked in, so that a clone
// needs no history. A new name must be listed too, which "go test ./test/compat -add" does. Nothing removes one.
package compat
