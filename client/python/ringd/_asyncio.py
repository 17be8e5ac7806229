"""Calls from an event loop, on a queue of the loop's own whose descriptor it watches."""

import asyncio
import contextlib

from ringd import _native
from ringd._errors import FullError
from ringd._kernel_client import NEVER_RAN, OUTDATED, KernelClient, Keywords
from ringd._reply import Reply


class _Watch:
    """A queue, which the loop watches only while a task waits, so that it can close at any time."""

    def __init__(self, queue: _native.Queue) -> None:
        self.queue = queue
        self._waiters: dict[_native.Call | None, asyncio.Future[None]] = {}

    async def answered(self, call: _native.Call | None) -> None:
        """Waits for the reply to `call`, or with None for any."""
        loop = asyncio.get_running_loop()
        if not self._waiters:
            loop.add_reader(self.queue.fileno(), self._take_replies)
        waiter = self._waiters[call] = loop.create_future()
        try:
            await waiter
        finally:
            del self._waiters[call]
            if not self._waiters:
                loop.remove_reader(self.queue.fileno())

    def _take_replies(self) -> None:
        for call in (*iter(self.queue.take, None), None):
            waiter = self._waiters.get(call)
            if waiter and not waiter.done():
                waiter.set_result(None)


class _Caller:
    """One thread's queue to one kernel. It outlasts an event loop, for the next to use."""

    def __init__(self, watch: _Watch | None) -> None:
        self.loop = asyncio.get_running_loop()
        self.watch = watch
        self._sending = asyncio.Lock()  # first come, first served, which keeps requests in order

    async def send(
        self,
        client: KernelClient,
        message: str,
        fields: object,
        keywords: Keywords,
        earlier: _native.Call | None = None,
    ) -> tuple[_Watch, _native.Call]:
        if not self.watch or self.watch.queue.serves(client.types.schema):
            with contextlib.suppress(*OUTDATED):
                call = client.types.codec.pack(message, fields, keywords)
                return await self._send(client, call.in_place_of(earlier))
        types = await asyncio.to_thread(client.refresh_types)
        call = types.codec.pack(message, fields, keywords)
        return await self._send(client, call.in_place_of(earlier))

    async def _send(self, client: KernelClient, call: _native.Call) -> tuple[_Watch, _native.Call]:
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(call.time_left()), self._sending:
                if not (self.watch and self.watch.queue.serves(client.types.schema)):
                    self.watch = _Watch(await asyncio.to_thread(client.open, client.types))
                while not self.watch.queue.offer(call):
                    await self.watch.answered(None)
                return self.watch, call
        raise FullError(f"the queue to '{client.kernel}' had no room in time; it never ran")


def _caller_for(client: KernelClient) -> _Caller:
    caller = client.thread.caller
    if not isinstance(caller, _Caller):
        caller = _Caller(None)
    elif caller.loop is not asyncio.get_running_loop():
        reusable = caller.watch if caller.loop.is_closed() else None
        caller = _Caller(reusable and _Watch(reusable.queue))
    client.thread.caller = caller
    return caller


async def _reply(watch: _Watch, call: _native.Call) -> Reply:
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(call.time_left()):
            await watch.answered(call)
    return call.reply()


async def call_async(
    client: KernelClient, message: str, fields: object, keywords: Keywords
) -> Reply:
    caller = _caller_for(client)
    watch, call = await caller.send(client, message, fields, keywords)
    with contextlib.suppress(*NEVER_RAN):
        return await _reply(watch, call)
    return await _reply(*await caller.send(client, message, fields, keywords, call))
