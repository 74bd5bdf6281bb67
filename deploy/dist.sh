#!/bin/sh
# Builds an archive for each platform into dist/, with checksums. "make dist" runs it from the top of the checkout.
set -eu
version=${VERSION:-$(git describe --tags --always --dirty 2>/dev/null || echo devel)}
platforms=${PLATFORMS:-linux/amd64 linux/arm64 darwin/amd64 darwin/arm64}

rm -rf dist
for platform in $platforms; do
	os=${platform%/*} arch=${platform#*/}
	name=pawl-$version-$os-$arch
	echo "building dist/$name.tar.gz"
	# shellcheck disable=SC2086 # It is a list.
	CGO_ENABLED=0 GOOS=$os GOARCH=$arch go build ${BUILDFLAGS--trimpath} -buildvcs=auto -ldflags='-s -w' -o "dist/$name/pawl" ./cmd/pawl
	cp -R README.md docs deploy "dist/$name/"
	tar -C dist -czf "dist/$name.tar.gz" "$name"
	rm -r "dist/$name"
done

cd dist
if command -v sha256sum >/dev/null; then
	sha256sum -- *.tar.gz >SHA256SUMS
else
	shasum -a 256 -- *.tar.gz >SHA256SUMS
fi
