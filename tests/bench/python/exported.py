"""Exports one of networks.py's with PyTorch's own exporter, and makes its requests and answers."""

import warnings
from collections.abc import Iterator
from math import prod
from pathlib import Path
from typing import Any

import numpy as np
from cases import Cases
from networks import NETWORKS, Input, Network, Tensor, torch

POOL = 13  # cases; a prime
ALIGNMENT = 16  # of a tensor's data in a request


def network(params: dict[str, str]) -> Network:
    return NETWORKS[params["network"]]


def _layout(of: Network, params: dict[str, str]) -> Iterator[tuple[Input, Any, list[int], slice]]:
    """Each input with its type, its shape and its bytes in a request, as manifest.md has them."""
    end = sum(4 * (3 + len(given.shape)) for given in of.inputs)
    for given in of.inputs:
        dtype = torch.int64 if given.values else of.dtype
        shape = [axis if isinstance(axis, int) else int(params[axis]) for axis in given.shape]
        start = end + -end % ALIGNMENT
        end = start + prod(shape) * dtype.itemsize
        yield given, dtype, shape, slice(start, end)


def unpack(requests: Tensor, of: Network, params: dict[str, str]) -> list[Tensor]:
    """Views of the inputs in a matrix with a request in each row."""
    raw = requests.view(torch.uint8)
    return [
        raw[:, place].view(dtype).unflatten(1, shape)
        for _, dtype, shape, place in _layout(of, params)
    ]


def _requests(of: Network, params: dict[str, str], rng: np.random.Generator) -> Tensor:
    layout = list(_layout(of, params))
    heads = [[place.start, prod(shape), 1, *shape] for _, _, shape, place in layout]
    words = np.concatenate(heads)
    end = layout[-1][-1].stop
    requests = torch.zeros(POOL, (end + -end % ALIGNMENT) // 4, dtype=torch.int32)
    requests[:, : len(words)] = torch.from_numpy(words)
    for given, view in zip(of.inputs, unpack(requests, of, params), strict=True):
        shape = tuple(view.shape)
        values = rng.choice(given.values, shape) if given.values else rng.standard_normal(shape)
        view.copy_(torch.from_numpy(values))
    return requests.view(torch.float32)


def _export(path: Path, of: Network, example: list[Tensor]) -> None:
    axes = {
        given.name: {i: a for i, a in enumerate(("batch", *given.shape)) if isinstance(a, str)}
        for given in of.inputs
    }
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            of.model(),
            tuple(example),
            str(path),
            input_names=list(axes),
            output_names=["y"],
            dynamic_axes=axes,
            opset_version=17,
            dynamo=False,
        )


def make(folder: Path, params: dict[str, str], rng: np.random.Generator) -> Cases:
    """Models of one network share its file. The answers are worked out in float32, on the CPU."""
    of, path = network(params), folder.parent / f"{params['network']}.onnx"
    torch.set_grad_enabled(False)
    requests = _requests(of, params, rng)
    inputs = unpack(requests, of, params)
    if not path.exists():
        _export(path, of, [x[:2].contiguous() for x in inputs])
    (folder / "model.onnx").hardlink_to(path)
    answers = of.model().float()(*(x.float() if x.is_floating_point() else x for x in inputs))
    return Cases(requests.numpy(), answers.flatten(1).double().numpy(), of.dtype.itemsize)
