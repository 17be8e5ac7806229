"""A loaded search kernel beside a model of it in float64, for the tests of search."""

import os
import re
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np
import pytest

import ringd

ANY_TAG = 2**64 - 1

# Of a score's natural size: the product of the two lengths, 1, or the distance itself.
TOLERANCE = 4e-6


class Shape(NamedTuple):
    """The parameters of a load. Each costs a compile, so the tests share a few."""

    dim: int
    element: str
    metric: str
    capacity: int

    def __str__(self):
        """Also the kernel's id."""
        return f"{self.metric}_{self.element}_{self.dim}"


SMALL = Shape(3, "f32", "ip", 40)
LONG = Shape(1, "f32", "l2", 300_000)
COSINE = Shape(100, "f16", "cosine", 40_000)
BENCHMARK = Shape(384, "f16", "ip", 100_000)
PIXELS = Shape(784, "f16", "l2", 20_000)
SHAPES = [SMALL, LONG, COSINE, BENCHMARK, PIXELS, Shape(4096, "f32", "cosine", 2_500)]
GPU_SHAPES = [
    Shape(3, "f16", "l2", 70_000),
    Shape(17, "f16", "ip", 40_000),
    Shape(67, "f16", "l2", 200_000),
    Shape(50, "f16", "l2", 40_000),
    Shape(384, "f32", "l2", 20_000),
    Shape(1001, "f32", "ip", 5_000),
    Shape(4096, "f16", "cosine", 2_500),
]


class Query(NamedTuple):
    vector: np.ndarray
    k: int = 10
    tag: int = ANY_TAG


class Index:
    """A loaded kernel, and the rows that it should hold."""

    def __init__(self, daemon, folder, shape, **files):
        self.daemon, self.folder, self.shape = daemon, folder, shape
        self.dtype = {"f16": np.float16, "f32": np.float32}[shape.element]
        self.rng = np.random.default_rng(shape.dim)
        paths = {name: self.save(name, array) for name, array in files.items()}
        self.kernel = daemon.load("search", str(shape), **shape._asdict(), **paths)
        self.expect(**files)

    def save(self, name, array):
        np.save(self.folder / name, array)
        return self.folder / f"{name}.npy"

    def expect(self, vectors=(), ids=None, tags=None):
        self.vectors = np.reshape(vectors, (-1, self.shape.dim)).astype(self.dtype).astype(float)
        self.ids = np.array(range(len(vectors)) if ids is None else ids, np.uint64)
        self.tags = np.array([0] * len(vectors) if tags is None else tags, np.uint64)

    def keep(self, wanted):
        self.expect(self.vectors[wanted], self.ids[wanted], self.tags[wanted])

    def random(self, count):
        return self.rng.standard_normal((count, self.shape.dim), np.float32)

    def put(self, vectors, ids=None):
        """Replaces all rows. Their tags are 0 to 4, and 9 on the last three."""
        if ids is None:
            ids = self.rng.permutation(len(vectors)).astype(np.uint64) * 2**40 + 7
        tags = self.rng.integers(5, size=len(vectors), dtype=np.uint64)
        tags[-3:] = 9
        arrays = {"vectors": vectors.astype(self.dtype), "ids": ids, "tags": tags}
        operands = [word for name in arrays for word in (name, self.save(name, arrays[name]))]
        self.daemon.ctl("state", "put", self.shape, *operands)
        self.expect(**arrays)

    def upsert(self, ids, tags=()):
        ids, tags = np.array(ids, np.uint64), np.array(tags, np.uint64)
        vectors = self.random(len(ids))
        reply = self.kernel.upsert(ids=ids, tags=tags, vectors=vectors.ravel())
        before = len(self.ids)
        if not len(tags):
            known = dict(zip(self.ids.tolist(), self.tags.tolist(), strict=True))
            tags = np.array([known.get(id, 0) for id in ids.tolist()], np.uint64)
        self.expect(
            np.concatenate([self.vectors, vectors]),
            np.concatenate([self.ids, ids]),
            np.concatenate([self.tags, tags]),
        )
        self.keep_the_last_of_each_id()
        assert (reply.added, reply.count) == (len(self.ids) - before, len(self.ids))

    def keep_the_last_of_each_id(self):
        self.keep(sorted(len(self.ids) - 1 - np.unique(self.ids[::-1], return_index=True)[1]))

    def remove(self, ids=(), tags=()):
        ids, tags = np.array(ids, np.uint64), np.array(tags, np.uint64)
        reply = self.kernel.remove(ids=ids, tags=tags)
        removed = np.isin(self.ids, ids) | np.isin(self.tags, tags)
        self.keep(~removed)
        assert (reply.removed, reply.count) == (removed.sum(), len(self.ids))

    def stored(self):
        """The kernel's arrays, in its order."""
        self.kernel.count()  # a message waits for the launch hook, and a get does not
        paths = {name: self.folder / f"stored-{name}.npy" for name in ("vectors", "ids", "tags")}
        self.daemon.ctl("state", "get", self.shape, *(w for pair in paths.items() for w in pair))
        return {name: np.load(path) for name, path in paths.items()}

    def check_rows(self):
        stored = self.stored()
        theirs, ours = np.argsort(stored["ids"]), np.argsort(self.ids)
        for name, array in stored.items():
            np.testing.assert_array_equal(array[theirs], getattr(self, name)[ours], name)
        for row in self.rng.permutation(len(self.ids))[:40]:
            reply = self.kernel.get(id=int(self.ids[row]))
            assert reply.tag == self.tags[row], f"id {self.ids[row]}"
            np.testing.assert_array_equal(reply.vector, self.vectors[row], f"id {self.ids[row]}")

    def mixed_queries(self, count, ks=(10, 1, 128, 33, 10, 300)):
        """Tag 9 has few rows, and tag 8 none."""
        tags = [ANY_TAG, ANY_TAG, 0, ANY_TAG, 3, 9, 8]
        return [
            Query(vector, ks[i % len(ks)], tags[i % len(tags)])
            for i, vector in enumerate(self.random(count))
        ]

    def ask_singly(self, queries):
        return [self.kernel.query(query._asdict()) for query in queries]

    def submit_together(self, queries):
        """They wait in the lane while the kernel is paused, and so make full batches."""
        self.kernel.count()
        self.daemon.ctl("pause", self.shape)
        try:
            return [self.kernel.query.submit(query._asdict()) for query in queries]
        finally:
            self.daemon.ctl("resume", self.shape)

    def ask_together(self, queries):
        return [future.result() for future in self.submit_together(queries)]

    def true_scores(self, queries):
        """For each query, each row's score and what rounding may do to it."""
        vectors = np.array([query.vector for query in queries], np.float32).astype(float)
        products = vectors @ self.vectors.T
        own, rows = (np.linalg.norm(array, axis=1) for array in (vectors, self.vectors))
        lengths = np.outer(own, rows)
        if self.shape.metric == "ip":
            return products, TOLERANCE * lengths
        if self.shape.metric == "cosine":
            return products / np.where(lengths, lengths, 1), np.full_like(products, TOLERANCE)
        squares = own[:, None] ** 2 + rows**2
        distances = squares - 2 * products
        return distances, TOLERANCE * distances + (1e-14 + 2e-16 * self.shape.dim) * squares

    def check(self, queries, replies, how):
        sign = 1 if self.shape.metric == "l2" else -1
        row_of = dict(zip(self.ids.tolist(), range(len(self.ids)), strict=True))
        faults = []
        for i, (scores, slack) in enumerate(zip(*self.true_scores(queries), strict=True)):
            query, reply = queries[i], replies[i]
            eligible = np.isfinite(scores) & ((self.tags == query.tag) | (query.tag == ANY_TAG))
            best = np.flatnonzero(eligible)
            best = best[np.argsort(sign * scores[best])[: query.k]]
            rows = np.array([row_of.get(id, -1) for id in reply.ids.tolist()], int)
            if not (
                len(set(rows)) == len(rows) == len(reply.scores) == len(best)
                and (rows >= 0).all()
                and eligible[rows].all()
                and (sign * np.diff(reply.scores) >= 0).all()
                and (abs(reply.scores - scores[rows]) <= slack[rows]).all()
                and (abs(scores[rows] - scores[best]) <= slack[rows] + slack[best]).all()
            ):
                faults.append(
                    f"query {i}, k {query.k}, tag {query.tag}: {len(rows)} of {len(best)} rows\n"
                    f"  missing rows {sorted(set(best.tolist()) - set(rows.tolist()))[:12]}\n"
                    f"  got rows {rows[:12]} (-1: no such id), scores {reply.scores[:12]}\n"
                    f"  whose true scores are {[scores[row] for row in rows[:12] if row >= 0]}\n"
                    f"  wanted rows {best[:12]}, scores {scores[best[:12]]}"
                )
        assert not faults, "\n".join(
            [
                f"{self.shape}, {len(self.ids)} rows, asked {how}: {len(faults)} of {len(queries)} "
                f"wrong: {', '.join(fault.split(',')[0] for fault in faults)}",
                *faults[:3],
            ]
        )

    def check_answers(self, queries, singly=4):
        """Asks the first few one by one, then all together. Gives the replies."""
        alone = self.ask_singly(queries[:singly])
        self.check(queries[:singly], alone, "singly")
        together = self.ask_together(queries)
        self.check(queries, together, "together")
        for i, (one, other) in enumerate(zip(alone, together, strict=False)):
            np.testing.assert_array_equal(one.ids, other.ids, f"query {i}, alone and batched")
            np.testing.assert_array_equal(one.scores, other.scores, f"query {i}, alone and batched")
        return together


def compile_all(daemon, shapes):
    """Fills the compile cache on all cores."""

    def load(shape):
        settings = [
            w for name, value in shape._asdict().items() for w in ("--set", f"{name}={value}")
        ]
        daemon.ctl("load", "search", "--id", shape, *settings)
        daemon.ctl("unload", shape, "--discard-state")

    with ThreadPoolExecutor(os.cpu_count()) as pool:
        list(pool.map(load, shapes))


def status_of(call, *arguments, **fields):
    with pytest.raises(ringd.HandlerError) as failure:
        call(*arguments, **fields)
    return failure.value.status


def refused(text, status):
    return pytest.raises(ringd.HandlerError, match=rf"{re.escape(text)}.* \(status {status}\)$")
