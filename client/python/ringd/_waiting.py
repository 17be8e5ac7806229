"""Every way in which the package waits: by blocking the thread, or under gevent by yielding."""

import contextlib
import functools
import select
import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeVar

from ringd import _native

__all__ = ["ThreadLocal"]

_T = TypeVar("_T")

# gevent patches threading.local to be one for each greenlet, but a thread's greenlets share queues.
if TYPE_CHECKING or not sys.modules.get("gevent.monkey"):
    from threading import local as ThreadLocal
else:
    ThreadLocal = sys.modules["gevent.monkey"].get_original("threading", "local")


class Blocking:
    """Waits that block the thread, without the GIL. _gevent.py overrides each."""

    if TYPE_CHECKING:

        def send(self, queue: _native.Queue, call: _native.Call) -> None:
            """Sends a call, waiting for room within its time limit."""

        def wait(self, queue: _native.Queue, call: _native.Call, timeout: float | None) -> bool:
            """Waits for a call's reply, and says whether it came."""
            return queue.wait(call, timeout)
    else:
        # Every call comes this way, so these have no Python frame of their own.
        send = staticmethod(_native.Queue.send)
        wait = staticmethod(_native.Queue.wait)

    def until_readable(self, fd: int, timeout: float) -> None:
        watch = select.poll()
        watch.register(fd, select.POLLIN)
        watch.poll(timeout * 1000)

    def run(self, function: Callable[..., _T], *arguments: object) -> _T:
        """Calls something that waits for the daemon and has no descriptor to wait on."""
        return function(*arguments)

    def let_others_run(self) -> None:
        """For a loop that may never have to wait."""

    def lock_for(self, owner: object) -> contextlib.AbstractContextManager[Any]:
        """Keeps the rest of this thread out while state that is the thread's own is changed."""
        return contextlib.nullcontext()


_BLOCKING = Blocking()
_MODULES = sys.modules


@functools.cache
def _gevent_chooser() -> Callable[[], Blocking | None]:
    from ringd._gevent import yielding_if_wanted

    return yielding_if_wanted


def current() -> Blocking:
    """How the code that is running should wait. It never imports gevent before the program has."""
    return (_MODULES.get("gevent") and _gevent_chooser()()) or _BLOCKING
