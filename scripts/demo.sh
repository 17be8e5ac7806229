#!/usr/bin/env bash
# Usage: demo.sh TREE
# Starts a daemon of its own on the best engine there is, loads a kernel, calls it, and stops.
set -euo pipefail

PATH=$(realpath "$1")/bin:$PATH
cd "$(dirname "$(realpath "$0")")/.."

RINGD_RUNTIME_DIR=$(mktemp -d /tmp/ringd-demo-XXXXXX)
export RINGD_RUNTIME_DIR RINGD_STATE_DIR=$RINGD_RUNTIME_DIR/state
log=$RINGD_RUNTIME_DIR/ringd.log

# step EXPLANATION COMMAND...
step() {
    local word line=
    for word in "${@:2}"; do
        [[ $word == *' '* ]] && line+=" '$word'" || line+=" $word"
    done
    printf '\n# %s\n$%s\n' "$1" "$line"
    "${@:2}"
}

stop() {
    local status=$?
    kill "$daemon" 2>/dev/null || true
    wait "$daemon" || status=1
    ((status == 0)) || printf "\nThe demo failed. The daemon's log:\n%s\n" "$(<"$log")" >&2
    rm -rf "$RINGD_RUNTIME_DIR"
    exit "$status"
}

printf '\n# Start the daemon. The first time, it compiles its built-in kernels.\n$ ringd &\n'
ringd >"$log" 2>&1 &
daemon=$!
trap stop EXIT
until ringctl status >/dev/null 2>&1; do
    kill -0 "$daemon" 2>/dev/null && ((SECONDS < 120)) || exit 1
    sleep 0.1
done

step "A kernel is a manifest and a handler." cat client/examples/scale/scale.{yaml,cu}
step "Compile it, and make it resident." ringctl load client/examples/scale/scale.yaml
step "See where it runs." ringctl status
step "Call it from the shell." ringctl call scale '{"a": 2.5, "x": [1, 2, 3, 4]}'
step "Call it from C: client/examples/scale/main.c." example-scale
step "Time it from another process." ringctl bench scale '{"a": 2.5, "x": [1, 2, 3, 4]}'
printf '\nStopping the daemon. docs/tutorial.md shows how to write a kernel of your own.\n'
