#!/usr/bin/env bash
# Installs QEMU, and makes DIRECTORY/virtual-machine: Debian 13's kernel, its modules, and an initrd for tests/support/in-vm.
set -euo pipefail
here=$(realpath "$(dirname "$0")")
source "$here/../private_apt.sh"

target=$(realpath -m "${1:?usage: virtual_machine.sh DIRECTORY}")/virtual-machine
bash "$here/../apt_install.sh" qemu-system-x86 kmod busybox-static

# The package's name holds the version, which moves with each point release. The cloud kernel lacks 9p.
rm -rf "$target"
unpack_debs "$target" trixie '?and(?name(^linux-image-[0-9]),?reverse-depends(?exact-name(linux-image-amd64)))'
cd "$target"
mv boot/vmlinuz-* vmlinuz
version=$(ls usr/lib/modules)
/sbin/depmod --basedir usr "$version"

mkdir -p ramdisk/{bin,modules}
cp /bin/busybox ramdisk/bin
cp "$here/virtual_machine_init" ramdisk/init
/sbin/modprobe --dirname usr --set-version "$version" --show-depends --all 9p 9pnet_virtio overlay |
    awk '$1 == "insmod" && !seen[$2]++ { print ++n + 10, $2 }' |
    while read -r order module; do busybox xzcat "$module" > "ramdisk/modules/$order.ko"; done
(cd ramdisk && find . | busybox cpio -o -H newc) > initrd
rm -rf ramdisk boot usr/share
