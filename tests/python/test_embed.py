"""The pipeline that docs/messaging.md shows: an mlp that forwards to a search kernel."""

import os
import re
import signal
from pathlib import Path

import numpy as np
import pytest
from test_mlp import Network

PAGE = Path(__file__).parents[2] / "docs/messaging.md"
ROWS = 500


@pytest.fixture
def pipeline(daemon, tmp_path):
    """The page's two kernels, the network in the second, and the rows in the first."""
    for manifest, name in re.findall(r"```yaml\n(# (\w+\.yaml)\n.*?)```", PAGE.read_text(), re.S):
        (tmp_path / name).write_text(manifest)
    network = Network({"layers": [256, 1024, 16]})
    (tmp_path / "trained").mkdir()
    for name, array in network.arrays.items():
        np.save(tmp_path / "trained" / name, array)
    rows = network.rng.standard_normal((ROWS, 16)).astype(np.float16).astype(np.float32)
    ids = np.arange(ROWS, dtype=np.uint64)
    daemon.load(tmp_path / "faces.yaml").upsert(ids=ids, tags=ids % 2, vectors=rows.ravel())
    yield daemon.load(tmp_path / "lookalike.yaml"), network, rows
    daemon.ctl("unload", "lookalike", "--discard-state")


def check(reply, row, k):
    best = np.sort(row)[::-1][:k]
    np.testing.assert_allclose(reply.scores, best, atol=0.02)
    np.testing.assert_allclose(row[reply.ids], best, atol=0.02)


def test_one_call_embeds_and_finds_the_neighbours(pipeline):
    kernel, network, rows = pipeline
    xs = network.inputs(2)
    scores = network.answers(xs) @ rows.T

    check(kernel.query(x=xs[0]), scores[0], 10)
    check(kernel.query(x=xs[1], k=128, tag=1), np.where(np.arange(ROWS) % 2, scores[1], -99), 128)


def test_forwarded_calls_outlast_a_killed_engine(daemon, pipeline):
    kernel, network, rows = pipeline
    xs = network.inputs(100)
    scores = network.answers(xs) @ rows.T

    # Both kernels only read, so calls that a dead engine had forwarded start again.
    daemon.ctl("pause", "faces")
    calls = [kernel.query.submit(x=x, k=3) for x in xs]
    daemon.wait_until(lambda: messages_of(daemon, "lookalike") == len(xs))
    os.kill(daemon.ctl("status")["engine"]["pid"], signal.SIGKILL)
    daemon.ctl("resume", "faces")
    for call, row in zip(calls, scores, strict=True):
        check(call.result(), row, 3)


def messages_of(daemon, id):
    return next(each["messages"] for each in daemon.ctl("status")["kernels"] if each["id"] == id)
