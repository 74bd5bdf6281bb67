#!/bin/sh
# Installs what "make test-clients" needs besides Go into DIR/bin, unless it is there. Needs micromamba, mamba or conda.
# conda-forge has no promtool: without one on the PATH, this unpacks Debian's, and so needs root to update the package list.
set -eu
dir=${1:?usage: install-tools.sh DIR}
packages="kubernetes-helm=4.2.0 python-kubernetes=35.0.0 nodejs=22"

if [ "$(cat "$dir/packages" 2>/dev/null)" != "$packages" ]; then
	if ! installer=$(command -v micromamba || command -v mamba || command -v conda); then
		echo "install micromamba, or put helm, promtool, Node.js 22 and Python with its kubernetes package on the PATH" >&2
		exit 1
	fi
	# shellcheck disable=SC2086 # It is a list.
	"$installer" create -y -q -p "$dir" -c conda-forge $packages
	echo "$packages" >"$dir/packages"
fi

if [ ! -x "$dir/bin/promtool" ] && ! command -v promtool >/dev/null; then
	download=$(mktemp -d)
	trap 'rm -rf "$download"' EXIT
	apt-get update -qq
	# Debian 12 has it in the server's package, whose installation would start a server.
	(cd "$download" && { apt-get download -qq promtool 2>/dev/null || apt-get download -qq prometheus; })
	dpkg-deb --extract "$download"/*.deb "$download/files"
	cp "$download/files/usr/bin/promtool" "$dir/bin/"
fi
