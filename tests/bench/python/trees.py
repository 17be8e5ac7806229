"""Random boosted trees as an ONNX file, their cases, and their time in ONNX Runtime."""

import importlib
from pathlib import Path
from typing import Any

import numpy as np
from cases import Array, Cases
from timing import Subject, time_calls

# Imported by name, so that this file can be checked where they are not installed.
onnx: Any = importlib.import_module("onnx")
onnxruntime: Any = importlib.import_module("onnxruntime")

FEATURES = 100
POOL = 127  # cases; a prime
HEAD = np.array([16, FEATURES, 1, FEATURES], np.uint32).view(np.float32)  # of a request's tensor


def _save(path: Path, features: Array, thresholds: Array, leaves: Array) -> None:
    """The trees are complete, with node n above nodes 2n + 1 and 2n + 2."""
    trees, branches = features.shape
    nodes = np.arange(2 * branches + 1)
    is_branch = nodes < branches

    def each(values: Array) -> list[float]:
        return list(np.broadcast_to(values, (trees, values.shape[-1])).ravel().tolist())

    def padded(values: Array) -> list[float]:
        return each(np.pad(values, ((0, 0), (0, branches + 1))))

    node = onnx.helper.make_node(
        "TreeEnsembleRegressor",
        ["x"],
        ["y"],
        domain="ai.onnx.ml",
        n_targets=1,
        nodes_treeids=np.arange(trees).repeat(len(nodes)).tolist(),
        nodes_nodeids=each(nodes),
        nodes_modes=each(np.where(is_branch, "BRANCH_LT", "LEAF")),
        nodes_featureids=padded(features),
        nodes_values=padded(thresholds),
        nodes_truenodeids=each(is_branch * (2 * nodes + 1)),
        nodes_falsenodeids=each(is_branch * (2 * nodes + 2)),
        target_treeids=np.arange(trees).repeat(branches + 1).tolist(),
        target_nodeids=each(nodes[branches:]),
        target_ids=[0] * leaves.size,
        target_weights=each(leaves),
    )
    x, y = (
        onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, ["batch", width])
        for name, width in (("x", FEATURES), ("y", 1))
    )
    graph = onnx.helper.make_graph([node], "trees", [x], [y])
    opsets = [onnx.helper.make_opsetid("ai.onnx.ml", 1)]
    onnx.save(onnx.helper.make_model(graph, opset_imports=opsets, ir_version=8), path)


def make(folder: Path, params: dict[str, str], rng: np.random.Generator) -> Cases:
    trees, depth = int(params["trees"]), int(params["depth"])
    branches = 2**depth - 1
    features = rng.integers(FEATURES, size=(trees, branches))
    thresholds = rng.standard_normal((trees, branches), np.float32)
    leaves = rng.random((trees, branches + 1), np.float32) - np.float32(0.4)
    _save(folder / "model.onnx", features, thresholds, leaves)

    inputs = rng.standard_normal((POOL, FEATURES), np.float32)
    tree, at = np.arange(trees), np.zeros((POOL, trees), int)
    for _ in range(depth):
        values = np.take_along_axis(inputs, features[tree, at], 1)
        at = 2 * at + 1 + (values >= thresholds[tree, at])
    answers = leaves[tree, at - branches].sum(1, np.float64, keepdims=True)
    return Cases(np.hstack([np.tile(HEAD, (POOL, 1)), inputs]), answers)


def measure(folder: Path) -> list[int]:
    """On one core, with the arrays bound beforehand, so that little of the time is Python's."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(folder / "model.onnx", options, ["CPUExecutionProvider"])
    cases, y = Cases.load(folder), np.empty((1, 1), np.float32)
    rows = [row[None, len(HEAD) :].copy() for row in cases.inputs]
    bindings = [session.io_binding() for _ in rows]
    for binding, row in zip(bindings, rows, strict=True):
        binding.bind_cpu_input("x", row)
        binding.bind_output("y", "cpu", 0, y.dtype, y.shape, y.ctypes.data)
    return time_calls(
        Subject(
            bindings, session.run_with_iobinding, lambda case, _: cases.check_values(case, y[0])
        )
    )
