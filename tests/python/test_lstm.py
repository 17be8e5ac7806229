"""The lstm kernel against NumPy in float64."""

import time

import numpy as np
import pytest
from neural import assert_close, save, sigmoid, uniform

import ringd

SMALL = {"input": 7, "hidden": 33, "layers": 1, "sessions": 100}
TWO_OF_96 = {"input": 96, "hidden": 96, "layers": 2}
NETWORKS = {
    "two_of_96": TWO_OF_96,
    "three_of_160": {"input": 160, "hidden": 160, "layers": 3},
    "one_layer": SMALL,
    "larger_than_scratch": {"input": 1100, "hidden": 301, "layers": 2},
}


class Network:
    """Random weights for the kernel's parameters, and sessions as torch.nn.LSTM defines them."""

    def __init__(self, params, seed=1):
        self.params = params
        self.rng = np.random.default_rng(seed)
        self.arrays = {}
        self.sessions = {}
        hidden = params["hidden"]
        for layer in range(params["layers"]):
            for side, columns in (("ih", hidden if layer else params["input"]), ("hh", hidden)):
                shape = (4 * hidden, columns)
                self.arrays[f"weight_{side}_l{layer}"] = uniform(self.rng, shape, columns)
                self.arrays[f"bias_{side}_l{layer}"] = uniform(self.rng, 4 * hidden, 16)

    def load(self, daemon, folder):
        save(folder, self.arrays)
        return daemon.load("lstm", weights=str(folder), **self.params)

    def inputs(self, count):
        return uniform(self.rng, (count, self.params["input"]))

    def gates(self, side, layer, values):
        weight, bias = (self.arrays[f"{kind}_{side}_l{layer}"] for kind in ("weight", "bias"))
        return values @ weight.T + bias

    def step(self, keys, xs):
        """Steps distinct sessions."""
        new = np.zeros((self.params["layers"], 2, self.params["hidden"]))
        state = np.array([self.sessions.get(key, new) for key in keys])
        h = xs.astype(np.float64)
        for layer in range(self.params["layers"]):
            gates = self.gates("ih", layer, h) + self.gates("hh", layer, state[:, layer, 0])
            i, f, g, o = np.split(gates, 4, axis=1)
            c = sigmoid(f) * state[:, layer, 1] + sigmoid(i) * np.tanh(g)
            h = sigmoid(o) * np.tanh(c)
            state[:, layer, 0], state[:, layer, 1] = h, c
        self.sessions.update(zip(keys, state, strict=True))
        return h

    def step_in_turn(self, keys, xs):
        return np.concatenate([self.step([key], x[None]) for key, x in zip(keys, xs, strict=True)])


def one_by_one(kernel, keys, xs):
    return np.array([kernel.step(x=x, key=key).h for key, x in zip(keys, xs, strict=True)])


def pipelined(kernels, keys, xs):
    """A key keeps to one queue, which keeps its steps in order."""
    calls = [
        kernels[key % len(kernels)].step.submit(x=x, key=key)
        for key, x in zip(keys, xs, strict=True)
    ]
    return np.array([call.result().h for call in calls])


def check_alone(kernel, network, keys, what):
    xs = network.inputs(len(keys))
    assert_close(one_by_one(kernel, keys, xs), network.step_in_turn(keys, xs), what)


def check_pipelined(kernels, network, keys, what):
    xs = network.inputs(len(keys))
    assert_close(pipelined(kernels, keys, xs), network.step(keys, xs), what)


@pytest.mark.parametrize("name", NETWORKS)
def test_steps_match_float64_alone_and_in_batches(daemon, tmp_path, name):
    network = Network(NETWORKS[name])
    kernel = network.load(daemon, tmp_path)

    for count in (2, 7, 70):
        check_alone(kernel, network, [0, 1, 0] * (20 if daemon.gpu else 1), f"before {count}")
        for step in range(2):
            check_pipelined([kernel], network, list(range(count)), f"{count} keys, step {step}")


@pytest.mark.parametrize("name", ["two_of_96", "three_of_160"])
def test_a_thousand_interleaved_sessions_keep_apart(daemon, tmp_path, name):
    network = Network(NETWORKS[name])
    kernel = network.load(daemon, tmp_path)
    keys = network.rng.integers(2**63, size=1000)
    queues = [daemon.connect().kernel("lstm") for _ in range(4)]

    for step in range(50 if daemon.gpu else 3):
        order = network.rng.permutation(keys).tolist()
        check_pipelined(queues, network, order, f"step {step}")
        check_alone(kernel, network, order[:10], f"alone, after step {step}")


def test_a_long_pipelined_sequence_keeps_its_order_and_does_not_drift(daemon, tmp_path):
    network = Network(TWO_OF_96)
    kernel = network.load(daemon, tmp_path)
    keys = network.rng.integers(3, size=900).tolist()
    xs = network.inputs(len(keys))

    assert_close(pipelined([kernel], keys, xs), network.step_in_turn(keys, xs), "three sessions")


def test_reset_starts_one_session_again(daemon, tmp_path):
    network = Network(TWO_OF_96)
    kernel = network.load(daemon, tmp_path)

    check_alone(kernel, network, [1, 2, 1, 2], "before the reset")
    kernel.reset(key=1)
    del network.sessions[1]
    check_alone(kernel, network, [1, 2, 1, 2], "after the reset")


def test_a_full_table_refuses_a_new_session_until_one_is_reset(daemon, tmp_path):
    network = Network(SMALL)
    kernel = network.load(daemon, tmp_path)
    extra = SMALL["sessions"]

    check_pipelined([kernel], network, list(range(extra)), "filling the table")
    with pytest.raises(ringd.TableFullError):
        kernel.step(x=network.inputs(1)[0], key=extra)
    kernel.reset(key=0)
    check_alone(kernel, network, [extra, 1], "in the freed place")


def test_an_idle_session_starts_again(daemon, tmp_path):
    idle_ms = 20
    network = Network({**SMALL, "idle_ms": idle_ms})
    kernel = network.load(daemon, tmp_path)

    check_alone(kernel, network, [1], "the first step")
    time.sleep(5 * idle_ms / 1000)  # Asking whether it has gone would keep it alive.
    del network.sessions[1]
    check_alone(kernel, network, [1], "after the idle time")


def test_sessions_carry_on_under_new_weights(daemon, tmp_path):
    network = Network(TWO_OF_96)
    kernel = network.load(daemon, tmp_path / "old")

    check_alone(kernel, network, [1, 2, 1], "with the old weights")
    network.arrays = Network(TWO_OF_96, seed=2).arrays
    daemon.ctl("state", "put", "lstm", *save(tmp_path / "new", network.arrays))
    check_alone(kernel, network, [1, 2, 3], "with the new weights")
    check_pipelined([kernel], network, [1, 2, 3], "with the new weights, pipelined")
