"""The Python half of ringd-bench, which starts it as: serve.py DIRECTORY [PACKAGE_DIRECTORY]

Each packet on descriptor 3 is a request, `VERB MODEL KERNEL [NAME=VALUE]...`:
    start     import what `make` needs, and do no more
    make      write the model's arrays and cases into DIRECTORY/MODEL
    package   time calls to it through the ringd package
    pytorch   time it in PyTorch; pytorch_batch does so in batches, and gives times for each row
    onnxruntime  time its trees in ONNX Runtime
    busy      start keeping the GPU busy with PyTorch
    rest      stop that; the times are of its steps
The answer is `done NOTE`, `skipped WHY` or `failed WHY`. Times go to DIRECTORY/samples, as u32
nanoseconds. Modules are imported as they are needed, so a missing one skips only what needs it.
"""

import os
import socket
import sys
import traceback
from array import array
from collections.abc import Callable
from pathlib import Path

SOCKET_FD = 3

stops: list[Callable[[], list[int]]] = []  # of what `busy` has started


def perform(directory: Path, verb: str, model: str, kernel: str, *settings: str) -> str:
    folder, note = directory / model, ""
    params = dict(setting.split("=") for setting in settings)
    if verb in ("start", "make"):
        import models

        if verb == "make":
            models.make(folder, kernel, params)
        return "done "
    if verb == "package":
        import package

        samples = package.measure(folder)
    elif verb == "onnxruntime":
        import trees

        samples = trees.measure(folder)
    elif verb == "rest":
        samples = stops.pop()()
    else:
        import pytorch

        if not pytorch.has_gpu():
            return "skipped PyTorch finds no GPU"
        if verb == "busy":
            import neighbour

            stops.append(neighbour.Neighbour().stop)
            return "done "
        samples, note = pytorch.measure(folder, kernel, params, verb == "pytorch_batch")
    (directory / "samples").write_bytes(array("I", (min(ns, 2**32 - 1) for ns in samples)))
    return f"done {note}"


def main() -> None:
    sys.path[1:1] = sys.argv[2:]
    # models.py has threads of its own, and BLAS's would spin beside what is being timed.
    os.environ["OPENBLAS_NUM_THREADS"] = "1"
    with socket.socket(fileno=SOCKET_FD) as bench:
        while request := bench.recv(4096):
            try:
                answer = perform(Path(sys.argv[1]), *request.decode().split())
            except ModuleNotFoundError as error:
                answer = f"skipped {sys.executable} has no {error.name}; --python names another"
            except Exception as error:
                traceback.print_exc()
                answer = f"failed {type(error).__name__}: {error}"
            bench.send(answer.encode())
    for stop in stops:
        stop()


if __name__ == "__main__":
    main()
