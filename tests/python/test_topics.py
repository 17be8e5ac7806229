"""Subscribing and publishing with the Python package."""

import asyncio
import os
import threading

import numpy as np
import pytest

import ringd

PATIENCE_S = 60


def test_values_arrive_decoded_and_bytes_as_they_are(daemon):
    connection = daemon.connect()
    value = {"none": None, "n": [True, -1, 2**64 - 1, 0.5], 3: {"text": "é", "bytes": b"\xff"}}
    with connection.subscribe("kinds.") as events:
        connection.publish("other", 1)
        connection.publish_many("kinds.a", [value, b"\xc1", None, np.eye(2), np.float32(1.5)])
        got = [events.get(PATIENCE_S) for _ in range(5)]
        assert events.get(0.001) is None

    assert [event.data for event in got] == [value, b"\xc1", None, [[1, 0], [0, 1]], 1.5]
    assert [event.raw for event in got] == [False, True, False, False, False]
    assert [(event.topic, event.seq, event.lost) for event in got] == [
        ("kinds.a", seq, 0) for seq in range(1, 6)
    ]


def test_a_bad_event_keeps_its_whole_batch_back(daemon):
    connection = daemon.connect()
    cycle = []
    cycle.append(cycle)
    with connection.subscribe("bad") as events:
        for bad, cause in [({1}, "cannot hold a set"), (2**64, "64 bits"), (cycle, "nested")]:
            with pytest.raises(ringd.BadPayloadError, match=cause):
                connection.publish_many("bad", [1, bad])
        connection.publish("bad", "good")
        assert events.get(PATIENCE_S).data == "good"


def test_only_the_daemon_publishes_under_its_own_prefix(daemon):
    connection = daemon.connect()
    with pytest.raises(ringd.DeniedError):
        connection.publish("ringd.dead_letter", 1)


def test_what_python_cannot_decode_arrives_as_bytes(daemon):
    connection = daemon.connect()
    with connection.subscribe("odd") as events:
        connection.publish("odd", {(1,): 2})
        event = events.get(PATIENCE_S)
    assert (event.raw, event.data) == (True, b"\x81\x91\x01\x02")


def test_a_waiting_thread_lets_others_run_and_ends_at_close(daemon):
    connection = daemon.connect()
    events, got = connection.subscribe("threads"), []
    thread = threading.Thread(target=lambda: got.extend(event.data for event in events))
    thread.start()
    connection.publish_many("threads", range(3))
    daemon.wait_until(lambda: len(got) == 3)
    events.close()
    thread.join(PATIENCE_S)
    assert got == [0, 1, 2]
    assert not thread.is_alive()


def test_asyncio_iterates_survives_a_timeout_and_ends_at_close(daemon):
    connection = daemon.connect()

    async def collect(events, got):
        async for event in events:
            got.append(event.data)

    async def main():
        events, got = connection.subscribe("loop"), []
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(anext(events), 0.001)
        task = asyncio.create_task(collect(events, got))
        await asyncio.to_thread(connection.publish_many, "loop", range(1000))
        while len(got) < 1000:
            await asyncio.sleep(0.001)
        events.close()
        await task
        return got

    assert asyncio.run(asyncio.wait_for(main(), PATIENCE_S)) == list(range(1000))


def test_an_events_address_is_enough_to_subscribe(daemon):
    with ringd.subscribe(address=daemon.ctl("status")["events"][0]["url"]) as events:
        daemon.connect().publish("anything", "x")
        assert events.get(PATIENCE_S).topic == "anything"


def test_a_forked_child_publishes_but_cannot_take_its_parents_events(daemon):
    connection = daemon.connect()
    with connection.subscribe("fork") as events:
        connection.publish("fork", "parent")
        if not (child := os.fork()):
            try:
                with pytest.raises(ringd.ForkedError):
                    events.get(0)
                connection.publish("fork", "child")
                os._exit(0)
            finally:
                os._exit(1)
        assert os.waitpid(child, 0) == (child, 0)
        assert [events.get(PATIENCE_S).data for _ in range(2)] == ["parent", "child"]


def test_a_subscription_goes_on_after_a_restart(daemon):
    connection = daemon.connect()
    with connection.subscribe("again") as events:
        connection.publish("again", 1)
        first = events.get(PATIENCE_S)
        daemon.stop()
        daemon.wait_until(lambda: not events.get(0) and not events.connected)
        daemon.start()
        daemon.wait_until(lambda: not events.get(0) and events.connected)
        connection.publish("again", 2)
        second = events.get(PATIENCE_S)
    assert (second.data, second.seq, second.restarted) == (2, 1, True)
    assert second.epoch != first.epoch
