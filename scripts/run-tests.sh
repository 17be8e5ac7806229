#!/usr/bin/env bash
# Usage: run-tests.sh TREE PROGRAM...
# Runs test programs from a build tree or a bundle, and system_tests on each engine there is. So
# too python_tests, which stands for pytest: ./dev's if it is installed, else python3's own.
# A failure does not stop the programs after it.
set -euo pipefail

tree=$(realpath "$1")
shift
RINGD_SOURCE_DIR=${RINGD_SOURCE_DIR:-$(dirname "$(dirname "$(realpath "$0")")")}
export RINGD_SOURCE_DIR
bundled_images=$tree/share/datasets/fashion-mnist/t10k-images-idx3-ubyte.gz
[[ ! -f $bundled_images ]] || export RINGD_FASHION_MNIST=$bundled_images
toolkits=$RINGD_SOURCE_DIR/.deps/cuda
[[ ! -d $toolkits ]] || export RINGD_TEST_TOOLKITS=$toolkits
export UBSAN_OPTIONS=print_stacktrace=1${UBSAN_OPTIONS:+:$UBSAN_OPTIONS}
# The CUDA driver maps memory into the gap that ASan would otherwise reserve.
export ASAN_OPTIONS=protect_shadow_gap=0${ASAN_OPTIONS:+:$ASAN_OPTIONS}

failed=()

start() {
    local python=$RINGD_SOURCE_DIR/.deps/python/bin/python
    if [[ $1 == python_tests ]]; then
        [[ -x $python ]] || python=python3
        RINGD_BUILD_DIR=$tree PYTHONPATH=$tree/python${PYTHONPATH:+:$PYTHONPATH} \
            "$python" -m pytest --quiet "$RINGD_SOURCE_DIR/tests/python"
    else
        # Only --verbose names the tests that were skipped; the rest of what it adds is dropped,
        # and so are the tests that a pattern leaves out, which it calls disabled. A leak is found
        # only after its test has passed, so the program does not fail for it.
        "$tree/bin/$1" --verbose 2>&1 |
            sed -u -E '/^\[(RUN |PASS)\]|^\[====\] Running |: Test is disabled$/d' |
            awk '{ print; fflush() } /ERROR: LeakSanitizer/ { leaked = 1 } END { exit leaked }'
    fi
}

# run PROGRAM [ENGINE]
run() {
    local name="$1 of ${tree##*/}/${2:+ on the $2 engine}"
    printf '\n== %s\n' "$name"
    RINGD_TEST_BACKEND=${2:-} start "$1" || failed+=("$name")
}

has_gpu() {
    [[ -x $tree/libexec/ringd/ringd-engine-cuda && $(nvidia-smi -L 2>/dev/null) == GPU* ]]
}

for program; do
    if [[ $program != system_tests && $program != python_tests ]]; then
        run "$program"
        continue
    fi
    run "$program" cpu
    if has_gpu; then
        run "$program" cuda
    else
        echo "Skipped: $program on the cuda engine, which needs a GPU and the CUDA toolkit"
    fi
done

if ((${#failed[@]})); then
    printf 'FAILED: %s\n' "${failed[@]}"
    exit 1
fi
