"""Times one call after another, as bench_time_calls() does in C."""

from collections.abc import Callable
from dataclasses import dataclass
from time import perf_counter_ns
from typing import Any

WARM_UP_MS = 100
RUN_MS = 700


@dataclass
class Subject:
    inputs: list[Any]  # taken in turn
    call: Callable[[Any], Any]
    check: Callable[[int, Any], None]  # of a case and its reply; not timed
    restart: Callable[[], None] = lambda: None  # before the first case; not timed


def time_calls(subject: Subject, warm_up_ms: int = WARM_UP_MS, run_ms: int = RUN_MS) -> list[int]:
    """Nanoseconds for each call. Every case is checked at least once."""
    samples = []
    call = subject.call
    start = perf_counter_ns() + warm_up_ms * 1_000_000
    end = start + run_ms * 1_000_000
    while True:
        subject.restart()
        for case, argument in enumerate(subject.inputs):
            began = perf_counter_ns()
            reply = call(argument)
            now = perf_counter_ns()
            subject.check(case, reply)
            if began >= start:
                samples.append(now - began)
        if samples and perf_counter_ns() >= end:
            return samples
