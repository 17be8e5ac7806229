"""More rows than one request holds, for a message with `split_adding`."""

import asyncio
from pathlib import Path

import numpy as np
import pytest

import ringd

WEIGHTS = range(1, 201)
PAIRS = np.arange(400).reshape(200, 2) ** 2


def weighted_sum(rows):
    return (WEIGHTS[:rows] * (PAIRS[:rows, 0] - PAIRS[:rows, 1])).sum()


@pytest.fixture
def add(daemon):
    return daemon.load(Path(__file__).parent / "kernels/rows.yaml").add


def test_every_row_arrives_once_however_it_is_sent(add):
    replies = [
        add(weights=WEIGHTS, pairs=PAIRS, timeout=100),
        add.submit({"weights": np.array(WEIGHTS), "pairs": PAIRS.ravel(), "spare": []}).result(),
        asyncio.run(add.call_async(weights=list(WEIGHTS), pairs=PAIRS.tolist())),
    ]
    assert [(r.rows, r.sum) for r in replies] == [(200, n * weighted_sum(200)) for n in (1, 2, 3)]


def test_a_part_that_fails_is_named_and_is_the_last(add):
    with pytest.raises(ringd.HandlerError) as failure:
        add(weights=[*WEIGHTS[:100], 0, *WEIGHTS[101:]], pairs=PAIRS)
    assert "rows 88 to 131 of 200" in failure.value.__notes__[0]
    assert add(weights=[], pairs=[]).sum == weighted_sum(88)


@pytest.mark.parametrize("pairs", [PAIRS[1:], PAIRS.T, PAIRS.ravel()[1:], np.ones((200, 3))])
def test_fields_that_do_not_line_up_are_refused_before_any_part(add, pairs):
    with pytest.raises(ringd.BadPayloadError):
        add(weights=WEIGHTS, pairs=pairs)
    assert add(weights=[], pairs=[]).sum == 0
