#!/usr/bin/env bash
# Usage: systemd.sh DEB DIRECTORY
# Boots this machine's release of Debian in QEMU, with no network and no checkout, where guest.sh
# tests the package. DIRECTORY keeps the guest's root for the next run, and its console's output.
set -euo pipefail
shopt -s inherit_errexit

deb=$(realpath "$1") vm=$(realpath -m "$2")
here=$(dirname "$(realpath "$0")")
guest=$vm/root
PATH=$PATH:/usr/sbin:/sbin
# shellcheck source=tests/package/common.sh
source "$here/common.sh"

# shellcheck source=/dev/null
read -r system release < <(source /etc/os-release && echo "$ID $VERSION_CODENAME")
[[ $system == debian && $(uname -m) == x86_64 ]] || fail "this test needs Debian on x86-64"

# Beyond what boots, the guest has only what the package asks for.
packages() {
    printf '%s\n' systemd-sysv dbus linux-image-cloud-amd64
    # shellcheck disable=SC2016 # these are dpkg-deb's
    dpkg-deb --showformat '${Depends}, ${Recommends}\n' --show "$deb" |
        tr , '\n' | awk '{ print $1 }'
}

make_root() {
    local wanted
    mapfile -t wanted < <(packages)
    if [[ -d $guest/debootstrap ]] ||
        ! dpkg-query --root "$guest" --show "${wanted[@]}" &>/dev/null; then
        echo "Making a root of Debian $release in $guest"
        rm -rf --one-file-system "$guest"
        debootstrap --variant=minbase --include="$(packages | paste -sd ,)" "$release" "$guest" \
            >"$vm/debootstrap.log" || fail "debootstrap failed; see $vm/debootstrap.log"
    fi
}

# The same files under a higher version, to upgrade to.
make_newer() {
    dpkg-deb --raw-extract "$deb" "$vm/newer"
    sed -i 's/^Version: .*/&+1/' "$vm/newer/DEBIAN/control"
    dpkg-deb -Znone --build "$vm/newer" "$1" >/dev/null
    rm -rf "$vm/newer"
}

make_image() {
    rm -rf "$guest/test" "$vm/newer" "$vm/disk"
    install -D -t "$guest/test" "$here"/{common,guest}.sh
    cp "$deb" "$guest/test/ringd.deb"
    make_newer "$guest/test/newer.deb"
    cat >"$guest/etc/systemd/system/test.service" <<'END'
[Unit]
Wants=dbus.service
After=dbus.service
SuccessAction=poweroff-force
FailureAction=poweroff-force

[Service]
Type=exec
ExecStart=/test/guest.sh
StandardOutput=tty
TTYPath=/dev/ttyS0
END
    mke2fs -q -t ext4 -E no_copy_xattrs -d "$guest" "$vm/disk" 3G >/dev/null
}

mkdir -p "$vm"
make_root
make_image
trap 'rm -f "$vm/disk"' EXIT
timeout --foreground 3600 qemu-system-x86_64 -nic none -display none -monitor none -serial stdio \
    -no-reboot -smp 2 -m 2G -drive "file=$vm/disk,format=raw,if=virtio,cache=unsafe" \
    -kernel "$guest/vmlinuz" -initrd "$guest/initrd.img" \
    -append 'root=/dev/vda rw console=ttyS0 quiet panic=-1 systemd.unit=test.service' </dev/null |
    tee "$vm/console.log"
grep -q ' passed, 0 failed' "$vm/console.log"
