"""The counter and lstm kernels, with the engine killed under a stream of writes.

test_search.py does the same for search. $RINGD_TEST_KILLS raises the number of kills.
"""

import os
import signal
import threading

import numpy as np
import pytest
from neural import TOLERANCE, relative_errors
from test_lstm import NETWORKS, Network

import ringd

KILLS = int(os.environ.get("RINGD_TEST_KILLS", "3"))


def through_kills(daemon, one_round):
    """Runs rounds of calls, one after the other, while engines are killed at any point of them."""
    for kill in range(KILLS):
        engine = daemon.ctl("status")["engine"]
        killer = threading.Timer(0.01 + kill % 7 / 1000, os.kill, [engine["pid"], signal.SIGKILL])
        killer.start()
        while killer.is_alive():
            one_round()
        daemon.wait_until(
            lambda n=engine["restarts"]: daemon.ctl("status")["engine"]["restarts"] > n
        )
    one_round()


def outcome(call):
    try:
        return call.result()
    except ringd.UndoneError:
        return None


def test_an_add_is_whole_or_undone_as_counters_come_and_go(daemon):
    counter = daemon.load("counter")
    rng = np.random.default_rng(1)
    values = dict.fromkeys(range(1000), 0)

    def one_round():
        """Half of them go to zero, which frees their entries for others."""
        steps = {key: -value or int(rng.integers(1, 2**62)) for key, value in values.items()}
        keys = rng.permutation(len(values))[:500].tolist()
        calls = [counter.add.submit(by=steps[key], key=key) for key in keys]
        for key, call in zip(keys, calls, strict=True):
            reply = outcome(call)
            if reply is not None:
                values[key] += steps[key]
                assert reply.value == values[key], f"key {key}"

    through_kills(daemon, one_round)
    assert {key: counter.get(key=key).value for key in values} == values


@pytest.mark.parametrize("name", ["two_of_96", "one_layer"])
def test_an_interrupted_step_is_whole_or_undone(daemon, tmp_path, name):
    network = Network(NETWORKS[name])
    lstm = network.load(daemon, tmp_path)
    keys = list(range(100))
    network.step(keys, np.zeros((len(keys), network.params["input"])))
    network.sessions = {key: np.zeros_like(network.sessions[key]) for key in keys}

    def one_round():
        xs = network.inputs(len(keys))
        calls = [lstm.step.submit(x=x, key=key) for key, x in zip(keys, xs, strict=True)]
        before = {key: session.copy() for key, session in network.sessions.items()}
        want = network.step(keys, xs)
        for key, call in zip(keys, calls, strict=True):
            if (reply := outcome(call)) is None:
                network.sessions[key] = before[key]
            else:
                assert relative_errors(reply.h, want[key]) <= TOLERANCE, f"key {key}"

    through_kills(daemon, one_round)
