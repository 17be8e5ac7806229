"""The mlp kernel against NumPy in float64."""

import math
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from neural import TOLERANCE, assert_close, relative_errors, save, sigmoid, uniform

FUNCTIONS = {
    "none": lambda x: x,
    "relu": lambda x: np.maximum(x, 0),
    "gelu": lambda x: x / 2 * (1 + np.vectorize(math.erf)(x / math.sqrt(2))),
    "tanh": np.tanh,
    "sigmoid": sigmoid,
    "silu": lambda x: x * sigmoid(x),
    "softmax": lambda x: np.exp(x - np.logaddexp.reduce(x, axis=-1, keepdims=True)),
}

SMALL = {"layers": [70, 45, 10], "reproducible": True, "blocks": 2}
NETWORKS = {
    "benchmark": {"layers": [256, 1024, 1024, 16]},
    "each_activation": {
        "layers": [37, 131, 5, 67, 300, 33, 19, 3],
        "activations": ["gelu", "none", "tanh", "relu", "silu", "sigmoid"],
        "output": "softmax",
    },
    "larger_than_scratch": {"layers": [2050, 1501, 1031], "activations": ["tanh"]},
    "larger_than_the_l2_cache_keeps": {"layers": [2100, 3100, 7]},
    "one_unit": {"layers": [5, 1], "output": "sigmoid"},
    "two_blocks": SMALL,
    "a_block_for_each_few_rows": {"layers": [30, 64, 63, 9], "scratch": 4096},
}


class Network:
    """Random weights for the kernel's parameters, and the answers that they should give."""

    def __init__(self, params, seed=1):
        self.params = params
        self.widths = params["layers"]
        self.rng = np.random.default_rng(seed)
        self.arrays = {}
        for i, (columns, rows) in enumerate(zip(self.widths, self.widths[1:], strict=False)):
            self.arrays[f"weight{i}"] = uniform(self.rng, (rows, columns), columns)
            self.arrays[f"bias{i}"] = uniform(self.rng, rows, 16)

    def load(self, daemon, folder):
        save(folder, self.arrays)
        return daemon.load("mlp", weights=str(folder), **self.params)

    def inputs(self, count):
        return uniform(self.rng, (count, self.widths[0]))

    def answers(self, xs):
        hidden = len(self.widths) - 2
        names = (self.params.get("activations", ["relu"]) * hidden)[:hidden]
        values = xs.astype(np.float64)
        for i, name in enumerate([*names, self.params.get("output", "none")]):
            values = FUNCTIONS[name](values @ self.arrays[f"weight{i}"].T + self.arrays[f"bias{i}"])
        return values


def one_by_one(kernel, xs):
    return np.array([kernel.predict(x=x).y for x in xs])


def pipelined(kernels, xs):
    calls = [kernels[i % len(kernels)].predict.submit(x=x) for i, x in enumerate(xs)]
    return np.array([call.result().y for call in calls])


@pytest.mark.parametrize("name", NETWORKS)
def test_answers_match_float64_alone_and_in_batches(daemon, tmp_path, name):
    network = Network(NETWORKS[name])
    kernel = network.load(daemon, tmp_path)
    queues = [daemon.connect().kernel("mlp") for _ in range(3)]

    for count in (2, 7, 500 if daemon.gpu else 70):
        xs = network.inputs(100 if daemon.gpu else 3)
        assert_close(one_by_one(kernel, xs), network.answers(xs), f"alone, before {count}")
        xs = network.inputs(count)
        assert_close(pipelined(queues, xs), network.answers(xs), f"{count} pipelined")


def test_a_reproducible_network_gives_the_same_bits_alone_and_in_batches(daemon, tmp_path):
    network = Network(SMALL)
    kernel = network.load(daemon, tmp_path)
    xs = network.inputs(200)

    np.testing.assert_array_equal(pipelined([kernel], xs), one_by_one(kernel, xs))


def test_a_relaunch_leaves_nothing_of_the_call_before(daemon, tmp_path):
    network = Network(SMALL)
    kernel = network.load(daemon, tmp_path)
    xs = network.inputs(5)
    got = []

    for x in xs:
        got.append(kernel.predict(x=x).y)
        daemon.ctl("pause", "mlp")
        daemon.ctl("resume", "mlp")
    assert_close(got, network.answers(xs), "the first call of each launch")


def test_an_input_that_is_not_finite_spoils_only_its_own_answer(daemon, tmp_path):
    network = Network(SMALL)
    kernel = network.load(daemon, tmp_path)
    xs = network.inputs(60)
    xs[::3, -1] = np.nan
    got = pipelined([kernel], xs)
    finite = np.isfinite(xs[:, -1])

    assert np.isnan(got[~finite]).all()
    assert_close(got[finite], network.answers(xs[finite]), "beside NaNs")


def test_state_put_fills_a_network_loaded_without_weights(daemon, tmp_path):
    network = Network(SMALL)
    kernel = daemon.load("mlp", **SMALL)
    xs = network.inputs(3)

    daemon.ctl("state", "put", "mlp", *save(tmp_path, network.arrays))
    assert_close(one_by_one(kernel, xs), network.answers(xs), "after the put")


def test_callers_see_all_the_old_weights_or_all_the_new(daemon, tmp_path):
    old, new = (Network(NETWORKS["benchmark"], seed) for seed in (1, 2))
    kernel = old.load(daemon, tmp_path / "old")
    xs = old.inputs(4)
    rounds = [one_by_one(kernel, xs)]

    with ThreadPoolExecutor() as pool:
        put = pool.submit(daemon.ctl, "state", "put", "mlp", *save(tmp_path / "new", new.arrays))
        finished = False
        while not finished:
            finished = put.done()
            rounds += [one_by_one(kernel, xs), pipelined([kernel], xs)]
        put.result()

    got = np.concatenate(rounds)
    before, after = (np.tile(network.answers(xs), (len(rounds), 1)) for network in (old, new))
    change = np.argmin(relative_errors(got, before) <= TOLERANCE)
    assert change >= len(xs), "the calls before the put had the old weights"
    want = np.concatenate([before[:change], after[change:]])
    assert_close(got, want, f"with new weights from request {change} on")


def test_a_list_of_activations_of_the_wrong_length_is_refused(daemon):
    with pytest.raises(RuntimeError, match="one name for all the hidden layers, or one for each"):
        daemon.load("mlp", layers=[4, 4, 4], activations=["relu", "tanh"])
