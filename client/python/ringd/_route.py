"""The way to one kernel: its types as last learnt, and a queue for each thread that calls it.

Queues reconnect by themselves, and nothing checks for a fork or new types in advance. A request
refused before it is sent is packed and sent once more, with the types that the daemon has then.

There are no locks here, which a fork could leave held. Threads that race only repeat some work.
"""

import json
import threading
from typing import NamedTuple

from ringd import _errors, _native
from ringd._link import Link

Keywords = dict[str, object]

# These outcomes say that a request never ran, and that it may fare better if sent once more.
NEVER_RAN = (_errors.SchemaError, _errors.UnavailableError)

# What packing or sending may raise only because the types or the queue are out of date.
OUTDATED = (
    _errors.SchemaError,
    _errors.BadPayloadError,
    _errors.ForkedError,
    _errors.InvalidError,
    _errors.TooBigError,
    _errors.UnknownTypeError,
)


class Types(NamedTuple):
    description: str
    schema: int
    messages: list[str]
    codec: _native.Codec

    @staticmethod
    def of(description: str) -> "Types":
        parsed = json.loads(description)
        messages = [message["name"] for message in parsed["messages"]]
        return Types(description, parsed["strict_schema"], messages, _native.Codec(description))


class _Lease:
    """A thread's queue, which passes to another thread when this one ends."""

    def __init__(self, queue: _native.Queue, spare: list[_native.Queue]) -> None:
        self.queue = queue
        self._spare = spare

    def __del__(self) -> None:
        self._spare.append(self.queue)


class _PerThread(threading.local):
    lease: _Lease | None = None
    caller: object = None  # for the thread's event loop; see _asyncio.py


class Route:
    def __init__(self, link: Link, kernel: str, priority: int | None, spin: float | None) -> None:
        self.kernel = kernel
        self.types = Types.of(link.connection().describe(kernel))
        self._link = link
        self._options = priority, spin
        self.drop_queues()

    def drop_queues(self) -> None:
        """Each closes once no request that someone waits for is left on it."""
        self._spare: list[_native.Queue] = []
        self.thread = _PerThread()

    def relearn(self) -> Types:
        description = self._link.connection().describe(self.kernel)
        if description != self.types.description:
            self.types = Types.of(description)
        return self.types

    def open(self, types: Types) -> _native.Queue:
        return self._link.connection().open(self.kernel, types.schema, *self._options)

    def send(
        self, message: str, fields: object, keywords: Keywords, earlier: _native.Call | None = None
    ) -> tuple[_native.Queue, _native.Call]:
        if lease := self.thread.lease:
            try:
                call = self.types.codec.pack(message, fields, keywords)
                lease.queue.send(call.in_place_of(earlier) if earlier else call)
            except OUTDATED:
                pass
            else:
                return lease.queue, call

        types = self.relearn()
        call = types.codec.pack(message, fields, keywords).in_place_of(earlier)
        queue = self._own_queue(types)
        queue.send(call)
        return queue, call

    def _own_queue(self, types: Types) -> _native.Queue:
        lease = self.thread.lease
        if lease is None:
            lease = self.thread.lease = _Lease(self._any_queue(types), self._spare)
        elif not lease.queue.serves(types.schema):
            # The spare ones are out of date too, though they will not know until they are used.
            self._spare.clear()
            lease.queue = self.open(types)
        return lease.queue

    def _any_queue(self, types: Types) -> _native.Queue:
        while True:
            try:
                queue = self._spare.pop()
            except IndexError:
                return self.open(types)
            if queue.serves(types.schema):
                return queue
