"""Kernels, their messages, and requests in flight."""

import asyncio
import time
from collections.abc import Mapping

from ringd import _native, _waiting
from ringd._asyncio import call_async
from ringd._errors import TooBigError, UnknownTypeError, _ManyRowsError
from ringd._kernel_client import NEVER_RAN, KernelClient, Keywords
from ringd._parts import Parts
from ringd._reply import Reply
from ringd._rows import Rows

_Fields = Mapping[str, object] | Reply | None


class Future:
    """A request that Message.submit() has sent. Any thread may wait for it."""

    __module__ = "ringd"
    __slots__ = ("_call", "_queue")

    def __init__(self, queue: _native.Queue, call: _native.Call) -> None:
        self._queue = queue
        self._call = call

    def done(self) -> bool:
        """Whether the reply has come. Never waits."""
        return _waiting.current().wait(self._queue, self._call, 0)

    def result(self, timeout: float | None = None) -> Reply:
        """Waits for the reply, or raises its error. After a TimeoutError it can be asked again."""
        _waiting.current().wait(self._queue, self._call, timeout)
        return self._call.reply()


class _RowsFuture(Future):
    """The requests for the rows of a matrix, all under the first one's deadline."""

    __slots__ = ("_rows", "sent")

    def __init__(self, client: KernelClient, name: str, rows: Rows) -> None:
        self._rows = rows
        self.sent: list[Future] = []
        for fields in rows.each:
            first = self.sent[0]._call if self.sent else None
            self.sent.append(Future(*client.send(name, fields, rows.options, first)))

    def done(self) -> bool:
        return all(future.done() for future in self.sent)

    def result(self, timeout: float | None = None) -> Reply:
        if timeout is None:
            return self._rows.join([future.result() for future in self.sent])
        end = time.monotonic() + timeout
        return self._rows.join([each.result(max(0, end - time.monotonic())) for each in self.sent])


class _PartsFuture(Future):
    """A request that went in parts, each of which had to be waited for."""

    __slots__ = ("_reply",)

    def __init__(self, reply: Reply) -> None:
        self._reply = reply

    def done(self) -> bool:
        return True

    def result(self, timeout: float | None = None) -> Reply:
        return self._reply


class Message:
    """One of a kernel's message types.

    Each way of sending it takes the request's fields as keywords, with the options `key` (which
    actor) and `timeout` (seconds). A field named like an option hides it; to give both, pass the
    fields as one mapping, after which the keywords are only options.

    Where a read takes one row of numbers, a matrix sends a request for each of its rows.
    Where the manifest allows, more rows than one request holds go in parts, one after another.
    """

    __module__ = "ringd"
    __slots__ = ("_client", "_name")

    def __init__(self, client: KernelClient, name: str) -> None:
        self._client = client
        self._name = name

    def __call__(self, fields: _Fields = None, /, **keywords: object) -> Reply:
        """Sends a request and waits for its reply."""
        try:
            queue, call = self._client.send(self._name, fields, keywords)
        except _ManyRowsError:
            pass
        except TooBigError:
            if not self._splits():
                raise
            return self._call_parts(fields, keywords)
        else:
            _waiting.current().wait(queue, call, call.time_left())
            try:
                return call.reply()
            except NEVER_RAN:
                pass
            return self._call_again(fields, keywords, call)
        return self._call_rows(Rows(self._client, self._name, fields, keywords))

    def _call_again(
        self, fields: _Fields, keywords: Keywords, earlier: _native.Call | None
    ) -> Reply:
        queue, call = self._client.send(self._name, fields, keywords, earlier)
        _waiting.current().wait(queue, call, call.time_left())
        return call.reply()

    def _call_rows(self, rows: Rows) -> Reply:
        replies = []
        sent = _RowsFuture(self._client, self._name, rows).sent
        for fields, future in zip(rows.each, sent, strict=True):
            try:
                replies.append(future.result(future._call.time_left()))
            except NEVER_RAN:
                replies.append(self._call_again(fields, rows.options, future._call))
        return rows.join(replies)

    def _splits(self) -> bool:
        return bool(self._client.types.messages[self._name].get("split_adding"))

    def _call_parts(self, fields: _Fields, keywords: Keywords) -> Reply:
        parts = Parts(self._client, self._name, fields, keywords)
        with parts.noting_progress():
            for each in parts.each:
                try:
                    reply = self._call_again(each, parts.options, None)
                except NEVER_RAN:
                    reply = self._call_again(each, parts.options, None)
                parts.add(reply)
        return reply

    def submit(self, fields: _Fields = None, /, **keywords: object) -> Future:
        """Sends a request, waiting only if the queue is full."""
        try:
            return Future(*self._client.send(self._name, fields, keywords))
        except _ManyRowsError:
            pass
        except TooBigError:
            if not self._splits():
                raise
            return _PartsFuture(self._call_parts(fields, keywords))
        rows = Rows(self._client, self._name, fields, keywords)
        return _RowsFuture(self._client, self._name, rows)

    async def call_async(self, fields: _Fields = None, /, **keywords: object) -> Reply:
        """Sends a request and waits for its reply, without blocking the event loop."""
        try:
            return await call_async(self._client, self._name, fields, keywords)
        except _ManyRowsError:
            pass
        except TooBigError:
            if not self._splits():
                raise
            return await self._call_parts_async(fields, keywords)
        rows = Rows(self._client, self._name, fields, keywords)
        calls = (call_async(self._client, self._name, each, rows.options) for each in rows.each)
        return rows.join(await asyncio.gather(*calls))

    async def _call_parts_async(self, fields: _Fields, keywords: Keywords) -> Reply:
        parts = Parts(self._client, self._name, fields, keywords)
        with parts.noting_progress():
            for each in parts.each:
                reply = await call_async(self._client, self._name, each, parts.options)
                parts.add(reply)
        return reply

    def __repr__(self) -> str:
        return f"<ringd.Message {self._client.kernel}.{self._name}>"


class Kernel:
    """A loaded kernel: `kernel.query` or `kernel["query"]` is its message of that name.

    It has no public attribute of its own, so none can hide a message.
    """

    __module__ = "ringd"

    def __init__(self, client: KernelClient) -> None:
        self.__client = client

    def __getitem__(self, name: str) -> Message:
        client = self.__client
        if name not in client.types.messages and name not in client.refresh_types().messages:
            offered = ", ".join(client.types.messages)
            raise UnknownTypeError(
                f"kernel '{client.kernel}' has no message {name!r}, only {offered}"
            )
        return Message(client, name)

    def __getattr__(self, name: str) -> Message:
        # Tools probe for such names, which is no reason to ask the daemon.
        if name.startswith("_"):
            raise AttributeError(name)
        try:
            message = self.__dict__[name] = self[name]
        except UnknownTypeError as error:
            raise AttributeError(error) from None
        return message

    def __dir__(self) -> list[str]:
        return list(self.__client.types.messages)

    def __repr__(self) -> str:
        return f"<ringd.Kernel {self.__client.kernel}: {', '.join(self.__client.types.messages)}>"
