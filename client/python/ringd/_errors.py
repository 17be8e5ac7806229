"""An exception for each status of <ringd/status.h>, which a test holds this list to."""

import builtins as _builtins


class Error(Exception):
    """Any failure that ringd reports. `status` is its number."""

    status: int


class HandlerError(Error):
    """The handler ran, and returned the positive `status`."""


class BadFrameError(Error):
    """The frame is malformed."""

    status = -1


class UnknownKernelError(Error):
    """No kernel of that id is loaded."""

    status = -2


class UnknownTypeError(Error):
    """The kernel has no such message type."""

    status = -3


class BadPayloadError(Error, ValueError):
    """The payload does not fit its message type."""

    status = -4


class TooBigError(Error, ValueError):
    """The request or its reply is over the kernel's size limit."""

    status = -5


class SchemaError(Error):
    """The kernel's message types are not the ones expected."""

    status = -6


class FullError(Error):
    """The queue has no room."""

    status = -7


class BusyError(Error):
    """The connection has too many requests in flight."""

    status = -8


class ExpiredError(Error):
    """The request's time ran out before it started; it never ran."""

    status = -9


class TimeoutError(Error, _builtins.TimeoutError):
    """No reply came in time; the outcome is unknown."""

    status = -10


class InterruptedError(Error):
    """The engine died or a sync failed; the outcome is unknown."""

    status = -11


class FaultError(Error):
    """The handler crashed or hung on this request."""

    status = -12


class CancelledError(Error):
    """An earlier request of the stream failed; it never ran."""

    status = -13


class UnavailableError(Error):
    """The daemon is not serving; the request never ran."""

    status = -14


class DisconnectedError(Error):
    """The connection was lost; the outcome is unknown."""

    status = -15


class DeniedError(Error):
    """The caller may not do that."""

    status = -16


class LimitError(Error):
    """One of the daemon's limits is reached."""

    status = -17


class InvalidError(Error, ValueError):
    """An argument is invalid."""

    status = -18


class UnsupportedError(Error):
    """What was required is not on offer."""

    status = -19


class AgainError(Error):
    """No reply is ready."""

    status = -20


class SystemError(Error):
    """The operating system or the GPU driver refused."""

    status = -21


class ForkedError(Error):
    """The handle belongs to the process that this one was forked from."""

    status = -22


class BadManifestError(Error):
    """The manifest, or a file that it names, is wrong."""

    status = -23


class CompileError(Error):
    """The handler does not compile."""

    status = -24


class NoRoomError(Error):
    """The kernel does not fit on the device."""

    status = -25


class HasStateError(Error):
    """That would discard the kernel's state."""

    status = -26


class TableFullError(Error):
    """The kernel has no room for another key's state."""

    status = -27


class BoundsError(Error):
    """The handler indexed past the end of a span or an array."""

    status = -28


class QuarantinedError(Error):
    """The caller or the kernel kept faulting; it never ran."""

    status = -29


class UndeliveredError(Error):
    """A kernel ran, but the next did not get its message."""

    status = -30


class HopsError(Error):
    """Kernels forwarded the request more than 16 times."""

    status = -31


class BadStatusError(Error):
    """The handler ran, and returned a status that denies it."""

    status = -32


class UnfilledError(Error):
    """The kernel has no weights or other required state; put them."""

    status = -33


class UndoneError(InterruptedError):
    """The engine died while it ran, and all that it did was undone."""

    status = -34


class DiskError(Error):
    """The daemon's disk is full or failing; the write did not happen."""

    status = -35


_KINDS = (*Error.__subclasses__(), UndoneError)
_BY_STATUS = {kind.status: kind for kind in _KINDS if kind is not HandlerError}

for _kind in (Error, *_KINDS):
    _kind.__module__ = "ringd"


def _error_for(status: int, text: bytes) -> Error:
    """What the extension raises. A status of a later release is a plain Error."""
    kind = HandlerError if status > 0 else _BY_STATUS.get(status, Error)
    error = kind(text.decode(errors="replace"))
    error.status = status
    return error


class _ManyRowsError(Exception):
    """Packing found a matrix where the message takes one row. It never leaves the package."""
