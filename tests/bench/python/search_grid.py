"""Times `search` on a grid of shapes, against PyTorch on a GPU or FAISS on the CPU.

It starts a ringd of its own, and stops it before the peer runs. Every reply is checked in float64.
A missed target is reported; only a wrong reply or a failure makes the exit status 1.
"""

import argparse
import importlib
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path
from statistics import geometric_mean
from typing import Any

import numpy as np
from cases import Array
from search_peers import Faiss, PyTorch
from search_rows import ANY_TAG, Answers, Shape, check, chunks, make_rows

FILTERED = Shape(1_000_000, 384, "f16", "ip")
QUICK = [Shape(5_000, 64, "f16", "ip"), Shape(100_000, 384, "f16", "ip"), FILTERED]
OTHERS = [
    Shape(5_000, 384, "f16", "cosine"),
    Shape(5_000, 3072, "f32", "l2"),
    Shape(20_000, 101, "f16", "l2"),
    Shape(100_000, 128, "f32", "cosine"),
    Shape(100_000, 1536, "f16", "cosine"),
    Shape(300_000, 777, "f16", "l2"),
    Shape(1_000_000, 64, "f16", "l2"),
    Shape(1_000_000, 768, "f32", "ip"),
    Shape(1_000_000, 3072, "f16", "cosine"),
    Shape(10_000_000, 96, "f16", "ip"),
]
BATCH = 256
LONE_TARGET, RATE_TARGET, MEAN_RATE_TARGET, FILTER_TARGET = 0.5, 1, 2, 0.25


@dataclass
class Cell:
    shape: str
    k: int
    lone_us: float
    rate: float
    filtered_us: float | None = None
    peer_lone_us: float | None = None
    peer_rate: float | None = None


def choose_shapes(options: argparse.Namespace, rng: np.random.Generator) -> list[Shape]:
    if options.shapes:
        given = (text.split(",") for text in options.shapes)
        return [Shape(int(rows), int(dim), element, metric) for rows, dim, element, metric in given]
    most_values = 2e9 if options.backend == "cuda" else 1e8
    shapes = [
        s for s in QUICK + OTHERS * (not options.quick) if s.capacity * s.dim < 2 * most_values
    ]
    for _ in range(1 if options.quick else 3):
        dim = int(64 * 48 ** rng.random())
        rows = 5_000 * (min(1e7, most_values / dim) / 5_000) ** rng.random()
        element, metric = rng.choice(["f16", "f32"]), rng.choice(["ip", "cosine", "l2"])
        shapes.append(Shape(int(rows / 1000) * 1000, dim, str(element), str(metric)))
    return sorted(set(shapes))


class Daemon:
    def __init__(self, options: argparse.Namespace, folder: Path) -> None:
        self.options, self.folder = options, folder
        self.environment = {
            **os.environ,
            "RINGD_RUNTIME_DIR": str(folder),
            "RINGD_STATE_DIR": str(folder / "state"),
        }

    def run(self, program: str, *arguments: object) -> str:
        command = [self.options.tree / "bin" / program, *map(str, arguments)]
        return subprocess.check_output(command, env=self.environment, text=True)

    @contextmanager
    def running(self) -> Iterator[None]:
        config = self.folder / "ringd.yaml"
        config.write_text("kernels: []\nsnapshots: {interval_ms: 0}\n")
        command = [self.options.tree / "bin/ringd", "--backend", self.options.backend]
        with subprocess.Popen([*command, "--config", config], env=self.environment) as process:
            try:
                while not (self.folder / "public/attach.sock").exists() and process.poll() is None:
                    time.sleep(0.01)
                yield
            finally:
                process.terminate()

    def load(self, shape: Shape) -> None:
        settings = {**shape._asdict(), "seed": self.options.seed}
        words = [word for pair in settings.items() for word in ("--set", f"{pair[0]}={pair[1]}")]
        self.run("ringctl", "load", self.options.manifest, "--id", shape, *words)

    def ask(
        self, shape: Shape, queries: Array, k: int, callers: int, tag: int = ANY_TAG
    ) -> tuple[float, float, Answers]:
        """Gives the median in microseconds and the rate. Several callers each keep 128 waiting."""
        request = np.dtype([("vector", "f4", (shape.dim,)), ("k", "u4"), ("tag", "u8")], align=True)
        reply = np.dtype([("spans", "u4", (4,)), ("ids", "i8", (k,)), ("scores", "f4", (k,))])
        requests, path = np.zeros(len(queries), request), self.folder / "cases"
        requests["vector"], requests["k"], requests["tag"] = queries, k, tag
        path.write_bytes(requests.tobytes() + bytes(len(queries) * reply.itemsize))
        sizes = len(queries), request.itemsize, reply.itemsize
        pace = callers, 1 if callers == 1 else 512 // callers, self.options.milliseconds
        us, rate = self.run("ringd-bench-queries", shape, path, *sizes, *pace).split()
        replies = np.fromfile(path, reply, offset=requests.nbytes)
        return float(us), float(rate), Answers(replies["ids"].copy(), replies["scores"].copy(), tag)


def time_ringd(daemon: Daemon, shape: Shape, queries: Array) -> list[tuple[Cell, list[Answers]]]:
    """The first of a cell's answers are to all the queries."""
    cells = []
    for k in daemon.options.k:
        lone_us, _, lone = daemon.ask(shape, queries[:64], k, 1)
        _, rate, batched = daemon.ask(
            shape, queries, k, 4 if daemon.options.backend == "cuda" else 2
        )
        cell, answers = Cell(str(shape), k, lone_us, rate), [batched, lone]
        if shape == FILTERED and k <= 100:
            cell.filtered_us, _, filtered = daemon.ask(shape, queries[:64], k, 1, tag=7)
            answers.append(filtered)
        cells.append((cell, answers))
    return cells


def check_and_time_peer(
    options: argparse.Namespace,
    library: Any,
    shape: Shape,
    queries: Array,
    cells: list[tuple[Cell, list[Answers]]],
) -> None:
    element = library.float16 if shape.element == "f16" else library.float32
    rows = library.empty((shape.capacity, shape.dim), dtype=element)
    for first, end in chunks(shape, 2**22 if library is np else 2**27):
        rows[first:end] = make_rows(library, shape, options.seed, first, end)
    check(library, shape, rows, queries, [answers for _, given in cells for answers in given])
    if options.no_peer:
        return
    threads = min(4, len(os.sched_getaffinity(0)))  # as a grid has on the CPU engine
    peer = Faiss(shape, rows, threads) if library is np else PyTorch(shape, rows)
    for cell, (batched, *_) in cells:
        seconds = options.milliseconds / 1000
        cell.peer_lone_us = peer.time_us(queries[:1], batched.ids, seconds)
        cell.peer_rate = BATCH * 1e6 / peer.time_us(queries, batched.ids, seconds)


def judged(ratio: float, met: bool, on_gpu: bool) -> str:
    return f"{ratio:6.2f}{'*' if on_gpu and not met else ' '}"


def print_cell(cell: Cell, on_gpu: bool) -> None:
    lone, rate, filtered = f"{cell.lone_us:10.1f}", f"{cell.rate:11.0f}", ""
    if cell.peer_lone_us and cell.peer_rate:
        ratio = cell.lone_us / cell.peer_lone_us
        lone += f"{cell.peer_lone_us:10.1f}{judged(ratio, ratio <= LONE_TARGET, on_gpu)}"
        ratio = cell.rate / cell.peer_rate
        rate += f"{cell.peer_rate:10.0f}{judged(ratio, ratio >= RATE_TARGET, on_gpu)}"
    if cell.filtered_us:
        ratio = cell.filtered_us / cell.lone_us
        filtered = f"  0.1%: {cell.filtered_us:.1f}{judged(ratio, ratio <= FILTER_TARGET, on_gpu)}"
    print(f"{cell.shape:26}{cell.k:5}{lone}{rate}{filtered}", flush=True)


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("tree", type=Path, help="the build tree or bundle")
    add("--backend", choices=["cuda", "cpu"], default="cuda")
    add("--quick", action="store_true", help="four shapes, one of them drawn")
    add("--shapes", nargs="+", metavar="ROWS,DIM,ELEMENT,METRIC", help="rows in thousands only")
    add("--k", nargs="+", type=int, default=[1, 10, 100, 1000])
    add("--seed", type=int, default=time.time_ns() % 2**31, help="repeat the run that printed it")
    add("--milliseconds", type=int, default=200, help="for each figure")
    add("--no-peer", action="store_true")
    add("--json", type=Path, help="also write the cells there")
    add("--manifest", type=Path, default=Path(__file__).parent / "../kernels/search_filled.yaml")
    return parser.parse_args()


def main() -> None:
    options = parse_options()
    on_gpu, rng = options.backend == "cuda", np.random.default_rng(options.seed)
    shapes = choose_shapes(options, rng)
    queries = {s: rng.standard_normal((BATCH, s.dim), np.float32) / 20 for s in shapes}
    with tempfile.TemporaryDirectory(prefix="ringd-") as folder, ThreadPoolExecutor(17) as pool:
        importing = pool.submit(importlib.import_module, "torch" if on_gpu else "numpy")
        daemon = Daemon(options, Path(folder))
        with daemon.running():
            list(pool.map(daemon.load, shapes))
            library: Any = importing.result()
            results = {}
            for shape in shapes:
                results[shape] = time_ringd(daemon, shape, queries[shape])
                daemon.run("ringctl", "unload", shape, "--discard-state")
                print(f"timed {shape}", file=sys.stderr)

    if on_gpu:
        library.set_default_device("cuda")
        library.cuda.set_stream(library.cuda.Stream())
    print(f"Seed {options.seed}. A lone query's p50 in µs, then queries a second with 512 waiting;")
    print(
        f"each with that of {'PyTorch' if on_gpu else 'FAISS'}, and the ratio. * misses its target."
    )
    cells = []
    for shape in shapes:
        check_and_time_peer(options, library, shape, queries[shape], results[shape])
        for cell, _ in results[shape]:
            print_cell(cell, on_gpu)
            cells.append(cell)
        if options.json:
            options.json.write_text(json.dumps([asdict(cell) for cell in cells]))
    if not options.no_peer:
        lone = geometric_mean(c.lone_us / c.peer_lone_us for c in cells if c.peer_lone_us)
        rate = geometric_mean(c.rate / c.peer_rate for c in cells if c.peer_rate)
        print(f"Geometric means: {lone:.2f}, and{judged(rate, rate >= MEAN_RATE_TARGET, on_gpu)}")


if __name__ == "__main__":
    main()
