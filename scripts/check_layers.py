"""Checks that the product's uses point one way. Usage: check_layers.py BUILD_TREE

It fails on an include or a call that LAYERS does not allow, on a cycle of calls among more than
three files, and on a struct tag that is defined twice. Calls are read from the tree's objects.
"""

import json
import re
import shlex
import subprocess
import sys
from collections import defaultdict
from collections.abc import Iterator
from functools import cache
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
LARGEST_CYCLE = 3

# Each folder may use itself, the folders listed, and whatever those may use. A folder that is not
# named here belongs to the nearest one above it. docs/architecture.md draws this table.
LAYERS: dict[str, list[str]] = {
    "include": [],
    "proto/base": ["include"],
    "proto/schema": ["proto/base"],
    "proto/wire": ["proto/schema"],
    "proto/npy": ["proto/schema"],
    "proto/nats": ["proto/wire"],
    "proto/tls": ["proto/base"],
    "client/lib": ["proto/nats", "proto/npy", "proto/tls"],
    "client/python": ["client/lib"],
    "client/ringctl": ["client/lib"],
    "client/examples": ["client/lib"],
    "daemon/abi": ["proto/wire"],
    "daemon/storage": ["daemon/abi"],
    "daemon/yaml": ["proto/base"],
    "daemon/kernels": ["include"],
    "daemon/dispatch/base": ["daemon/abi"],
    "daemon/dispatch/messaging": ["daemon/dispatch/base"],
    "daemon/dispatch": ["daemon/dispatch/messaging"],
    "daemon/compiler/manifest": ["daemon/abi", "daemon/yaml", "proto/npy"],
    "daemon/compiler/base": ["daemon/storage", "daemon/yaml"],
    "daemon/compiler/onnx/ir": ["daemon/compiler/base"],
    "daemon/compiler/onnx/operators": ["daemon/compiler/onnx/ir"],
    "daemon/compiler/onnx/plan": ["daemon/compiler/onnx/ir"],
    "daemon/compiler/onnx/emit": ["daemon/compiler/onnx/plan"],
    "daemon/compiler/onnx": ["daemon/compiler/onnx/operators", "daemon/compiler/onnx/emit"],
    "daemon/compiler": ["daemon/compiler/manifest", "daemon/compiler/onnx"],
    "daemon/engine/device": ["daemon/abi"],
    "daemon/engine/core": ["daemon/engine/device", "daemon/storage"],
    "daemon/engine/faults": ["daemon/engine/core"],
    "daemon/engine/messaging": ["daemon/engine/core"],
    "daemon/engine/journal": ["daemon/engine/messaging"],
    "daemon/engine/state": ["daemon/engine/journal", "proto/npy"],
    "daemon/engine": ["daemon/engine/faults", "daemon/engine/state"],
    "daemon/broker/base": ["daemon/storage", "daemon/yaml"],
    "daemon/broker/auth": ["daemon/broker/base", "proto/tls"],
    "daemon/broker/config": ["daemon/broker/auth", "proto/nats"],
    "daemon/broker/engine": ["daemon/broker/base"],
    "daemon/broker/registry": ["daemon/broker/auth", "daemon/broker/engine"],
    "daemon/broker/events": ["daemon/broker/registry"],
    "daemon/broker/calls": ["daemon/broker/events"],
    "daemon/broker/manage": ["daemon/broker/calls", "daemon/broker/config"],
    "daemon/broker/admin": ["daemon/broker/manage"],
    "daemon/broker/net": ["daemon/broker/admin"],
    "daemon/broker/net/nats": ["daemon/broker/net"],
    "daemon/broker": ["daemon/broker/net/nats"],
}

Graph = dict[str, set[str]]


def layer_of(file: str) -> str | None:
    return next((str(folder) for folder in Path(file).parents if str(folder) in LAYERS), None)


@cache
def usable_by(layer: str) -> frozenset[str]:
    return frozenset([layer]).union(*map(usable_by, LAYERS[layer]))


def may_use(user: str, used: str) -> bool:
    return layer_of(used) in usable_by(layer_of(user) or "include")


def sources() -> dict[str, str]:
    paths = (p for top in ("include", "proto", "client", "daemon") for p in (ROOT / top).rglob("*"))
    return {
        str(path.relative_to(ROOT)): path.read_text()
        for path in sorted(paths)
        if path.suffix in (".c", ".h", ".cu")
    }


def check_includes(texts: dict[str, str]) -> Iterator[str]:
    for file, text in texts.items():
        if not layer_of(file):
            yield f"{file}: its folder is in no layer"
        for header in re.findall(r'^#include "(.*)"', text, re.M):
            if header in texts and not may_use(file, header):
                yield f"{file}: may not include {header}"


def check_tags(texts: dict[str, str]) -> Iterator[str]:
    """An opaque type may be defined once for each engine's device."""
    homes: Graph = defaultdict(set)
    for file, text in texts.items():
        for tag in re.findall(r"^(?:static |typedef |const )*struct (\w+) \{", text, re.M):
            if tag.startswith(("rd_", "ringd_")):
                homes[tag].add(re.sub(r"/device/(cpu|cuda)\b.*", "/device", file))
    for tag, files in homes.items():
        if len(files) > 1:
            yield f"struct {tag} is defined in {' and '.join(sorted(files))}"


def read_calls(tree: Path, texts: dict[str, str]) -> Graph:
    """From each file to those that define what it refers to."""
    needs: Graph = defaultdict(set)
    homes: Graph = defaultdict(set)
    for entry in json.loads((tree / "compile_commands.json").read_text()):
        file = entry["file"].removeprefix(f"{ROOT}/")
        words = shlex.split(entry["command"])
        built = Path(entry["directory"], words[words.index("-o") + 1])
        if file not in texts or not built.exists():
            continue
        for line in subprocess.check_output(["nm", "-gP", built], text=True).splitlines():
            name, kind = line.split()[:2]
            if kind == "U":
                needs[file].add(name)
            else:
                homes[name].add(file)

    calls: Graph = defaultdict(set)
    for file, names in needs.items():
        for name in names:
            # Two programs may each have a function of one name.
            calls[file] |= {home for home in homes[name] if may_use(file, home)} or homes[name]
    return calls


def reachable(calls: Graph, start: str) -> set[str]:
    seen, pending = {start}, [start]
    while pending:
        fresh = calls.get(pending.pop(), set()) - seen
        seen |= fresh
        pending += fresh
    return seen


def check_calls(calls: Graph) -> Iterator[str]:
    for file, callees in sorted(calls.items()):
        for callee in sorted(callees):
            if not may_use(file, callee):
                yield f"{file}: may not call into {callee}"
    reach = {file: reachable(calls, file) for file in calls}
    cycles = {frozenset(g for g in reach[f] if f in reach.get(g, ())) for f in calls}
    for cycle in cycles:
        if len(cycle) > LARGEST_CYCLE or len({Path(file).parent for file in cycle}) > 1:
            yield f"a cycle of calls among {len(cycle)} files: {' '.join(sorted(cycle))}"


def main() -> int:
    texts = sources()
    calls = read_calls(Path(sys.argv[1]), texts)
    faults = [*check_includes(texts), *check_calls(calls), *check_tags(texts)]
    for fault in faults:
        print(fault)
    return bool(faults)


if __name__ == "__main__":
    sys.exit(main())
