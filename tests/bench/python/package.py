"""Times calls through ringd's Python package."""

import os
from pathlib import Path

from cases import Cases, WrongReplyError
from timing import Subject, time_calls

import ringd

ECHO_BYTES = 64


def _echo(kernel: ringd.Kernel) -> Subject:
    payloads = [os.urandom(ECHO_BYTES) for _ in range(127)]

    def check(case: int, data: bytes) -> None:
        if data != payloads[case]:
            raise WrongReplyError(f"reply {case} is not its request")

    return Subject(payloads, lambda data: kernel.echo(data=data).data, check)


def _mlp(kernel: ringd.Kernel, cases: Cases) -> Subject:
    return Subject(list(cases.inputs), lambda x: kernel.predict(x=x).y, cases.check_values)


def measure(folder: Path) -> list[int]:
    """The folder is in the daemon's runtime directory, and has the name of echo or of an MLP."""
    with ringd.connect(str(folder.parent), require_lane=True) as connection:
        kernel = connection.kernel(folder.name)
        return time_calls(
            _echo(kernel) if folder.name == "echo" else _mlp(kernel, Cases.load(folder))
        )
