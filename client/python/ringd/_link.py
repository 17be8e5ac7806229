"""A connection to the daemon that follows its process across fork()."""

import os
from collections.abc import Callable

from ringd import _native
from ringd._errors import InvalidError


class Link:
    def __init__(self, connect: Callable[[], _native.Connection]) -> None:
        self._connect = connect
        self._connection = connect()
        self._pid = os.getpid()
        self.closed = False

    def connection(self) -> _native.Connection:
        if self.closed:
            raise InvalidError("the connection is closed")
        if self._pid != os.getpid():
            self._connection = self._connect()
            self._pid = os.getpid()
        return self._connection
