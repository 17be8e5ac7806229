"""What becomes of an ONNX model, and of a bad one. Right answers are ONNX Runtime's."""

import os
import re
import subprocess

import numpy as np
import onnx
import pytest
from conftest import TREE
from onnx_reference import Builder, Reference, assert_agrees, assert_close, assert_reply

import ringd

WORDS, POSITIONS, WIDTH, HEADS = 50, 40, 64, 2

rng = np.random.default_rng(0)


def floats(*shape):
    return rng.standard_normal(shape, np.float32)


def layer_norm(b, x):
    centred = b.Sub(x, b.ReduceMean(x, axes=[-1]))
    deviation = b.Sqrt(b.Add(b.ReduceMean(b.Pow(centred, 2.0), axes=[-1]), 1e-12))
    return b.Add(b.Mul(b.Div(centred, deviation), b.Add(b.weights(WIDTH), 1.0)), b.weights(WIDTH))


def encoder_layer(b, x, mask):
    rows = b.Slice(b.Shape(x), [0], [2])
    split = b.Concat(rows, [HEADS, WIDTH // HEADS], axis=0)
    orders = ([0, 2, 1, 3], [0, 2, 3, 1], [0, 2, 1, 3])
    q, k, v = (b.Transpose(b.Reshape(b.linear(x, WIDTH, WIDTH), split), perm=p) for p in orders)
    weights = b.Softmax(b.Add(b.Div(b.MatMul(q, k), 5.0), mask), axis=3)
    mixed = b.Reshape(
        b.Transpose(b.MatMul(weights, v), perm=orders[0]), b.Concat(rows, [-1], axis=0)
    )
    x = layer_norm(b, b.Add(b.linear(mixed, WIDTH, WIDTH), x))
    wide = b.linear(x, WIDTH, 96)
    wide = b.Mul(b.Mul(wide, b.Add(b.Erf(b.Div(wide, 2**0.5)), 1.0)), 0.5)
    return layer_norm(b, b.Add(b.linear(wide, 96, WIDTH), x))


def save_encoder(path, layers=2, **options):
    """BERT, spelled as PyTorch's older exporter does at opset 11."""
    b = Builder(opset=11)
    ids, mask = (b.input(name, ["batch", "length"], np.int64) for name in ("ids", "attention_mask"))
    positions = b.Slice(np.arange(POSITIONS)[None], [0], b.Gather(b.Shape(ids), [1]), [1])
    words = b.Gather(b.weights(WORDS, WIDTH, name="words"), ids)
    x = layer_norm(b, b.Add(words, b.Gather(b.weights(POSITIONS, WIDTH), positions)))
    mask = b.Cast(b.Unsqueeze(mask, axes=[1, 2]), to=onnx.TensorProto.FLOAT)
    mask = b.Mul(b.Sub(1.0, mask), float(np.finfo(np.float32).min))
    for _ in range(layers):
        x = encoder_layer(b, x, mask)
    return b.save(path, options, hidden=x)


def tokens(batch, length):
    mask = np.ones((batch, length), np.int64)
    mask[0, length * 2 // 3 + 1 :] = 0
    return {"ids": rng.integers(0, WORDS, (batch, length)), "attention_mask": mask}


@pytest.fixture(scope="module")
def encoder(tmp_path_factory):
    return save_encoder(tmp_path_factory.mktemp("model") / "encoder.onnx")


def load_with(daemon, path, model, **keys):
    manifest = path.with_name("served.yaml")
    manifest.write_text(str({"id": "served", "model": {"file": path.name, **model}, **keys}))
    return daemon.load(manifest)


def refusal(daemon, path):
    with pytest.raises(RuntimeError) as error:
        daemon.load(path)
    return str(error.value)


@pytest.mark.parametrize("precision", ["f32", "f16"])
def test_an_encoder_takes_any_lengths_alone_and_together(daemon, encoder, precision):
    requests = [tokens(*sizes) for sizes in [(1, 16), (3, 7), (1, 1), (2, POSITIONS)] * 4]
    assert_agrees(daemon.load(encoder, precision=precision), encoder, requests, precision)


def steps_of(path):
    """The function of each step. With no compiler to run, the source is left in the cache."""
    environment = {**os.environ, "RINGD_CACHE_DIR": str(path.parent / "cache"), "CXX": "false"}
    subprocess.run(
        [TREE / "bin/ringctl", "compile", "--cpu", path], env=environment, capture_output=True
    )
    (source,) = (file.read_text() for file in path.parent.glob("cache/*.cu"))
    return re.findall(r"^ +(\d+),", source.split("program[]")[1], re.M)


def test_an_encoder_takes_five_steps_for_each_layer_and_all_layers_share_their_code(tmp_path):
    steps = steps_of(save_encoder(tmp_path / "m.onnx", layers=12))
    assert len(steps) == 12 * 5 + 2  # with the mask, and the last layer norm
    assert len(set(steps)) == 8


def test_the_times_of_an_unrolled_loop_share_their_code(tmp_path):
    b = Builder()
    x, h, weights = b.input("x", ["n", 100, 16]), b.input("h", ["n", 16]), b.weights(16, 16)
    for time in range(100):
        h = b.Tanh(b.Add(b.MatMul(h, weights), b.Gather(x, time, axis=1)))
    steps = steps_of(b.save(tmp_path / "m.onnx", y=h))
    assert len(steps) == 100
    assert len(set(steps)) == 3  # the first, the last and the others


def test_a_token_past_the_table_fails_its_own_call_and_no_other(daemon, encoder):
    kernel, reference = daemon.load(encoder, precision="f32"), Reference(encoder)
    requests = [tokens(1, 5) for _ in range(12)]
    bad = {3: WORDS, 4: -WORDS - 1, 9: 2**40}
    for i, word in bad.items():
        requests[i]["ids"][0, 2] = word
    for i, call in enumerate([kernel.infer.submit(**request) for request in requests]):
        if i in bad:
            with pytest.raises(ringd.HandlerError, match=f"outside 'words', which has {WORDS} "):
                call.result()
        else:
            assert_reply(call.result(), reference(requests[i]))


def test_a_sequence_longer_than_the_table_of_positions_is_refused(daemon, encoder):
    with pytest.raises(ringd.Error, match=f"length.*{POSITIONS}"):
        daemon.load(encoder, precision="f32").infer(**tokens(1, POSITIONS + 1))


def test_a_pooled_encoder_gives_search_its_query(daemon, encoder):
    requests, reference = [tokens(1, length) for length in range(2, 22)], Reference(encoder)
    sums = np.concatenate([r["attention_mask"] @ reference(r)["hidden"][0] for r in requests])
    vectors = sums / np.linalg.norm(sums, axis=1, keepdims=True)
    index = daemon.load("search", "docs", dim=WIDTH, element="f32", capacity=32, inbox=True)
    index.upsert(ids=np.arange(len(vectors)), vectors=vectors)

    kernel = load_with(daemon, encoder, {"pool": "mean", "normalize": True, "search": "docs"})
    for i, call in enumerate([kernel.infer.submit(**request, k=3) for request in requests]):
        assert call.result().ids[0] == i
        assert_close(call.result().scores, np.sort(vectors @ vectors[i])[:-4:-1].astype(np.float32))
    with pytest.raises(ringd.HandlerError, match="k is outside"):
        kernel.infer(**requests[0], k=10**6)
    with pytest.raises(ringd.HandlerError, match="outside 'words'"):
        kernel.infer(ids=[[WORDS]], attention_mask=[[1]])
    daemon.ctl("unload", "served")


def test_an_lstm_keeps_its_state_under_the_callers_key(daemon, tmp_path):
    b = Builder()
    ids = b.input("ids", ["time", "batch"], np.int64)
    first = [b.input(name, [1, "batch", 12]) for name in ("h0", "c0")]
    weights = b.weights(1, 48, 5), b.weights(1, 48, 12), b.weights(1, 96)
    y, h, c = b.LSTM(
        b.Gather(b.weights(9, 5), ids), *weights, "", *first, outputs=3, hidden_size=12
    )
    path = b.save(tmp_path / "lstm.onnx", y=y, h=h, c=c)
    kernel = load_with(daemon, path, {"state": {"h0": "h", "c0": "c"}})

    zeros, texts = np.zeros((1, 1, 12), np.float32), rng.integers(0, 9, (4, 10, 1))
    whole = [Reference(path)({"ids": text, "h0": zeros, "c0": zeros})["y"] for text in texts]
    for key, call in enumerate(
        [kernel.infer.submit(ids=t[: k + 1], key=k) for k, t in enumerate(texts)]
    ):
        assert_close(call.result().y, whole[key][: key + 1])
    with pytest.raises(ringd.HandlerError):  # which must leave the state as it was
        kernel.infer(ids=[[1], [9]], key=2)
    for key, text in enumerate(texts):
        assert_close(kernel.infer(ids=text[key + 1 :], key=key).y, whole[key][key + 1 :])
    kernel.reset(key=1)
    assert_close(kernel.infer(ids=texts[1], key=1).y, whole[1])


@pytest.fixture(scope="module")
def single_steps(tmp_path_factory):
    b = Builder()
    x, h, c = (b.input(name, [1, "batch", 12]) for name in "xhc")
    lstm, gru = (
        [b.weights(1, n, 12), b.weights(1, n, 12), b.weights(1, 2 * n), ""] for n in (48, 36)
    )
    _, first, cell = b.LSTM(x, *lstm, h, c, outputs=3, hidden_size=12)
    y, second = b.GRU(first, *gru, h, outputs=2, hidden_size=12, linear_before_reset=1)
    outputs = {"y": y, "first": first, "cell": b.Softmax(cell), "best": b.ArgMax(second, axis=2)}
    return b.save(tmp_path_factory.mktemp("model") / "step.onnx", **outputs)


def test_single_steps_of_an_lstm_and_a_gru_agree_for_few_rows_and_for_many(daemon, single_steps):
    requests = [{name: floats(1, rows, 12) for name in "xhc"} for rows in (1, 4, 5, 1, 40)]
    assert_agrees(daemon.load(single_steps), single_steps, requests)


@pytest.mark.skipif(not os.environ.get("RINGD_TEST_TOOLKITS"), reason="needs ./dev's toolkits")
def test_a_model_compiles_for_the_oldest_card_with_the_oldest_toolkit(daemon, single_steps):
    toolkit = {"RINGD_CUDA_DIR": f"{os.environ['RINGD_TEST_TOOLKITS']}/oldest"}
    command = [TREE / "bin/ringctl", "compile", single_steps, "--arch", "sm_75"]
    done = subprocess.run(command, env=daemon.environment | toolkit, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")


def test_a_gru_runs_both_ways_over_sequences_of_different_lengths(daemon, tmp_path):
    b = Builder()
    x, lengths = b.input("x", ["time", "batch", 6]), b.input("lengths", ["batch"], np.int32)
    weights = b.weights(2, 24, 6), b.weights(2, 24, 8), b.weights(2, 48)
    y, h = b.GRU(x, *weights, lengths, outputs=2, hidden_size=8, direction="bidirectional")
    path = b.save(tmp_path / "gru.onnx", y=y, h=h)
    requests = [
        {"x": floats(time, batch, 6), "lengths": rng.integers(1, time + 1, batch, np.int32)}
        for time, batch in [(1, 1), (7, 3), (2, 5), (12, 1)]
    ]
    assert_agrees(daemon.load(path), path, requests)


def test_a_batch_that_outgrows_the_workspace_runs_in_parts(daemon, tmp_path):
    b = Builder()
    path = b.save(
        tmp_path / "mlp.onnx", y=b.linear(b.Relu(b.linear(b.input("x", ["n", 4]), 4, 256)), 256, 2)
    )
    kernel = load_with(daemon, path, {}, workspace_bytes=11 * 1024)
    assert_agrees(kernel, path, [{"x": floats(rows, 4)} for rows in [1, 10, 3, 7, 9, 2] * 8])
    with pytest.raises(
        ringd.HandlerError, match="send fewer rows in a call, or raise workspace_bytes"
    ):
        kernel.infer(x=floats(11, 4))


@pytest.fixture(scope="module")
def oddly_named(tmp_path_factory):
    b = Builder()
    total = b.Add(b.input("input.1", ["batch size", 2]), b.input("input_1", [None, 2]))
    outputs = {'a "b": ${c}\\': b.Mul(total, b.input("float", [])), "größe": b.Shape(total)}
    return b.save(tmp_path_factory.mktemp("model") / "odd.onnx", **outputs)


def test_names_need_not_be_identifiers(daemon, oddly_named):
    request = {"input.1": floats(3, 2), "input_1": floats(3, 2), "float": floats()}
    assert_agrees(daemon.load(oddly_named), oddly_named, [request])


def test_shapes_that_do_not_agree_are_refused_by_name(daemon, oddly_named):
    with pytest.raises(ringd.HandlerError, match="input_1_axis0 must equal batch_size"):
        daemon.load(oddly_named).infer(
            **{"input.1": floats(3, 2), "input_1": floats(4, 2), "float": 1}
        )


def test_all_unsupported_operators_are_listed_with_their_nodes(daemon, tmp_path):
    b = Builder()
    x = b.NonZero(b.Det(b.Det(b.input("x", [2, 2, 2, 2]), name="first"), name="second"))
    text = refusal(
        daemon, b.save(tmp_path / "m.onnx", y=b.Fused(x, domain="com.example", name="mine"))
    )
    assert "not supported: Det (first, second); NonZero (node 2); com.example.Fused (mine)" in text


@pytest.mark.parametrize(
    ("build", "cause"),
    [
        (
            lambda b, x: b.Relu(x, name="n", leak=1),
            "n (Relu of [2, 3]): the attribute 'leak' is not",
        ),
        (lambda b, x: b.Add(x, b.weights(4)), "must be equal are 3 and 4"),
        (lambda b, x: b.Reshape(x, [5]), "[2, 3] cannot be reshaped to [5]"),
        (lambda b, x: b.Expand(x, b.input("s", [2], np.int64)), "'s' gives sizes or axes"),
        (lambda b, x: b.Expand(x, [2**40, 2, 3]), "too large"),
        (lambda b, x: b.Cast(x, to=onnx.TensorProto.STRING), "tensors of string"),
        (lambda b, x: b.Dropout(x, 0.5, True), "export the model in evaluation mode"),
        (lambda b, x: b.Add(x, "nowhere"), "'nowhere' is not an input"),
    ],
)
def test_a_bad_graph_is_refused_with_its_cause(daemon, tmp_path, build, cause):
    b = Builder()
    assert cause in refusal(daemon, b.save(tmp_path / "m.onnx", y=build(b, b.input("x", [2, 3]))))


def test_a_weight_beyond_f16_is_refused_in_that_precision(daemon, tmp_path):
    b = Builder()
    path = b.save(tmp_path / "m.onnx", y=b.MatMul(b.input("x", [1, 2]), np.float32([[1], [1e6]])))
    with pytest.raises(RuntimeError, match="beyond the range of f16; set precision to f32"):
        daemon.load(path, precision="f16")


@pytest.mark.parametrize("kept", [0, 0.001, 0.5, 0.99999])
def test_a_cut_file_is_refused(daemon, encoder, tmp_path, kept):
    data = encoder.read_bytes()
    (tmp_path / "cut.onnx").write_bytes(data[: int(len(data) * kept)])
    assert "cut short" in refusal(daemon, tmp_path / "cut.onnx")


def test_a_file_larger_than_the_format_allows_is_refused(daemon, tmp_path):
    with (tmp_path / "huge.onnx").open("wb") as file:
        file.truncate(2**31)
    assert "at most 2 GiB" in refusal(daemon, tmp_path / "huge.onnx")


@pytest.fixture
def external(tmp_path):
    (tmp_path / "model").mkdir()
    return save_encoder(
        tmp_path / "model/encoder.onnx", save_as_external_data=True, location="data"
    )


def test_weights_may_lie_in_a_file_beside_the_model(daemon, external):
    assert_agrees(daemon.load(external), external, [tokens(2, 3)])


def test_a_model_and_its_weights_may_both_be_links_into_one_folder(daemon, external, tmp_path):
    (tmp_path / "blobs").mkdir()
    for name, path in [("1", external), ("2", external.with_name("data"))]:
        path.symlink_to(path.rename(tmp_path / "blobs" / name))
    assert daemon.load(external).infer(**tokens(1, 3)).hidden.shape == (1, 3, WIDTH)


def test_external_weights_that_are_cut_short_are_refused(daemon, external):
    external.with_name("data").write_bytes(bytes(20000))
    assert "'data' is cut short" in refusal(daemon, external)


@pytest.mark.parametrize("location", ["../data", "{outside}", "link", "folder/data"])
def test_external_weights_outside_the_folder_are_refused(daemon, external, tmp_path, location):
    outside = external.with_name("data").rename(tmp_path / "data")
    external.with_name("link").symlink_to(outside)
    external.with_name("folder").symlink_to(tmp_path)
    model = onnx.load(external, load_external_data=False)
    for entry in (entry for tensor in model.graph.initializer for entry in tensor.external_data):
        if entry.key == "location":
            entry.value = location.format(outside=outside)
    external.write_bytes(model.SerializeToString())
    assert "lies outside the model's folder" in refusal(daemon, external)
