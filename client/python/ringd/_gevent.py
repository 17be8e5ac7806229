"""Waiting under gevent, so that other greenlets run meanwhile.

The greenlets of a thread share its queues. While any of them waits on a queue, the hub watches the
queue's descriptor, takes the replies, and wakes the greenlet that each is for. What has no
descriptor, such as connecting or publishing, runs in the hub's pool of threads.
"""

import contextlib
import os
import weakref
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import gevent
import gevent.event
import gevent.hub
import gevent.lock
import gevent.monkey
import gevent.select

from ringd import _native
from ringd._errors import ForkedError
from ringd._waiting import Blocking

_T = TypeVar("_T")

_READ = 1  # the event of an io watcher
_SWEEP_S = 0.02  # how soon a greenlet learns of a reply that another thread has taken for it
_FOREVER_S = 1e9


class _Watch:
    """One hub's watch on one queue, which lasts while any greenlet waits on it."""

    def __init__(self, queue: _native.Queue) -> None:
        loop = gevent.get_hub().loop
        self.users = 0
        self.sending = gevent.lock.Semaphore()  # those that wait for room go in order
        self._queue = queue
        self._events: dict[_native.Call | None, gevent.event.Event] = {}
        self._io = loop.io(queue.fileno(), _READ)
        self._timer = loop.timer(_SWEEP_S, _SWEEP_S)
        self._io.start(self.take_replies)
        self._timer.start(self._sweep)

    def close(self) -> None:
        self._stop()
        self._io.close()
        self._timer.close()

    def wait(self, call: _native.Call | None, timeout: float | None) -> None:
        """Waits for the reply to `call`, or with None for any."""
        self._events.setdefault(call, gevent.event.Event()).wait(timeout)

    def take_replies(self) -> None:
        try:
            for call in (*iter(self._queue.take, None), None):
                self._wake(call)
        except ForkedError:
            # A fork copies greenlets that were waiting. Each gets this error from the queue.
            self._stop()
            for call in list(self._events):
                self._wake(call)

    def _stop(self) -> None:
        self._io.stop()
        self._timer.stop()

    def _sweep(self) -> None:
        self.take_replies()
        for call in [call for call in self._events if call and call.done()]:
            self._wake(call)

    def _wake(self, call: _native.Call | None) -> None:
        if event := self._events.pop(call, None):
            event.set()


class _Yielding(Blocking):
    def __init__(self) -> None:
        self._watches: dict[tuple[object, _native.Queue], _Watch] = {}
        self._locks: weakref.WeakValueDictionary[object, Any] = weakref.WeakValueDictionary()

    @contextlib.contextmanager
    def _watching(self, queue: _native.Queue) -> Iterator[_Watch]:
        key = gevent.get_hub(), queue
        if not (watch := self._watches.get(key)):
            watch = self._watches[key] = _Watch(queue)
        watch.users += 1
        try:
            yield watch
        finally:
            watch.users -= 1
            if not watch.users:
                self._watches.pop(key).close()

    def send(self, queue: _native.Queue, call: _native.Call) -> None:
        watch = self._watches.get((gevent.get_hub(), queue))
        if not (watch and watch.sending.locked()) and queue.offer(call):
            return
        with self._watching(queue) as watch:
            if watch.sending.acquire(timeout=call.time_left()):
                try:
                    while call.time_left() != 0:
                        if queue.offer(call):
                            return
                        watch.wait(None, call.time_left())
                finally:
                    watch.sending.release()
        queue.send(call)  # its time is up, so this does not wait

    def wait(self, queue: _native.Queue, call: _native.Call, timeout: float | None) -> bool:
        if call.done() or not (timeout is None or timeout > 0):
            # Polling takes other greenlets' replies too, so the watch has to do it.
            if watch := self._watches.get((gevent.get_hub(), queue)):
                watch.take_replies()
            return queue.wait(call, timeout)
        with self._watching(queue) as watch:
            watch.wait(call, None if timeout is None or timeout > _FOREVER_S else timeout)
        return call.done() or self.wait(queue, call, 0)

    def until_readable(self, fd: int, timeout: float) -> None:
        watch = gevent.select.poll()
        watch.register(fd, gevent.select.POLLIN)
        watch.poll(timeout * 1000)

    def run(self, function: Callable[..., _T], *arguments: object) -> _T:
        def attempt() -> _T | Exception:
            try:
                return function(*arguments)
            except Exception as error:  # which the pool would print, as well as raise
                return error

        outcome: _T | Exception = gevent.get_hub().threadpool.apply(attempt)
        if isinstance(outcome, Exception):
            raise outcome
        return outcome

    def let_others_run(self) -> None:
        gevent.sleep(0)

    def lock_for(self, owner: object) -> contextlib.AbstractContextManager[Any]:
        # A lock that was held at a fork is never released in the child.
        key = os.getpid(), gevent.get_hub(), owner
        lock: contextlib.AbstractContextManager[Any]
        lock = self._locks.setdefault(key, gevent.lock.RLock())
        return lock


_YIELDING = _Yielding()


def yielding_if_wanted() -> Blocking | None:
    """Waits yield in a greenlet of gevent's, and wherever patched sockets do. The hub cannot."""
    running = gevent.getcurrent()
    patched = gevent.monkey.is_module_patched("socket") and not isinstance(running, gevent.hub.Hub)
    return _YIELDING if patched or isinstance(running, gevent.Greenlet) else None
