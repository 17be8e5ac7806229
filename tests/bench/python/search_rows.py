"""The search grid's rows, and the check of its replies in float64.

`Library` is NumPy or PyTorch, of which this uses only what they have in common.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from cases import Array, WrongReplyError

Library = Any
Tensor = Any

TOLERANCE = 4e-6  # as in docs/search.md
TAGS = 1000  # a row's tag is its number modulo this
ANY_TAG = 2**64 - 1


class Shape(NamedTuple):
    capacity: int
    dim: int
    element: str
    metric: str

    def __str__(self) -> str:
        return f"{self.metric}_{self.element}_{self.capacity}x{self.dim}"


@dataclass
class Answers:
    """To the first few queries, with a row for each."""

    ids: Array
    scores: Array
    tag: int


def make_rows(library: Library, shape: Shape, seed: int, first: int, end: int) -> Tensor:
    """As in kernels/search_filled.cu. A value is a sum of eight random bytes, so about normal."""
    bits = library.arange(first * shape.dim + seed, end * shape.dim + seed) * 0x1E3779B97F4A7C15
    bits = (bits ^ (bits >> 32)) * 0x3F58476D1CE4E5B9
    bits = (bits ^ (bits >> 29)) * 0x14D049BB133111EB
    sums = bits.view(library.uint8).reshape(end - first, shape.dim, 8).sum(2, dtype=library.int16)
    return library.asarray(sums - 1020, dtype=library.float32) / 4096


def chunks(shape: Shape, values: int) -> list[tuple[int, int]]:
    step = values // max(shape.dim, 256)
    return [(i, min(i + step, shape.capacity)) for i in range(0, shape.capacity, step)]


def _true_values(metric: str, queries: Tensor, rows: Tensor) -> tuple[Tensor, Tensor]:
    """Scores such that the greater is the better, and what rounding may do to each."""
    products = queries @ rows.T
    own, theirs = (queries * queries).sum(1)[:, None], (rows * rows).sum(1)
    if metric == "l2":
        distances = own + theirs - 2 * products
        return -distances, TOLERANCE * distances
    lengths = (own * theirs) ** 0.5
    if metric == "ip":
        return products, TOLERANCE * lengths
    return products / lengths, 0 * lengths + TOLERANCE


def check(
    library: Library, shape: Shape, rows: Tensor, queries: Array, given: list[Answers]
) -> None:
    """Each score must be its row's, and no row that is left out may beat the last."""
    sign = -1 if shape.metric == "l2" else 1
    exact_queries = library.asarray(queries, dtype=library.float64)
    for answers in given:
        distinct = np.diff(np.sort(answers.ids)).all() and answers.ids.max() < shape.capacity
        tagged = answers.tag == ANY_TAG or (answers.ids % TAGS == answers.tag).all()
        if not (distinct and tagged and (sign * np.diff(answers.scores) <= 0).all()):
            raise WrongReplyError(f"{shape}: rows are repeated, unwanted or out of order")

    replies = [(library.asarray(a.ids), library.asarray(sign * a.scores), a.tag) for a in given]
    wrong = 0
    for first, end in chunks(shape, 2**22 if library is np else 2**27):
        chunk = library.asarray(rows[first:end], dtype=library.float64)
        values, slack = _true_values(shape.metric, exact_queries, chunk)
        least = values - 2 * slack
        for ids, scores, tag in replies:
            inside = (ids >= first) & (ids < end)
            places = library.arange(len(ids))[:, None], (ids - first).clip(0, end - first - 1)
            better = least[: len(ids)] > scores[:, -1:]
            if tag != ANY_TAG:
                better &= library.arange(first, end) % TAGS == tag
            wrong += (inside & ~(abs(values[places] - scores) <= slack[places])).sum()
            wrong += better.sum() - (inside & better[places]).sum()
    if wrong:
        raise WrongReplyError(f"{shape}: {wrong} scores are wrong, or better rows are missing")
