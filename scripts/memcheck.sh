#!/usr/bin/env bash
# Usage: memcheck.sh TREE [PYTEST ARGUMENT]...
# Runs the built-ins' tests on a GPU under compute-sanitizer's memcheck, from a build tree or a
# bundle. The tool follows pytest's descendants, of which only the engines use the GPU.
set -euo pipefail

tree=$(realpath "$1")
cd "$(dirname "$(realpath "$0")")/.."

PATH=$PATH:/usr/local/cuda/bin
if ! command -v compute-sanitizer >/dev/null; then
    echo "memcheck.sh: compute-sanitizer is not on PATH; it comes with the CUDA toolkit" >&2
    exit 1
fi
python=.deps/python/bin/python
[[ -x $python ]] || python=python3
export RINGD_MEMCHECK=1 RINGD_TEST_BACKEND=cuda RINGD_BUILD_DIR=$tree
export PYTHONPATH=$tree/python${PYTHONPATH:+:$PYTHONPATH}

# No option may make a launch wait for its kernel, which is resident. An engine that a test kills
# could not report what was found, and the engine handles the errors of driver calls itself.
exec compute-sanitizer --tool memcheck --target-processes all --launch-timeout 0 \
    --report-api-errors no --error-exitcode 99 \
    "$python" -m pytest --quiet -k 'not killed' "${@:2}" \
    tests/python/test_{embed,lstm,mlp,search,search_filters,package_calls}.py
