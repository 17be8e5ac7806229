"""Triton's own Python client, unchanged, in its four forms: HTTP and gRPC, plain and asyncio."""

import asyncio
import inspect
import queue
import re

import numpy as np
import pytest
from conftest import PATIENCE_S, ROOT
from daemons import listener, serving

pytest.importorskip("tritonclient")

import tritonclient.grpc
import tritonclient.grpc.aio
import tritonclient.http
import tritonclient.http.aio
from tritonclient.grpc import service_pb2, service_pb2_grpc
from tritonclient.utils import InferenceServerException, np_to_triton_dtype

FORMS = {
    "http": tritonclient.http,
    "http.aio": tritonclient.http.aio,
    "grpc": tritonclient.grpc,
    "grpc.aio": tritonclient.grpc.aio,
}
CODES = {"INVALID_ARGUMENT": 400, "NOT_FOUND": 404, "UNIMPLEMENTED": 501, "DEADLINE_EXCEEDED": 504}

every_form = pytest.mark.parametrize("client", FORMS, indirect=True)


def f32(*values):
    return np.array(values, np.float32)


class Client:
    """Any of the four, as a plain one whose answers are dicts."""

    def __init__(self, form, daemon):
        self.module, self.is_grpc = FORMS[form], form.startswith("grpc")
        self.loop = asyncio.new_event_loop()
        address = listener(daemon, form[:4])

        async def connect():
            return self.module.InferenceServerClient(address)

        self.stock = self.wait(connect())

    def wait(self, result):
        return self.loop.run_until_complete(result) if inspect.isawaitable(result) else result

    def ask(self, method, *arguments, **options):
        method = getattr(self.stock, method)
        if "as_json" in inspect.signature(method).parameters:
            options["as_json"] = True
        return self.wait(method(*arguments, **options))

    def tensors(self, arrays, **options):
        for name, array in arrays.items():
            tensor = self.module.InferInput(name, array.shape, np_to_triton_dtype(array.dtype))
            yield tensor.set_data_from_numpy(array, **options)

    def infer(self, model, arrays, **options):
        return self.ask("infer", model, list(self.tensors(arrays)), **options)

    def refusal(self, *arguments, method=None, **options):
        """The HTTP status, or gRPC's as one, and the message."""
        with pytest.raises(InferenceServerException) as caught:
            self.ask(method, *arguments) if method else self.infer(*arguments, **options)
        status = caught.value.status().removeprefix("StatusCode.")
        return CODES[status] if self.is_grpc else int(status), caught.value.message()


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    listen = ["http://127.0.0.1:0", "grpc://127.0.0.1:0"]
    with serving(tmp_path_factory.mktemp("d"), {"listen": listen}) as daemon:
        for name in ("types", "tensors"):
            daemon.load(ROOT / f"tests/system/kernels/{name}.yaml")
        daemon.load(ROOT / "tests/python/kernels/mirror.yaml")
        daemon.load(ROOT / "tests/python/kernels/session.yaml")
        yield daemon
    assert daemon.process.returncode == 0


@pytest.fixture(params=["http", "grpc"])
def client(request, server):
    client = Client(request.param, server)
    yield client
    client.wait(client.stock.close())
    client.loop.close()


def described(tensors):
    return {each["name"]: (each["datatype"], [int(n) for n in each["shape"]]) for each in tensors}


def test_the_manuals_example_runs_as_written(server, capsys):
    code = re.search(r"```python\n(.*?)```", (ROOT / "docs/http.md").read_text(), re.S)[1]
    exec(code.replace("localhost:8001", listener(server, "grpc")), {})
    assert capsys.readouterr().out == "[2. 2.]\n"


# ---- What the server says of itself ----


@every_form
def test_the_server_and_its_models_are_ready(client):
    assert client.ask("is_server_live")
    assert client.ask("is_server_ready")
    assert client.ask("is_model_ready", "counter.get", "1")
    assert not client.ask("is_model_ready", "absent")
    assert not client.ask("is_model_ready", "counter", "2")
    assert "binary_tensor_data" in client.ask("get_server_metadata")["extensions"]


@every_form
def test_a_kernel_is_a_model_of_its_first_message(client):
    metadata = client.ask("get_model_metadata", "vector_add")
    assert (metadata["name"], metadata["versions"]) == ("vector_add", ["1"])
    assert described(metadata["inputs"]) == {"a": ("FP32", [-1]), "b": ("FP32", [-1])}
    assert described(metadata["outputs"]) == {"sum": ("FP32", [-1])}

    result = client.infer("vector_add", {"a": f32(1, 2), "b": f32(3, 4)}, request_id="é7")
    response = result.get_response()
    assert result.as_numpy("sum").tolist() == [4, 6]
    assert (response.id if client.is_grpc else response["id"]) == "é7"


def test_nested_fields_are_tensors_named_by_their_paths(client):
    assert described(client.ask("get_model_metadata", "types.spans")["inputs"]) == {
        "name": ("BYTES", [1]),
        "blob": ("BYTES", [1]),
        "path.tag": ("UINT8", [-1]),
        "path.at": ("FP32", [-1, 2]),
        "ends.tag": ("UINT8", [2]),
        "ends.at": ("FP32", [2, 2]),
        "wide": ("FP64", [-1, 2]),
    }


def test_the_configuration_shows_defaults_and_sequences(client):
    def config(model):
        answer = client.ask("get_model_config", model)
        return answer["config"] if client.is_grpc else answer

    inputs = config("mirror")["input"]
    assert [(i["name"], i["data_type"], i.get("optional", False)) for i in inputs] == [
        ("x", "TYPE_FP32", False),
        ("scale", "TYPE_UINT32", True),
    ]
    assert "sequence_batching" in config("counter")
    assert "sequence_batching" not in config("mirror")


def test_the_index_says_why_a_model_is_not_ready(client, server):
    server.ctl("pause", "echo")
    try:
        index = client.ask("get_model_repository_index")
        assert not client.ask("is_model_ready", "echo")
    finally:
        server.ctl("resume", "echo")
    models = {each["name"]: each for each in (index["models"] if client.is_grpc else index)}
    assert models["counter"] == {"name": "counter", "version": "1", "state": "READY"}
    assert (models["echo"]["state"], models["echo"]["reason"]) == ("UNAVAILABLE", "echo is paused")


def test_statistics_count_successes_and_failures(client, server):
    def counts():
        (model,) = client.ask("get_inference_statistics", name)["model_stats"]
        return [int(model["inference_stats"][key].get("count", 0)) for key in ("success", "fail")]

    name = f"counted_{int(client.is_grpc)}"
    server.load("vector_add", name)
    client.infer(name, {"a": f32([1], [2], [3]), "b": f32([1], [2], [3])})
    client.refusal(name, {"a": f32(1), "b": f32(1, 2)})
    client.refusal(name, {"a": f32(1)})
    server.wait_until(lambda: counts() == [3, 2])  # a kernel counts a reply after writing it
    every = client.ask("get_inference_statistics")["model_stats"]
    assert {name, "echo"} <= {each["name"] for each in every}


# ---- Tensors ----

INTEGERS = dict(zip("abcdefgh", ["i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8"], strict=True))
NUMBERS = {
    **{f"i.{name}": np.array([np.iinfo(kind).min], kind) for name, kind in INTEGERS.items()},
    "f.flag": np.array([True]),
    "f.a": np.array([0.1], "f2"),
    "f.b": np.array([0.1], "f4"),
    "f.c": np.array([0.1], "f8"),
    **{f"v.{name}": np.arange(2 + i, dtype="f4") for i, name in enumerate("abc")},
    **{f"v.{name}": np.arange(2 + i, dtype="f8") for i, name in enumerate("def")},
}


def assert_changed_by_types(result):
    for name, sent in NUMBERS.items():
        want = sent[::-1] if name[0] == "v" else sent * 2 if sent.dtype.kind == "f" else ~sent
        np.testing.assert_array_equal(result.as_numpy(name), want, name, strict=True)


def test_every_datatype_comes_and_goes(client):
    assert_changed_by_types(client.infer("types", NUMBERS))


@pytest.mark.parametrize("client", ["http"], indirect=True)
def test_every_datatype_comes_and_goes_as_json(client):
    inputs = list(client.tensors(NUMBERS, binary_data=False))
    outputs = [client.module.InferRequestedOutput(name, binary_data=False) for name in NUMBERS]
    assert_changed_by_types(client.ask("infer", "types", inputs, outputs=outputs))


@pytest.mark.parametrize("client", ["grpc"], indirect=True)
def test_inputs_may_come_as_typed_contents(client):
    stub = service_pb2_grpc.GRPCInferenceServiceStub(client.stock._channel)
    request = service_pb2.ModelInferRequest(model_name="mirror.notes")
    text = request.inputs.add(name="notes.text", datatype="BYTES", shape=[2])
    weight = request.inputs.add(name="notes.weight", datatype="UINT8", shape=[2])
    text.contents.bytes_contents.extend([b"ab", b""])
    weight.contents.uint_contents.extend([3, 255])
    assert stub.ModelInfer(request).raw_output_contents == [b"\2\0\0\0ab\0\0\0\0", b"\3\xff"]

    weight.contents.uint_contents[1] = 256
    with pytest.raises(Exception, match="element 1, 256, does not fit u8"):
        stub.ModelInfer(request)


def test_arrays_of_structs_and_strings_come_and_go(client):
    sent = {
        "name": np.array([b"ab"], object),
        "blob": np.array([b"\xff\0\1"], object),
        "path.tag": np.array([1, 2, 3], "u1"),
        "path.at": f32([1, 2], [3, 4], [5, 6]),
        "ends.tag": np.array([7, 8], "u1"),
        "ends.at": f32([1, 2], [3, 4]),
        "wide": np.zeros((0, 2)),
    }
    result = client.infer("types.spans", sent)
    for name, array in sent.items():
        want = np.array([array[0][::-1]], object) if array.dtype == object else array[::-1]
        np.testing.assert_array_equal(result.as_numpy(name), want, name, strict=True)


def test_a_tensor_field_keeps_its_shape(client):
    x, offset = np.arange(6000, dtype="f4").reshape(2, 3000), np.array([10, 20])
    result = client.infer("tensors", {"x": x, "offset.0": offset})
    want = x[:, :, None] + offset[:, None, None] + np.arange(16)
    np.testing.assert_array_equal(result.as_numpy("y"), want)
    assert result.as_numpy("batch size").shape == (1,)


@pytest.mark.parametrize("algorithm", ["gzip", "deflate"])
def test_a_request_may_be_compressed(client, algorithm):
    option = "compression_algorithm" if client.is_grpc else "request_compression_algorithm"
    ones = np.ones(8000, "f4")
    result = client.infer("vector_add", {"a": ones, "b": ones}, **{option: algorithm})
    np.testing.assert_array_equal(result.as_numpy("sum"), 2 * ones)


def test_an_input_with_a_default_may_be_left_out(client):
    assert client.infer("mirror", {"x": f32(4)}).as_numpy("x").tolist() == [8]


def test_only_the_outputs_that_are_asked_for_come(client):
    outputs = [client.module.InferRequestedOutput("grid")]
    result = client.infer("mirror.rows", {}, outputs=outputs)
    assert result.as_numpy("grid").shape == (2, 2)
    assert result.as_numpy("rows") is None


def test_a_leading_axis_is_a_batch_and_a_lone_number_serves_every_row(client):
    x = np.arange(1000, dtype="f4").reshape(-1, 1)
    result = client.infer("mirror", {"x": x, "scale": np.array([3], "u4")})
    np.testing.assert_array_equal(result.as_numpy("x"), 3 * x, strict=True)


def test_an_index_is_filled_and_then_queried_in_a_batch(client, server):
    server.load("search", dim=4, capacity=64)
    try:
        rows = np.eye(4, dtype="f4")
        client.infer("search.upsert", {"ids": np.arange(10, 14, dtype="u8"), "vectors": rows})
        found = client.infer("search", {"vector": rows[::-1], "k": np.array([1], "u4")})
    finally:
        server.ctl("unload", "search", "--discard-state")
    assert found.as_numpy("ids").tolist() == [[13], [12], [11], [10]]


# ---- Sequences and scheduling ----


def add(client, amount, sequence_id, **options):
    result = client.infer("session", {"by": np.array(amount)}, sequence_id=sequence_id, **options)
    return result.as_numpy("total").tolist()


@pytest.mark.parametrize("ids", [(7, 8), ("first", "second")])
def test_a_sequence_is_a_key_whose_state_lasts_from_its_start_to_its_end(client, ids):
    one, other = ids
    assert add(client, [5], one, sequence_start=True) == [5]
    assert add(client, [1], other, sequence_start=True) == [1]
    assert add(client, [[1], [2]], one) == [[6], [8]]
    assert add(client, [2], one, sequence_start=True) == [2]
    assert add(client, [2], one, sequence_end=True) == [4]
    assert add(client, [0], one) == [0]
    assert add(client, [0], other) == [1]


def test_a_sequence_id_is_the_key_that_other_callers_use(client, server):
    key = 2**40 + client.is_grpc
    client.infer("counter", {"by": np.array([5])}, sequence_id=key, sequence_start=True)
    assert server.ctl("call", "counter", "--type", "get", "--key", key) == {"value": 5}


def test_a_batch_of_writes_stops_at_the_row_that_fails_and_says_so(client):
    add(client, [0], 9, sequence_start=True)
    with pytest.raises(InferenceServerException, match="rows before row 1 ran, and none after"):
        add(client, [[1], [-1], [4]], 9)
    assert add(client, [0], 9) == [1]


def test_a_request_that_cannot_start_within_its_timeout_never_runs(client, server):
    add(client, [0], 10, sequence_start=True)
    server.ctl("pause", "session")
    try:
        status, _ = client.refusal("session", {"by": np.array([1])}, sequence_id=10, timeout=1000)
    finally:
        server.ctl("resume", "session")
    assert (status, add(client, [0], 10, priority=1)) == (504, [0])


@pytest.mark.parametrize("client", ["grpc"], indirect=True)
def test_a_stream_runs_its_requests_in_order_and_outlives_a_bad_one(client):
    count, answers = 600, queue.Queue()  # more than a connection's window
    one = list(client.tensors({"by": np.array([1])}))
    client.stock.start_stream(lambda result, error: answers.put(error or result))
    client.stock.async_stream_infer("absent", one)
    for i in range(count):
        client.stock.async_stream_infer("session", one, sequence_id=11, sequence_start=i == 0)
    assert "no kernel 'absent'" in answers.get(timeout=PATIENCE_S).message()
    totals = [answers.get(timeout=PATIENCE_S).as_numpy("total")[0] for _ in range(count)]
    client.stock.stop_stream()
    assert totals == list(range(1, count + 1))


@pytest.mark.parametrize("client", ["grpc.aio"], indirect=True)
def test_one_connection_may_have_more_requests_than_its_window(client):
    async def double(i):
        inputs = list(client.tensors({"x": np.full((1, 4096), i, "f4"), "offset.0": np.array([0])}))
        return (await client.stock.infer("tensors", inputs)).as_numpy("y")[0, -1, 0]

    async def all_at_once():
        return await asyncio.gather(*map(double, range(80)))  # 20 MiB of replies

    assert client.wait(all_at_once()) == list(range(80))


# ---- Refusals ----

A, B = {"a": f32(1)}, {"b": f32(1)}


@pytest.mark.parametrize(
    ("model", "arrays", "options", "status", "message"),
    [
        ("absent", A, {}, 404, "no kernel 'absent'"),
        ("vector_add.sub", A, {}, 404, "sub"),
        ("vector_add", A | B, {"model_version": "2"}, 404, "serves version 1"),
        ("vector_add", A, {}, 400, "the input 'b' is missing"),
        ("vector_add", A | {"c": f32(1)}, {}, 400, "no input 'c'; it has a, b"),
        ("vector_add", A | {"b": np.ones(1)}, {}, 400, "'b': its datatype is FP64, but FP32"),
        ("vector_add", A | {"b": f32([1])}, {}, 400, "'a': it must be a batch of 1"),
        ("vector_add", A | {"b": f32(1, 2)}, {}, 400, "a and b differ in length"),
        ("mirror", {"x": f32(1, 2)}, {}, 400, "its shape is (2,), but (1,) is wanted"),
        ("tensors", {"x": f32([1]), "offset.0": np.arange(2)}, {}, 400, "batch"),
        ("counter", {"by": np.array([1])}, {}, 400, "needs a sequence_id"),
        ("vector_add", A | B, {"parameters": {"mode": 1}}, 501, "'parameters' extension"),
    ],
)
def test_a_bad_request_gets_its_status_and_its_cause(
    client, model, arrays, options, status, message
):
    got, text = client.refusal(model, arrays, **options)
    assert got == status
    assert message in text


def test_extensions_that_ringd_lacks_are_refused_by_name(client):
    for method, arguments, extension in [
        ("load_model", ["echo"], "model_repository"),
        ("get_system_shared_memory_status", [], "system_shared_memory"),
        ("get_cuda_shared_memory_status", [], "cuda_shared_memory"),
        ("get_trace_settings", [], "trace"),
        ("get_log_settings", [], "logging"),
    ]:
        assert extension not in client.ask("get_server_metadata")["extensions"]
        status, text = client.refusal(*arguments, method=method)
        assert (status, text) == (501, f"ringd does not have the '{extension}' extension")
    classes = [client.module.InferRequestedOutput("sum", class_count=1)]
    assert "'classification'" in client.refusal("vector_add", A | B, outputs=classes)[1]
