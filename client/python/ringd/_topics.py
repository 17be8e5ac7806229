"""Subscribing to topics, and publishing to them."""

import asyncio
import math
import os
import time
from dataclasses import dataclass
from typing import Any, Self

from ringd import _native, _waiting
from ringd._errors import InvalidError

_SLICE_S = 0.1  # how soon a wait notices that another thread has closed the subscription
_EVENTS_PER_YIELD = 256  # or a busy topic would keep an event loop from its other tasks

_File = str | os.PathLike[str] | None


@dataclass(frozen=True, slots=True)
class Event:
    """One event. `data` is bytes if it is `raw`, and else its MessagePack decoded.

    `lost` events of its topic were missed just before it. If `restarted`, the topic's numbers have
    started again under a new `epoch`, and more may have been missed at the end of the old one.
    """

    __module__ = "ringd"

    topic: str
    data: Any
    seq: int
    epoch: int
    lost: int
    restarted: bool
    raw: bool


class Subscription:
    """The events of some topics, for `for` or `async for`. It outlasts restarts of the daemon."""

    __module__ = "ringd"

    def __init__(self, native: _native.Subscription) -> None:
        self._native: _native.Subscription | None = native
        self._reading = asyncio.Lock()  # an event loop watches a descriptor for one task only
        self._waiter: asyncio.Future[None] | None = None
        self._taken = 0

    def _open(self) -> _native.Subscription:
        if not (native := self._native):
            raise InvalidError("the subscription is closed")
        return native

    def _is_time_to_yield(self) -> bool:
        self._taken += 1
        return self._taken % _EVENTS_PER_YIELD == 0

    @property
    def connected(self) -> bool:
        """False while the daemon is away. It follows the daemon as you wait for events."""
        return bool(self._native and self._native.connected())

    def fileno(self) -> int:
        """When this is readable, get(0) until it gives None."""
        return self._open().fileno()

    def get(self, timeout: float | None = None) -> Event | None:
        """The next event; None if `timeout` seconds pass first, or it is closed meanwhile."""
        if timeout is not None and not timeout >= 0:
            raise InvalidError("timeout must be None or a number of seconds, from 0 up")
        deadline = math.inf if timeout is None else time.monotonic() + timeout
        if self._is_time_to_yield():
            _waiting.current().let_others_run()
        native = self._open()
        while not (fields := native.take()):
            left = deadline - time.monotonic()
            if left <= 0 or not self._native:
                return None
            _waiting.current().until_readable(native.fileno(), min(left, _SLICE_S))
        return Event(*fields)

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Event:
        if self._native and (event := self.get()):
            return event
        raise StopIteration

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Event:
        if self._is_time_to_yield():
            await asyncio.sleep(0)
        async with self._reading:
            while native := self._native:
                if fields := native.take():
                    return Event(*fields)
                await self._readable(native.fileno())
        raise StopAsyncIteration

    async def _readable(self, fd: int) -> None:
        loop = asyncio.get_running_loop()
        self._waiter = loop.create_future()
        loop.add_reader(fd, self._wake)
        try:
            if self._native:
                await self._waiter
        finally:
            self._waiter = None
            loop.remove_reader(fd)

    def _wake(self) -> None:
        if self._waiter and not self._waiter.done():
            self._waiter.set_result(None)

    def close(self) -> None:
        """Ends every iteration over it, in any thread or task."""
        self._native = None
        if (waiter := self._waiter) and not waiter.get_loop().is_closed():
            waiter.get_loop().call_soon_threadsafe(self._wake)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def subscribe(
    *prefixes: str,
    address: str | None = None,
    timeout: float | None = 5.0,
    tls_ca: _File = None,
    tls_cert: _File = None,
    tls_key: _File = None,
    tls_server_name: str | None = None,
    nats_credentials: _File = None,
) -> Subscription:
    """Subscribes to the topics that start with any of `prefixes`, or with none to all.

    They are the local daemon's, or those of the events listener or NATS server at `address`, which
    needs no right to call a daemon. Every event published after this returns is on its way.
    """
    run = _waiting.current().run
    connection = None
    if address is None:
        connection = run(
            _native.Connection, None, timeout, False, False, None, None, None, None, None
        )
    files = tls_ca, tls_cert, tls_key, nats_credentials
    ca, cert, key, credentials = (None if file is None else os.fspath(file) for file in files)
    options = timeout, ca, cert, key, tls_server_name, credentials
    return Subscription(run(_native.Subscription, connection, prefixes or ("",), address, *options))


class Publishers(_waiting.ThreadLocal):
    """One for each thread, made as it first publishes, and again after a fork."""

    _publisher: _native.Publisher | None = None
    _connection: _native.Connection | None = None

    def publish(
        self, connection: _native.Connection, topic: str, events: tuple[object, ...]
    ) -> None:
        if not self._publisher or self._connection is not connection:
            self._publisher = _native.Publisher(connection)
            self._connection = connection
        self._publisher.publish(topic, events)
