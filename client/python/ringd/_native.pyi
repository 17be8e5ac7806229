from typing import Any, Self, final

from ringd._reply import Reply

version: str

@final
class Connection:
    def __new__(
        cls,
        address: bytes | None,
        timeout: float | None,
        require_lane: bool,
        require_gpu: bool,
        tls_ca: bytes | None,
        tls_cert: bytes | None,
        tls_key: bytes | None,
        tls_server_name: str | None,
        nats_credentials: bytes | None,
        /,
    ) -> Self: ...
    def engine(self) -> str: ...
    def describe(self, kernel: str = ..., /) -> str:
        """A kernel's description, or without one the list of them, as JSON."""

    def admin(self, message: str, request: str, /) -> tuple[int, bytes]:
        """The status of a message on the admin socket, and its answer as JSON."""

    def transfer(self, put: bool, kernel: str, files: tuple[tuple[str, bytes], ...], /) -> None:
        """Puts or gets states, each given by its name and a path."""

    def open(self, kernel: str, schema: int, priority: int | None, spin: float | None, /) -> Queue:
        """A queue to the kernel, which must have that schema."""

@final
class Codec:
    def __new__(cls, description: str, /) -> Self: ...
    def pack(self, message: str, fields: object, keywords: dict[str, object], /) -> Call:
        """Copies a request. If `fields` is None, `keywords` holds the fields beside the options."""

@final
class Call:
    def reply(self) -> Reply:
        """Unpacks the reply, or raises its error; TimeoutError if there is none yet."""

    def in_place_of(self, earlier: Call | None, /) -> Self:
        """Takes over the time limit of a call that never ran."""

    def done(self) -> bool: ...
    def time_left(self) -> float | None: ...

@final
class Queue:
    def offer(self, call: Call, /) -> bool:
        """Sends a call if there is room. After an error, too, it was not sent."""

    def send(self, call: Call, /) -> None:
        """The same, but waits for room within the call's time limit."""

    def wait(self, call: Call, timeout: float | None, /) -> bool:
        """Waits for the reply, and says whether it came."""

    def take(self) -> Call | None:
        """The next call that has been answered. Never waits."""

    def fileno(self) -> int:
        """When this is readable, take() until there is nothing."""

    def serves(self, schema: int, /) -> bool:
        """Whether this process can still send requests of that schema on the queue."""

@final
class Subscription:
    def __new__(
        cls,
        connection: Connection | None,
        prefixes: tuple[str, ...],
        address: str | None,
        timeout: float | None = ...,
        tls_ca: str | None = ...,
        tls_cert: str | None = ...,
        tls_key: str | None = ...,
        tls_server_name: str | None = ...,
        nats_credentials: str | None = ...,
        /,
    ) -> Self: ...
    def take(self) -> tuple[str, Any, int, int, int, bool, bool] | None:
        """The fields of the next Event. Never waits."""

    def fileno(self) -> int:
        """When this is readable, take() until there is nothing."""

    def connected(self) -> bool: ...

@final
class Publisher:
    def __new__(cls, connection: Connection, /) -> Self: ...
    def publish(self, topic: str, events: tuple[object, ...], /) -> None:
        """Waits until the daemon has numbered them all. For one thread only."""
