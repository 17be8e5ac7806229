"""Waiting for replies: pipelined, from threads, in an event loop, and after a fork."""

import asyncio
import multiprocessing
import os
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import ringd

MANY = 2500  # over twice a queue's capacity
forking = multiprocessing.get_context("fork")


@pytest.fixture(scope="module", autouse=True)
def _kernels(daemon):
    daemon.ctl("load", "counter")
    daemon.ctl("load", "echo")


@pytest.fixture
def counter(daemon):
    return daemon.connect().kernel("counter")


@pytest.fixture
def key(request):
    """A counter that is the test's own."""
    return abs(hash(request.node.name))


@pytest.fixture
def resume(daemon, counter, key):
    """Makes the counter's requests wait until the test calls this."""
    counter.get(key=key)
    daemon.ctl("pause", "counter")
    yield lambda: daemon.ctl("resume", "counter")
    daemon.ctl("resume", "counter")


def lanes(daemon):
    return next(k["lanes"] for k in daemon.ctl("status")["kernels"] if k["id"] == "counter")


def test_pipelined_requests_run_in_order_and_can_be_collected_in_any(counter, key):
    futures = [counter.add.submit(by=1, key=key) for _ in range(MANY)]

    assert counter.get(key=key).value == MANY
    assert [future.result().value for future in reversed(futures)] == list(range(MANY, 0, -1))


def test_large_requests_wait_for_room(daemon):
    echo = daemon.connect().kernel("echo").echo
    futures = [echo.submit(data=bytes([i]) * 60000) for i in range(200)]

    assert all(future.result().data == bytes([i]) * 60000 for i, future in enumerate(futures))


def test_vectors_are_added_in_a_slot_and_in_pages(daemon):
    daemon.ctl("load", "vector_add")
    add = daemon.connect().kernel("vector_add").add

    for length in (0, 1, 19, 257, 8000):
        a = np.arange(length, dtype=np.float32)
        np.testing.assert_array_equal(add(a=a, b=2 * a).sum, 3 * a)


def test_a_future_outlasts_a_timeout(counter, key, resume):
    future = counter.add.submit(by=1, key=key)
    with pytest.raises(ringd.TimeoutError):
        future.result(timeout=0.01)
    assert not future.done()

    resume()
    assert future.result().value == 1
    assert future.done()


def test_a_call_that_timed_out_does_not_start_any_more(counter, key, resume):
    with pytest.raises((TimeoutError, ringd.ExpiredError)):
        counter.add(by=1, key=key, timeout=0.01)

    resume()
    assert counter.get(key=key).value == 0


def test_a_full_queue_says_so_when_time_is_up(counter, key, resume):
    for _ in range(1024):
        counter.add.submit(by=1, key=key)
    with pytest.raises(ringd.FullError):
        counter.add.submit(by=1, key=key, timeout=0.01)

    resume()
    assert counter.get(key=key).value == 1024


def test_ctrl_c_ends_a_wait_during_which_other_threads_run(counter, key, resume):
    future = counter.add.submit(by=1, key=key)
    timer = threading.Timer(0.05, os.kill, [os.getpid(), signal.SIGINT])
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):  # noqa: PT012
            timer.start()
            future.result()
    finally:
        timer.join()
        signal.signal(signal.SIGINT, previous)

    resume()
    assert counter.add(by=1, key=key).value == 2


def test_threads_share_a_kernel(counter, key):
    def count(thread):
        return [counter.add(by=1, key=key + thread).value for _ in range(100)]

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(count, range(4))) == [list(range(1, 101))] * 4


def test_other_threads_collect_what_one_submits(counter, key):
    with ThreadPoolExecutor(3) as pool:
        replies = [pool.submit(counter.add.submit(by=1, key=key).result) for _ in range(MANY)]

    assert [reply.result().value for reply in replies] == list(range(1, MANY + 1))


def test_threads_that_come_and_go_use_one_lane_which_closing_frees(daemon, key):
    daemon.wait_until(lambda: lanes(daemon) == 0)
    with daemon.connect() as connection:
        counter = connection.kernel("counter")
        for _ in range(5):
            thread = threading.Thread(target=lambda: counter.add(by=1, key=key))
            thread.start()
            thread.join()
        assert connection.kernel("counter").get(key=key).value == 5
        assert lanes(daemon) == 1

    daemon.wait_until(lambda: lanes(daemon) == 0)
    with pytest.raises(ringd.InvalidError, match="closed"):
        counter.get(key=key)


def test_a_future_finishes_after_its_connection_is_closed(daemon, key, resume):
    with daemon.connect() as connection:
        future = connection.kernel("counter").add.submit(by=1, key=key)

    resume()
    assert future.result().value == 1


def test_tasks_run_in_order_in_one_event_loop_after_another(counter, key):
    async def count():
        calls = (counter.add.call_async(by=1, key=key) for _ in range(MANY))
        return [reply.value for reply in await asyncio.gather(*calls)]

    assert asyncio.run(count()) + asyncio.run(count()) == list(range(1, 2 * MANY + 1))


def test_a_task_can_time_out_or_be_cancelled_while_the_loop_runs_on(counter, key, resume):
    async def main():
        abandoned = asyncio.create_task(counter.get.call_async(key=key))
        kept = asyncio.create_task(counter.add.call_async(by=1, key=key))
        with pytest.raises((ringd.TimeoutError, ringd.ExpiredError, ringd.FullError)):
            await counter.add.call_async(by=10, key=key, timeout=0.1)
        abandoned.cancel()
        await asyncio.to_thread(resume)
        return (await kept).value, (await counter.get.call_async(key=key)).value

    assert asyncio.run(main()) == (1, 1)


def test_an_async_call_raises_its_error(counter):
    with pytest.raises(ringd.BadPayloadError, match="field 'by': missing"):
        asyncio.run(counter.add.call_async(key=1))


def test_forked_workers_use_what_their_parent_opened(daemon, key):
    connection = daemon.connect()
    counter = connection.kernel("counter")
    asyncio.run(counter.add.call_async(by=1, key=key))
    inherited = counter.get.submit(key=key)

    def work():
        with pytest.raises(ringd.ForkedError):
            inherited.result()
        counter.add(by=1, key=key)
        asyncio.run(counter.add.call_async(by=1, key=key))
        assert connection.kernel("echo").echo(data="a").data == b"a"
        connection.close()

    workers = [forking.Process(target=work) for _ in range(3)]
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.join()

    assert [worker.exitcode for worker in workers] == [0] * 3
    assert inherited.result().value == 1
    assert counter.get(key=key).value == 7


def test_a_tcp_socket_serves_blocking_pipelined_and_async_calls(daemon, key):
    url = next(url for url in daemon.ctl("status")["listeners"] if url.startswith("tcp://127."))
    counter = daemon.connect(url).kernel("counter")
    futures = [counter.add.submit(by=1, key=key) for _ in range(MANY)]

    assert counter.add(by=1, key=key).value == MANY + 1
    assert futures[-1].result().value == MANY
    assert asyncio.run(counter.get.call_async(key=key)).value == MANY + 1


def test_queue_options_reach_the_library(daemon, key):
    assert daemon.connect().kernel("counter", priority=5, spin=0).get(key=key).value == 0
    with pytest.raises(ringd.InvalidError, match="priority 128"):
        daemon.connect().kernel("counter", priority=128).get(key=key)
