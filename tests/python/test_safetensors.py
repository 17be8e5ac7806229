"""A .safetensors file in place of a folder of .npy files."""

import json
import struct

import numpy as np
import pytest
import test_lstm
from neural import assert_close
from test_mlp import SMALL, Network, one_by_one


def write(path, arrays, bfloat16=False):
    index, data = {"__metadata__": {"format": "pt"}}, b""
    for name, array in sorted(arrays.items()):
        raw = array.view("<u2")[..., 1::2].tobytes() if bfloat16 else array.tobytes()
        offsets = [len(data), len(data) + len(raw)]
        dtype = "BF16" if bfloat16 else "F32"
        index[name] = {"dtype": dtype, "shape": array.shape, "data_offsets": offsets}
        data += raw
    text = json.dumps(index).encode()
    path.write_bytes(struct.pack("<Q", len(text)) + text + data)
    return path


def as_modules(arrays, modules):
    return {f"{modules[int(name[-1])]}.{name[:-1]}": array for name, array in arrays.items()}


@pytest.mark.parametrize("modules", [None, ["0", "2"], ["net.fc9", "net.fc10"]])
def test_mlp_finds_its_layers_by_its_own_names_or_by_pytorchs(daemon, tmp_path, modules):
    network = Network(SMALL)
    arrays = as_modules(network.arrays, modules) if modules else network.arrays
    kernel = daemon.load("mlp", **SMALL, weights=write(tmp_path / "w.safetensors", arrays))
    xs = network.inputs(2)
    assert_close(one_by_one(kernel, xs), network.answers(xs), "the answers")


def test_lstm_takes_the_bfloat16_weights_of_a_submodule_and_follows_the_file(daemon, tmp_path):
    path = tmp_path / "w.safetensors"
    for seed in (1, 2):
        network = test_lstm.Network(test_lstm.SMALL, seed)
        for array in network.arrays.values():
            array.view("<u2")[..., ::2] = 0
        write(path, {f"rnn.{name}": a for name, a in network.arrays.items()}, bfloat16=True)
        kernel = daemon.load("lstm", **test_lstm.SMALL, weights=path)
        xs = network.inputs(1)
        assert_close([kernel.step(x=xs[0], key=seed).h], network.step([seed], xs), "a step")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda a: {**a, "weight2": a["weight1"]}, "does not use the tensor 'weight2'"),
        (lambda a: {n: a[n] for n in a if n != "bias1"}, "no tensor 'bias1'; it has: bias0, "),
        (lambda a: as_modules(a, ["input", "hidden"]), "no tensor 'weight0'"),
        (lambda a: {**a, "weight0": a["weight0"].T}, r"its shape is \[70, 45\]"),
    ],
)
def test_a_file_that_does_not_fit_is_refused_by_name(daemon, tmp_path, change, message):
    path = write(tmp_path / "w.safetensors", change(Network(SMALL).arrays))
    with pytest.raises(RuntimeError, match=message):
        daemon.load("mlp", **SMALL, weights=path)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda data: data[:-1], "cut short"),
        (lambda data: data[:5], "cut short"),
        (lambda data: b"\xff" + data[1:3] + b"\xff" + data[4:], "does not start with"),
        (lambda data: data.replace(b'"dtype"', b'"dtype '), "not a JSON object"),
        (lambda data: data.replace(b"F32", b"F8_"), "its dtype is 'f8_'"),
        (lambda data: data.replace(b"[45, 70]", b"[45, -7]"), "no valid shape"),
    ],
)
def test_a_damaged_file_is_refused_with_its_cause(daemon, tmp_path, damage, message):
    path = write(tmp_path / "w.safetensors", Network(SMALL).arrays)
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(RuntimeError, match=message):
        daemon.load("mlp", **SMALL, weights=path)


def test_any_state_takes_the_tensor_of_its_own_name(daemon, tmp_path):
    write(tmp_path / "w.safetensors", {"table": np.arange(3, dtype=np.float32)})
    (tmp_path / "k.yaml").write_text(
        "extends: echo\nstate: {table: {type: f64, shape: [3], file: w.safetensors}}\n"
    )
    daemon.load(tmp_path / "k.yaml")
    daemon.ctl("state", "get", "echo", "table", tmp_path / "out.npy")
    assert np.load(tmp_path / "out.npy").tolist() == [0, 1, 2]
