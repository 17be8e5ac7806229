"""The client of one kernel: its types as last described, and a queue for each calling thread.

Queues reconnect by themselves, and nothing checks for a fork or new types in advance. A request
refused before it is sent is packed and sent once more, with the types that the daemon has then.

Threads share no lock, since a fork could leave it held. Those that race only repeat some work.
"""

import json
from typing import Any, NamedTuple

from ringd import _errors, _native, _waiting
from ringd._fork import ForkSafeConnection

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
    messages: dict[str, Any]  # their descriptions, by name
    codec: _native.Codec

    @staticmethod
    def of(description: str) -> "Types":
        parsed = json.loads(description)
        messages = {message["name"]: message for message in parsed["messages"]}
        return Types(description, parsed["strict_schema"], messages, _native.Codec(description))


class _ThreadQueue:
    """A thread's queue, which passes to another thread when this one ends."""

    def __init__(self, queue: _native.Queue, spare: list[_native.Queue]) -> None:
        self.queue = queue
        self._spare = spare

    def __del__(self) -> None:
        self._spare.append(self.queue)


class _PerThread(_waiting.ThreadLocal):
    held: _ThreadQueue | None = None
    caller: object = None  # for the thread's event loop; see _asyncio.py


class KernelClient:
    def __init__(
        self, daemon: ForkSafeConnection, kernel: str, priority: int | None, spin: float | None
    ) -> None:
        self.kernel = kernel
        self.types = Types.of(daemon.describe(kernel))
        self._daemon = daemon
        self._options = priority, spin
        self.drop_queues()

    def drop_queues(self) -> None:
        """Each closes once no request that someone waits for is left on it."""
        self._spare: list[_native.Queue] = []
        self.thread = _PerThread()

    def refresh_types(self) -> Types:
        description = self._daemon.describe(self.kernel)
        if description != self.types.description:
            self.types = Types.of(description)
        return self.types

    def open(self, types: Types) -> _native.Queue:
        arguments = self.kernel, types.schema, *self._options
        return _waiting.current().run(self._daemon.connection().open, *arguments)

    def send(
        self, message: str, fields: object, keywords: Keywords, earlier: _native.Call | None = None
    ) -> tuple[_native.Queue, _native.Call]:
        if held := self.thread.held:
            try:
                call = self.types.codec.pack(message, fields, keywords)
                if earlier:
                    call.in_place_of(earlier)
                _waiting.current().send(held.queue, call)
            except OUTDATED:
                pass
            else:
                return held.queue, call

        types = self.refresh_types()
        call = types.codec.pack(message, fields, keywords).in_place_of(earlier)
        waiting = _waiting.current()
        with waiting.lock_for(self):
            queue = self._own_queue(types)
        waiting.send(queue, call)
        return queue, call

    def _own_queue(self, types: Types) -> _native.Queue:
        held = self.thread.held
        if held is None:
            held = self.thread.held = _ThreadQueue(self._any_queue(types), self._spare)
        elif not held.queue.serves(types.schema):
            # The spare ones are out of date too, though they will not know until they are used.
            self._spare.clear()
            held.queue = self.open(types)
        return held.queue

    def _any_queue(self, types: Types) -> _native.Queue:
        while True:
            try:
                queue = self._spare.pop()
            except IndexError:
                return self.open(types)
            if queue.serves(types.schema):
                return queue
