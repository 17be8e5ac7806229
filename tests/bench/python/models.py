"""Makes a model's random arrays, as its kernel loads them, and works out its cases in float64."""

import os
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise
from pathlib import Path

import numpy as np
from cases import Array, Cases

POOL = 127  # cases: more than are ever outstanding, and a prime, so out of step with any ring
KNOWN_ROWS = 32  # of each query's best, since a tie may bring in one from beyond the top
CHUNK_ROWS = 8192


def _best(ids: Array, scores: Array) -> tuple[Array, Array]:
    """Each query's highest scores, in no order."""
    keep = min(KNOWN_ROWS, scores.shape[1])
    places = np.argpartition(scores, -keep)[:, -keep:]
    return np.take_along_axis(ids, places, 1), np.take_along_axis(scores, places, 1)


def _search(folder: Path, params: dict[str, str], rng: np.random.Generator) -> Cases:
    rows, dim = int(params["capacity"]), int(params["dim"])
    queries = rng.standard_normal((POOL, dim), np.float32) * np.float32(dim**-0.5)
    exact_queries = queries.astype(np.float64)
    np.save(folder / "ids.npy", np.arange(rows, dtype=np.uint64))
    np.save(folder / "tags.npy", np.zeros(rows, np.uint64))
    matrix = np.lib.format.open_memmap(folder / "vectors.npy", "w+", np.float16, (rows, dim))

    def make_chunk(first: int, seed: int) -> tuple[Array, Array]:
        chunk = matrix[first : first + CHUNK_ROWS]
        values = np.random.default_rng(seed).standard_normal(chunk.shape, np.float32)
        values *= dim**-0.5
        chunk[:] = values
        scores = exact_queries @ np.asarray(chunk, np.float64).T
        return _best(np.broadcast_to(first + np.arange(len(chunk)), scores.shape), scores)

    firsts = range(0, rows, CHUNK_ROWS)
    with ThreadPoolExecutor(min(16, len(os.sched_getaffinity(0)))) as threads:
        found = list(threads.map(make_chunk, firsts, rng.integers(2**63, size=len(firsts))))
    ids, scores = _best(*(np.hstack(parts) for parts in zip(*found, strict=True)))
    order = np.argsort(-scores)
    return Cases(queries, np.hstack([np.take_along_axis(a, order, 1) for a in (ids, scores)]))


def _weights(path: Path, shape: tuple[int, ...], bound: float, rng: np.random.Generator) -> Array:
    """Saves random weights in float32, and gives the same values in float64."""
    values = rng.uniform(-bound, bound, shape).astype(np.float32)
    np.save(path, values)
    return values.astype(np.float64)


def _mlp(folder: Path, params: dict[str, str], rng: np.random.Generator) -> Cases:
    widths = [int(width) for width in params["layers"].split(",")]
    inputs = rng.standard_normal((POOL, widths[0]), np.float32)
    values: Array = inputs
    for i, (fan_in, units) in enumerate(pairwise(widths)):
        weight = _weights(folder / f"weight{i}.npy", (units, fan_in), (6 / fan_in) ** 0.5, rng)
        bias = _weights(folder / f"bias{i}.npy", (units,), 0.1, rng)
        values = (np.maximum(values, 0) if i else values) @ weight.T + bias
    return Cases(inputs, values)


def _sigmoid(x: Array) -> Array:
    return np.asarray(1 / (1 + np.exp(-x)))


def _lstm(folder: Path, params: dict[str, str], rng: np.random.Generator) -> Cases:
    """The cases are one session's steps, from its start."""
    hidden = int(params["hidden"])
    inputs = rng.standard_normal((POOL, int(params["input"])), np.float32)
    sequence: Array = inputs
    for layer in range(int(params["layers"])):
        shapes = {
            "weight_ih": (4 * hidden, sequence.shape[1]),
            "weight_hh": (4 * hidden, hidden),
            "bias_ih": (4 * hidden,),
            "bias_hh": (4 * hidden,),
        }
        weight_ih, weight_hh, bias_ih, bias_hh = (
            _weights(folder / f"{name}_l{layer}.npy", shape, 2 * hidden**-0.5, rng)
            for name, shape in shapes.items()
        )
        h: Array = np.zeros(hidden)
        c: Array = np.zeros(hidden)
        outputs = []
        for x in sequence:
            i, f, g, o = np.split(weight_ih @ x + bias_ih + weight_hh @ h + bias_hh, 4)
            c = _sigmoid(f) * c + _sigmoid(i) * np.tanh(g)
            h = _sigmoid(o) * np.tanh(c)
            outputs.append(h)
        sequence = np.array(outputs)
    return Cases(inputs, sequence)


def _scale(folder: Path, params: dict[str, str], rng: np.random.Generator) -> Cases:
    inputs = rng.standard_normal((POOL, int(params["width"])), np.float32)
    return Cases(inputs, inputs * _weights(folder / "factors.npy", inputs.shape[1:], 1, rng))


def _onnx(folder: Path, params: dict[str, str], rng: np.random.Generator) -> Cases:
    if "trees" in params:
        import trees

        return trees.make(folder, params, rng)
    import exported  # which needs PyTorch

    return exported.make(folder, params, rng)


def make(folder: Path, kernel: str, params: dict[str, str]) -> None:
    """The arrays follow from the run's seed and the model's name."""
    folder.mkdir()
    maker = {"search": _search, "mlp": _mlp, "lstm": _lstm, "scale": _scale, "onnx": _onnx}[kernel]
    rng = np.random.default_rng([int(params["seed"]), *folder.name.encode()])
    maker(folder, params, rng).save(folder)
