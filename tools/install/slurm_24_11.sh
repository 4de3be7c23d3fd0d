#!/usr/bin/env bash
# Unpacks Debian 13's Slurm and slurmdbd, with the libraries that they need, as DIRECTORY/slurm-24.11.
# tests/support/with-slurm-24.11 lays that over /usr, for one command and its children.
set -euo pipefail
source "$(dirname "$0")/../private_apt.sh"

target=${1:?usage: slurm_24_11.sh DIRECTORY}/slurm-24.11
unpack_debs "$target" trixie slurmctld slurmd slurmdbd slurm-client slurm-wlm-basic-plugins slurm-wlm-mysql-plugin \
    libslurm-dev libslurm42t64 libc6 libc-bin libhwloc15 libpmix2t64 libjwt2 libb64-0d libjansson4 liblua5.1-0
rm -rf "$target"/{etc,usr/share/{doc,man}}
