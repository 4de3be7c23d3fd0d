#!/usr/bin/env bash
# Unpacks MariaDB as DIRECTORY/mariadb, with an empty database in `data`. No configuration of Debian's is kept.
# It is Debian 12's, since slurmdbd dies of error 5027 with Debian 13's client library.
set -euo pipefail
source "$(dirname "$0")/../private_apt.sh"

target=$(realpath -m "${1:?usage: mariadb.sh DIRECTORY}")/mariadb
unpack_debs "$target" "$THIS_RELEASE" mariadb-server-core mariadb-client-core libmariadb3 libaio1 libnuma1 liburing2
rm -rf "$target"/{etc,data}
LD_LIBRARY_PATH=$target/usr/lib/x86_64-linux-gnu:$target/lib/x86_64-linux-gnu "$target/usr/bin/mariadb-install-db" --no-defaults \
    --basedir="$target/usr" --datadir="$target/data" --skip-test-db --skip-name-resolve --force \
    --innodb-log-file-size=4M > "$target/install.log" 2>&1 || { cat "$target/install.log" >&2; exit 1; }
