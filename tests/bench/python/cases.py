"""A model's pool of inputs with their answers, and the checks. ../cases.c has the same in C."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]

TOP_K = 10
RELATIVE_ERRORS = {4: 1e-4, 2: 1e-2}  # by the bytes of an element
SCORE_ERROR = 1e-3  # of the best score: twice what rounding it to f16 can do


class WrongReplyError(Exception):
    pass


@dataclass
class Cases:
    inputs: Array  # float32, a row for each case
    answers: Array  # float64; for an index, the best rows' ids and then their scores
    element_bytes: int = 4  # of a network's reply

    def save(self, folder: Path) -> None:
        header = np.array(
            [*self.inputs.shape, self.answers.shape[1], self.element_bytes], np.uint64
        )
        (folder / "cases").write_bytes(
            header.tobytes() + self.answers.tobytes() + self.inputs.tobytes()
        )

    @classmethod
    def load(cls, folder: Path) -> Self:
        with (folder / "cases").open("rb") as file:
            count, width, outputs, element_bytes = map(int, np.fromfile(file, np.uint64, 4))
            answers = np.fromfile(file, np.float64, count * outputs).reshape(count, outputs)
            return cls(np.fromfile(file, np.float32).reshape(count, width), answers, element_bytes)

    def check_values(self, case: int, values: Array) -> None:
        answer = self.answers[case]
        error = np.linalg.norm(values - answer) / np.linalg.norm(answer)
        if not error <= RELATIVE_ERRORS[self.element_bytes]:
            raise WrongReplyError(f"case {case} has a relative error of {error:.2g}")

    def check_neighbours(self, case: int, ids: Array, scores: Array) -> None:
        best_ids, best_scores = self.answers[case].reshape(2, -1)
        slack = SCORE_ERROR * best_scores[0]
        places = np.nonzero(ids[:, None] == best_ids)[1]
        if not (
            len(set(places)) == len(ids) == TOP_K
            and (abs(scores - best_scores[places]) <= slack).all()
            and (abs(scores - best_scores[:TOP_K]) <= slack).all()
        ):
            raise WrongReplyError(
                f"case {case} has rows {ids.tolist()} with {scores.tolist()}, "
                f"not {best_ids[:TOP_K].astype(int).tolist()}"
            )
