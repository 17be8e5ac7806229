#!/usr/bin/env bash
# Usage: packages.sh DIRECTORY
# Tests the .deb and the tarball there by unpacking them. It needs no root, and installs nothing.
set -euo pipefail
shopt -s inherit_errexit

# shellcheck source=tests/package/common.sh
source "$(dirname "$(realpath "$0")")/common.sh"
set_up_work

deb=$work/deb tarball=$work/moved
dpkg-deb --raw-extract "$1"/ringd_*.deb "$deb"
mkdir "$tarball"
tar -C "$tarball" --strip-components 1 -xf "$1"/ringd-*.tar.xz

the_deb_needs_nothing_in_the_checkout() {
    needs_nothing_in "$checkout"
}

the_deb_depends_on_its_libraries_but_not_on_nvidias() {
    local depends
    depends=$(grep ^Depends: "$deb/DEBIAN/control")
    mentions "$depends" libuv1
    mentions "$depends" libsystemd0
    mentions "$depends" libgnutls
    mentions "$depends" libmicrohttpd
    [[ ! $depends =~ cuda|nvidia|nvrtc ]]
}

the_configuration_is_a_conffile_and_it_and_the_sample_are_valid() {
    "$prefix/bin/ringd" --check --config "$deb$(<"$deb/DEBIAN/conffiles")" 2>/dev/null
    "$prefix/bin/ringd" --check --config "$prefix/share/ringd/ringd.yaml" 2>/dev/null
}

systemd_rates_the_exposure_of_both_units_at_most_3() {
    local unit
    cp "$prefix/lib/systemd/system/ringd@.service" "$work/ringd@0.service"
    for unit in "$prefix/lib/systemd/system/ringd.service" "$work/ringd@0.service"; do
        systemd-analyze security --offline=true --threshold=30 "$unit" >"$work/rating" ||
            fail "$(<"$work/rating")"
    done
}

every_exported_call_has_a_manual_page() {
    local call calls
    calls=$(nm -D --defined-only "$prefix/lib/libringd.so" | grep -o 'ringd_[a-z0-9_]*')
    for call in $calls; do
        [[ -f $prefix/share/man/man3/$call.3.gz ]] || fail "$call needs a comment above it"
    done
}

# names_in NM_ARGUMENT...: the global names that a library defines, without their versions.
names_in() {
    nm --extern-only --defined-only "$@" | awk 'NF == 3 && $2 != "A" { print $3 }' |
        sed 's/@.*//' | sort
}

both_libraries_define_the_same_calls_and_no_other_name() {
    local static
    static=$(names_in "$prefix/lib/libringd.a")
    mentions "$static" ringd_connect
    finds_nothing -v ^ringd_ <<<"$static"
    diff <(names_in -D "$prefix/lib/libringd.so") - <<<"$static"
}

# The text of a manual page, as a terminal would show it.
page() {
    zcat "$prefix/share/man/man${1##*.}/$1.gz" | groff -k -man -Tascii -P-cbou
}

the_manual_pages_have_the_flags_commands_and_keys() {
    mentions "$(page ringd.8)" '--config FILE'
    mentions "$(page ringctl.1)" --discard-state
    mentions "$(page ringd.yaml.5)" drain_ms
    mentions "$(page ringd.yaml.5)" caller_faults
    mentions "$(page ringd-manifest.5)" queue_capacity
}

the_manual_pages_format_without_a_warning() {
    zcat "$prefix"/share/man/*/* | groff -k -man -Tutf8 -ww -z 2>&1 | finds_nothing .
}

both_packages_carry_the_changelog() {
    zcmp "$deb/usr/share/doc/ringd/NEWS.gz" "$checkout/CHANGELOG.md"
    cmp "$tarball/share/doc/ringd/CHANGELOG.md" "$checkout/CHANGELOG.md"
}

# completions WORD...: what a tab after the last word offers.
completions() {
    local COMP_WORDS=(ringctl "$@") COMP_CWORD=$#
    # shellcheck source=packaging/ringctl.bash
    source "$prefix/share/bash-completion/completions/ringctl"
    _ringctl "$prefix/bin/ringctl"
    echo "${COMPREPLY[*]}"
}

completion_offers_commands_their_options_and_their_words() {
    [[ $(completions unl) == unload ]]
    [[ $(completions unload --di) == --discard-state ]]
    [[ $(completions call --di) == '' ]]
    [[ $(completions --json state '') == 'put get' ]]
}

it_serves_when_moved_and_completion_offers_its_kernels() {
    serves_scale
    [[ $(completions call --url "$work/run" --key 1 s) == scale ]]
    [[ $(completions state get '') == scale ]]
}

the_tarball_brings_its_libraries_and_their_licences() {
    needs_nothing_in "$checkout"
    ldd "$prefix"/{bin/*,libexec/ringd/*} | grep -E 'lib(uv|yaml|json|msgpack|nng|mbed|gnutls|microhttpd)' |
        finds_nothing -vF "=> $prefix/"
    mentions "$(cat "$prefix"/share/doc/ringd/licenses/*nng*/*)" 'Permission is hereby granted'
    mentions "$(cat "$prefix"/share/doc/ringd/licenses/libuv*/*)" 'Permission is hereby granted'
}

prefix=$deb/usr
check the_deb_needs_nothing_in_the_checkout
check the_deb_depends_on_its_libraries_but_not_on_nvidias
check the_configuration_is_a_conffile_and_it_and_the_sample_are_valid
check systemd_rates_the_exposure_of_both_units_at_most_3
check every_exported_call_has_a_manual_page
check both_libraries_define_the_same_calls_and_no_other_name
check the_manual_pages_have_the_flags_commands_and_keys
check the_manual_pages_format_without_a_warning
check both_packages_carry_the_changelog
check completion_offers_commands_their_options_and_their_words
check c_programs_built_against_it_call_scale_over_a_lane_and_a_socket
prefix=$tarball
check the_tarball_brings_its_libraries_and_their_licences
check it_serves_when_moved_and_completion_offers_its_kernels
report
