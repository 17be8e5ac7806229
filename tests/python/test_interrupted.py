"""The counter and lstm kernels, with the engine killed under a stream of writes.

test_search.py does the same for search. $RINGD_TEST_KILLS raises the number of kills.
"""

import os
import signal
import threading

import numpy as np
from neural import assert_close
from test_lstm import TWO_OF_96, Network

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
    except ringd.InterruptedError:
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
            allowed = [values[key] + steps[key]] + ([] if reply is not None else [values[key]])
            while reply is None:
                reply = outcome(counter.get.submit(key=key))
            assert reply.value in allowed, f"key {key}"
            values[key] = reply.value

    through_kills(daemon, one_round)
    assert {key: counter.get(key=key).value for key in values} == values


def test_an_interrupted_step_harms_no_other_session_and_a_reset_mends_its_own(daemon, tmp_path):
    network = Network(TWO_OF_96)
    lstm = network.load(daemon, tmp_path)
    keys = list(range(200))

    def one_round():
        xs = network.inputs(len(keys))
        want = network.step(keys, xs)
        calls = [lstm.step.submit(x=x, key=key) for key, x in zip(keys, xs, strict=True)]
        replies = [outcome(call) for call in calls]
        served = [key for key in keys if replies[key] is not None]
        assert_close([replies[key].h for key in served], want[served], "acknowledged steps")
        for key in set(keys) - set(served):
            while outcome(lstm.reset.submit(key=key)) is None:
                pass
            del network.sessions[key]

    through_kills(daemon, one_round)
