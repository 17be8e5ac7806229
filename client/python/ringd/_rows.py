"""A matrix where a read takes one row: a request for each row, and their replies as one."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ringd._errors import BadPayloadError
from ringd._kernel_client import KernelClient, Keywords
from ringd._reply import Reply

NUMBERS = re.compile(r"(?:bool|([fiu])(\d+))((?:\[\d*\])*)")


class Rows:
    """The requests that a call stands for, as `each`; all take the same `options`."""

    def __init__(self, client: KernelClient, message: str, fields: Any, keywords: Keywords) -> None:
        self._layout = client.types.messages[message]
        declared = {field["name"]: field for field in self._layout["request"]["fields"]}
        fields, self.options = fields_and_options(declared, fields, keywords)

        columns = {
            name: column
            for name, value in fields.items()
            if name in declared and (column := _column(declared[name], value)) is not None
        }
        counts = {name: len(column) for name, column in columns.items()}
        if len(set(counts.values())) != 1:
            raise BadPayloadError(
                f"{client.kernel}.{message}: the fields have different numbers of rows: {counts}"
            )
        self.each = [
            {**fields, **dict(zip(columns, row, strict=True))}
            for row in zip(*columns.values(), strict=True)
        ]

    def join(self, replies: Sequence[Reply]) -> Reply:
        """The epoch and the writes are the last reply's."""
        joined = Reply()
        for field in self._layout["reply"]["fields"]:
            values = [vars(reply)[field["name"]] for reply in replies]
            vars(joined)[field["name"]] = _stack(field["type"], values)
        if replies:
            joined._epoch, joined._writes = replies[-1]._epoch, replies[-1]._writes
        return joined


def fields_and_options(
    declared: Mapping[str, Any], fields: Any, keywords: Keywords
) -> tuple[Mapping[str, Any], Keywords]:
    """A call's arguments, in whichever form they came."""
    if fields is None:
        names = {"key", "timeout"} - declared.keys()
        options = {name: keywords[name] for name in names & keywords.keys()}
        return {name: value for name, value in keywords.items() if name not in names}, options
    if isinstance(fields, Reply):
        return vars(fields), keywords
    if isinstance(fields, Mapping):
        return fields, keywords
    return dict(zip(declared, fields, strict=False)), keywords


def as_array(value: Any) -> Any:
    only_dlpack = hasattr(value, "__dlpack__") and not hasattr(value, "__array__")
    return np.from_dlpack(value) if only_dlpack else np.asarray(value)


def _column(field: Mapping[str, Any], value: Any) -> Any:
    """The value as an array, if it has one axis more than a number or a fixed row does."""
    match = NUMBERS.fullmatch(field["type"])
    if not match or "row_length" in field or not re.fullmatch(r"(\[\d+\])?", match[3]):
        return None
    if not match[3] and isinstance(value, list | tuple | range):
        return value  # as an array, small and very large integers together would become floats
    array = as_array(value)
    row = (int(match[3][1:-1]),) if match[3] else ()
    return array if array.ndim and array.shape[1:] == row else None


def _stack(type_name: str, values: list[Any]) -> Any:
    match = NUMBERS.fullmatch(type_name)
    if not match or ("[]" in match[3] and len({value.shape for value in values}) > 1):
        return values
    dtype = f"{match[1]}{int(match[2]) // 8}" if match[1] else "?"
    if values:
        return np.array(values, dtype)
    return np.empty([0, *(int(size or 0) for size in re.findall(r"\[(\d*)\]", match[3]))], dtype)
