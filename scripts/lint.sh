#!/usr/bin/env bash
# Usage: lint.sh TREE | --format
# Checks every source file, tests too, with the compile commands of a build tree; or reformats.
# A failure does not stop the checks after it.
set -euo pipefail

tree=$(realpath -- "$1")
cd "$(dirname "$(realpath "$0")")/.."

# The files that git has or would take, as patterns of names.
sources() {
    local file
    git ls-files -z --cached --others --exclude-standard -- "$@" | while IFS= read -rd '' file; do
        [[ ! -f $file ]] || printf '%s\0' "$file"
    done
}

# The program of LLVM 14 if it is installed, else the system's own.
llvm() {
    command -v "$1-14" || command -v "$1"
}

clang_format() {
    sources '*.c' '*.h' '*.cu' '*.cuh' '*.cpp' | xargs -0 "$(llvm clang-format)" "$@"
}

# Files that this tree does not compile (CUDA's, without the toolkit) cannot be analysed.
compiled_sources() {
    local file
    sources '*.c' | while IFS= read -rd '' file; do
        ! grep -qF "/$file\"" "$tree/compile_commands.json" || printf '%s\0' "$file"
    done
}

# The counts are of warnings in other projects' headers, which are not shown.
clang_tidy() {
    compiled_sources | xargs -0 -n 1 -P "$(nproc)" "$(llvm clang-tidy)" --quiet -p "$tree" 2>&1 |
        sed -E '/^[0-9]+ warnings? generated\.$/d'
}

shell_check() {
    sources dev .ci/run '*.sh' '*.bash' 'packaging/debian/p*' | xargs -0 shellcheck --external-sources
}

ruff() {
    sources '*.py' '*.pyi' | xargs -0 .deps/python/bin/ruff "$@" --no-cache
}

if [[ $1 == --format ]]; then
    clang_format -i
    ruff format
    exit
fi

failed=()

# check NAME COMMAND...
check() {
    printf '\n== %s\n' "$1"
    "${@:2}" || failed+=("$1")
}

check clang-format clang_format --dry-run --Werror
check clang-tidy clang_tidy
check layers python3 -B scripts/check_layers.py "$tree"
check shellcheck shell_check
check "ruff format" ruff format --diff
check "ruff check" ruff check
check mypy .deps/python/bin/mypy --cache-dir "$tree/mypy" # on what pyproject.toml names

if ((${#failed[@]})); then
    printf 'FAILED: %s\n' "${failed[@]}"
    exit 1
fi
echo "All clean."
