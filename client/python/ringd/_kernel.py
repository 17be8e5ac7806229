"""Kernels, their messages, and requests in flight."""

from collections.abc import Mapping

from ringd import _native, _waiting
from ringd._asyncio import call_async
from ringd._errors import UnknownTypeError
from ringd._kernel_client import NEVER_RAN, KernelClient
from ringd._reply import Reply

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


class Message:
    """One of a kernel's message types.

    Each way of sending it takes the request's fields as keywords, with the options `key` (which
    actor) and `timeout` (seconds). A field named like an option hides it; to give both, pass the
    fields as one mapping, after which the keywords are only options.
    """

    __module__ = "ringd"
    __slots__ = ("_client", "_name")

    def __init__(self, client: KernelClient, name: str) -> None:
        self._client = client
        self._name = name

    def __call__(self, fields: _Fields = None, /, **keywords: object) -> Reply:
        """Sends a request and waits for its reply."""
        queue, call = self._client.send(self._name, fields, keywords)
        _waiting.current().wait(queue, call, call.time_left())
        try:
            return call.reply()
        except NEVER_RAN:
            pass
        queue, call = self._client.send(self._name, fields, keywords, call)
        _waiting.current().wait(queue, call, call.time_left())
        return call.reply()

    def submit(self, fields: _Fields = None, /, **keywords: object) -> Future:
        """Sends a request, waiting only if the queue is full."""
        return Future(*self._client.send(self._name, fields, keywords))

    async def call_async(self, fields: _Fields = None, /, **keywords: object) -> Reply:
        """Sends a request and waits for its reply, without blocking the event loop."""
        return await call_async(self._client, self._name, fields, keywords)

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
