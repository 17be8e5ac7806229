"""The operator library (daemon/kernels/ops) against NumPy in float64.

All cases are compiled into one kernel. $RINGD_TEST_ARCH names an older architecture whose code a
GPU is to run instead of its own, such as compute_75.
"""

import math
import os
from dataclasses import dataclass

import numpy as np
import pytest
from conftest import BACKEND, ROOT
from neural import sigmoid

import ringd

TYPES = {"float": np.float32, "__half": np.float16}
TOLERANCE = {"float": 2e-5, "__half": 2e-3}
GUARD = 64  # elements after a result, which must stay as they were
COUNTS = (1, 7, 16, 17, 128, 333, 1030, 2600) if BACKEND == "cuda" else (1, 7, 37)

erf = np.vectorize(math.erf)
rng = np.random.default_rng(1)


def random(dtype, *shape, scale=1.0):
    return (scale * rng.standard_normal(shape)).astype(TYPES[dtype])


def padded(array):
    """Rounds the last axis up to 16 bytes."""
    extra = -array.shape[-1] % (16 // array.itemsize)
    return np.pad(array, [(0, 0)] * (array.ndim - 1) + [(0, extra)])


def normalise(x, gamma, beta):
    x = x.astype(float)
    return (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-5) * gamma + beta


def matrix(dtype, stride, operand, offset=0):
    return f"ops::matrix<{dtype}, {stride}>{{a.at<{dtype}>({operand}) + {offset}}}"


@dataclass(frozen=True)
class Dense:
    """gelu(x w' + bias + residual)"""

    dtype: str
    k: int
    n: int
    computed: bool = False

    def code(self):
        x = matrix(self.dtype, self.k, 1)
        if self.computed:
            x = f"[x = {x}](uint32_t m, uint32_t k) {{ return ops::read(x, m, k); }}"
        return f"""ops::dense<{self.k}, {self.n}>(t, ops::rows<>{{count}}, {x},
            ops::weights<{self.dtype}, {self.k}>(a.at<{self.dtype}>(2), a.at<float>(3)),
            {matrix(self.dtype, self.n, 0)},
            [](uint32_t, uint32_t, float v) {{ return ops::gelu(v); }},
            {matrix("float", self.n, 4)});"""

    def make(self, count):
        x, w = random(self.dtype, count, self.k), random(self.dtype, self.n, self.k, scale=0.05)
        bias, residual = random("float", self.n), random("float", count, self.n)
        y = x.astype(float) @ w.T.astype(float) + bias + residual
        return y / 2 * (1 + erf(y / 2**0.5)), [x, padded(w), bias, residual]


@dataclass(frozen=True)
class NormalisedDense:
    """The result has the product's columns, and then the normalised input's."""

    dtype: str
    k: int
    n: int

    def code(self):
        stride = self.n + self.k
        return f"""ops::dense<{self.k}, {self.n}>(t, ops::rows<>{{count}},
            ops::normalised({matrix("float", self.k, 1)}, a.at<float>(3), a.at<float>(4), 1e-5f,
                            {matrix(self.dtype, stride, 0, self.n)}),
            ops::weights<{self.dtype}, {self.k}>(a.at<{self.dtype}>(2), nullptr),
            {matrix(self.dtype, stride, 0)});"""

    def make(self, count):
        x, w = random("float", count, self.k) + 30, random(self.dtype, self.n, self.k, scale=0.05)
        gamma, beta = random("float", self.k), random("float", self.k)
        normal = normalise(x, gamma, beta)
        return np.hstack([normal @ w.T.astype(float), normal]), [x, padded(w), gamma, beta]


@dataclass(frozen=True)
class Gru:
    dtype: str
    inputs: int
    hidden: int

    def code(self):
        k, h = self.inputs + self.hidden, matrix(self.dtype, self.hidden, 2)
        return f"""ops::dense<{k}, {4 * self.hidden}>(t, ops::rows<>{{count}},
            ops::joined<{self.inputs}>({matrix(self.dtype, self.inputs, 1)}, {h}),
            ops::weights<{self.dtype}, {k}>(a.at<{self.dtype}>(3), nullptr),
            ops::gates([=](uint32_t m, uint32_t unit, const float (&sums)[4]) {{
                *{matrix(self.dtype, self.hidden, 0)}.at(m, unit) =
                    ops::gru_cell(sums, ops::read({h}, m, unit));
            }}));"""

    def make(self, count):
        x, h = random(self.dtype, count, self.inputs), random(self.dtype, count, self.hidden)
        w = random(self.dtype, 4 * self.hidden, self.inputs + self.hidden, scale=0.1)
        sums = np.hstack([x, h]).astype(float) @ w.T.astype(float)
        z, r, from_x, from_h = (sums[:, gate::4] for gate in range(4))
        candidate = np.tanh(from_x + sigmoid(r) * from_h)
        return (1 - sigmoid(z)) * candidate + sigmoid(z) * h, [x, h, padded(w)]


@dataclass(frozen=True)
class LayerNorm:
    dtype: str
    n: int

    def code(self):
        return f"""ops::layer_norm<{self.n}>(t, count, {matrix(self.dtype, self.n, 1)},
            a.at<float>(2), nullptr, 1e-5f, {matrix(self.dtype, self.n, 0)});"""

    def make(self, count):
        x, gamma = random(self.dtype, count, self.n), random("float", self.n)
        return normalise(x, gamma, 0), [x, gamma]


@dataclass(frozen=True)
class Softmax:
    dtype: str
    n: int

    def code(self):
        x, y = matrix(self.dtype, self.n, 1), matrix(self.dtype, self.n, 0)
        return f"ops::softmax(t, count, {self.n}, {x}, {y});"

    def make(self, count):
        x = random(self.dtype, count, self.n, scale=3) + 100
        return np.exp(x - np.logaddexp.reduce(x.astype(float), axis=-1, keepdims=True)), [x]


@dataclass(frozen=True)
class Attention:
    """The rows are cut into sequences of random lengths, and a fifth of the keys are masked."""

    dtype: str
    heads: int
    size: int

    def code(self):
        width = self.heads * self.size
        q, k, v = (matrix(self.dtype, 3 * width, 1, i * width) for i in range(3))
        return f"""const uint32_t *starts = a.at<uint32_t>(3) + 1;
            const float *mask = a.at<float>(2);
            ops::attention<{self.heads}, {self.size}>(t,
                ops::sequences{{[=](uint32_t s) {{ return starts[s]; }}, *a.at<uint32_t>(3),
                                ops::min_of(count, 150)}},
                {q}, {k}, {v}, {matrix(self.dtype, width, 0)}, 0.2f,
                [=](uint32_t, uint32_t, uint32_t, uint32_t key) {{ return mask[key]; }});"""

    def make(self, count):
        qkv = random(self.dtype, count, 3, self.heads, self.size)
        mask = np.where(rng.random(count) < 0.2, np.finfo(np.float32).min, 0).astype(np.float32)
        starts, results = [0], []
        while starts[-1] < count:
            rows = slice(starts[-1], min(count, starts[-1] + int(rng.integers(1, 151))))
            q, k, v = qkv[rows].astype(float).transpose(1, 2, 0, 3)
            scores = 0.2 * q @ k.transpose(0, 2, 1) + mask[rows]
            weights = np.exp(scores - scores.max(-1, keepdims=True))
            results.append((weights / weights.sum(-1, keepdims=True) @ v).transpose(1, 0, 2))
            starts.append(rows.stop)
        operands = [qkv, mask, np.array([len(results), *starts], np.uint32)]
        return np.concatenate(results).reshape(count, -1), operands


@dataclass(frozen=True)
class Convolution:
    """3 x 2 filters over 6 x 7 images, with strides of 2 and 1, and dilations of 1 and 2."""

    dtype: str
    channels: int
    filters: int

    def code(self):
        return f"""typedef convolution<{self.channels}, {self.filters}> shape;
            constexpr uint32_t depth = 6 * ops::padded_channels<shape, {self.dtype}>;
            ops::convolve<shape>(t, ops::rows<>{{count}}, a.at<float>(1),
                ops::weights<{self.dtype}, depth>(a.at<{self.dtype}>(2), a.at<float>(3)),
                a.at<{self.dtype}>(5), a.at<{self.dtype}>(0), ops::none{{}}, a.at<float>(4));"""

    def make(self, count):
        x = random("float", count, self.channels, 6, 7)
        w = random(self.dtype, self.filters, 3, 2, self.channels, scale=0.2)
        bias, residual = random("float", self.filters), random("float", count, self.filters, 3, 7)
        wide = np.pad(x.astype(float), [(0, 0), (0, 0), (1, 1), (1, 1)])
        y = bias[:, None, None] + residual.astype(float)
        for i, j in np.ndindex(3, 2):
            taps = wide[:, :, i : i + 5 : 2, 2 * j : 2 * j + 7]
            y += np.einsum("nchw,fc->nfhw", taps, w[:, i, j].astype(float))
        return y.reshape(count, -1), [x, padded(w), bias, residual, np.zeros(1, np.uint8)]


FUNCTIONS = {
    "exp": np.exp,
    "sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "tanh": np.tanh,
    "erf": erf,
}


@dataclass(frozen=True)
class Function:
    name: str
    dtype = "float"

    def code(self):
        return f"""t.sync();
            OPS_FOR (t, i, count)
                a.at<float>(0)[i] = ops::{self.name}(a.at<float>(1)[i]);"""


OPERATORS = [
    Dense("__half", 384, 1152),
    Dense("__half", 1544, 250),
    Dense("__half", 37, 3),
    Dense("float", 256, 520),
    Dense("float", 1101, 67),
    Dense("float", 30, 64, computed=True),
    NormalisedDense("__half", 384, 1152),
    NormalisedDense("float", 100, 40),
    Gru("float", 24, 100),
    Gru("__half", 5, 16),
    LayerNorm("__half", 768),
    LayerNorm("float", 1101),
    Softmax("float", 45),
    Attention("__half", 12, 32),
    Attention("__half", 3, 64),
    Attention("float", 2, 32),
    Attention("float", 1, 64),
    Attention("float", 3, 37),
    Convolution("__half", 3, 20),
    Convolution("float", 12, 7),
]
CASES = OPERATORS + [Function(name) for name in FUNCTIONS]


def write_kernel(folder):
    """Returns the manifest of a kernel that has all the cases."""
    arguments = "ops::grid t, uint32_t count, operands a"
    steps = [f"OPS_STEP void case{i}({arguments}) {{ {c.code()} }}\n" for i, c in enumerate(CASES)]
    calls = [f"if (number == {i}) case{i}(t, count, a);\n" for i in range(len(CASES))]
    (folder / "cases.h").write_text(
        f"{''.join(steps)}RINGD_FN void run_case(uint32_t number, {arguments}) {{{''.join(calls)}}}"
    )
    arch = os.environ.get("RINGD_TEST_ARCH")
    (folder / "operators.yaml").write_text(
        f"id: operators\nextends: {ROOT}/tests/python/kernels/operators.yaml\n"
        f"compile:\n  max_registers: 128\n  include_dirs: [., {ROOT}/daemon/kernels]\n"
        + (f"  arch: {arch}\n" if arch else "")
    )
    return folder / "operators.yaml"


@pytest.fixture(scope="module")
def run(daemon, tmp_path_factory):
    daemon.ctl("load", write_kernel(tmp_path_factory.mktemp("operators")))

    def run_case(case, count, elements, operands):
        blank = np.full(elements + GUARD, np.nan, TYPES[case.dtype])
        memory, offsets = bytearray(), [0] * 8
        for i, array in enumerate([blank, *operands]):
            offsets[i] = len(memory)
            memory += array.tobytes() + b"\xff" * (16 + -array.nbytes % 16)
        reply = connection.kernel("operators").run(
            number=CASES.index(case),
            count=count,
            offsets=offsets,
            result_bytes=blank.nbytes,
            operands=bytes(memory),
        )
        result = np.frombuffer(reply.result, blank.dtype)
        assert np.isnan(result[elements:]).all(), "it wrote past its result"
        return result[:elements].astype(float)

    with ringd.connect(daemon.directory, timeout=120) as connection:
        yield run_case


@pytest.mark.parametrize("case", OPERATORS, ids=repr)
def test_an_operator_matches_float64_for_few_rows_and_many(run, case):
    for count in COUNTS:
        want, operands = case.make(count)
        if 2 * want.size + sum(array.nbytes for array in operands) > 10 << 20:
            break
        got = run(case, count, want.size, operands).reshape(want.shape)
        scale = np.sqrt(np.mean(want**2)) + np.abs(want)
        wrong = np.argwhere(~(np.abs(got - want) <= TOLERANCE[case.dtype] * scale))
        assert not wrong.size, (
            f"with {count} rows, {len(wrong)} are wrong, from {wrong[0]} to {wrong[-1]}: "
            f"{got[*wrong[0]]}, not {want[*wrong[0]]}"
        )


def test_an_infinite_input_gives_infinite_products(run):
    case = Dense("float", 256, 520)
    _, (x, w, bias, residual) = case.make(20)
    x[3, 5] = np.inf
    got = run(case, 20, 20 * case.n, [x, np.abs(w), bias, residual]).reshape(20, -1)

    assert np.isposinf(got[3]).all()
    assert np.isfinite(np.delete(got, 3, 0)).all()


@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_function_is_accurate_from_tiny_values_to_infinity(run, name):
    sizes = np.concatenate([np.geomspace(1e-30, 80, 3000), [0, 200, 3e38, np.inf, np.nan]])
    x = np.concatenate([sizes, -sizes]).astype(np.float32)
    with np.errstate(over="ignore", invalid="ignore"):
        want = FUNCTIONS[name](x.astype(float)).astype(np.float32)

    np.testing.assert_allclose(run(Function(name), x.size, x.size, [x]), want, rtol=1e-5, atol=0)
