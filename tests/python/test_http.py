"""Plain calls from curl and Node, and the guards on the HTTP and gRPC listeners."""

import gzip
import http.client
import json
import os
import resource
import shutil
import signal
import socket
import ssl
import struct
import subprocess
from contextlib import ExitStack, closing
from pathlib import Path

import pytest
from conftest import PATIENCE_S, ROOT, TREE
from daemons import listener, serving

PLAIN = ["http://127.0.0.1:0", "grpc://127.0.0.1:0"]
ADD = '{"a": [1, 2], "b": [3, 4]}'
INFER = json.dumps(
    {
        "inputs": [
            {"name": name, "datatype": "FP32", "shape": [2], "data": [1, 2.5]} for name in "ab"
        ]
    }
)
LANES = 8  # that socket callers share, for each kernel
SERVICE = "/inference.GRPCInferenceService/"


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with serving(tmp_path_factory.mktemp("d"), {"listen": PLAIN}) as daemon:
        yield daemon
    assert daemon.process.returncode == 0


@pytest.fixture
def start(tmp_path_factory):
    """Starts a daemon with these settings, until the test ends."""
    with ExitStack() as stack:
        yield lambda **config: stack.enter_context(
            serving(tmp_path_factory.mktemp("d"), {"listen": PLAIN, **config})
        )


@pytest.fixture
def grpc():
    return pytest.importorskip("grpc")


def connect(daemon):
    return closing(http.client.HTTPConnection(listener(daemon, "http"), timeout=PATIENCE_S))


def answer(connection):
    response = connection.getresponse()
    return response.status, json.loads(response.read())


def ask(daemon, path, body=None, **headers):
    with connect(daemon) as connection:
        headers = {name.replace("_", "-"): value for name, value in headers.items()}
        connection.request("GET" if body is None else "POST", path, body, headers)
        return answer(connection)


def dial(address, sent=b""):
    host, port = address.split(":")
    peer = socket.create_connection((host, int(port)), PATIENCE_S)
    peer.sendall(sent)
    return peer


def read_until_closed(peer):
    with peer, peer.makefile("rb") as stream:
        return stream.read()


def http_head(length):
    return b"POST /v1/call/echo HTTP/1.1\r\nHost: localhost\r\nContent-Length: %d\r\n\r\n" % length


def grpc_head(length):
    """A connection's start, and a ModelInfer up to its message's length."""

    def frame(kind, flags, stream, payload):
        return len(payload).to_bytes(3) + struct.pack(">BBI", kind, flags, stream) + payload

    fields = {":method": "POST", ":scheme": "http", ":authority": "localhost"}
    fields |= {":path": f"{SERVICE}ModelInfer", "content-type": "application/grpc"}
    block = "".join(f"\0{chr(len(k))}{k}{chr(len(v))}{v}" for k, v in fields.items()).encode()
    frames = frame(4, 0, 0, b""), frame(1, 4, 1, block), frame(0, 0, 1, b"\0" + length.to_bytes(4))
    return b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n" + b"".join(frames)


def rpc(grpc, channel, method, message=b"", **options):
    """The answer's bytes, or else the name of its status and its message."""
    try:
        return channel.unary_unary(SERVICE + method)(message, timeout=PATIENCE_S, **options)
    except grpc.RpcError as error:
        return error.code().name, error.details()


def named(model):
    return b"\x0a" + bytes([len(model)]) + model.encode()


def tool(name):
    return shutil.which(name) or pytest.skip(f"there is no {name}")


# ---- Plain calls ----


def test_curl_makes_a_plain_call_and_an_infer(server):
    def curl(path, body):
        url = f"http://{listener(server, 'http')}{path}"
        command = tool("curl"), "--silent", "--fail", "--noproxy", "*", "--data", body, url
        return json.loads(subprocess.check_output(command))

    assert curl("/v1/call/vector_add/add", ADD) == server.ctl("call", "vector_add", ADD)
    assert curl("/v2/models/vector_add/infer", INFER) == {
        "model_name": "vector_add",
        "model_version": "1",
        "outputs": [{"name": "sum", "datatype": "FP32", "shape": [2], "data": [2, 5]}],
    }


def test_nodes_fetch_makes_a_plain_call_and_an_infer(server):
    script = """
        const [base, add, infer] = process.argv.slice(1);
        const post = (path, body) => fetch(base + path, {method: "POST", body}).then(r => r.json());
        Promise.all([post("/v1/call/vector_add", add), post("/v2/models/vector_add/infer", infer)])
            .then(([call, {outputs}]) => console.log(JSON.stringify([call.sum, outputs[0].data])));
    """
    command = tool("node"), "-e", script, f"http://{listener(server, 'http')}", ADD, INFER
    assert json.loads(subprocess.check_output(command)) == [[4, 6], [2, 5]]


def test_a_plain_call_takes_its_key_and_a_safe_resend_from_the_query(server):
    for _ in range(2):
        path = "/v1/call/counter/add?key=18446744073709551615&client=5&id=1&priority=-3"
        assert ask(server, path, '{"by": 5}') == (200, {"value": 5})


def test_bytes_that_are_not_text_come_as_ringctl_prints_them(server):
    assert ask(server, "/v1/call/echo", '{"data": [255, 0]}') == (200, {"data": [255, 0]})


@pytest.mark.parametrize(
    ("path", "body", "status", "error", "message"),
    [
        ("absent", "{}", 404, "unknown_kernel", "no kernel 'absent'"),
        ("echo/Echo!", "{}", 404, "unknown_type", "no message is called 'Echo!'"),
        ("echo", '{"data": ', 400, "invalid", "not valid JSON"),
        ("echo", '{"date": ""}', 400, "bad_payload", "did you mean 'data'"),
        ("counter", '{"by": 1}', 400, "bad_frame", "is keyed"),
        ("counter?key=-1", "{}", 400, "invalid", "key takes a whole number"),
        ("counter?key=1", '{"by": 99999999999999999999}', 400, "bad_payload", "field 'by'"),
        ("echo?kye=1", "{}", 400, "invalid", "no option 'kye'"),
        ("echo", json.dumps({"data": "x" * 70000}), 413, "too_big", "over the limit"),
        ("vector_add", '{"a": [1], "b": []}', 400, "handler", "differ in length"),
        ("ringd/load", '{"path": "echo"}', 403, "denied", "only the admin socket"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_bad_plain_call_gets_ringctls_error(server, path, body, status, error, message):
    got, reply = ask(server, f"/v1/call/{path}", body)
    assert (got, reply["error"]) == (status, error)
    assert message in reply["message"]


def test_a_body_may_be_chunked(server):
    pieces = [b'{"data": "', *[b"x" * 10000] * 6, b'"}']
    assert ask(server, "/v1/call/echo", iter(pieces)) == (200, {"data": "x" * 60000})


def test_a_connection_serves_on_after_each_kind_of_refusal(server):
    with connect(server) as connection:
        connection.connect()
        first = connection.sock
        for method, path, status in [
            ("POST", "/nowhere", 404),
            ("PUT", "/v2/models/vector_add/infer", 405),
            ("POST", "/v2/models/vector_add/infer", 400),
            ("POST", "/v1/call/vector_add", 200),
        ]:
            connection.request(method, path, ADD)
            assert answer(connection)[0] == status
        assert connection.sock is first


# ---- Who may call ----


@pytest.mark.parametrize(
    "headers",
    [
        {"Origin": "https://example.com"},
        {"Origin": "null"},
        {"Sec_Fetch_Site": "cross-site"},
        {"Host": "rebound.example.com:8000"},
        {"Host": "127.0.0.1.example.com"},
    ],
    ids=str,
)
def test_a_web_page_can_neither_call_nor_read(server, headers):
    assert ask(server, "/v1/call/counter?key=77", '{"by": 1}', **headers)[0] == 403
    assert ask(server, "/v2/models/counter", **headers)[0] == 403
    assert ask(server, "/v1/call/counter/get?key=77", "", Host="[::1]:80") == (200, {"value": 0})


def test_a_web_page_cannot_call_over_grpc(server, grpc):
    with grpc.insecure_channel(listener(server, "grpc")) as channel:
        origin = [("origin", "https://example.com")]
        assert rpc(grpc, channel, "ServerMetadata", metadata=origin)[0] == "PERMISSION_DENIED"


@pytest.mark.parametrize(
    ("url", "message"),
    [
        ("http://0.0.0.0:0", "use https://"),
        ("grpc://0.0.0.0:0", "use grpcs://"),
        ("https://127.0.0.1:0", "needs a `tls` section"),
        ("http://127.0.0.1", "with a port"),
    ],
)
def test_a_listener_off_loopback_needs_tls_and_any_needs_a_port(url, message):
    command = TREE / "bin/ringd", "--check", "--listen", url
    assert message in subprocess.run(command, capture_output=True, text=True).stderr


def test_access_rules_hide_a_kernel_and_refuse_its_calls(start, grpc):
    daemon = start(access={"call": {"*": "nobody", "echo": "anyone"}})
    assert [each["name"] for each in ask(daemon, "/v2/repository/index", "")[1]] == ["echo"]
    assert len(ask(daemon, "/v2/models/stats")[1]["model_stats"]) == 1
    for name in ("vector_add", "absent"):
        assert ask(daemon, f"/v1/call/{name}", ADD)[0] == 403
        assert ask(daemon, f"/v2/models/{name}/infer", INFER)[0] == 403
        assert ask(daemon, f"/v2/models/{name}/config")[0] == 403
    with grpc.insecure_channel(listener(daemon, "grpc")) as channel:
        assert rpc(grpc, channel, "ModelInfer", named("counter"))[0] == "PERMISSION_DENIED"


def certificate(directory, name):
    """One that signs itself: its file and its key's."""
    files = directory / f"{name}.pem", directory / f"{name}.key"
    command = "openssl req -x509 -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256 -addext"
    command += f" subjectAltName=IP:127.0.0.1 -subj /CN={name} -out {files[0]} -keyout {files[1]}"
    subprocess.run(command.split(), check=True, capture_output=True)
    return files


def test_tls_is_mutual_and_a_certificate_names_its_caller(start, grpc, tmp_path):
    own, shop, guest, stranger = (certificate(tmp_path, n) for n in ("gpu", "shop", "guest", "x"))
    authorities = tmp_path / "ca.pem"
    authorities.write_bytes(shop[0].read_bytes() + guest[0].read_bytes())
    daemon = start(
        listen=["https://127.0.0.1:0", "grpcs://127.0.0.1:0"],
        tls={"cert": str(own[0]), "key": str(own[1]), "ca": str(authorities)},
        access={"call": {"echo": {"certificates": ["shop"]}}},
    )

    def https(files):
        context = ssl.create_default_context(cafile=own[0])
        if files:
            context.load_cert_chain(*files)
        return closing(http.client.HTTPSConnection(listener(daemon, "https"), context=context))

    def status(connection):
        try:
            connection.request("POST", "/v1/call/echo", json.dumps({"data": "x" * 60000}))
            return answer(connection)[0]
        except OSError:
            return None

    data = struct.pack("<I", 60000) + os.urandom(60000)
    request = pytest.importorskip("tritonclient.grpc.service_pb2").ModelInferRequest(
        model_name="echo",
        inputs=[{"name": "data", "datatype": "BYTES", "shape": [1]}],
        raw_input_contents=[data],
    )

    def over_grpcs(files):
        pair = [file.read_bytes() for file in reversed(files)]
        credentials = grpc.ssl_channel_credentials(own[0].read_bytes(), *pair)
        with grpc.secure_channel(listener(daemon, "grpcs"), credentials) as channel:
            got = rpc(grpc, channel, "ModelInfer", request.SerializeToString())
        return "OK" if isinstance(got, bytes) and got.endswith(data) else got[0]

    for files, over_http, over_grpc in [
        (shop, 200, "OK"),
        (guest, 403, "PERMISSION_DENIED"),
        (stranger, None, "UNAVAILABLE"),
        ((), None, "UNAVAILABLE"),
    ]:
        with https(files) as connection:
            assert (status(connection), over_grpcs(files)) == (over_http, over_grpc)

    with https(shop) as connection:
        assert status(connection) == 200
        authorities.write_bytes(guest[0].read_bytes())
        daemon.ctl("reload")
        assert status(connection) is None


# ---- Limits ----


def test_a_request_over_the_limits_on_bodies_or_headers_is_refused(start, grpc):
    daemon = start(limits={"message_bytes": 4096})
    status, reply = ask(daemon, "/v1/call/echo", b" " * 1000000)
    assert (status, "limits.message_bytes" in reply["message"]) == (413, True)
    assert ask(daemon, "/v1/call/echo", iter([b" " * 3000] * 2))[0] == 413
    long_header = b"GET /v2 HTTP/1.1\r\nFiller: " + b"x" * 33000
    with dial(listener(daemon, "http"), long_header) as peer:
        assert b" 431 " in peer.recv(100)
    with grpc.insecure_channel(listener(daemon, "grpc")) as channel:
        assert rpc(grpc, channel, "ModelInfer", bytes(1000000))[0] == "RESOURCE_EXHAUSTED"
        assert rpc(grpc, channel, "ServerLive", metadata=[("x", "x" * 33000)]) != b"\x08\x01"
        assert rpc(grpc, channel, "ServerLive") == b"\x08\x01"


def test_a_compressed_request_is_held_to_the_limit_by_what_it_becomes(start, grpc):
    daemon = start(limits={"message_bytes": 100000})
    small, bomb = (gzip.compress(ADD.encode() + b" " * spaces) for spaces in (90000, 10**7))
    for body, encoding, status in [
        (small, "gzip", 200),
        (bomb, "gzip", 413),
        (small[:-9], "gzip", 400),
        (small + b"x", "gzip", 400),
        (b"", "gzip", 400),
        (small, "br", 501),
    ]:
        assert ask(daemon, "/v1/call/vector_add", body, Content_Encoding=encoding)[0] == status
    with grpc.insecure_channel(listener(daemon, "grpc")) as channel:
        got = rpc(grpc, channel, "ModelInfer", bytes(10**7), compression=grpc.Compression.Gzip)
    assert got[0] == "RESOURCE_EXHAUSTED"


def test_a_connection_that_stalls_in_its_handshake_or_a_request_is_closed(start):
    daemon = start(limits={"handshake_ms": 300, "message_ms": 300})
    web, rpcs = listener(daemon, "http"), listener(daemon, "grpc")
    served = b"GET /v2 HTTP/1.1\r\nHost: localhost\r\n\r\n"
    with connect(daemon) as idle:
        idle.request("GET", "/v2")
        answer(idle)
        stalled = [dial(web), dial(web, http_head(10)), dial(web, served + served[:-2])]
        for peer in [*stalled, dial(rpcs), dial(rpcs, grpc_head(10))]:
            read_until_closed(peer)
        idle.request("GET", "/v2")
        assert answer(idle)[0] == 200


def test_past_the_limit_on_connections_calls_are_refused_and_probes_answered(start):
    daemon = start(limits={"user_connections": 1})
    with connect(daemon) as first:
        first.request("POST", "/v1/call/vector_add", ADD)
        assert answer(first)[0] == 200
        assert ask(daemon, "/v1/call/vector_add", ADD)[0] == 429
        assert ask(daemon, "/v2/health/live") == (200, {"live": True})
    daemon.wait_until(lambda: ask(daemon, "/v1/call/vector_add", ADD)[0] == 200)


def test_with_the_budget_spent_small_calls_are_served_and_large_ones_wait_or_fail(start, grpc):
    daemon = start(limits={"user_request_bytes": 1 << 20})
    large = ADD + " " * 200000
    with (
        dial(listener(daemon, "http"), http_head(1 << 20)) as hog,
        grpc.insecure_channel(listener(daemon, "grpc")) as channel,
        connect(daemon) as waiter,
    ):
        daemon.wait_until(
            lambda: rpc(grpc, channel, "ModelInfer", bytes(200000))[0] == "RESOURCE_EXHAUSTED"
        )
        waiter.request("POST", "/v1/call/vector_add", headers={"Content-Length": len(large)})
        assert ask(daemon, "/v1/call/vector_add", ADD)[0] == 200
        assert b"vector_add" in rpc(grpc, channel, "ModelMetadata", named("vector_add"))
        hog.close()
        waiter.send(large.encode())
        assert answer(waiter) == (200, {"sum": [4, 6]})


def status_of(pid, key):
    return int(Path(f"/proc/{pid}/status").read_text().partition(f"{key}:")[2].split()[0])


def test_a_thousand_connections_with_half_stalled_leave_the_others_served_in_little_memory(start):
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    daemon = start(limits={"user_connections": 1024, "message_ms": 1000 * PATIENCE_S})
    web, rpcs, pid = listener(daemon, "http"), listener(daemon, "grpc"), daemon.process.pid
    threads = status_of(pid, "Threads")
    with ExitStack() as stack:
        others = []
        for i in range(250):
            stack.enter_context(dial(web, http_head(60000) + b" " * 50000))
            stack.enter_context(dial(rpcs, grpc_head(60000)))
            others += [stack.enter_context(closing(http.client.HTTPConnection(web))) for _ in "ab"]
            for each in others[2 * i :]:
                each.request("GET", "/v2")
                answer(each)
        for each in others:
            each.request("POST", "/v1/call/vector_add", ADD)
        assert [answer(each) for each in others] == [(200, {"sum": [4, 6]})] * 500
        daemon.wait_until(lambda: daemon.ctl("status")["connections"] == 1000)
        peak_mib = status_of(pid, "VmHWM") >> 10
    print(f"the broker's peak: {peak_mib} MiB")
    assert peak_mib < 256 or b"__asan" in (TREE / "bin/ringd").read_bytes()
    daemon.wait_until(lambda: status_of(pid, "Threads") < threads + 10)


# ---- Leaving ----


def running_calls(daemon):
    return sum(each["depth"] for each in daemon.ctl("top")["callers"])


def test_a_call_that_waits_for_a_lane_never_runs_once_its_client_has_left(start):
    daemon = start()
    daemon.ctl("pause", "counter")
    with ExitStack() as stack:
        callers = [stack.enter_context(connect(daemon)) for _ in range(20)]
        for each in callers:
            each.request("POST", "/v1/call/counter?key=1", '{"by": 1}')
        daemon.wait_until(lambda: running_calls(daemon) == len(callers))
    daemon.wait_until(lambda: daemon.ctl("status")["connections"] == 0)
    daemon.ctl("resume", "counter")
    assert ask(daemon, "/v1/call/counter/get?key=1", "")[1]["value"] <= LANES


@pytest.mark.parametrize("users", [1, 40])
def test_only_one_users_calls_share_a_lane_and_so_make_a_wider_batch(start, users):
    daemon = start(kernels=[str(ROOT / "tests/system/kernels/batches.yaml")])
    daemon.ctl("pause", "batches")
    with ExitStack() as stack:
        callers = [stack.enter_context(connect(daemon)) for _ in range(40)]
        for n, each in enumerate(callers):
            each.source_address = f"127.0.0.{1 + n % users}", 0
            each.request("POST", "/v1/call/batches/on_grid", json.dumps({"n": n}))
        daemon.wait_until(lambda: running_calls(daemon) == len(callers))
        daemon.ctl("resume", "batches")
        replies = [answer(each)[1] for each in callers]
    assert [each["numbers"] for each in replies] == [list(range(n, 2 * n)) for n in range(40)]
    assert (max(each["together"] for each in replies) > LANES) == (users == 1)


def test_a_stop_answers_the_call_in_flight_and_refuses_the_next(start, grpc):
    daemon = start(limits={"drain_ms": 1000 * PATIENCE_S})
    daemon.ctl("pause", "counter")
    with (
        connect(daemon) as waiting,
        grpc.insecure_channel(listener(daemon, "grpc")) as channel,
        connect(daemon) as late,
    ):
        waiting.request("POST", "/v1/call/counter/get?key=1&timeout_us=3000000")
        daemon.wait_until(lambda: running_calls(daemon))
        os.kill(daemon.process.pid, signal.SIGTERM)
        daemon.wait_until(lambda: rpc(grpc, channel, "ServerReady") == b"")
        assert rpc(grpc, channel, "ModelInfer", named("echo"))[0] == "UNAVAILABLE"
        late.request("POST", "/v1/call/vector_add", ADD)
        assert answer(late)[0] == 503
        assert answer(waiting)[1]["error"] == "expired"
        assert daemon.process.wait(PATIENCE_S) == 0
