"""What only the daemon's own user and root may do: loading kernels, and moving their state."""

import contextlib
import json
import os
import re
import warnings
from collections.abc import Iterator, Mapping
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ringd import _waiting
from ringd._errors import Error, _error_for
from ringd._fork import ForkSafeConnection

_Path = str | os.PathLike[str]


def _as_parameter(value: object) -> str:
    """As `ringctl load --set` takes it."""
    if isinstance(value, bool | np.bool_):
        return str(value).lower()
    if isinstance(value, list | tuple | np.ndarray):
        return ",".join(map(_as_parameter, value))
    return os.fsdecode(value) if isinstance(value, os.PathLike) else str(value)


def _path_of(file: BinaryIO) -> bytes:
    return b"/proc/self/fd/%d" % file.fileno()


@contextlib.contextmanager
def _memory_files(count: int) -> Iterator[list[BinaryIO]]:
    """Files with no name, whose paths are kept out of errors."""
    with contextlib.ExitStack() as stack:
        try:
            yield [stack.enter_context(open(os.memfd_create("ringd"), "w+b")) for _ in range(count)]
        except Error as error:
            error.args = (re.sub(r"/proc/self/fd/\d+: ", "", str(error)),)
            raise


class Admin:
    """From Connection.admin. Each call waits for the daemon, however long that takes."""

    __module__ = "ringd"

    def __init__(self, daemon: ForkSafeConnection) -> None:
        self._daemon = daemon

    def _ask(self, message: str, **request: object) -> dict[str, Any]:
        text = json.dumps({key: value for key, value in request.items() if value is not None})
        status, reply = _waiting.current().run(self._daemon.connection().admin, message, text)
        answer: dict[str, Any] = json.loads(reply.decode(errors="replace"))
        if status:
            raise _error_for(status, answer["message"].encode())
        return answer

    def load(
        self,
        manifest: _Path,
        /,
        *,
        id: str | None = None,
        params: Mapping[str, object] | None = None,
        keep_state: bool = False,
        take_files: bool = False,
        reset_state: bool = False,
    ) -> str:
        """Loads a manifest, a model or a built-in by name, as `ringctl load` does. Gives its id."""
        loaded = self._ask(
            "load",
            path=os.fsdecode(manifest),
            id=id,
            params={name: _as_parameter(value) for name, value in (params or {}).items()} or None,
            keep_state=keep_state,
            take_files=take_files,
            reset_state=reset_state,
        )
        if loaded.get("warnings"):
            warnings.warn(loaded["warnings"], stacklevel=2)
        return str(loaded["kernel"]["id"])

    def unload(self, kernel: str, /, *, discard_state: bool = False) -> None:
        """Unloads a kernel. One with state needs `discard_state`."""
        self._ask("unload", kernel=kernel, discard_state=discard_state)

    def snapshot(self, kernel: str, /) -> dict[str, Any]:
        """Takes a checkpoint. Gives its `epoch`, `writes` and `bytes`."""
        return self._ask("snapshot", kernel=kernel)

    def restore(
        self, kernel: str, snapshot: str | None = None, /, *, discard_state: bool = False
    ) -> dict[str, Any]:
        """Goes back to the checkpoint, or to the snapshot named. Gives `epoch` and `writes`."""
        return self._ask(
            "restore", kernel=kernel, discard_state=discard_state, **{"from": snapshot}
        )

    def put(self, kernel: str, /, **states: ArrayLike | os.PathLike[str]) -> None:
        """Replaces states, all between two messages. Each is an array, or a .npy file's path."""
        with _memory_files(len(states)) as files:
            paths = []
            for file, value in zip(files, states.values(), strict=True):
                if isinstance(value, str | os.PathLike):
                    paths.append(os.fsencode(value))
                else:
                    np.save(file, np.asarray(value, order="C"), allow_pickle=False)
                    file.flush()
                    paths.append(_path_of(file))
            self._transfer(True, kernel, tuple(states), paths)

    def get(self, kernel: str, /, *names: str) -> dict[str, NDArray[Any]]:
        """States by name, as they were at one moment between two messages."""
        with _memory_files(len(names)) as files:
            self._transfer(False, kernel, names, [_path_of(file) for file in files])
            arrays = [np.lib.format.read_array(file, max_header_size=1 << 16) for file in files]
        return dict(zip(names, arrays, strict=True))

    def _transfer(self, put: bool, kernel: str, names: tuple[str, ...], paths: list[bytes]) -> None:
        files = tuple(zip(names, paths, strict=True))
        _waiting.current().run(self._daemon.connection().transfer, put, kernel, files)
