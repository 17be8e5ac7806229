#!/usr/bin/env bash
# Usage: fuzz.sh TREE [SECONDS]
# Runs each fuzzer for that long, going on from the corpus in TREE/corpus. Without a time, each
# makes a short run from the seeds alone, with a fixed random seed.
set -euo pipefail

tree=$(realpath "$1") seconds=${2:-}
cd "$(dirname "$(realpath "$0")")/.."

corpus=$tree/corpus
[[ $seconds ]] || corpus=$tree/corpus-seeded
[[ $seconds ]] || rm -rf "$corpus"
mkdir -p "$corpus"/{control,frame,manifest,npy,payload}

printf '\x82\xa6kernel\xa4echo\xa8capacity\x04' >"$corpus/control/seed"
printf '\x1e\x84\xa1v\x01\xa6kernel\xa4echo\xa3len\x01\xa4type\xa2go\x80' >"$corpus/frame/seed"
cp config/kernels/*.yaml tests/system/kernels/*.yaml "$corpus/manifest"
mkdir -p "$corpus/snapshot"
for kernel in shelf store; do
    cp "tests/golden/v1/snapshots/$kernel/latest" "$corpus/snapshot/$kernel"
done
for order in False True; do
    printf "\x93NUMPY\x01\x00\x76\x00%-117s\n%024d" \
        "{'descr': '<f4', 'fortran_order': $order, 'shape': (2, 3), }" 0 >"$corpus/npy/$order"
done

failed=0
for fuzzer in "$tree"/bin/fuzz-*; do
    name=${fuzzer##*/fuzz-}
    length=(-seed=1 -runs=20000 -reload=0)
    [[ ! $seconds ]] || length=(-max_total_time="$seconds")
    printf '\n== %s\n' "${fuzzer##*/}"
    # Compared addresses guide the mutations, so they too must be the same every time.
    if setarch --addr-no-randomize "$fuzzer" "${length[@]}" -timeout=20 \
        -artifact_prefix="$tree/$name-" "$corpus/$name" >"$tree/$name.log" 2>&1; then
        grep -E '^#[0-9]+\s+DONE' "$tree/$name.log"
    else
        grep -v '^#[0-9]' "$tree/$name.log"
        failed=1
    fi
done
exit "$failed"
