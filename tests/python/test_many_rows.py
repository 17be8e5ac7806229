"""A matrix where a read takes one row."""

import asyncio

import numpy as np
import pytest
from neural import assert_close
from test_mlp import SMALL, Network

import ringd


@pytest.mark.parametrize("count", [0, 1, 70, 1500])
def test_predict_gives_a_row_for_each_row_however_it_is_sent(daemon, tmp_path, count):
    network = Network(SMALL)
    predict = network.load(daemon, tmp_path).predict
    xs = network.inputs(count)

    assert_close(predict(x=xs, timeout=100).y, network.answers(xs), "a call")
    assert_close(predict.submit({"x": xs}).result(100).y, network.answers(xs), "a future")
    assert_close(asyncio.run(predict.call_async(x=xs)).y, network.answers(xs), "an async call")


def test_a_transposed_matrix_is_refused(daemon, tmp_path):
    network = Network(SMALL)
    with pytest.raises(ringd.BadPayloadError, match=r"its shape is \(70, 3\)"):
        network.load(daemon, tmp_path).predict(x=network.inputs(3).T)


def test_other_fields_repeat_or_go_row_by_row_and_uneven_replies_are_lists(daemon):
    search = daemon.load("search", dim=4, capacity=64)
    search.upsert(ids=[10, 11, 12, 13], vectors=np.eye(4), tags=[1, 1, 1, 2])

    reply = search.query(vector=np.eye(4), k=1)
    assert (reply.ids.tolist(), reply.ids.dtype) == ([[10], [11], [12], [13]], np.uint64)
    assert reply.writes == 1
    reply = search.query(vector=np.eye(4)[:2], tag=[1, 2])
    assert [len(ids) for ids in reply.ids] == [3, 1]
    with pytest.raises(ringd.BadPayloadError, match="different numbers of rows"):
        search.query(vector=np.eye(4), tag=[1, 2])
