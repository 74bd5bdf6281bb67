#!/bin/sh
# Fails if pawl's public surface has lost anything that the baseline had. See doc.go.
# Usage: check.sh [go] [grpc] [names]. The default is all three.
set -eu
cd "$(dirname "$0")/../.."
baseline=$PWD/test/compat/testdata/baseline
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
status=0

tool() { go -C api tool -modfile=tools/go.mod "$@"; }

check_go() {
	for recorded in "$baseline"/go/*.gz; do
		gzip -dc "$recorded" >"$scratch/old"
		package=$(head -n 1 "$scratch/old")
		# apidiff succeeds whatever it finds.
		tool apidiff -incompatible "$scratch/old" "$package" >"$scratch/changes" || status=1
		# Each new gRPC call adds a method to the generated client's interface.
		if grep -v '^- [A-Za-z]*ServiceClient\.[A-Za-z]*: added$' "$scratch/changes"; then
			echo "These changes break programs that import $package; keep the old form beside the new."
			status=1
		fi
	done
}

[ $# -gt 0 ] || set -- go grpc names
for check; do
	case $check in
	go) check_go ;;
	grpc) tool buf breaking --against "$baseline/proto" || status=1 ;;
	names) go test ./test/compat || status=1 ;;
	*)
		echo "No check is called \"$check\"; there are go, grpc and names." >&2
		exit 2
		;;
	esac
done
exit "$status"
