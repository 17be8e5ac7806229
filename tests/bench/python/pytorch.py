"""The PyTorch baselines.

A call goes from a host array to a host array: it fills a pinned buffer, replays one CUDA graph that
holds the copies too, and waits. Each model is written in several ways, and the fastest is measured.
"""

import importlib
import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any

import exported
import numpy as np
from cases import TOP_K, Array, Cases
from timing import Subject, time_calls

# Imported by name, so that this file can be checked where PyTorch is not installed.
torch: Any = importlib.import_module("torch")
Tensor = Any

TRY_MS = 30
BATCH = 256
GROUP_ROWS = (250, 1000)  # each divides every index's rows


@dataclass
class Baseline:
    input_type: Any
    ways: dict[str, Callable[[Tensor], list[Tensor]]]  # from the input on the GPU to the outputs
    check: Callable[..., None]  # of a case, and then the outputs
    state: list[Tensor] = field(default_factory=list)  # zero at the first case
    compiles: bool = False  # each way is also tried through torch.compile


def _load(path: Path) -> Tensor:
    return torch.from_numpy(np.load(path)).cuda()


def _search(folder: Path, _: dict[str, str], cases: Cases, _rows: int) -> Baseline:
    """A row's id is its index, which saves looking it up."""
    matrix = _load(folder / "vectors.npy")

    def plain(product: Callable[[Tensor], Tensor], query: Tensor) -> list[Tensor]:
        scores, ids = product(query).topk(TOP_K)
        return [ids, scores]

    def grouped(product: Callable[[Tensor], Tensor], rows: Tensor, query: Tensor) -> list[Tensor]:
        """The best rows all lie in the groups with the best maxima, and topk is slow on many."""
        groups = product(query).view(rows.shape)
        chosen = groups.amax(1).topk(TOP_K, sorted=False).indices
        scores, places = groups.index_select(0, chosen).view(-1).topk(TOP_K)
        return [rows.index_select(0, chosen).take(places), scores]

    products: dict[str, Callable[[Tensor], Tensor]] = {
        "mv": lambda query: torch.mv(matrix, query),
        "mm": lambda query: torch.mm(query.view(1, -1), matrix.t()).view(-1),
    }
    numbers = torch.arange(len(matrix), device="cuda")
    ways: dict[str, Callable[[Tensor], list[Tensor]]] = {}
    for name, product in products.items():
        ways[f"{name}, topk"] = partial(plain, product)
        for size in GROUP_ROWS:
            ways[f"{name}, topk in groups of {size}"] = partial(
                grouped, product, numbers.view(-1, size)
            )
    return Baseline(torch.float16, ways, cases.check_neighbours)


def _mlp(folder: Path, params: dict[str, str], cases: Cases, rows: int) -> Baseline:
    *hidden, (last_weight, last_bias) = (
        (_load(folder / f"weight{i}.npy"), _load(folder / f"bias{i}.npy"))
        for i in range(params["layers"].count(","))
    )

    def linear(x: Tensor) -> list[Tensor]:
        x = x.view(rows, -1)
        for weight, bias in hidden:
            x = torch.nn.functional.linear(x, weight, bias).relu_()
        return [torch.nn.functional.linear(x, last_weight, last_bias).view(-1)]

    def addmv(x: Tensor) -> list[Tensor]:
        for weight, bias in hidden:
            x = torch.addmv(bias, weight, x).relu_()
        return [torch.addmv(last_bias, last_weight, x)]

    def fused(x: Tensor) -> list[Tensor]:
        x = x.view(rows, -1)
        for weight, bias in hidden:
            x = torch._addmm_activation(bias, x, weight.t())
        return [torch.addmm(last_bias, x, last_weight.t()).view(-1)]

    ways = {"linear, relu": linear, "addmm with fused relu": fused}
    if rows == 1:
        ways["addmv, relu"] = addmv
    return Baseline(torch.float32, dict(ways), cases.check_values)


def _lstm(folder: Path, params: dict[str, str], cases: Cases, rows: int) -> Baseline:
    width, hidden, layers = (int(params[name]) for name in ("input", "hidden", "layers"))
    state = torch.zeros(2, layers, rows, hidden, device="cuda")  # h, then c
    stack = torch.nn.LSTM(width, hidden, layers).cuda()
    stack.load_state_dict({name: _load(folder / f"{name}.npy") for name in stack.state_dict()})
    stack.flatten_parameters()
    cells = [torch.nn.LSTMCell(hidden if i else width, hidden).cuda() for i in range(layers)]
    for i, cell in enumerate(cells):
        cell.load_state_dict(
            {name: _load(folder / f"{name}_l{i}.npy") for name in cell.state_dict()}
        )

    def by_stack(x: Tensor) -> list[Tensor]:
        y, new_state = stack(x.view(1, rows, -1), (state[0], state[1]))
        torch.stack(new_state, out=state)
        return [y.view(-1)]

    def by_cells(x: Tensor) -> list[Tensor]:
        h, hs, cs = x.view(rows, -1), [], []
        for i, cell in enumerate(cells):
            h, c = cell(h, (state[0, i], state[1, i]))
            hs.append(h)
            cs.append(c)
        torch.stack(hs + cs, out=state.view(2 * layers, rows, hidden))
        return [h.view(-1)]

    ways = {"nn.LSTM": by_stack, "nn.LSTMCell": by_cells}
    return Baseline(torch.float32, dict(ways), cases.check_values, [state])


def _onnx(folder: Path, params: dict[str, str], cases: Cases, rows: int) -> Baseline:
    """The input is the same request as ringd's, so that it takes one copy."""
    network = exported.network(params)
    model = network.model().to("cuda", network.dtype)

    def run(way: Callable[..., Tensor], requests: Tensor) -> list[Tensor]:
        inputs = exported.unpack(requests.view(rows, -1), network, params)
        return [way(*inputs).reshape(-1)]

    ways = {name: partial(run, way) for name, way in model.ways().items()}
    return Baseline(torch.float32, dict(ways), cases.check_values, compiles=True)


def _capture(baseline: Baseline, way: str, cases: Cases, rows: int) -> Subject:
    """A batch repeats one case, and its last row is checked."""
    compute = baseline.ways[way]
    stream = torch.cuda.current_stream()
    pinned_input = torch.zeros(
        rows * cases.inputs.shape[1], dtype=baseline.input_type, pin_memory=True
    )
    device_input = pinned_input.cuda()
    pinned_outputs = [
        torch.empty(output.shape, dtype=output.dtype, pin_memory=True)
        for output in compute(device_input)
    ]

    def run() -> None:
        device_input.copy_(pinned_input, non_blocking=True)
        for pinned, output in zip(pinned_outputs, compute(device_input), strict=True):
            pinned.copy_(output, non_blocking=True)

    # The libraries choose their kernels and make their workspaces outside the graph.
    for _ in range(3):
        run()
    stream.synchronize()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, stream=stream):
        run()

    request, replies = pinned_input.numpy(), [pinned.numpy() for pinned in pinned_outputs]
    results = [np.empty_like(reply) for reply in replies]
    copies = list(zip(results, replies, strict=True))
    replay, wait = graph.replay, stream.synchronize

    def call(x: Array) -> list[Array]:
        request[:] = x
        replay()
        wait()
        for result, reply in copies:
            result[:] = reply
        return results

    def restart() -> None:
        # Naming the input here keeps it alive: the graph knows only its address.
        for tensor in (device_input, *baseline.state):
            tensor.zero_()
        wait()

    def check(case: int, outputs: list[Array]) -> None:
        baseline.check(case, *(output.reshape(rows, -1)[-1] for output in outputs))

    return Subject([np.tile(x, rows) for x in cases.inputs], call, check, restart)


def has_gpu() -> bool:
    return bool(torch.cuda.is_available())


def measure(
    folder: Path, kernel: str, params: dict[str, str], batch: bool
) -> tuple[list[int], str]:
    """Gives the samples of the fastest way, and its name."""
    torch.set_grad_enabled(False)
    torch.backends.cudnn.benchmark = True
    torch.backends.cudnn.allow_tf32 = False  # which an LSTM would use, and miss the tolerance
    torch.cuda.set_stream(torch.cuda.Stream())
    cases = Cases.load(folder)
    rows = BATCH if batch else 1
    maker = {"search": _search, "mlp": _mlp, "lstm": _lstm, "onnx": _onnx}[kernel]
    baseline = maker(folder, params, cases, rows)
    if baseline.compiles and params.get("compile") != "no":
        torch.compiler.reset()
        for way, compute in list(baseline.ways.items()):
            baseline.ways[f"{way}, compiled"] = torch.compile(compute, dynamic=False)
    subjects, times = {}, {}
    for way in baseline.ways:
        try:
            subjects[way] = _capture(baseline, way, cases, rows)
            times[way] = median(time_calls(subjects[way], 0, TRY_MS))
        except Exception as error:
            print(f"ringd-bench: PyTorch's {folder.name} by {way}: {error!r}", file=sys.stderr)
    if not times:
        raise RuntimeError("PyTorch failed in every way")
    best, *others = sorted(times, key=times.__getitem__)
    tried = "".join(f"; {way}: {times[way] / 1000:.1f}" for way in others)
    return [ns // rows for ns in time_calls(subjects[best])], best + tried
