#!/usr/bin/env bash
# Unpacks Debian's sshd as DIRECTORY/openssh. The tests reach it through a pipe, so nothing listens.
set -euo pipefail
source "$(dirname "$0")/../private_apt.sh"

target=${1:?usage: openssh.sh DIRECTORY}/openssh
unpack_debs "$target" "$THIS_RELEASE" openssh-server libwrap0
rm -rf "$target"/{etc,lib,usr/share}
