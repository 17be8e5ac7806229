#!/usr/bin/env bash
# Usage: package.sh TREE OUT
# Makes a .deb and a tarball of a build tree, in place of those in OUT. DEBFULLNAME and
# DEBEMAIL name the maintainer. RINGD_PACKAGE_QUICKLY compresses less.
set -euo pipefail
shopt -s inherit_errexit nullglob
umask 022

tree=$(realpath "$1") out=$(realpath -m "$2")
here=$(dirname "$(realpath "$0")")
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

VERSION=$("$tree/bin/ringd" --version | cut -d ' ' -f 2)
ARCHITECTURE=$(dpkg --print-architecture)
MAINTAINER="${DEBFULLNAME:-The ringd authors} <${DEBEMAIL:-ringd@example.org}>"
: "${SOURCE_DATE_EPOCH:=$(git -C "$here" log -1 --format=%ct 2>/dev/null || date +%s)}"
export SOURCE_DATE_EPOCH
level=6
[[ ! ${RINGD_PACKAGE_QUICKLY:-} ]] || level=0

die() {
    printf 'package: %s\n' "$*" >&2
    exit 1
}

# elf_files PREFIX
elf_files() {
    find "$1"/{bin,libexec} -type f
    find "$1/lib" -type f -name '*.so.*'
}

# The sample with every line a comment. The defaults then apply, whichever release is installed.
# write_configuration FILE PREFIX
write_configuration() {
    mkdir -p "$(dirname "$1")"
    sed -E -e "s| kernels/| $2/share/ringd/kernels/|" -e 's/^[^#]/# &/' \
        "$work/common/share/ringd/ringd.yaml" >"$1"
}

stage() {
    local prefix=$work/common
    cmake --install "$tree" --prefix "$prefix" >/dev/null
    [[ -f $prefix/lib/libringd.a ]] || die "configure $tree with -DCMAKE_INSTALL_LIBDIR=lib"
    [[ -d $prefix/share/man ]] || die "$tree has no manual pages, which need python3 and lowdown"
    [[ -f $prefix/libexec/ringd/ringd-engine-cuda ]] ||
        echo "package: built without the CUDA toolkit, so these serve only on the CPU" >&2
    for library in "$prefix"/lib/ringd/lib{nng,mbedtls}.so.*; do
        library=${library##*/lib} library=${library%%.*}
        [[ -d $prefix/share/doc/ringd/licenses/$library ]] ||
            die "$library travels along; put its licence in its prefix's share/licenses/$library/"
    done
    elf_files "$prefix" | xargs -d '\n' strip --strip-unneeded -R .comment -R .note
    strip --strip-debug --enable-deterministic-archives -R .comment "$prefix/lib/libringd.a"
    # The linker knows its own directory, which is another on other systems.
    sed -i -E 's| -L/usr/lib/[a-z0-9_]+-linux-gnu||g' "$prefix/lib/pkgconfig/ringd.pc"
    find "$prefix/share/man" -type f -exec gzip -9n {} +
}

# ---- The .deb ----

# The packages of the libraries that it loads. NVIDIA's come from too many places to name one.
library_packages() {
    local files
    mapfile -t files < <(elf_files "$1/usr" | grep -v ringd-engine-cuda)
    mkdir "$work/debian"
    printf 'Source: ringd\n\nPackage: ringd\nArchitecture: any\n' >"$work/debian/control"
    cd "$work"
    dpkg-shlibdeps -O --warnings=0 -xringd -S"$1" -l"$1/usr/lib/ringd" "${files[@]}" |
        sed 's/^shlibs:Depends=//'
}

# Replaces each @NAME@ with the variable of that name.
fill_in() {
    local text name
    text=$(<"$1")
    for name in VERSION ARCHITECTURE MAINTAINER SIZE LIBRARIES NATS; do
        text=${text//"@$name@"/"${!name}"}
    done
    printf '%s\n' "$text"
}

make_deb() {
    local top=$work/deb docs=$work/deb/usr/share/doc/ringd SIZE LIBRARIES NATS
    mkdir -p "$top/DEBIAN"
    cp -a "$work/common" "$top/usr"
    write_configuration "$top/etc/ringd/ringd.yaml" /usr
    # systemd would prefer a ringd in /usr/local/bin.
    sed -i -E 's#^(Exec[A-Za-z]+=)(ringd|ringctl) #\1/usr/bin/\2 #' "$top"/usr/lib/systemd/system/*
    install -m 644 "$here/debian/copyright" "$docs"
    install -D -m 644 "$here/debian/lintian-overrides" "$top/usr/share/lintian/overrides/ringd"
    printf 'ringd (%s) unstable; urgency=medium\n\n  * Release %s. See NEWS.gz.\n\n -- %s  %s\n' "$VERSION" \
        "$VERSION" "$MAINTAINER" "$(date -uRd "@$SOURCE_DATE_EPOCH")" |
        gzip -9n >"$docs/changelog.gz"
    # In a native package, changelog.gz must have Debian's format. Release notes are NEWS.gz.
    gzip -9n <"$docs/CHANGELOG.md" >"$docs/NEWS.gz"
    rm "$docs/CHANGELOG.md"

    LIBRARIES=$(library_packages "$top")
    # Loaded only by those who use it, so dpkg-shlibdeps does not see it.
    NATS=$(dpkg-query --show --showformat "\${Depends}" libnats-dev | grep -o '^libnats[^ ,]*')
    SIZE=$(du -sk --apparent-size "$top" | cut -f 1)
    [[ $LIBRARIES && $NATS && $SIZE ]] || die "a field of the control file would be empty"
    fill_in "$here/debian/control" >"$top/DEBIAN/control"
    fill_in "$here/debian/shlibs" >"$top/DEBIAN/shlibs"
    install -m 644 "$here"/debian/{conffiles,triggers} "$top/DEBIAN"
    install -m 755 "$here"/debian/{postinst,prerm,postrm} "$top/DEBIAN"
    (cd "$top" && find usr -type f -print0 | sort -z | xargs -0 md5sum >DEBIAN/md5sums)
    dpkg-deb --root-owner-group -Zxz -z"$level" --build "$top" \
        "$out/ringd_${VERSION}_$ARCHITECTURE.deb" >/dev/null
}

# ---- The tarball ----

# Other distributions name these libraries otherwise, so all go along but glibc's, systemd's and
# the driver's.
carry_libraries() {
    local top=$1 files name path package
    local hosts='^(ld-linux.*|lib(c|m|dl|rt|pthread|nsl|gcc_s|stdc\+\+|systemd|cuda))\.so'
    mkdir -p "$top/lib/ringd"
    mapfile -t files < <(elf_files "$top")
    while read -r name; do
        [[ ! $name =~ $hosts && ! -e $top/lib/ringd/$name ]] || continue
        path=$(ldd "${files[@]}" | awk -v name="$name" '$1 == name && !seen++ { print $3 }')
        package=$(dpkg -S "*/${path#/*lib/}" | sed -n '1s/:.*//p')
        install -D -m 644 "/usr/share/doc/$package/copyright" \
            "$top/share/doc/ringd/licenses/$package/copyright"
        install -m 644 "$path" "$top/lib/ringd/$name"
        # shellcheck disable=SC2016 # for the loader to expand
        patchelf --set-rpath '$ORIGIN' "$top/lib/ringd/$name"
    done < <(objdump -p "${files[@]}" | awk '$1 == "NEEDED" { print $2 }' | sort -u)
    # What was carried may need more.
    (($(elf_files "$top" | wc -l) == ${#files[@]})) || carry_libraries "$top"
}

make_tarball() {
    local name
    name=ringd-$VERSION-linux-$(uname -m)
    cp -a "$work/common" "$work/$name"
    write_configuration "$work/$name/etc/ringd/ringd.yaml" /usr/local
    carry_libraries "$work/$name"
    tar -C "$work" --sort=name --owner=0 --group=0 --numeric-owner --mtime="@$SOURCE_DATE_EPOCH" \
        -c "$name" | xz "-$level" >"$out/$name.tar.xz"
}

mkdir -p "$out"
rm -f "$out"/ringd_*.deb "$out"/ringd-*.tar.xz
stage
make_deb
make_tarball
ls "$out"/ringd[-_]*
