"""Connecting to a daemon, and finding its kernels."""

import json
import os
from typing import Any, Self

from ringd._kernel import Kernel
from ringd._link import Link
from ringd._route import Route


class Connection:
    """A daemon, as connect() found it. Any thread may use it, and so may a forked child."""

    __module__ = "ringd"

    def __init__(self, link: Link) -> None:
        self._link = link
        self._routes: dict[tuple[str, int | None, float | None], Route] = {}

    @property
    def engine(self) -> str:
        """What runs the kernels: "cuda" or "cpu"."""
        return self._link.connection().engine()

    def kernels(self) -> list[str]:
        """The ids of the loaded kernels."""
        listing = json.loads(self._link.connection().describe())
        return [kernel["id"] for kernel in listing["kernels"]]

    def describe(self, kernel: str, /) -> dict[str, Any]:
        """A kernel's settings, messages and state."""
        description: dict[str, Any] = json.loads(self._link.connection().describe(kernel))
        return description

    def kernel(
        self, kernel: str, /, *, priority: int | None = None, spin: float | None = None
    ) -> Kernel:
        """Learns a kernel's messages. Asking again learns them again, and shares the queues.

        `priority` runs from -128 to 127, higher first, and is by default the manifest's. A wait
        spins for `spin` seconds before it sleeps, by default for 200 microseconds.
        """
        key = kernel, priority, spin
        if route := self._routes.get(key):
            route.relearn()
        else:
            route = self._routes.setdefault(key, Route(self._link, *key))
        return Kernel(route)

    def close(self) -> None:
        """Refuses further calls, its kernels' too. Those that someone waits for still finish."""
        self._link.closed = True
        for route in list(self._routes.values()):
            route.drop_queues()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def connect(
    address: str | os.PathLike[str] | None = None,
    *,
    timeout: float | None = 5.0,
    require_lane: bool = False,
    require_gpu: bool = False,
) -> Connection:
    """Connects to the local daemon, or to a runtime directory, `ipc://PATH` or `tcp://HOST:PORT`.

    `timeout` bounds connecting, describing and opening queues, in seconds; calls have their own.
    With `require_lane` or `require_gpu`, a socket or the CPU engine is an UnsupportedError.
    """
    encoded = None if address is None else os.fsencode(address)
    return Connection(Link(encoded, timeout, require_lane, require_gpu))
