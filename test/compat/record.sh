#!/bin/sh
# Writes the baseline from COMMIT, by default the one that it is from. Run it for a release, or if a newer apidiff
# cannot read the old files. The names test of this checkout must compile at that commit.
set -eu
cd "$(dirname "$0")/../.."
baseline=$PWD/test/compat/testdata/baseline
commit=$(git rev-parse --verify "${1:-$(cat "$baseline/commit")}^{commit}")
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
old=$scratch/source new=$scratch/baseline apidiff=$scratch/apidiff
go -C api build -modfile=tools/go.mod -o "$apidiff" golang.org/x/exp/cmd/apidiff

mkdir -p "$old" "$new/go" "$new/proto"
git archive "$commit" | tar -x -C "$old"
git archive "$commit:api" '*.proto' | tar -x -C "$new/proto"
echo "$commit" >"$new/commit"

rm -rf "$old/test/compat"
mkdir -p "$old/test/compat/testdata/baseline"
cp test/compat/*.go "$old/test/compat"
cd "$old"
touch test/compat/testdata/added.txt test/compat/testdata/baseline/names.txt
go test ./test/compat -add
cp test/compat/testdata/added.txt "$new/names.txt"

module=$(go list -m)
for package in $(go list -f '{{if ne .Name "main"}}{{.ImportPath}}{{end}}' ./... | grep -Ev "^$module/(internal|test)/"); do
	# Export data holds the path of each source file.
	GOFLAGS=-trimpath "$apidiff" -w "$scratch/export" "$package"
	gzip -9n <"$scratch/export" >"$new/go/$(echo "${package#"$module"/}" | tr / -).gz"
done

rm -rf "$baseline"
mv "$new" "$baseline"
