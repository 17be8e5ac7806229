"""Tensors from Python, on a lane and on a socket."""

import numpy as np
import pytest
from conftest import ROOT

import ringd


@pytest.fixture(params=["lane", "socket"])
def kernel(request, daemon):
    kernel = daemon.load(ROOT / "tests/system/kernels/tensors.yaml")
    if request.param == "lane":
        return kernel
    return daemon.connect(f"ipc://{daemon.directory}/public/ringd.sock").kernel("tensors")


def request_of(batch, length):
    x = np.arange(batch * length, dtype=np.float32).reshape(batch, length)
    return {"x": x, "offset.0": np.arange(batch) * 3}


def assert_spread(reply, request):
    expected = (request["x"] + request["offset.0"][:, None])[..., None] + np.arange(16)
    assert reply.y.dtype == np.float32
    np.testing.assert_array_equal(reply.y, expected.astype(np.float32), strict=True)


@pytest.mark.parametrize("shape", [(1, 1), (3, 5), (0, 7), (40, 4096)])
def test_a_reply_has_the_shape_that_the_handler_gave_it(kernel, shape):
    request = request_of(*shape)
    reply = kernel.spread(request)
    assert_spread(reply, request)
    assert reply["batch size"].shape == ()


def test_lists_strided_arrays_and_other_dtypes_are_converted(kernel):
    request = request_of(3, 4)
    for x in (request["x"].tolist(), np.asfortranarray(request["x"]), request["x"].astype(int)):
        assert_spread(kernel.spread({**request, "x": x}), request)


def test_a_list_keeps_its_large_integers_exact(kernel):
    with pytest.raises(
        ringd.BadPayloadError, match=r"'offset.0\[1\]': 9223372036854775811 does not"
    ):
        kernel.spread({"x": [[0], [0]], "offset.0": [5, 2**63 + 3]})


def test_a_number_stands_for_a_list_of_one(kernel):
    assert kernel.spread({"x": [[1]], "offset.0": 5}).y[0, 0, 0] == 6


def test_a_tensor_that_has_only_dlpack_is_taken(kernel):
    request = request_of(2, 3)

    class Foreign:
        __dlpack__ = request["x"].__dlpack__
        __dlpack_device__ = request["x"].__dlpack_device__

    assert_spread(kernel.spread({**request, "x": Foreign()}), request)


def test_defaults_scalars_and_bools_come_back(kernel):
    reply = kernel.mirror(flags=[[True, False]])
    assert reply.flags.tolist() == [[True, False]]
    assert (reply.half.dtype, reply.half.shape, reply.half) == (np.float16, (), 1.5)
    assert reply.table.tolist() == [[1], [2]]
    assert kernel.mirror(reply).table.tolist() == [[1], [2]]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"x": np.zeros(3)}, r"field 'x': shape \(3,\) does not fit tensor<f32>\[batch, 1<="),
        ({"x": np.zeros((2, 5000))}, r"shape \(2, 5000\) does not fit"),
        ({"offset.0": [1]}, "field 'offset.0': axis 'batch' is 1, but in 'x' it is 2"),
        ({"offset.0": [1, 0.5]}, r"field 'offset.0\[1\]': 0.5 does not fit i64"),
        ({"x": [[1], [2, 3]]}, "does not fit tensor"),
        ({"x": "text"}, "does not fit tensor"),
    ],
)
def test_a_wrong_tensor_is_refused_by_name(daemon, change, message):
    kernel = daemon.load(ROOT / "tests/system/kernels/tensors.yaml")
    with pytest.raises(ringd.BadPayloadError, match=message):
        kernel.spread({**request_of(2, 3), **change})


def test_a_reply_past_the_limit_is_refused(kernel):
    with pytest.raises(ringd.TooBigError):
        kernel.spread(request_of(100, 4096))


def test_small_calls_that_wait_together_run_as_one_batch(daemon):
    kernel = daemon.load(ROOT / "tests/system/kernels/tensors.yaml")
    daemon.ctl("pause", "tensors")
    futures = [kernel.spread.submit(request_of(1, 1 + i)) for i in range(64)]
    daemon.ctl("resume", "tensors")
    assert [future.result()["batch size"] for future in futures] == [64] * 64


def test_small_calls_that_share_a_socket_message_run_as_one_batch(daemon):
    daemon.load(ROOT / "tests/system/kernels/tensors.yaml")
    kernel = daemon.connect(f"ipc://{daemon.directory}/public/ringd.sock").kernel("tensors")

    def widest_batch():
        futures = [kernel.spread.submit(request_of(1, 8)) for _ in range(64)]
        return max(future.result()["batch size"] for future in futures)

    daemon.wait_until(lambda: widest_batch() > 8)


def test_large_calls_run_alone_among_small_ones_and_no_reply_overwrites_another(kernel):
    random = np.random.default_rng(0)
    shapes = [(1, 3), (2, 300), (1, 4000), (1, 4096), (3, 2000), (30, 4096)]
    requests = [request_of(*shapes[i]) for i in random.integers(len(shapes), size=60)]
    futures = [kernel.spread.submit(request) for request in requests]
    for request, future in zip(requests, futures, strict=True):
        assert_spread(future.result(), request)
        assert request["x"].size < 5000 or future.result()["batch size"] == 1


def test_a_small_request_cannot_reserve_more_than_its_axes_allow(kernel):
    assert kernel.overreach(rows=2, x=[0, 0]).y.shape == (2, 64)
    with pytest.raises(ringd.TooBigError):
        kernel.overreach(rows=10000, x=[0, 0])
    assert kernel.overreach(rows=10000, x=np.zeros(10000)).y.shape == (10000, 64)


def test_a_tensor_with_labels_comes_as_strings(kernel):
    assert kernel.name(numbers=[2, 1, 0]).pets.tolist() == ["émeu", "007", "cat"]
    for number in (3, -1):
        with pytest.raises(ringd.BadPayloadError, match="element 0 is not the index of a label"):
            kernel.name(numbers=[number])
