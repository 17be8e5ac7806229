"""What the search grid compares with: PyTorch on a GPU, and FAISS's flat index on the CPU.

Each takes queries in a host array, and gives ids and scores in host arrays. PyTorch replays one
CUDA graph, in the fastest of several ways. Its rows are padded to a width that suits it, and
normalised or measured beforehand. Its scores have the rows' type, so in f16 it is not exact.
"""

import importlib
from collections.abc import Callable
from functools import partial
from math import log
from statistics import median
from time import perf_counter
from typing import Any

import numpy as np
from cases import Array, WrongReplyError
from search_rows import Shape, Tensor

GROUP_ROWS = (10, 25, 50, 125, 250, 1000)  # each divides every index's rows


def _median_us(call: Callable[[], Any], seconds: float) -> float:
    samples: list[float] = []
    end = perf_counter() + seconds
    while len(samples) < 3 or perf_counter() < end:
        began = perf_counter()
        call()
        samples.append(perf_counter() - began)
    return median(samples) * 1e6


def _check_overlap(ids: Array, exact_ids: Array) -> None:
    """Rounding changes a few of a peer's rows, but a mistake here would change most."""
    found = sum(np.isin(a, b).sum() for a, b in zip(ids, exact_ids, strict=False))
    if found < 0.7 * min(ids.size, exact_ids.size) - 1:
        raise WrongReplyError("the peer found other rows")


class PyTorch:
    def __init__(self, shape: Shape, rows: Tensor) -> None:
        self.torch: Any = importlib.import_module("torch")
        self.shape = shape
        functions = self.torch.nn.functional
        self.padding = (0, -shape.dim % 8)
        self.matrix = functions.pad(rows, self.padding) if shape.dim % 8 else rows
        if shape.metric == "cosine":
            self.matrix = functions.normalize(self.matrix)
        self.biases = -(self.matrix.norm(dim=1) ** 2) if shape.metric == "l2" else None

    def _product(self, queries: Tensor, by_mv: bool) -> Tensor:
        torch, matrix = self.torch, self.matrix
        if self.shape.metric == "cosine":
            queries = torch.nn.functional.normalize(queries)
        if self.biases is None:
            return torch.mv(matrix, queries[0])[None] if by_mv else queries @ matrix.T
        if by_mv:
            return torch.addmv(self.biases, matrix, queries[0], alpha=2)[None]
        return torch.addmm(self.biases, queries, matrix.T, alpha=2)

    def _search(self, k: int, by_mv: bool, group: int, queries: Tensor) -> list[Tensor]:
        """The best rows all lie in the groups with the best maxima, and topk is slow on many."""

        def best(scores: Tensor, in_order: bool = True) -> Any:
            return scores.max(1, keepdim=True) if k == 1 else scores.topk(k, sorted=in_order)

        scores = self._product(queries, by_mv)
        if not group:
            scores, ids = best(scores)
            return [ids, scores]
        groups = scores.view(len(queries), -1, group)
        chosen = best(groups.amax(2), in_order=False).indices
        scores, places = best(groups.gather(1, chosen[..., None].expand(-1, -1, group)).flatten(1))
        return [
            self.torch.add(places % group, chosen.gather(1, places // group), alpha=group),
            scores,
        ]

    def _capture(self, search: Callable[[Tensor], list[Tensor]], queries: Array) -> Any:
        torch = self.torch
        stream = torch.cuda.current_stream()
        # NumPy rounds one query to f16 sooner than a launch does, but not many.
        sent_type = self.matrix.dtype if queries.size < 1024 else torch.float32
        size = len(queries), self.matrix.shape[1]
        pinned = torch.zeros(size, dtype=sent_type, device="cpu", pin_memory=True)
        received = pinned.cuda()
        outputs = [
            torch.empty_like(output, device="cpu", pin_memory=True)
            for output in search(received.to(self.matrix.dtype))
        ]
        graph = torch.cuda.CUDAGraph()
        graph.capture_begin()
        received.copy_(pinned, non_blocking=True)
        for host, output in zip(outputs, search(received.to(self.matrix.dtype)), strict=True):
            host.copy_(output, non_blocking=True)
        graph.capture_end()
        request = pinned.numpy()[:, : self.shape.dim]
        replies = [output.numpy() for output in outputs]
        results: list[Array] = [np.empty_like(reply) for reply in replies]

        def call(_alive: Tensor = received) -> Array:
            request[:] = queries
            graph.replay()
            stream.synchronize()
            results[0][:] = replies[0]
            results[1][:] = replies[1]
            return results[0]

        return call

    def time_us(self, queries: Array, exact_ids: Array, seconds: float) -> float:
        k, rows = exact_ids.shape[1], self.shape.capacity
        groups = sorted(GROUP_ROWS, key=lambda group: abs(log(group * group * k / rows)))[:2]
        best = float("inf")
        for group in [0, *(group for group in groups if 2 * group * k <= rows)]:
            for by_mv in (False, True)[: 1 + (len(queries) == 1 and self.biases is not None)]:
                call = self._capture(partial(self._search, k, by_mv, group), queries)
                _check_overlap(call(), exact_ids)
                best = min(best, _median_us(call, seconds / 10))
        self.torch.cuda.empty_cache()
        return best


class Faiss:
    def __init__(self, shape: Shape, rows: Array, threads: int) -> None:
        faiss: Any = importlib.import_module("faiss")
        faiss.omp_set_num_threads(threads)
        self.index = (faiss.IndexFlatL2 if shape.metric == "l2" else faiss.IndexFlatIP)(shape.dim)
        rows = rows.astype(np.float32)
        if shape.metric == "cosine":
            faiss.normalize_L2(rows)
        self.index.add(rows)

    def time_us(self, queries: Array, exact_ids: Array, seconds: float) -> float:
        call = partial(self.index.search, queries, exact_ids.shape[1])
        _check_overlap(call()[1], exact_ids)
        return _median_us(call, seconds)
