"""A connection to the daemon that follows its process across fork()."""

import os

from ringd import _native
from ringd._errors import InvalidError


class Link:
    def __init__(
        self, address: bytes | None, timeout: float | None, require_lane: bool, require_gpu: bool
    ) -> None:
        # A forked child may have changed its working directory.
        if address and b"://" not in address:
            address = os.path.abspath(address)
        self._arguments = address, timeout, require_lane, require_gpu
        self._connection = _native.Connection(*self._arguments)
        self._pid = os.getpid()
        self.closed = False

    def connection(self) -> _native.Connection:
        if self.closed:
            raise InvalidError("the connection is closed")
        if self._pid != os.getpid():
            self._connection = _native.Connection(*self._arguments)
            self._pid = os.getpid()
        return self._connection
