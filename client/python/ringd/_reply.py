"""What a call returns."""

from types import SimpleNamespace


class Reply(SimpleNamespace):
    """A reply, or a struct within one. Its fields are its attributes; vars() gives them all."""

    __module__ = "ringd"
