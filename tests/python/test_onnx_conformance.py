"""ONNX's own node tests, for the operators in docs/models.md. `./dev conformance` runs this.

The onnx package builds the cases in memory. Many are merged into each model, as each model costs
a compile. Each is run twice: with its inputs sent in a request, and with them as constants, which
the compiler folds. An input that gives sizes or axes is a constant both times.
"""

import itertools
import os
import re
import warnings
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np
import onnx
import pytest
from conftest import ROOT
from onnx import compose, helper, numpy_helper

pytestmark = pytest.mark.skipif(not os.environ.get("RINGD_CONFORMANCE"), reason="takes minutes")

LEFT_OUT = (
    "training",
    # ONNX's own evaluator fails these: the expansion cannot keep the digits that they ask for.
    "logsoftmax_small_log_probability_float(32|64).*_expanded",
    # ONNX Runtime fails this as ringd does: neither counts a window's part beyond the padding.
    "averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True",
)
MERGED = 30
NAMES = "BOOL INT8 INT16 INT32 INT64 UINT8 UINT16 UINT32 FLOAT16 FLOAT DOUBLE"
TYPES = {getattr(onnx.TensorProto, name) for name in NAMES.split()}
SIZES = {
    **dict.fromkeys(("Reshape", "Expand", "Tile", "Squeeze", "Unsqueeze", "Split"), (1,)),
    **dict.fromkeys(("CumSum", "CumProd", "TopK", "OneHot", "Reduce"), (1,)),
    "ConstantOfShape": (0,),
    "Dropout": (1, 2),
    "Pad": (1, 3),
    "Range": (0, 1, 2),
    "Resize": (1, 2, 3),
    "Slice": (1, 2, 3, 4),
    "Upsample": (1,),
}


def claimed_operators():
    text = (ROOT / "docs/models.md").read_text()
    table = text.split("## Operators\n")[1].split("\n## ")[0]
    rows = (
        line for line in table.splitlines() if line.startswith("|") and "ai.onnx.ml" not in line
    )
    return {name for row in rows for name in re.findall(r"`([A-Z]\w*)`", row.split("|")[2])}


def element_types(graph):
    yield from (value.type.tensor_type.elem_type for value in [*graph.input, *graph.output])
    yield from (tensor.data_type for tensor in graph.initializer)
    for attribute in (attribute for node in graph.node for attribute in node.attribute):
        if attribute.name in ("to", "dtype"):
            yield attribute.i
        elif attribute.type == attribute.TENSOR:
            yield attribute.t.data_type


def is_claimed(case, operators):
    graph = case.model.graph
    return (
        not re.search("|".join(LEFT_OUT), case.name)
        and all(node.op_type in operators and not node.domain for node in graph.node)
        and set(element_types(graph)) <= TYPES
    )


def sizing_inputs(graph):
    """The names of all whose values decide a shape."""
    names = set()
    for node in reversed(graph.node):
        if names.intersection(node.output) and node.op_type not in ("Shape", "Size"):
            names.update(node.input[:1] if node.op_type == "CastLike" else node.input)
        places = SIZES.get("Reduce" if node.op_type.startswith("Reduce") else node.op_type, ())
        names.update(node.input[i] for i in places if i < len(node.input))
    return names


@dataclass
class Case:
    name: str
    opset: int
    graph: onnx.GraphProto
    inputs: dict
    outputs: dict
    rtol: float
    atol: float


def as_array(value):
    return (
        numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else np.asarray(value)
    )


def prepare(case, folded):
    graph = compose.add_prefix_graph(case.model.graph, f"{case.name}.")
    for number, node in enumerate(graph.node):
        node.name = f"{case.name[5:55]}.{number}"
    given, expected = case.data_sets[0]
    inputs = dict(zip((value.name for value in graph.input), map(as_array, given), strict=True))
    outputs = dict(
        zip((value.name for value in graph.output), map(as_array, expected), strict=True)
    )
    for name in sorted(inputs.keys() if folded else inputs.keys() & sizing_inputs(graph)):
        graph.initializer.append(numpy_helper.from_array(inputs.pop(name), name))
    opset = next(opset.version for opset in case.model.opset_import if not opset.domain)
    return Case(case.name, opset, graph, inputs, outputs, case.rtol, case.atol)


def save_merged(cases, path):
    graph = onnx.GraphProto(name="merged")
    for case in cases:
        graph.MergeFrom(case.graph)
    opsets = [helper.make_opsetid("", cases[0].opset)]
    onnx.save(helper.make_model(graph, opset_imports=opsets), path)
    return path


def check(case, reply):
    for name, expected in case.outputs.items():
        actual = reply[name]
        assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
        if expected.dtype.kind == "f":
            np.testing.assert_allclose(actual, expected, rtol=case.rtol, atol=case.atol)
        else:
            np.testing.assert_array_equal(actual, expected)


def failures(daemon, cases, path):
    """What went wrong with each case that failed. A model that is refused is tried in halves."""
    try:
        kernel = daemon.load(save_merged(cases, path), path.stem)
        reply = kernel.infer(**{name: x for case in cases for name, x in case.inputs.items()})
        daemon.ctl("unload", path.stem)
    except Exception as error:
        if len(cases) == 1:
            return [f"{cases[0].name}: {error}"]
        middle = len(cases) // 2
        return failures(daemon, cases[:middle], path) + failures(daemon, cases[middle:], path)
    found = []
    for case in cases:
        try:
            check(case, reply)
        except AssertionError as error:
            found.append(f"{case.name}: {' '.join(str(error).split())[:300]}")
    return found


@pytest.fixture(scope="module")
def claimed():
    from onnx.backend.test.loader import load_model_tests

    with warnings.catch_warnings(action="ignore"):
        cases = load_model_tests(kind="node")
    operators, wanted = claimed_operators(), os.environ["RINGD_CONFORMANCE"]
    chosen = [case for case in cases if is_claimed(case, operators)]
    print(f"onnx {onnx.__version__}: {len(chosen)} of {len(cases)} node tests are claimed")
    return [case for case in chosen if wanted == "all" or re.search(wanted, case.name)]


@pytest.mark.parametrize("folded", [False, True], ids=["sent", "folded"])
def test_every_node_test_of_the_claimed_operators_passes(daemon, claimed, folded, tmp_path):
    cases = sorted((prepare(case, folded) for case in claimed), key=lambda case: case.opset)
    groups = [list(group) for _, group in itertools.groupby(cases, lambda case: case.opset)]
    models = [group[i : i + MERGED] for group in groups for i in range(0, len(group), MERGED)]
    models.sort(key=lambda model: -sum(len(case.graph.node) for case in model))  # slowest first
    paths = [tmp_path / f"merged{i}.onnx" for i in range(len(models))]
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        found = [*itertools.chain(*pool.map(failures, itertools.repeat(daemon), models, paths))]
    print(*found, f"{len(cases) - len(found)} of {len(cases)} passed", sep="\n")
    assert cases
    assert not found
