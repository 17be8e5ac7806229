"""Builds ONNX models, and compares ringd's answers with ONNX Runtime's."""

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper

IR_VERSION = 9


class Builder:
    """`b.Relu(x)` adds a node and gives its output's name. Arrays and lists become initializers."""

    def __init__(self, opset=17, seed=0):
        self.opset = opset
        self.rng = np.random.default_rng(seed)
        self.nodes, self.inputs, self.initializers = [], [], []

    def input(self, name, shape, dtype=np.float32):
        element = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
        self.inputs.append(helper.make_tensor_value_info(name, element, shape))
        return name

    def constant(self, value, name=None):
        array = np.float32(value) if isinstance(value, float) else np.asarray(value)
        name = name or f"weights{len(self.initializers)}"
        self.initializers.append(numpy_helper.from_array(np.asarray(array), name))
        return name

    def weights(self, *shape, name=None):
        scale = np.sqrt(np.prod(shape[1:]) if len(shape) > 2 else shape[0])
        return self.constant((self.rng.standard_normal(shape) / scale).astype(np.float32), name)

    def linear(self, x, inputs, outputs):
        return self.Add(self.MatMul(x, self.weights(inputs, outputs)), self.weights(outputs))

    def __getattr__(self, op):
        def add(*inputs, outputs=1, name=None, **attributes):
            names = [x if isinstance(x, str) else self.constant(x) for x in inputs]
            results = [f"v{len(self.nodes)}_{i}" for i in range(outputs)]
            self.nodes.append(helper.make_node(op, names, results, name, **attributes))
            return results[0] if outputs == 1 else results

        return add

    def save(self, path, save_options=None, **outputs):
        nodes = [helper.make_node("Identity", [value], [name]) for name, value in outputs.items()]
        results = [onnx.ValueInfoProto(name=name) for name in outputs]
        graph = helper.make_graph(self.nodes + nodes, "g", self.inputs, results, self.initializers)
        opsets = [helper.make_opsetid("", self.opset)]
        model = helper.make_model(graph, opset_imports=opsets, ir_version=IR_VERSION)
        onnx.save(model, path, **(save_options or {}))
        return path


class Reference:
    """ONNX Runtime on one CPU thread, with no rewriting of the graph."""

    def __init__(self, path):
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        options.log_severity_level = 3
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        self.session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])

    def __call__(self, inputs):
        names = [output.name for output in self.session.get_outputs()]
        return dict(zip(names, self.session.run(None, inputs), strict=True))


def assert_close(actual, expected, precision="f32", what=""):
    """To 1e-4 of the largest value in f32, and to a cosine of 0.9999 in f16."""
    assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype), what
    if expected.dtype.kind != "f":
        np.testing.assert_array_equal(actual, expected, err_msg=what)
    elif precision == "f32":
        scale = max(1.0, np.abs(expected[np.isfinite(expected)]).max(initial=0))
        np.testing.assert_allclose(actual, expected, rtol=0, atol=1e-4 * scale, err_msg=what)
    else:
        a, b = actual.ravel().astype(float), expected.ravel().astype(float)
        assert a @ b >= 0.9999 * np.linalg.norm(a) * np.linalg.norm(b), what


def assert_reply(reply, expected, precision="f32"):
    for name, value in expected.items():
        assert_close(np.asarray(getattr(reply, name)), value, precision, name)


def assert_agrees(kernel, path, requests, precision="f32"):
    """Sends the requests one at a time, and then all at once, so that they share batches."""
    reference = Reference(path)
    expected = [reference(request) for request in requests]
    for request, outputs in zip(requests, expected, strict=True):
        assert_reply(kernel.infer(**request), outputs, precision)
    calls = [kernel.infer.submit(**request) for request in requests]
    for call, outputs in zip(calls, expected, strict=True):
        assert_reply(call.result(), outputs, precision)
