#!/usr/bin/env bash
# Boots Debian 12's kernel, 6.1, under qemu, and runs the sandbox's main tests on it. Arguments
# replace those tests. It needs Debian 12 on x86-64, qemu-system-x86, and `uv sync` to have run.
# The guest has no network, and sees this machine's files read-only.
set -euo pipefail
cd "$(dirname "$0")/.."
checkout=$PWD

[ $# -gt 0 ] || set -- \
    'tests/sandbox/test_matrix.py::test_what_is_open_is_what_is_told[this]' \
    'tests/sandbox/test_matrix.py::test_what_is_open_is_what_is_told[unprivileged]' \
    'tests/sandbox/test_matrix.py::test_what_is_open_is_what_is_told[listener-abi-2]' \
    tests/sandbox/test_sandbox.py::test_credentials_and_our_state_cannot_be_read \
    tests/sandbox/test_sandbox.py::test_writes_go_only_where_they_should \
    tests/sandbox/test_sandbox.py::test_read_only_modes_change_nothing \
    tests/sandbox/test_sandbox.py::test_a_socket_outside_cannot_be_reached \
    tests/sandbox/test_sandbox.py::test_a_closed_session_leaves_no_thread

cache="${XDG_CACHE_HOME:-$HOME/.cache}/lurus-ci/old-kernel"
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
if [ ! -d "$cache" ]; then
    image=$(apt-cache depends linux-image-amd64 | awk '/Depends: linux-image-6\.1\./ {print $2}')
    (cd "$work" && apt-get download -qq "${image:?apt has no Linux 6.1}" busybox-static)
    for package in "$work"/*.deb; do dpkg-deb -x "$package" "$work/unpacked"; done
    mkdir -p "$(dirname "$cache")"
    mv "$work/unpacked" "$cache"
fi

# In the order of their dependencies.
modules='virtio_ring virtio virtio_pci_legacy_dev virtio_pci_modern_dev virtio_pci netfs fscache
    9pnet 9pnet_virtio 9p veth'
mkdir -p "$work"/initramfs/{bin,host}
cd "$work/initramfs"
cp "$cache/bin/busybox" bin/
for module in $modules; do find "$cache/lib/modules" -name "$module.ko" -exec cp {} . \;; done
{
    printf 'cd %q\n' "$checkout"
    echo 'export PATH=/usr/sbin:/usr/bin:/sbin:/bin HOME=/run LURUS_TEST_REQUIRE_SANDBOX=1'
    echo 'uname -sr'
    echo ".venv/bin/pytest -n0 -v -p no:cacheprovider --color=no --tb=short $(printf '%q ' "$@")"
    echo 'echo "pytest exited with $?"'
} >tests.sh
cat >init <<END
#!/bin/busybox sh
/bin/busybox --install -s /bin
for module in $(echo $modules); do insmod /\$module.ko; done
mount -t 9p -o ro,trans=virtio,cache=loose,msize=512000 host /host
mount -t proc proc /host/proc
mount -t sysfs sysfs /host/sys
mount -t devtmpfs dev /host/dev
mkdir /host/dev/pts /host/dev/shm
mount -t devpts devpts /host/dev/pts
for folder in tmp var/tmp run dev/shm; do mount -t tmpfs tmpfs /host/\$folder; done
ln -s /proc/self/fd /host/dev/fd
ln -s fd/0 /host/dev/stdin; ln -s fd/1 /host/dev/stdout; ln -s fd/2 /host/dev/stderr
ip link set lo up
cp /tests.sh /bin/busybox /host/run/
exec switch_root /host /bin/bash -c 'bash /run/tests.sh </dev/null; /run/busybox poweroff -f'
END
chmod +x init
find . | bin/busybox cpio -o -H newc >../initramfs.cpio 2>/dev/null

qemu-system-x86_64 -accel tcg -nic none -smp 1 -m 1536 -cpu max -nographic -no-reboot \
    -kernel "$cache"/boot/vmlinuz-* -initrd ../initramfs.cpio \
    -append 'console=ttyS0 quiet loglevel=1 panic=-1' \
    -virtfs local,path=/,mount_tag=host,readonly=on,security_model=none,multidevs=remap \
    </dev/null | tee ../output
grep -q 'pytest exited with 0' ../output
