"""A client in another language: stock pynng and msgpack, and only what docs/protocol.md says."""

import io
import itertools
import re
import struct
from pathlib import Path

import pytest

msgpack = pytest.importorskip("msgpack")
pynng = pytest.importorskip("pynng")

PAGE = (Path(__file__).parents[2] / "docs/protocol.md").read_text(encoding="utf-8")
STATUS = {name: int(number) for number, name in re.findall(r"^\| (-\d+) \| `(\w+)`", PAGE, re.M)}
PATIENCE_MS = 120_000
keys = itertools.count(1)  # a counter of its own for each test


def frame(kernel, payload=b"", **header):
    body = payload if isinstance(payload, bytes) else msgpack.packb(payload)
    head = msgpack.packb({"v": 1, "kernel": kernel, "len": len(body), **header})
    return head.ljust(256, b"\0") + body


def split(message):
    """Each frame's header, with its payload under `body`."""
    frames = []
    while message:
        head = next(msgpack.Unpacker(io.BytesIO(message[:256])))
        body, message = message[256 : 256 + head["len"]], message[256 + head["len"] :]
        frames.append({**head, "body": body if head["raw"] else msgpack.unpackb(body)})
    return frames


def dial(url):
    return pynng.Req0(dial=url, block_on_dial=True, resend_time=-1, recv_timeout=PATIENCE_MS)


def send(req, *frames):
    req.send(b"".join(frames))
    return split(req.recv())


def call(req, *arguments, **header):
    (reply,) = send(req, frame(*arguments, **header))
    return reply


def ask(req, type, **request):
    reply = call(req, "ringd", request, type=type)
    assert reply["status"] == 0, reply
    return reply["body"]


def error_of(reply):
    assert reply["status"] == STATUS[reply["body"]["error"]]
    assert reply["body"]["message"]
    return reply["body"]["error"]


@pytest.fixture(scope="module")
def admin(daemon):
    with dial(f"ipc://{daemon.directory}/admin.sock") as admin:
        for name in ("vector_add", "counter"):
            ask(admin, "load", path=name)
        yield admin


@pytest.fixture
def req(daemon, admin):
    with dial(f"ipc://{daemon.directory}/public/ringd.sock") as req:
        yield req


def test_the_example_of_a_call_prints_what_the_page_says(daemon, admin, capsys):
    code = re.search(r"```python\n(.*?)```", PAGE, re.S)[1]
    exec(code.replace("/run/ringd", str(daemon.directory)), {})
    assert capsys.readouterr().out == "{'sum': [4.0, 6.0]}\n"


def test_every_listener_answers_with_the_requests_id_and_ts(admin):
    urls = ask(admin, "status")["listeners"]
    assert {url.partition(":")[0] for url in urls} == {"ipc", "tcp"}
    for url in urls:
        with dial(url) as req:
            reply = call(req, "vector_add", {"a": [1], "b": [2]}, id=2**64 - 1, ts=7, novel=1)
        assert [reply[key] for key in ("v", "id", "ts", "status")] == [1, 2**64 - 1, 7, 0]
        assert reply["body"] == {"sum": [3]}


def test_a_struct_may_be_an_array_and_numbers_a_bin(req):
    assert call(req, "vector_add", [struct.pack("<2f", 1, 2), [3, 4.5]])["body"]["sum"] == [4, 6.5]


def test_a_listed_message_is_called_by_name_or_by_index(req):
    (counter,) = (kernel for kernel in ask(req, "list")["kernels"] if kernel["id"] == "counter")
    key = next(keys)
    call(req, "counter", {"by": 5}, key=key)
    for type in ("get", counter["messages"].index("get")):
        assert call(req, "counter", type=type, key=key)["body"] == {"value": 5}


def test_only_a_profiled_reply_has_times(req):
    assert {"queue_ns", "run_ns"} <= call(req, "vector_add", [[], []], profile=True).keys()
    assert not {"queue_ns", "run_ns"} & call(req, "vector_add", [[], []]).keys()


def test_a_batch_is_answered_in_order_past_a_bad_frame(req):
    add = frame("counter", {"by": 1}, key=next(keys))
    replies = send(req, add, frame("vector_add", [[1], [2]]), frame("absent"), add)
    assert error_of(replies.pop(2)) == "unknown_kernel"
    assert [reply["body"] for reply in replies] == [{"value": 1}, {"sum": [3]}, {"value": 2}]


def test_nothing_runs_after_a_frame_whose_length_cannot_be_trusted(req):
    key = next(keys)
    add = frame("counter", {"by": 1}, key=key)
    first, last = send(req, add, frame("counter", len=1 << 20), add)
    assert (first["status"], error_of(last)) == (0, "bad_frame")
    assert call(req, "counter", type="get", key=key)["body"] == {"value": 1}


def test_a_chain_is_cancelled_from_its_first_failure(req):
    key = next(keys)
    add = frame("counter", {"by": 1}, key=key, chain=True)
    replies = send(req, add, frame("vector_add", [[1], []], chain=True), add, add)
    assert [reply["status"] for reply in replies] == [0, 1, *[STATUS["cancelled"]] * 2]
    assert call(req, "counter", type="get", key=key)["body"] == {"value": 1}


def test_a_raw_call_is_laid_out_by_the_description(req):
    kernel = ask(req, "describe", kernel="vector_add")
    request, reply = (kernel["messages"][0][side] for side in ("request", "reply"))
    packed = bytearray(request["size"])
    for field, values in zip(request["fields"], ([1, 2], [3, 4]), strict=True):
        struct.pack_into("<II", packed, field["offset"], len(packed), len(values))
        packed += struct.pack("<2f", *values)

    body = call(req, "vector_add", bytes(packed), raw=True, schema=kernel["schema"])["body"]
    offset, count = struct.unpack_from("<II", body, reply["fields"][0]["offset"])
    assert struct.unpack_from(f"<{count}f", body, offset) == (4, 6)


@pytest.mark.parametrize(
    ("error", "request_"),
    [
        ("bad_frame", frame("counter", {"by": 1})),
        ("bad_frame", frame("vector_add", v=2)),
        ("unknown_type", frame("vector_add", type="subtract")),
        ("bad_payload", frame("vector_add", {"a": [1]})),
        ("bad_payload", frame("vector_add", struct.pack("<4I", 16, 1, 16, 1), raw=True)),
        ("too_big", frame("vector_add", [bytes(1 << 16), []])),
        ("schema", frame("vector_add", bytes(16), raw=True, schema=1)),
        ("denied", frame("ringd", {"kernel": "counter"}, type="pause")),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_an_error_has_the_number_and_name_on_the_page(req, error, request_):
    (reply,) = send(req, request_)
    assert error_of(reply) == error


def test_a_handlers_own_status_is_positive_and_described(req):
    (own,) = ask(req, "describe", kernel="vector_add")["statuses"]
    reply = call(req, "vector_add", [[1], []])
    assert (reply["status"], reply["body"]["error"]) == (own["status"], "handler")
    assert own["text"] in reply["body"]["message"]


def test_a_resend_on_another_connection_gets_the_first_reply(daemon, req):
    key = next(keys)
    first = call(req, "counter", {"by": 1}, key=key, client=key, id=1)
    with dial(f"ipc://{daemon.directory}/public/ringd.sock") as other:
        assert call(other, "counter", {"by": 1}, key=key, client=key, id=1) == first
        assert error_of(call(other, "counter", {"by": 9}, key=key, client=key, id=1)) == "invalid"
    assert call(req, "counter", {"by": 1}, key=key, client=key, id=2)["body"] == {"value": 2}


def test_writes_count_up_in_one_epoch_and_only_with_state(req):
    add = frame("counter", {"by": 1}, key=next(keys))
    first, second, stateless = send(req, add, add, frame("vector_add", [[], []]))
    assert (second["epoch"], second["writes"]) == (first["epoch"], first["writes"] + 1)
    assert not {"epoch", "writes"} & stateless.keys()


def test_a_restore_shows_as_a_new_epoch_with_fewer_writes(admin, req):
    key = next(keys)
    saved = ask(admin, "snapshot", kernel="counter")
    lost = [call(req, "counter", {"by": 1}, key=key) for _ in range(2)]
    ask(admin, "restore", kernel="counter")
    replayed = call(req, "counter", {"by": 1}, key=key)
    assert replayed["epoch"] != lost[-1]["epoch"] == saved["epoch"]
    assert (replayed["writes"], replayed["body"]) == (saved["writes"] + 1, {"value": 1})


def test_a_subscriber_gets_its_topics_events_numbered(req):
    def publish(topic, data, **more):
        return frame("ringd", {"topic": topic, "data": data, **more}, type="publish")

    url = ask(req, "events")["listeners"][0]["url"]
    with pynng.Sub0(dial=url, topics=b"tea\0", block_on_dial=True, recv_timeout=PATIENCE_MS) as sub:
        packed = publish("tea", msgpack.packb({"pence": 240}), raw=False)
        replies = send(req, publish("teapot", b"unheard"), publish("tea", b"\xc1"), packed)
        events = []
        while len(events) < 2:
            topic, frames = sub.recv().split(b"\0", 1)
            assert topic == b"tea"
            events += split(frames)
    first, second = events
    assert [reply["status"] for reply in replies] == [0, 0, 0]
    assert (first["seq"], second["seq"], second["epoch"]) == (1, 2, first["epoch"])
    assert (first["body"], second["body"]) == (b"\xc1", {"pence": 240})


def test_the_example_without_an_nng_library_runs_as_written(admin, capsys):
    port = ask(admin, "status")["listeners"][-1].rpartition(":")[2]
    exec(re.findall(r"```python\n(.*?)```", PAGE, re.S)[1].replace("7411", port), {})
    assert capsys.readouterr().out == "{'sum': [4.0, 6.0]}\n"
