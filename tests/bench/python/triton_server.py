"""Becomes the Triton in this interpreter's nvidia-pytriton, with identity models, on loopback.

Usage: triton_server.py DIRECTORY HTTP_PORT GRPC_PORT

That Triton has only the Python backend. Each model has one instance on the CPU, and no batcher but
`sequenced`'s.
"""

import importlib.util
import os
import shutil
import sys
import sysconfig
from pathlib import Path

IDENTITY = """
import triton_python_backend_utils as utils

class TritonPythonModel:
    def execute(self, requests):
        return [
            utils.InferenceResponse([utils.Tensor(i.name(), i.as_numpy()) for i in each.inputs()])
            for each in requests
        ]
"""

# Each model's tensors, which are both its inputs and its outputs, and the rest of its config.
MODELS: dict[str, tuple[dict[str, tuple[str, list[int]]], str]] = {
    "fixed": ({"data": ("UINT64", [8])}, ""),
    "pair": ({"x": ("FP32", [-1, 2]), "n": ("INT8", [1])}, ""),
    "text": ({"data": ("STRING", [1])}, ""),
    "sequenced": ({"by": ("INT64", [1])}, "sequence_batching { direct {} }"),
}


def write_repository(root: Path) -> None:
    for model, (tensors, rest) in MODELS.items():
        listed = ", ".join(
            f'{{name: "{name}" data_type: TYPE_{kind} dims: {dims}}}'
            for name, (kind, dims) in tensors.items()
        )
        (root / model / "1").mkdir(parents=True)
        (root / model / "1/model.py").write_text(IDENTITY)
        (root / model / "config.pbtxt").write_text(
            f'backend: "python" input [{listed}] output [{listed}] {rest}\n'
            "instance_group {kind: KIND_CPU}\n"
        )


def main() -> None:
    root, http_port, grpc_port = Path(sys.argv[1]) / "triton", sys.argv[2], sys.argv[3]
    package = importlib.util.find_spec("pytriton")
    if not package or not package.origin:
        sys.exit(f"{sys.executable} has no nvidia-pytriton")
    home = Path(package.origin).parent / "tritonserver"
    stubs = home / f"python_backend_stubs/{sys.version_info.major}.{sys.version_info.minor}"

    shutil.rmtree(root, ignore_errors=True)
    write_repository(root / "models")
    (root / "backends/python").mkdir(parents=True)
    for file in [*(home / "backends/python").iterdir(), *stubs.iterdir()]:
        (root / "backends/python" / file.name).symlink_to(file)

    libraries = sysconfig.get_config_var("LIBDIR"), home.parents[1] / "nvidia_pytriton.libs"
    environment = os.environ | {
        "LD_LIBRARY_PATH": ":".join(map(str, libraries)),
        "PATH": f"{sys.prefix}/bin:{os.environ['PATH']}",  # by which its Python finds NumPy
    }
    options = {
        "model-repository": root / "models",
        "backend-directory": root / "backends",
        "backend-config": "python,shm-default-byte-size=4194304",
        "allow-metrics": "false",
        "http-address": "127.0.0.1",
        "http-port": http_port,
        "grpc-address": "127.0.0.1",
        "grpc-port": grpc_port,
        "exit-timeout-secs": 5,
    }
    program = str(home / "bin/tritonserver")
    os.execve(program, [program, *(f"--{k}={v}" for k, v in options.items())], environment)


if __name__ == "__main__":
    main()
