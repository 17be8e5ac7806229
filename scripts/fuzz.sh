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
mkdir -p "$corpus"/{attach,config,control,frame,grpc,infer,json,lane,manifest,npy,onnx,payload,stored}

printf '\x00\x18\x82\xa6kernel\xa1k\xaclane_version\x01' >"$corpus/attach/lane"
printf '\x01\x13\x82\xa6kernel\xa1k\xa5names\x91\xa1a\x02\x08\x81\xa4rows\x91\x03' >"$corpus/attach/put"
printf '\x09\x83\xa4path\xa2/a\xa9directory\xa1/\xa6params\x81\xa1n\xa11' >"$corpus/control/load"
printf '\x10\x82\xa6kernel\xa4echo\xa6reason\xa3why' >"$corpus/control/fallback"
printf '\x16\x82\xa5topic\xa3a.b\xa4data\xc4\x01x' >"$corpus/control/publish"
printf '\x1e\x84\xa1v\x01\xa6kernel\xa4echo\xa3len\x01\xa4type\xa2go\x80' >"$corpus/frame/seed"
printf '\x15\x84\xa1v\x01\xa3seq\x01\xa5epoch\x07\xa3len\x01\x80' >"$corpus/frame/event"
printf '{"a": [1, -2.5e3, true, null, NaN], "b": {"c": "\\u00e9\\ud83d\\ude00\\n"}}' >"$corpus/json/seed"
printf '\0\0{"id":"a","parameters":{"sequence_id":1},"outputs":[{"name":"f0"}],"inputs":[%s]}' \
    '{"name":"f0","datatype":"FP32","shape":[1,2],"data":[[1,2]]}' >"$corpus/infer/json"
printf '\1\0\x22\x0e\n\x08priority\x12\2\x10\1\x2a\x13\n\2f0\x12\4INT8\x1a\1\1\x2a\4\x12\2\1\2' >"$corpus/infer/protobuf"
printf '\2\0/v2/models/a/versions/1/infer' >"$corpus/infer/path"
# SETTINGS, a request's HEADERS, and its DATA, for a method of each kind.
for method in ModelInfer ModelStreamInfer ModelMetadata; do
    path=/inference.GRPCInferenceService/$method
    printf -v lengths '\\x%02x ' $((${#path} + 26)) ${#path}
    read -r block name <<<"$lengths"
    printf '\7\0\0\0\4\0\0\0\0\0\0\0%b\1\4\0\0\0\1\x83\x86\1\1h\4%b%s\x0f\x10\x10application/grpc%b' \
        "$block" "$name" "$path" '\0\0\x08\0\1\0\0\0\1\0\0\0\0\3\n\1k' >"$corpus/grpc/$method"
done
# The sample as it is, and with every key that it has commented out.
cp config/ringd.yaml "$corpus/config/sample"
sed -E 's/^# ( |[a-z_]+:)/\1/' config/ringd.yaml >"$corpus/config/all"
tail -n +2 tests/golden/v1/kernels/scale.kernel >"$corpus/stored/scale"
printf '{"manifest":"m","settings":["a=1"],"links":{"/l":"/"},"files":{"/m":"#include </h>"}}' \
    >"$corpus/stored/link"
# Requests of each type and size, one with a span too long, and a recovery: see tests/fuzz/lane.c.
printf '\1\0\4\0\0\0\xff\1\0\0\x60\2\1\x08\3\1\4\0\0\x80\0\0\1\7\x1f\x0a\0\x09\0\4\x42\1' \
    >"$corpus/lane/seed"
# Flat requests that end past the arena, and past 4 GiB.
printf '\1\1\xff\0\0\4\0\1\xf0\x08\7\x1f\1\xff\0\0\4\0\2\x10\7\x1f' >"$corpus/lane/astray"
cp daemon/kernels/*.yaml tests/system/kernels/*.yaml "$corpus/manifest"
echo "name: 'a' \"b\" input [{dims: [1, -1], reshape <>}] # config.pbtxt" >"$corpus/manifest/pbtxt"
# y = x + w, where x has a dynamic axis.
{
    printf '\x3a\x34\n\x0e\n\1x\n\1w\x12\1y\x22\3Add\x2a\x0b\x10\1\x42\1w\x4a\4\0\0\x80\x3f'
    printf '\x5a\x10\n\1x\x12\x0b\n\x09\x08\1\x12\5\n\3\x12\1n\x62\3\n\1y\x42\2\x10\x11'
} >"$corpus/onnx/add"
mkdir -p "$corpus/snapshot" "$corpus/journal"
cp tests/golden/v2/journal/* "$corpus/journal"
for kernel in shelf store; do
    cp "tests/golden/v1/snapshots/$kernel/latest" "$corpus/snapshot/$kernel"
done
cp tests/golden/v2/snapshots/store/latest "$corpus/snapshot/store2"
for order in False True; do
    printf "\x93NUMPY\x01\x00\x76\x00%-117s\n%024d" \
        "{'descr': '<f4', 'fortran_order': $order, 'shape': (2, 3), }" 0 >"$corpus/npy/$order"
done
fields="[('key', '<u8'), ('', '|V8'), ('value', '<f4', (2,))]"
printf '\x93NUMPY\x01\x00\x76\x00%-117s\n%024d' \
    "{'descr': $fields, 'fortran_order': False, 'shape': (1,), }" 0 >"$corpus/npy/records"
printf '\x60\0\0\0\0\0\0\0%-96s%04d' \
    '{"0.weight": {}, "2.weight": {"dtype": "BF16", "shape": [2], "data_offsets": [0, 4]}}' 0 \
    >"$corpus/npy/safetensors"
printf '\0\x93\x91\x92\1\2\x82\xa4data\xc4\1\1\xa5shape\x91\1\3' >"$corpus/payload/tensors"

failed=0
for fuzzer in "$tree"/bin/fuzz-*; do
    name=${fuzzer##*/fuzz-}
    runs=20000
    [[ $name != @(config|lane|onnx|stored) ]] || runs=2000 # each of theirs takes longer
    length=(-seed=1 -runs="$runs" -reload=0)
    [[ ! $seconds ]] || length=(-max_total_time="$seconds")
    [[ $name != @(lane|onnx) ]] || length+=(-len_control=0 -max_len=200)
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
