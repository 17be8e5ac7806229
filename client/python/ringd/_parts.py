"""More rows than one request holds, for a message with `split_adding`: a request for each part."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from ringd._errors import BadPayloadError
from ringd._kernel_client import KernelClient, Keywords
from ringd._reply import Reply
from ringd._rows import NUMBERS, as_array, fields_and_options

_ALIGNMENT = 16  # the most that a span may need


class Parts:
    """The requests that a call stands for, as `each`; all take the same `options`.

    Every list of numbers that is not empty has an item, or a `row_length` of them, for each row.
    """

    def __init__(self, client: KernelClient, message: str, fields: Any, keywords: Keywords) -> None:
        layout = client.types.messages[message]
        declared = {field["name"]: field for field in layout["request"]["fields"]}
        fields, self.options = fields_and_options(declared, fields, keywords)
        self._added = layout["split_adding"]
        self._sum = self._done = 0

        columns: dict[str, Any] = {}
        row_bytes, room = 0, layout["max_request_bytes"] - layout["request"]["size"]
        for name, field in declared.items():
            match = NUMBERS.fullmatch(field["type"])
            if match and match[3] == "[]" and fields.get(name) is not None:
                column = _as_rows(fields[name], field.get("row_length"))
                if len(column):
                    columns[name] = column
                    row_bytes += int(match[2] or 8) // 8 * field.get("row_length", 1)
                    room -= _ALIGNMENT
        counts = {name: len(column) for name, column in columns.items()}
        if len(set(counts.values())) != 1:
            raise BadPayloadError(
                f"{client.kernel}.{message}: the fields have different numbers of rows: {counts}"
            )
        self._rows, self._step = max(counts.values()), max(1, room // row_bytes)
        self.each = [
            {**fields, **{name: column[i : i + self._step] for name, column in columns.items()}}
            for i in range(0, self._rows, self._step)
        ]

    def add(self, reply: Reply) -> None:
        """Takes each part's reply in turn, and makes it the reply of all so far."""
        self._done += self._step
        self._sum = vars(reply)[self._added] = self._sum + vars(reply)[self._added]

    @contextmanager
    def noting_progress(self) -> Iterator[None]:
        try:
            yield
        except BaseException as error:
            end = min(self._done + self._step, self._rows)
            error.add_note(
                f"That was the part with rows {self._done} to {end - 1} of {self._rows}. "
                "Those before it are done, and those after it were not sent."
            )
            raise


def _as_rows(value: Any, row_length: int | None) -> Any:
    """Something to slice. A shape that is wrong stays so, for the packer to refuse."""
    if not row_length and isinstance(value, list | tuple | range):
        return value  # as an array, small and very large integers together would become floats
    array = as_array(value)
    flat = not row_length or (array.ndim == 1 and len(array) % row_length == 0)
    return array.reshape(-1, *[row_length] if row_length else []) if flat else np.atleast_1d(array)
