"""Connecting to a daemon, and finding its kernels."""

import functools
import json
import os
from collections.abc import Iterable
from typing import Any, Self

from ringd import _native, _waiting
from ringd._admin import Admin
from ringd._fork import ForkSafeConnection
from ringd._kernel import Kernel
from ringd._kernel_client import KernelClient
from ringd._topics import Publishers, Subscription

_Path = str | os.PathLike[str] | None


class Connection:
    """A daemon, as connect() found it. Any thread may use it, and so may a forked child."""

    __module__ = "ringd"

    def __init__(self, daemon: ForkSafeConnection) -> None:
        self._daemon = daemon
        self._publishers = Publishers()
        self._clients: dict[tuple[str, int | None, float | None], KernelClient] = {}

    @property
    def engine(self) -> str:
        """What runs the kernels: "cuda" or "cpu"."""
        return self._daemon.connection().engine()

    @property
    def admin(self) -> Admin:
        """Loads kernels and moves their state. For root and the daemon's user, on its machine."""
        return Admin(self._daemon)

    def kernels(self) -> list[str]:
        """The ids of the loaded kernels."""
        listing = json.loads(self._daemon.describe())
        return [kernel["id"] for kernel in listing["kernels"]]

    def describe(self, kernel: str, /) -> dict[str, Any]:
        """A kernel's settings, messages, state and epochs."""
        description: dict[str, Any] = json.loads(self._daemon.describe(kernel))
        return description

    def kernel(
        self, kernel: str, /, *, priority: int | None = None, spin: float | None = None
    ) -> Kernel:
        """Learns a kernel's messages. Asking again learns them again, and shares the queues.

        `priority` runs from -128 to 127, higher first, and is by default the manifest's. A wait
        spins for `spin` seconds before it sleeps, by default for 200 microseconds.
        """
        key = kernel, priority, spin
        if client := self._clients.get(key):
            client.refresh_types()
        else:
            client = self._clients.setdefault(key, KernelClient(self._daemon, *key))
        return Kernel(client)

    def subscribe(self, *prefixes: str) -> Subscription:
        """Subscribes to the topics that start with any of `prefixes`, or with none to all.

        Every event published after this returns is on its way. It outlasts the connection.
        """
        arguments = self._daemon.connection(), prefixes or ("",), None
        return Subscription(_waiting.current().run(_native.Subscription, *arguments))

    def publish(self, topic: str, data: object, /) -> None:
        """Publishes bytes as they are, and anything else as MessagePack."""
        self.publish_many(topic, (data,))

    def publish_many(self, topic: str, events: Iterable[object], /) -> None:
        """The same for many events, in batches. If one cannot be encoded, none is sent."""
        arguments = self._daemon.connection(), topic, tuple(events)
        _waiting.current().run(self._publishers.publish, *arguments)

    def close(self) -> None:
        """Refuses further calls, its kernels' too. Those that someone waits for still finish."""
        self._daemon.closed = True
        self._publishers = Publishers()
        for client in list(self._clients.values()):
            client.drop_queues()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def _absolute(path: _Path) -> bytes | None:
    """A forked child connects again, perhaps from another working directory."""
    return None if path is None else os.path.abspath(os.fsencode(path))


def connect(
    address: _Path = None,
    *,
    timeout: float | None = 5.0,
    require_lane: bool = False,
    require_gpu: bool = False,
    tls_ca: _Path = None,
    tls_cert: _Path = None,
    tls_key: _Path = None,
    tls_server_name: str | None = None,
    nats_credentials: _Path = None,
) -> Connection:
    """Connects to the local daemon, to a runtime directory, or to a URL as `tcp://HOST:PORT`.

    `timeout` bounds connecting, reconnecting and describing, in seconds; calls have their own.
    With `require_lane` or `require_gpu`, a socket or the CPU engine is an UnsupportedError.
    `tls+tcp://` needs `tls_ca`, and takes the other `tls_` options; the files are PEM.
    """
    where = None if address is None else os.fsencode(address)
    if where and b"://" not in where:
        where = _absolute(address)
    tls = _absolute(tls_ca), _absolute(tls_cert), _absolute(tls_key), tls_server_name
    arguments = where, timeout, require_lane, require_gpu, *tls, _absolute(nats_credentials)
    return Connection(ForkSafeConnection(functools.partial(_native.Connection, *arguments)))
