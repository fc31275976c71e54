#!/usr/bin/env bash
# Boots Debian's kernels in QEMU, on 8 emulated CPUs in two sockets with SMT, and runs the checks in
# check-kernels-guest.sh there. Emulation shows behaviour, never speed.
#
# Usage: [CHECKS='cores conformance idle'] scripts/check-kernels.sh [KERNEL-PACKAGE]...
# The default is every check, on linux-image-amd64; the wire needs Linux 6.3, so on Debian 12 name
# linux-image-6.12-amd64 too. A kernel is unpacked under target/ and never installed, so this needs no
# root. It needs x86-64 Debian with current package lists, and:
#   apt-get install qemu-system-x86 busybox-static cpio kmod xz-utils
source "$(dirname "$0")/common.sh"

PATH=$PATH:/usr/sbin:/sbin
need qemu-system-x86_64 busybox cpio depmod modprobe xz apt-get dpkg-deb
# For the private network, and for finding an external server's listener.
modules=(veth af_packet tcp_diag)
root=$scratch/root

# Sets `kernel` to a folder with the package's files, and `version` to the kernel's release.
unpack_kernel() {
  local package
  package=$(apt-cache depends "$1" | awk '$1 == "Depends:" && $2 ~ /^linux-image/ { print $2 }')
  package=${package:-$1}
  kernel=$release/../kernels/$package
  if [[ ! -d $kernel ]]; then
    (cd "$scratch" && apt-get download -qq "$package") || fail "cannot download $package"
    rm -rf "$kernel.partial"
    mkdir -p "$kernel.partial"
    dpkg-deb --extract "$scratch/$package"_*.deb "$kernel.partial"
    [[ -d $kernel.partial/lib ]] || ln -s usr/lib "$kernel.partial/lib"
    depmod --basedir "$kernel.partial" "$(ls "$kernel.partial/lib/modules")"
    mv "$kernel.partial" "$kernel"
  fi
  version=$(ls "$kernel/lib/modules")
}

# add FILE PATH: copies a program or library into the guest, with the libraries that it links.
add() {
  install -D "$1" "$root$2"
  for library in $(ldd "$1" 2>/dev/null | grep -o '/[^ ]*'); do
    install -D "$library" "$root$library"
  done
}

make_initrd() {
  rm -rf "$root"
  mkdir -p "$root"/{dev,etc,modules,proc,sys,tmp}
  add "$(command -v busybox)" /bin/busybox
  add "$release/muxbench" /bin/muxbench
  add "$conformance" /bin/conformance
  for library in $(ldconfig -p | awk '$1 == "libuv.so.1" && /x86-64/ { print $NF }'); do
    add "$library" "$library"
  done
  install "$repository/scripts/check-kernels-guest.sh" "$root/init"
  install -D -m 644 {"$kernel","$root"}/boot/config-"$version"
  echo "${CHECKS:-}" >"$root/etc/checks"

  # Numbered, so that each module is loaded after those that it needs.
  modprobe --dirname "$kernel" --set-version "$version" --show-depends --all "${modules[@]}" |
    awk '$1 == "insmod" && !seen[$2]++ { print 10 + NR, $2 }' |
    while read -r number file; do
      xz --decompress --stdout --force "$file" >"$root/modules/$number.ko"
    done
  chmod -R a+rX "$root"
  (cd "$root" && find . | cpio --create --format=newc --owner=0:0 --quiet) >"$scratch/initrd"
}

boot() {
  timeout --foreground 1h qemu-system-x86_64 -accel tcg -cpu Nehalem -m 3G \
    -smp 8,sockets=2,cores=2,threads=2 -nodefaults -nic none -display none -serial stdio -no-reboot \
    -kernel "$kernel/boot/vmlinuz-$version" -initrd "$scratch/initrd" \
    -append 'console=ttyS0 loglevel=2 panic=-1' </dev/null | tee "$scratch/console"
  grep -q '^Every check passed' "$scratch/console"
}

build
conformance=$(cd "$repository" && cargo test --quiet --release --locked --no-run --test conformance \
  --message-format=json | sed -n 's/.*"executable":"\([^"]*conformance[^"]*\)".*/\1/p')

status=0
for package in "${@:-linux-image-amd64}"; do
  unpack_kernel "$package"
  make_initrd
  echo "Linux $version"
  boot || status=1
done
exit $status
