"""The ways in for an ONNX file, and its life as a kernel. What it computes is tested elsewhere."""

import json
import subprocess
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import pytest
from conftest import TREE
from onnx import helper, numpy_helper

WIDTH = 600  # so that the file is larger than a manifest may be
X = np.ones((2, WIDTH), np.float32)


def save(path, seed, external=False):
    """Writes a model, and gives its answer to X. Its weights are exact in f16."""
    weights = np.random.default_rng(seed).integers(-4, 5, (WIDTH, WIDTH)).astype(np.float32)
    x, y = (
        helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, ["n", WIDTH])
        for name in ("input.1", "y")
    )
    node = helper.make_node("MatMul", ["input.1", "w"], ["y"])
    graph = helper.make_graph([node], "g", [x], [y], [numpy_helper.from_array(weights, "w")])
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)])
    (path.parent / "w.data").unlink(missing_ok=True)
    onnx.save(model, path, save_as_external_data=external, location="w.data")
    return (X @ weights).tolist()


def answer(kernel):
    return kernel.infer({"input.1": X}).y.tolist()


def test_a_file_loads_under_its_stem_and_is_described(daemon, tmp_path):
    path = tmp_path / "2-Tower.v1.onnx"
    expected = save(path, 1)
    assert answer(daemon.load(path)) == expected

    described = daemon.ctl("describe", "_2_tower_v1")
    (field,) = described["messages"][0]["request"]["fields"]
    assert (field["name"], field["type"]) == ("input.1", f"tensor<f32>[1<=n, {WIDTH}]")
    assert (described["model"], described["state"]) == (str(path), [])
    assert len(described["model_digest"]) == 32
    daemon.ctl("unload", "_2_tower_v1")
    assert not list(daemon.directory.glob("state/*/_2_tower_v1*"))


def test_a_manifest_names_a_model_and_sets_its_precision_and_other_keys(daemon, tmp_path):
    expected = save(tmp_path / "net.onnx", 1)
    manifest = tmp_path / "k.yaml"
    manifest.write_text("model: net.onnx\nparams: {precision: f16}\nqueue_capacity: 7\n")
    assert answer(daemon.load(manifest)) == expected

    described = daemon.ctl("describe", "net")
    assert described["queue_capacity"] == 7
    assert 2 * WIDTH**2 <= described["constants_bytes"] < 3 * WIDTH**2


@pytest.mark.parametrize("external", [False, True])
def test_new_weights_are_swapped_in_under_traffic_without_compiling(daemon, tmp_path, external):
    path = tmp_path / "net.onnx"
    old = save(path, 1, external)
    kernel = daemon.load(path)
    new = save(path, 2, external)

    answers = [answer(kernel)]
    with ThreadPoolExecutor() as pool:
        load = pool.submit(daemon.ctl, "load", path)
        while not load.done():
            answers.append(answer(kernel))
        assert load.result()["cached"]
    answers.append(answer(kernel))
    change = answers.index(new)
    assert change > 0
    assert answers == [old] * change + [new] * (len(answers) - change)


def test_a_stored_model_comes_back_without_its_files(daemon, tmp_path):
    expected = save(tmp_path / "net.onnx", 3, external=True)
    daemon.load(tmp_path / "net.onnx", id="kept")
    for file in tmp_path.iterdir():
        file.unlink()
    daemon.stop()
    daemon.start()
    daemon.loaded.add("kept")

    assert answer(daemon.connect().kernel("kept")) == expected
    assert daemon.ctl("describe", "kept")["model"] == str(tmp_path / "net.onnx")


def test_a_configured_model_follows_its_file_at_a_reload(daemon, tmp_path):
    config = daemon.directory / "ringd.yaml"
    plain = config.read_text()
    config.write_text(plain.replace("[]", json.dumps([str(tmp_path / "listed.onnx")])))
    try:
        for seed in (1, 2):
            expected = save(tmp_path / "listed.onnx", seed)
            daemon.ctl("reload")
            assert answer(daemon.connect().kernel("listed")) == expected
    finally:
        config.write_text(plain)
        daemon.ctl("reload")


def test_a_header_needs_no_daemon_and_leaves_nothing_behind(tmp_path):
    save(tmp_path / "net.onnx", 1)
    (tmp_path / "tmp").mkdir()
    command = [TREE / "bin/ringctl", "header", "net.onnx"]
    environment = {"TMPDIR": str(tmp_path / "tmp")}
    header = subprocess.check_output(command, cwd=tmp_path, env=environment, text=True)
    assert "uint32_t shape[2]; } input_1;" in header
    assert not list((tmp_path / "tmp").iterdir())


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ("model: none.onnx", r"k.yaml:1: model: cannot read .*none.onnx: No such file"),
        ("model: k.yaml", "k.yaml:1: model: .*not an ONNX model"),
        ("model: {file: net.onnx, pol: mean}", "did you mean 'pool'"),
        ("model: net.onnx\nsource: k.cu", "k.yaml:2: source: a `model` brings its own"),
        ("model: net.onnx\nparams: {precision: f8}", "f32.*f16"),
    ],
)
def test_a_mistake_in_naming_a_model_is_reported_at_its_line(daemon, tmp_path, keys, message):
    save(tmp_path / "net.onnx", 1)
    (tmp_path / "k.yaml").write_text(keys)
    with pytest.raises(RuntimeError, match=message):
        daemon.load(tmp_path / "k.yaml")
