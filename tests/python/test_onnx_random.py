"""Seeded random graphs against ONNX Runtime. $RINGD_RANDOM_GRAPHS says how many.

They mix changes of layout, dynamic axes and shared values, which is where fusing can go wrong.
"""

import os

import numpy as np
import pytest
from onnx_reference import Builder, assert_agrees

NODES = 40
END = 2**63 - 1


class Graph(Builder):
    """Each growing step takes a value and its shape, and gives another or None.

    A dynamic axis is a string, and is the same as another only if their strings are.
    """

    def __init__(self, seed):
        super().__init__(opset=[11, 13, 18][seed % 3], seed=seed)
        self.width = self.pick([4, 6, 8, 24, 40])
        shape = ("batch", "length", self.width)
        ids = self.input("ids", shape[:2], np.int64)
        self.values = [(self.input("x", shape), shape)]
        self.values.append((self.Gather(self.weights(11, self.width), ids), shape))
        steps = [getattr(self, name) for name in dir(self) if name.startswith("grow_")]
        while len(self.values) < NODES:
            x, shape = self.pick(self.values[-4:] if self.rng.random() < 0.8 else self.values)
            grown = self.pick(steps)(x, shape, int(self.rng.integers(len(shape))))
            if grown and np.prod([9 if type(n) is str else n for n in grown[1]]) < 30000:
                self.values.append(grown)

    def pick(self, choices):
        return choices[self.rng.integers(len(choices))]

    def like(self, shape):
        return self.pick([value for value, other in self.values if other == shape])

    def with_axes(self, op, x, axes, since, **attributes):
        if self.opset >= since:
            return getattr(self, op)(x, axes, **attributes)
        return getattr(self, op)(x, axes=axes, **attributes)

    def size(self, x, axis):
        return self.Gather(self.Shape(x), [axis])

    def grow_function(self, x, shape, _):
        return getattr(self, self.pick(["Relu", "Tanh", "Sigmoid", "Abs", "Erf", "Elu"]))(x), shape

    def grow_binary(self, x, shape, _):
        op = getattr(self, self.pick(["Add", "Sub", "Max"]))
        return op(x, self.like(shape)), shape

    def grow_gate(self, x, shape, _):
        return self.Mul(x, self.Sigmoid(self.like(shape))), shape

    def grow_bias(self, x, shape, axis):
        if type(shape[axis]) is int:
            return self.Add(x, self.weights(shape[axis], *[1] * len(shape[axis + 1 :]))), shape

    def grow_linear(self, x, shape, _):
        if type(shape[-1]) is int:
            width = self.pick([shape[-1], shape[-1], 1, 5, 16])
            return self.linear(x, shape[-1], width), (*shape[:-1], width)

    def grow_residual(self, x, shape, _):
        if type(shape[-1]) is int:
            return self.Add(self.linear(x, shape[-1], shape[-1]), self.like(shape)), shape

    def grow_transpose(self, x, shape, _):
        order = self.rng.permutation(len(shape)).tolist()
        return self.Transpose(x, perm=order), tuple(shape[i] for i in order)

    def grow_merge(self, x, shape, axis):
        if axis + 1 < len(shape):
            a, b = shape[axis : axis + 2]
            if type(a) is type(b) is int or len(f"{a}{b}") < 14:
                sizes = [self.size(x, i) for i in range(len(shape))]
                sizes[axis : axis + 2] = [[-1]]
                size = a * b if type(a) is type(b) is int else f"({a}*{b})"
                y = self.Reshape(x, self.Concat(*sizes, axis=0))
                return y, (*shape[:axis], size, *shape[axis + 2 :])

    def grow_split_axis(self, x, shape, _):
        if type(shape[-1]) is int and shape[-1] % 2 == 0 and len(shape) < 5:
            sizes = [0] * (len(shape) - 1) + [2, shape[-1] // 2]
            return self.Reshape(x, sizes), (*shape[:-1], *sizes[-2:])

    def grow_slice(self, x, shape, axis):
        start, end, step = self.pick([(0, END, 2), (-1, -END, -1), (-2, END, 1), (0, 3, 1)])
        size = shape[axis]
        size = len(range(size)[start:end:step]) if type(size) is int else f"{size}[{start}:{step}]"
        y = self.Slice(x, [start], [end], [axis], [step])
        return y, (*shape[:axis], size, *shape[axis + 1 :])

    def grow_concat(self, x, shape, axis):
        y = self.Concat(x, self.like(shape), axis=axis)
        return y, (*shape[:axis], shape[axis] * 2, *shape[axis + 1 :])

    def grow_pad(self, x, shape, axis):
        pads = np.zeros((2, len(shape)), np.int64)
        pads[:, axis] = 1, 2
        size = shape[axis] + (3 if type(shape[axis]) is int else "+3")
        y = self.Pad(x, pads.ravel(), mode=self.pick(["constant", "edge"]))
        return y, (*shape[:axis], size, *shape[axis + 1 :])

    def grow_take(self, x, shape, axis):
        if len(shape) > 2:
            return self.Gather(x, self.pick([0, -1]), axis=axis), shape[:axis] + shape[axis + 1 :]

    def grow_centre(self, x, shape, axis):
        op = self.pick(["ReduceMean", "ReduceMax"])
        return self.Sub(x, self.with_axes(op, x, [axis], 18)), shape

    def grow_reduce(self, x, shape, axis):
        if len(shape) > 2:
            y = self.with_axes("ReduceMean", x, [axis], 18, keepdims=0)
            return y, shape[:axis] + shape[axis + 1 :]

    def grow_softmax(self, x, shape, axis):
        return self.Softmax(x, axis=axis), shape

    def grow_layer_norm(self, x, shape, _):
        if type(shape[-1]) is int:
            centred = self.Sub(x, self.with_axes("ReduceMean", x, [-1], 18))
            variance = self.with_axes("ReduceMean", self.Pow(centred, 2.0), [-1], 18)
            unit = self.Div(centred, self.Sqrt(self.Add(variance, 0.1)))
            return self.Add(self.Mul(unit, self.weights(shape[-1])), self.weights(shape[-1])), shape

    def grow_attention(self, x, shape, _):
        if type(shape[-1]) is int and len(shape) > 1:
            q, k, v = (self.pick([x, self.linear(x, shape[-1], shape[-1])]) for _ in range(3))
            order = [*range(len(shape) - 2), len(shape) - 1, len(shape) - 2]
            scores = self.Div(self.MatMul(q, self.Transpose(k, perm=order)), 2.0 * shape[-1])
            return self.MatMul(self.Softmax(scores, axis=len(shape) - 1), v), shape

    def grow_conv(self, x, shape, _):
        if len(shape) in (3, 4) and type(shape[1]) is int:
            axes, groups = len(shape) - 2, self.pick([1, 1, shape[1]])
            weights = self.weights(shape[1], shape[1] // groups, *[3] * axes)
            return self.Conv(x, weights, pads=[1] * 2 * axes, group=groups), shape

    def grow_pool(self, x, shape, _):
        if len(shape) in (3, 4):
            op, axes = getattr(self, self.pick(["MaxPool", "AveragePool"])), len(shape) - 2
            y = op(x, kernel_shape=[3] * axes, strides=[2] * axes, pads=[1] * 2 * axes)
            halved = [(n + 1) // 2 if type(n) is int else f"half({n})" for n in shape[2:]]
            return y, (*shape[:2], *halved)

    def request(self, batch, length):
        x = self.rng.standard_normal((batch, length, self.width), np.float32)
        return {"x": x, "ids": self.rng.integers(-11, 11, (batch, length))}


@pytest.mark.parametrize("seed", range(int(os.environ.get("RINGD_RANDOM_GRAPHS", "2"))))
def test_a_random_graph_agrees_with_onnx_runtime(daemon, tmp_path, seed):
    graph = Graph(seed)
    outputs = {f"y{i}": value for i, (value, _) in enumerate(graph.values[::-7])}
    path = graph.save(tmp_path / "random.onnx", **outputs)
    requests = [graph.request(*sizes) for sizes in [(1, 1), (2, 5), (3, 2), (1, 9), (4, 4)]]
    assert_agrees(daemon.load(path), path, requests)
