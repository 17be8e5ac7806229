#!/usr/bin/env bash
# Clones what is committed, installs it with CMake alone, deletes the clone, and tests what is left.
set -euo pipefail
shopt -s inherit_errexit

# shellcheck source=tests/package/common.sh
source "$(dirname "$(realpath "$0")")/common.sh"
set_up_work

prefix=$work/prefix clone=$work/clone

a_fresh_clone_installs() {
    git clone --quiet "file://$checkout" "$clone"
    # A private NNG lies in the clone, as after ./dev build, and so is deleted with it.
    mkdir "$clone/.deps"
    [[ ! -d $checkout/.deps/nng ]] || cp -RH "$checkout/.deps/nng" "$clone/.deps"
    cmake -S "$clone" -B "$clone/build" -G Ninja -DBUILD_TESTING=OFF >/dev/null
    cmake --build "$clone/build" --parallel "$(nproc)" >"$work/log" || fail "$(<"$work/log")"
    cmake --install "$clone/build" --prefix "$prefix" >/dev/null
    rm -rf "$clone"
    needs_nothing_in "$clone"
    needs_nothing_in "$checkout"
}

check a_fresh_clone_installs
check c_programs_built_against_it_call_scale_over_a_lane_and_a_socket
report
