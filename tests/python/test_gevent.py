"""Under gevent, whatever waits lets other greenlets run. Each program has a process of its own."""

import os
import signal
import subprocess
import sys
import textwrap

import pytest
from conftest import PATIENCE_S

pytest.importorskip("gevent")

PATCH = "from gevent import monkey; monkey.patch_all()"
PRELUDES = {
    "patched": f"{PATCH}\nimport ringd",
    "patched_after_the_import": f"import ringd\n{PATCH}",
    "in_a_greenlet_unpatched": "import ringd",
}
PROGRAM = """
{prelude}
import os, signal, sys, gevent
DAEMON = int(sys.argv[1])

def times_out(function):
    "Whether another greenlet runs while `function` waits, and a gevent.Timeout ends the wait."
    other = gevent.spawn(lambda: None)
    with gevent.Timeout(0.02, False):
        function()
        return False
    return other.dead

def lanes():
    return open("/proc/self/maps").read().count("ringd-lane")

def main():
{body}

gevent.spawn(main).get() if {spawns} else main()
"""


@pytest.fixture
def run(daemon):
    daemon.load("echo")

    def run(body, prelude="patched"):
        body = textwrap.indent(textwrap.dedent(body), "    ")
        spawns = prelude == "in_a_greenlet_unpatched"
        program = PROGRAM.format(prelude=PRELUDES[prelude], body=body, spawns=spawns)
        command = sys.executable, "-c", program, str(daemon.process.pid)
        try:
            done = subprocess.run(
                command, env=daemon.environment, capture_output=True, text=True, timeout=PATIENCE_S
            )
        finally:
            os.kill(daemon.process.pid, signal.SIGCONT)
        assert (done.returncode, done.stderr) == (0, "")

    return run


@pytest.mark.parametrize("prelude", PRELUDES)
def test_a_call_that_waits_yields_to_other_greenlets(daemon, run, prelude):
    daemon.ctl("pause", "echo")
    run(
        """
        echo = ringd.connect().kernel("echo").echo
        future = echo.submit(data=b"")
        assert times_out(lambda: echo(data=b""))
        assert times_out(future.result)
        """,
        prelude,
    )


def test_a_wait_for_room_yields_and_keeps_its_own_time_limit(daemon, run):
    daemon.ctl("pause", "echo")
    run("""
        connection = ringd.connect()
        echo = connection.kernel("echo").echo
        for _ in range(connection.describe("echo")["queue_capacity"]):
            echo.submit(data=b"")
        assert times_out(lambda: echo.submit(data=b""))
        try:
            echo.submit(data=b"", timeout=0.01)
        except ringd.FullError:
            return
        assert False
        """)


def test_a_loop_of_prompt_calls_can_be_timed_out(run):
    run("""
        echo = ringd.connect().kernel("echo").echo
        echo(data=b"")
        assert times_out(lambda: any(echo(data=b"").data for _ in range(10**9)))
        """)


@pytest.mark.parametrize("prelude", PRELUDES)
def test_more_greenlets_than_a_queue_holds_share_one_lane_and_get_their_own_replies(run, prelude):
    run(
        """
        connection = ringd.connect()
        echo = connection.kernel("echo").echo
        echo(data=b"")
        sent = [b"%d" % i for i in range(connection.describe("echo")["queue_capacity"] + 100)]
        callers = [gevent.spawn(lambda data: (echo(data=data).data, lanes()), d) for d in sent]
        assert [caller.get() for caller in callers] == [(data, 1) for data in sent]
        """,
        prelude,
    )


def test_greenlets_whose_first_calls_coincide_open_one_lane(run):
    run("""
        echo = ringd.connect().kernel("echo").echo
        gevent.joinall([gevent.spawn(echo, data=b"") for _ in range(50)], raise_error=True)
        assert lanes() == 1
        """)


def test_a_greenlet_gets_a_reply_that_another_thread_took(run):
    run("""
        echo = ringd.connect().kernel("echo").echo
        for _ in range(20):
            first, second = echo.submit(data=b"1"), echo.submit(data=b"2")
            other = gevent.get_hub().threadpool.spawn(second.result)
            assert (first.result().data, other.get().data) == (b"1", b"2")
        """)


@pytest.mark.parametrize("prelude", PRELUDES)
def test_a_wait_for_an_event_yields(run, prelude):
    run(
        """
        connection = ringd.connect()
        with connection.subscribe("news") as events:
            assert times_out(events.get)
            gevent.spawn_later(0.001, connection.publish, "news", "hello")
            assert events.get().data == "hello"
        """,
        prelude,
    )


def test_connecting_describing_opening_subscribing_and_publishing_yield(run):
    run("""
        connection = ringd.connect(timeout=None)
        echo = connection.kernel("echo").echo
        os.kill(DAEMON, signal.SIGSTOP)
        try:
            assert times_out(lambda: ringd.connect(timeout=None))
            assert times_out(connection.kernels)
            assert times_out(lambda: echo(data=b""))
            assert times_out(connection.subscribe)
            assert times_out(lambda: ringd.subscribe(timeout=None))
            assert times_out(lambda: connection.publish("news", 1))
        finally:
            os.kill(DAEMON, signal.SIGCONT)
        """)


def test_an_error_from_the_thread_pool_is_raised_and_not_printed(run):
    run("""
        try:
            ringd.connect().kernel("absent")
        except ringd.UnknownKernelError:
            return
        assert False
        """)
