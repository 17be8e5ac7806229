"""Connecting, and what callers see when the kernel or the daemon changes."""

import asyncio
import pickle
from pathlib import Path

import pytest

import ringd

MIRROR = Path(__file__).parent / "kernels/mirror.yaml"


@pytest.fixture(params=["lane", "socket"])
def mirror(request, daemon):
    """The kernel, with a queue open."""
    daemon.load(MIRROR)
    address = f"ipc://{daemon.directory}/public/ringd.sock" if request.param == "socket" else None
    mirror = daemon.connect(address).kernel("mirror")
    assert mirror.value(x=1.5).x == 3
    return mirror


def test_a_connection_tells_what_the_daemon_has(daemon, monkeypatch):
    daemon.load(MIRROR)
    monkeypatch.setenv("RINGD_RUNTIME_DIR", str(daemon.directory))

    with ringd.connect() as connection:
        assert connection.engine == ("cuda" if daemon.gpu else "cpu")
        assert connection.kernels() == ["mirror"]
        assert connection.describe("mirror")["messages"][0]["name"] == "value"


def test_a_kernel_that_is_not_loaded_is_unknown(daemon):
    connection = daemon.connect()
    with pytest.raises(ringd.UnknownKernelError):
        connection.kernel("absent")


def test_connecting_where_no_daemon_runs_says_so(tmp_path):
    with pytest.raises(ringd.UnavailableError, match="no daemon is running"):
        ringd.connect(tmp_path)


def test_requiring_a_lane_of_a_socket_address_is_refused(daemon):
    with pytest.raises(ringd.UnsupportedError, match="a lane is required"):
        daemon.connect(f"ipc://{daemon.directory}/public/ringd.sock", require_lane=True)


def test_requiring_a_gpu_of_the_cpu_engine_is_refused(daemon):
    if daemon.gpu:
        pytest.skip("needs the CPU engine")
    with pytest.raises(ringd.UnsupportedError, match="a GPU is required"):
        daemon.connect(require_gpu=True)


def test_falling_back_to_the_socket_is_a_warning(daemon):
    daemon.load(MIRROR)
    public = daemon.directory / "no-lanes"
    public.mkdir()
    (public / "ringd.sock").symlink_to(daemon.directory / "public/ringd.sock")

    with pytest.warns(RuntimeWarning, match="attach.sock is missing"):
        assert daemon.connect(public).kernel("mirror").value(x=1).x == 2


def test_a_call_learns_the_types_that_replace_the_old(daemon, mirror):
    daemon.load(MIRROR, element="i32")
    assert repr(mirror.value(x=3).x) == "6"

    daemon.load(MIRROR)
    assert mirror.value(x=0.25).x == 0.5  # which the types last learnt refuse


def test_an_async_call_learns_the_types_that_replace_the_old(daemon, mirror):
    assert asyncio.run(mirror.value.call_async(x=1)).x == 2
    daemon.load(MIRROR, element="i32")
    assert repr(asyncio.run(mirror.value.call_async(x=3)).x) == "6"


def test_a_submit_with_replaced_types_fails_and_the_next_one_learns_them(daemon, mirror):
    daemon.load(MIRROR, element="i32")

    with pytest.raises(ringd.SchemaError):
        mirror.value.submit(x=3).result()
    assert repr(mirror.value.submit(x=3).result().x) == "6"


def test_asking_for_the_kernel_again_learns_new_defaults(daemon):
    daemon.load(MIRROR)
    connection = daemon.connect()
    mirror = connection.kernel("mirror")
    assert mirror.value(x=1).x == 2

    daemon.load(MIRROR, scale=5)
    connection.kernel("mirror")
    assert mirror.value(x=1).x == 5


def test_a_reload_that_changes_only_a_default_is_noticed(daemon, mirror):
    daemon.load(MIRROR, scale=5)
    assert asyncio.run(mirror.value.call_async(x=1)).x == 5
    assert mirror.value(x=1).x == 5


def test_a_queue_that_reconnects_learns_new_defaults(daemon):
    mirror = daemon.load(MIRROR)
    assert mirror.value(x=1).x == asyncio.run(mirror.value.call_async(x=1)).x == 2

    daemon.ctl("unload", "mirror")
    daemon.load(MIRROR, scale=5)
    assert asyncio.run(mirror.value.call_async(x=1)).x == 5
    assert mirror.value(x=1).x == 5


def test_a_kernel_serves_again_once_it_is_loaded_again(daemon, mirror):
    daemon.ctl("unload", "mirror")
    with pytest.raises(ringd.UnknownKernelError):
        mirror.value(x=1)

    daemon.load(MIRROR)
    assert mirror.value(x=1).x == 2


def test_a_kernel_outlasts_a_restart_of_the_daemon(daemon):
    daemon.load(MIRROR)
    mirror = daemon.connect(timeout=1).kernel("mirror")
    mirror.value(x=1)
    daemon.ctl("pause", "mirror")
    waiting = mirror.value.submit(x=1)
    daemon.stop()

    for attempt in (waiting.result, lambda: mirror.value(x=1)):
        with pytest.raises(ringd.UnavailableError):
            attempt()
    daemon.start()
    daemon.load(MIRROR)
    daemon.ctl("resume", "mirror")
    assert mirror.value.submit(x=1).result().x == 2


def test_an_async_call_waits_for_the_daemon_to_come_back(daemon):
    mirror = daemon.load(MIRROR)

    async def across_a_restart():
        await mirror.value.call_async(x=1)
        daemon.stop()
        task = asyncio.create_task(mirror.value.call_async(x=2))
        await asyncio.wait([task], timeout=0.05)
        assert not task.done()
        daemon.start()
        daemon.load(MIRROR)
        return await task

    assert asyncio.run(across_a_restart()).x == 4


def test_a_reply_has_the_epoch_and_writes_of_its_kernels_state(daemon):
    counter = daemon.load("counter")
    first, second = counter.add(by=1, key=1), counter.add(by=1, key=1)

    assert first.epoch == second.epoch != 0
    assert second.writes == first.writes + 1
    assert vars(second) == {"value": 2}


def test_pickling_a_reply_keeps_its_epoch_and_writes(daemon):
    reply = daemon.load("counter").add(by=1, key=1)
    copy = pickle.loads(pickle.dumps(reply))
    assert (copy, copy.epoch, copy.writes) == (reply, reply.epoch, reply.writes)


def test_a_reply_from_a_kernel_without_state_has_no_epoch(daemon):
    assert daemon.load(MIRROR).value(x=1).epoch == 0
