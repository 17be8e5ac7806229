# shellcheck shell=bash
# Sourced by the tests of packages: a small runner, and what any installation must be able to do.

passed=0 failed=0

fail() {
    printf '%s\n' "$*" >&2
    exit 1
}

# mentions TEXT PART
mentions() {
    [[ $1 == *"$2"* ]] || fail "no '$2' in: $1"
}

# refused PART COMMAND...
refused() {
    local output
    ! output=$("${@:2}" 2>&1) || fail "${*:2} succeeded: $output"
    mentions "$output" "$1"
}

# finds_nothing GREP_ARGUMENT...
finds_nothing() {
    ! grep "$@" >&2 || fail "found the above"
}

eventually() {
    local deadline=$((SECONDS + ${patience:-120}))
    until "$@" >/dev/null 2>&1; do
        ((SECONDS < deadline)) || fail "never succeeded: $*"
        sleep 0.1
    done
}

# check FUNCTION [ARGUMENT]...: one test, in a subshell that its first failing command ends.
check() {
    local status
    set +e
    (
        set -eE
        trap 'echo "line $LINENO failed: $BASH_COMMAND" >&2' ERR
        "$@"
    )
    status=$?
    set -e
    if ((status == 0)); then
        ((passed += 1)) && echo "ok    ${1//_/ }"
    else
        ((failed += 1)) && echo "FAIL  ${1//_/ }"
    fi
}

report() {
    echo "$passed passed, $failed failed"
    ((failed == 0))
}

# Sets $checkout, and $work to a directory that goes at exit and holds all that a daemon writes.
set_up_work() {
    # shellcheck disable=SC2034 # for the tests
    checkout=$(realpath "$(dirname "${BASH_SOURCE[0]}")/../..")
    work=$(mktemp -d /tmp/ringd-package-XXXXXX)
    trap 'rm -rf "$work"' EXIT
    unset LD_LIBRARY_PATH
    export RINGD_RUNTIME_DIR=$work/run RINGD_CACHE_DIR=$work/cache RINGD_STATE_DIR=$work/state
}

# ---- Of the installation in $prefix, with $work to write in ----

# Nothing that it loads or tells a linker about lies in DIRECTORY.
needs_nothing_in() {
    local loaded
    loaded=$(ldd "${prefix:?}"/{bin/*,lib/libringd.so,libexec/ringd/*} | grep -vF libcuda.so)
    finds_nothing -F -e "$1/" -e 'not found' <<<"$loaded"
    finds_nothing -rF "$1/" "$prefix"/lib/{cmake,pkgconfig,systemd}
}

# Leaves callers of `scale` in $work/callers: one by pkg-config and one by CMake, of each library.
build_callers() {
    local flags
    rm -rf "${work:?}/callers"
    cp -R "$prefix/share/doc/ringd/examples/scale" "$work/callers"
    cd "$work/callers" || return
    "$prefix/bin/ringctl" header scale.yaml >scale.h

    export PKG_CONFIG_PATH=$prefix/lib/pkgconfig
    read -ra flags <<<"$(pkg-config --cflags --libs ringd)"
    cc main.c "${flags[@]}" -Wl,-rpath,"$prefix/lib" -o pkg-config-shared
    read -ra flags <<<"$(pkg-config --cflags --libs --static ringd)"
    cc main.c "${flags[@]/#-lringd/-l:libringd.a}" -o pkg-config-static

    cat >CMakeLists.txt <<'END'
cmake_minimum_required(VERSION 3.22)
project(caller C)
find_package(ringd REQUIRED)
add_executable(cmake-shared main.c)
target_link_libraries(cmake-shared ringd::ringd)
add_executable(cmake-static main.c)
target_link_libraries(cmake-static ringd::ringd_static)
END
    cmake -G Ninja -DCMAKE_PREFIX_PATH="$prefix" . >/dev/null
    cmake --build . >build.log || fail "$(<build.log)"
}

# serves_scale CALLER...: loads `scale`, which ringctl and each caller then call both ways.
serves_scale() {
    local caller
    cd "$work" || return
    echo 'kernels: []' >empty.yaml
    "$prefix/bin/ringd" --backend cpu --config empty.yaml 2>ringd.log &
    # shellcheck disable=SC2064 # the number is known only now
    trap "(( \$? == 0 )) || cat ringd.log; kill $!; wait $!" EXIT
    eventually "$prefix/bin/ringctl" status

    cp "$prefix"/share/doc/ringd/examples/scale/scale.* .
    "$prefix/bin/ringctl" load scale.yaml >/dev/null
    mentions "$("$prefix/bin/ringctl" call scale '{"a": 2, "x": [4]}')" '[8.0]'
    for caller; do
        mentions "$("$caller")" 'over a lane: 2.5 5 7.5 10'
        mentions "$("$caller" "ipc://$work/run/public/ringd.sock")" 'over a socket: 2.5 5 7.5 10'
    done
}

c_programs_built_against_it_call_scale_over_a_lane_and_a_socket() {
    build_callers
    serves_scale "$work"/callers/{pkg-config,cmake}-{shared,static}
}
