"""The same requests, good and bad, to ringd and to a real Triton. `./dev triton` runs this.

Each gets the same status from both, and if it succeeds the same answer, unless it is in
DIFFERENCES, which docs/http.md repeats. Errors' texts are each server's own.
"""

import gzip
import http.client
import json
import os
import socket
import struct
from contextlib import closing

import pytest
from conftest import PATIENCE_S, ROOT, Daemon
from daemons import listener, running, serving

TRITON = os.environ.get("RINGD_TRITON_PYTHON")
if not TRITON:
    pytest.skip("there is no Triton; ./dev triton installs one", allow_module_level=True)

import grpc  # noqa: E402
from google.protobuf.json_format import MessageToDict, ParseDict  # noqa: E402
from tritonclient.grpc import service_pb2  # noqa: E402

MALFORMED = [
    *("cut JSON", "no inputs", "no name", "no datatype", "no shape", "negative shape"),
    *("huge shape", "too few elements", "too many elements", "text for a number"),
    *("number for text", "fraction for an integer", "number for an id", "negative priority"),
]
# The statuses of ringd and of Triton.
DIFFERENCES = {
    **{f"http: {name}": (400, 500) for name in MALFORMED},
    "grpc: not protobuf": ("INVALID_ARGUMENT", "INTERNAL"),
    "http: absent statistics": (404, 400),
    "grpc: absent statistics": ("NOT_FOUND", "INVALID_ARGUMENT"),
    "http: integer out of range": (400, 200),
    "http: float out of range": (400, 200),
    "grpc: typed out of range": ("INVALID_ARGUMENT", "OK"),
    "grpc: too many raw": ("INVALID_ARGUMENT", "OK"),
    "http: leading batch axis": (200, 400),
    "http: sequence without a start": (200, 400),
    "http: web page": (403, 200),
    "http: custom parameter": (501, 200),
    "http: classification": (501, 200),
    "http: shared memory": (501, 200),
    "http: load": (501, 503),
}

X = {"name": "x", "datatype": "FP32", "shape": [1, 2], "data": [1.5, 2]}
N = {"name": "n", "datatype": "INT8", "shape": [1], "data": [-3]}
TEXT = {"name": "data", "datatype": "BYTES", "shape": [1], "data": ["héllo"]}
STEP = {"name": "by", "datatype": "INT64", "shape": [1], "data": [5]}
X_BYTES = struct.pack("<2f", 1.5, 2)


def without(tensor, key):
    return {name: value for name, value in tensor.items() if name != key}


def infer(*inputs, model="pair", **members):
    return "POST", f"/v2/models/{model}/infer", json.dumps({"inputs": inputs, **members}), {}


def binary(size, data, stated=None, **members):
    tensor = without(X, "data") | {"parameters": {"binary_data_size": size}}
    method, path, text, _ = infer(tensor, N, **members)
    headers = {"Inference-Header-Content-Length": str(stated or len(text))}
    return method, path, text.encode() + data, headers


def get(path):
    return "GET", path, None, {}


def post(path, body="", **headers):
    return "POST", path, body, headers


GOOD = infer(X, N)[2]
HTTP = {
    "live": get("/v2/health/live"),
    "ready": get("/v2/health/ready"),
    "model ready": get("/v2/models/pair/versions/1/ready"),
    "absent model ready": get("/v2/models/absent/ready"),
    "absent version ready": get("/v2/models/pair/versions/2/ready"),
    "metadata": get("/v2/models/pair"),
    "absent metadata": get("/v2/models/absent"),
    "absent config": get("/v2/models/absent/config"),
    "absent statistics": get("/v2/models/absent/stats"),
    "unknown path": get("/v2/nowhere"),
    "infer by GET": get("/v2/models/pair/infer"),
    "metadata by POST": post("/v2/models/pair"),
    "index by GET": get("/v2/repository/index"),
    "infer": infer(X, N),
    "id": infer(X, N, id="a"),
    "version": infer(X, N, model="pair/versions/1"),
    "nested data": infer(X | {"data": [[1.5, 2]]}, N),
    "empty tensor": infer(X | {"shape": [0, 2], "data": []}, N),
    "one output": infer(X, N, outputs=[{"name": "n"}]),
    "output twice": infer(X, N, outputs=[{"name": "n"}] * 2),
    "string": infer(TEXT, model="text"),
    "unknown member": infer(X, N, model_name="pair"),
    "priority and timeout": infer(X, N, parameters={"priority": 1, "timeout": 10**8}),
    "sequence_id without state": infer(X, N, parameters={"sequence_id": 1}),
    "binary input": binary(8, X_BYTES),
    "binary output": binary(
        8, X_BYTES, outputs=[{"name": "x", "parameters": {"binary_data": True}}]
    ),
    "binary too short": binary(8, X_BYTES[:4]),
    "binary too long": binary(8, X_BYTES * 2),
    "binary not its shape": binary(4, X_BYTES[:4]),
    "header length past the body": binary(8, X_BYTES, 9999),
    "header length not a number": binary(8, X_BYTES, "many"),
    "absent model": infer(X, N, model="absent"),
    "absent version": infer(X, N, model="pair/versions/2"),
    "empty body": post("/v2/models/pair/infer"),
    "cut JSON": post("/v2/models/pair/infer", GOOD[:-9]),
    "no inputs": post("/v2/models/pair/infer", "{}"),
    "missing input": infer(X),
    "unknown input": infer(X, N, N | {"name": "m"}),
    "input twice": infer(X, N, N),
    "unknown output": infer(X, N, outputs=[{"name": "y"}]),
    **{f"no {key}": infer(without(X, key), N) for key in X},
    "wrong datatype": infer(X | {"datatype": "FP64"}, N),
    "unknown datatype": infer(X | {"datatype": "FLOAT"}, N),
    "wrong shape": infer(X | {"shape": [2, 1]}, N),
    "negative shape": infer(X | {"shape": [-1, 2]}, N),
    "huge shape": infer(X | {"shape": [2**62, 2]}, N),
    "too few elements": infer(X | {"data": [1]}, N),
    "too many elements": infer(X | {"data": [1, 2, 3]}, N),
    "text for a number": infer(X | {"data": [1, "2"]}, N),
    "number for text": infer(TEXT | {"data": [1]}, model="text"),
    "fraction for an integer": infer(X, N | {"data": [1.5]}),
    "integer out of range": infer(X, N | {"data": [300]}),
    "float out of range": infer(X | {"data": [1e39, 0]}, N),
    "leading batch axis": infer(X | {"shape": [1, 1, 2]}, N | {"shape": [1, 1]}),
    "number for an id": infer(X, N, id=1),
    "negative priority": infer(X, N, parameters={"priority": -1}),
    "custom parameter": infer(X, N, parameters={"mode": "fast"}),
    "classification": infer(X, N, outputs=[{"name": "x", "parameters": {"classification": 1}}]),
    "sequence without an id": infer(STEP, model="sequenced"),
    "sequence without a start": infer(STEP, model="sequenced", parameters={"sequence_id": 5}),
    "gzip": post(
        "/v2/models/pair/infer", gzip.compress(GOOD.encode()), **{"Content-Encoding": "gzip"}
    ),
    "web page": post("/v2/models/pair/infer", GOOD, Origin="https://example.com"),
    "load": post("/v2/repository/models/pair/load"),
    "shared memory": get("/v2/systemsharedmemory/status"),
}

RAW_X, RAW_N = without(X, "data"), without(N, "data")
TYPED_X = RAW_X | {"contents": {"fp32_contents": [1.5, 2]}}


def rpc_infer(*inputs, raw=(), **members):
    request = ParseDict(
        {"model_name": "pair", "inputs": inputs, **members}, service_pb2.ModelInferRequest()
    )
    request.raw_input_contents.extend(raw)
    return "ModelInfer", request.SerializeToString()


def rpc_about(method, name, version=""):
    return method, service_pb2.ModelReadyRequest(name=name, version=version).SerializeToString()


RAW = X_BYTES, b"\xfd"
GRPC = {
    "live": ("ServerLive", b""),
    "ready": ("ServerReady", b""),
    "model ready": rpc_about("ModelReady", "pair", "1"),
    "absent model ready": rpc_about("ModelReady", "absent"),
    "metadata": rpc_about("ModelMetadata", "pair"),
    "absent metadata": rpc_about("ModelMetadata", "absent"),
    "absent config": rpc_about("ModelConfig", "absent"),
    "absent statistics": rpc_about("ModelStatistics", "absent"),
    "unknown method": ("Predict", b""),
    "not protobuf": ("ModelInfer", b"\xff"),
    "raw": rpc_infer(RAW_X, RAW_N, raw=RAW, id="a"),
    "typed": rpc_infer(TYPED_X, RAW_N | {"contents": {"int_contents": [-3]}}),
    "one output": rpc_infer(RAW_X, RAW_N, raw=RAW, outputs=[{"name": "n"}]),
    "typed out of range": rpc_infer(TYPED_X, RAW_N | {"contents": {"int_contents": [300]}}),
    "typed in the wrong field": rpc_infer(TYPED_X, RAW_N | {"contents": {"uint_contents": [3]}}),
    "typed and raw": rpc_infer(TYPED_X, RAW_N, raw=RAW),
    "too few raw": rpc_infer(RAW_X, RAW_N, raw=RAW[:1]),
    "too many raw": rpc_infer(RAW_X, RAW_N, raw=RAW * 2),
    "raw not its shape": rpc_infer(RAW_X, RAW_N, raw=(X_BYTES[:4], b"\0")),
    "missing input": rpc_infer(RAW_X, raw=RAW[:1]),
    "wrong datatype": rpc_infer(RAW_X | {"datatype": "INT32"}, RAW_N, raw=RAW),
    "unknown output": rpc_infer(RAW_X, RAW_N, raw=RAW, outputs=[{"name": "y"}]),
    "absent model": rpc_infer(RAW_X, RAW_N, raw=RAW, model_name="absent"),
    "absent version": rpc_infer(RAW_X, RAW_N, raw=RAW, model_version="2"),
}


def free_address():
    with socket.create_server(("127.0.0.1", 0)) as holder:
        return f"127.0.0.1:{holder.getsockname()[1]}"


def normal(answer):
    """Without the server's name, and with its outputs in order."""
    answer.pop("platform", None)
    raw = answer.pop("raw_output_contents", [])
    for output, data in zip(answer.get("outputs", []), raw, strict=False):
        output["data"] = data
    for key in ("inputs", "outputs"):
        answer.get(key, []).sort(key=lambda tensor: tensor["name"])
    return answer


def over_http(address, method, path, body, headers):
    with closing(http.client.HTTPConnection(address, timeout=PATIENCE_S)) as connection:
        connection.request(method, path, body, headers)
        response = connection.getresponse()
        data = response.read()
    if response.status != 200 or path.endswith(("ready", "live")):
        print(data)
        return response.status, None
    end = int(response.getheader("Inference-Header-Content-Length", len(data)))
    answer = json.loads(data[:end])
    return 200, (normal(answer) if isinstance(answer, dict) else answer, data[end:])


def over_grpc(address, method, message):
    with grpc.insecure_channel(address) as channel:
        call = channel.unary_unary(f"/inference.GRPCInferenceService/{method}")
        try:
            data = call(message, timeout=PATIENCE_S)
        except grpc.RpcError as error:
            print(error.details())
            return error.code().name, None
    response = getattr(service_pb2, f"{method}Response").FromString(data)
    return "OK", normal(MessageToDict(response, preserving_proto_field_name=True))


@pytest.fixture(scope="module")
def servers(tmp_path_factory):
    """Each transport's addresses: ringd's and Triton's."""
    directory, web, rpcs = tmp_path_factory.mktemp("d"), free_address(), free_address()
    script = ROOT / "tests/bench/python/triton_server.py"
    with (
        running(TRITON, script, directory, web.split(":")[1], rpcs.split(":")[1]) as triton,
        serving(directory, {"listen": ["http://127.0.0.1:0", "grpc://127.0.0.1:0"]}) as daemon,
    ):
        daemon.load(ROOT / "tests/python/kernels/pair.yaml")
        daemon.load("echo", "text")
        daemon.load("counter", "sequenced")

        def triton_is_ready():
            assert triton.poll() is None
            try:
                return over_http(web, *HTTP["ready"])[0] == 200
            except ConnectionError:
                return False

        Daemon.wait_until(triton_is_ready)
        yield {"http": (listener(daemon, "http"), web), "grpc": (listener(daemon, "grpc"), rpcs)}


@pytest.mark.parametrize("case", [*(f"http: {n}" for n in HTTP), *(f"grpc: {n}" for n in GRPC)])
def test_ringd_answers_as_triton_does_or_the_difference_is_listed(servers, case):
    transport, name = case.split(": ")
    send, request = (over_http, HTTP[name]) if transport == "http" else (over_grpc, GRPC[name])
    ours, theirs = (send(address, *request) for address in servers[transport])
    if case in DIFFERENCES:
        assert (ours[0], theirs[0]) == DIFFERENCES[case]
    else:
        assert ours == theirs
