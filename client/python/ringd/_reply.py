"""What a call returns."""

from types import SimpleNamespace
from typing import Any


class Reply(SimpleNamespace):
    """A reply, or a struct within one. Its fields are its attributes and its items.

    From a kernel with state it also has `epoch` and `writes`, which are otherwise 0. A field of
    either name hides it, and leaves `_epoch` or `_writes`.
    """

    __module__ = "ringd"
    __slots__ = ("_epoch", "_writes")

    def __getattr__(self, name: str) -> Any:
        if name in ("epoch", "writes"):
            return getattr(self, f"_{name}")
        if name in Reply.__slots__:
            return 0
        raise AttributeError(f"the reply has no field {name!r}", name=name, obj=self)

    def __getitem__(self, name: str) -> Any:
        return vars(self)[name]

    __iter__ = None  # else __getitem__ would make it look like a sequence

    def __reduce__(self) -> tuple[Any, ...]:
        return Reply, (), (vars(self), {name: getattr(self, name) for name in Reply.__slots__})
