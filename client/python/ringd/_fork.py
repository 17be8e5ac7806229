"""A connection to the daemon that connects again in a forked child."""

import os
from collections.abc import Callable

from ringd import _native, _waiting
from ringd._errors import InvalidError


class ForkSafeConnection:
    def __init__(self, connect: Callable[[], _native.Connection]) -> None:
        self._connect = connect
        self._connection = _waiting.current().run(connect)
        self._pid = os.getpid()
        self.closed = False

    def connection(self) -> _native.Connection:
        if self.closed:
            raise InvalidError("the connection is closed")
        if self._pid != os.getpid():
            self._connection = _waiting.current().run(self._connect)
            self._pid = os.getpid()
        return self._connection

    def describe(self, *kernel: str) -> str:
        """A kernel's description, or without one the list of them, as JSON."""
        return _waiting.current().run(self.connection().describe, *kernel)
