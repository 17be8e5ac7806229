"""Triton model repositories: which file serves, under what name, and what config.pbtxt may say."""

import json
import subprocess
import urllib.error
import urllib.request

import numpy as np
import onnx
import pytest
from conftest import TREE
from daemons import listener, serving
from onnx import TensorProto, helper, numpy_helper

NAME = "Ranker-v1.5"
CONFIG = """
name: "Ranker-" 'v1.5'  # strings that follow each other are one
platform: "onnxruntime_onnx"
max_batch_size: 8
input [ { name: "x", data_type: TYPE_FP32, dims: [ 3 ] } ]
output { name: "total" data_type: TYPE_FP32 dims: 1 reshape: { shape: [ ] } }
dynamic_batching < preferred_batch_size: [4, 8]; max_queue_delay_microseconds: 100 >
instance_group [ { count: 2 kind: KIND_GPU } ]
"""


def save(folder, version, file="model.onnx"):
    """A model whose `y` is x times its version, and whose `total` is each row's sum of that."""
    nodes = [
        helper.make_node("Mul", ["x", "by"], ["y"]),
        helper.make_node("ReduceSum", ["y"], ["total"], axes=[1], keepdims=0),
    ]
    x, y, total = (
        helper.make_tensor_value_info(name, TensorProto.FLOAT, shape)
        for name, shape in [("x", ["n", 3]), ("y", ["n", 3]), ("total", ["n"])]
    )
    by = numpy_helper.from_array(np.full(3, version, np.float32), "by")
    graph = helper.make_graph(nodes, "g", [x], [y, total], [by])
    (folder / str(version)).mkdir(parents=True)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 11)])
    onnx.save(model, folder / str(version) / file)


def ask(daemon, path, body=None):
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    url = f"http://{listener(daemon, 'http')}/v2/{path}"
    with opener.open(url, None if body is None else json.dumps(body).encode()) as response:
        return json.load(response)


def infer(daemon, model):
    x = {"name": "x", "datatype": "FP32", "shape": [2, 3], "data": [1, 1, 1, 2, 2, 2]}
    response = ask(daemon, f"models/{model}/infer", {"inputs": [x]})
    outputs = {
        each["name"]: np.reshape(each["data"], each["shape"]) for each in response["outputs"]
    }
    return response["model_version"], {name: array.tolist() for name, array in outputs.items()}


def test_a_repository_serves_each_models_newest_version_as_its_config_says(tmp_path_factory):
    root = tmp_path_factory.mktemp("d")
    for version in (2, 10):
        save(root / "models" / NAME, version)
    save(root / "models/plain", 1)
    (root / "models" / NAME / "config.pbtxt").write_text(CONFIG)
    (root / "models/README").write_text("not a model")
    settings = {"listen": ["http://127.0.0.1:0"], "kernels": [], "model_repository": "models"}

    with serving(root, settings) as daemon:
        index = {(each["name"], each["version"]) for each in ask(daemon, "repository/index", {})}
        assert index == {(NAME, "10"), ("plain", "1")}
        assert infer(daemon, NAME) == ("10", {"total": [[30], [60]]})
        assert infer(daemon, "plain")[1].keys() == {"y", "total"}
        assert daemon.ctl("call", "ranker_v1_5", '{"x": [[1, 2, 3]]}')["total"]["data"] == [60]

        config = ask(daemon, f"models/{NAME}/versions/10/config")
        assert (config["max_batch_size"], config["input"][0]["dims"]) == (8, [3])
        (output,) = ask(daemon, f"models/{NAME}")["outputs"]
        assert output == {"name": "total", "datatype": "FP32", "shape": [-1, 1]}
        with pytest.raises(urllib.error.HTTPError, match="404"):
            infer(daemon, f"{NAME}/versions/2")

        save(root / "models" / NAME, 11)
        daemon.ctl("reload")
        assert infer(daemon, NAME) == ("11", {"total": [[33], [66]]})


def test_a_models_folder_may_be_loaded_by_itself_and_outlasts_a_restart(daemon, tmp_path):
    for version in (1, 2, 3):
        save(tmp_path / "net", version, "other.onnx")
    (tmp_path / "net/config.pbtxt").write_text("""
        default_model_filename: "other.onnx"
        version_policy { specific { versions: [1, 2] } }
        optimization { execution_accelerators { gpu_execution_accelerator: [ {
            name: "tensorrt" parameters { key: "precision_mode" value: "FP16" } } ] } }
    """)
    daemon.load(f"{tmp_path}/net/")
    (tmp_path / "net").rename(tmp_path / "gone")
    daemon.stop()
    daemon.start()
    daemon.loaded.add("net")
    described = daemon.ctl("describe", "net")
    assert (described["triton"]["version"], described["params"]) == ("2", {"precision": "f16"})
    assert daemon.ctl("call", "net", '{"x": [[1, 2, 3]]}')["y"]["data"] == [2, 4, 6]


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ('name: "other"', 'config.pbtxt:1: name: must be "net"'),
        ('\nbackend: "python"', "config.pbtxt:2: backend: must be"),
        ("sequence_batching {}", "sequence_batching: ringd does not do this"),
        ("model_transaction_policy { decoupled: True }", "decoupled: ringd does not do this"),
        ('input { name: "x" optional: true }', "optional: ringd does not do this"),
        ('input { name: "x" dims: [-1, 3] reshape { shape: [-1] } }', "reshape: ringd does not"),
        ('input { name: "z" }', "the model has no input 'z'"),
        ('input { name: "x" data_type: TYPE_FP16 }', "data_type: the model has TYPE_FP32"),
        ('input { name: "x" dims: [3] }', "dims: the model has tensor<f32>"),
        ('max_batch_size: 4 input { name: "x" dims: [4] }', "whose first axis is the batch"),
        ("max_batch_sise: 4", "did you mean 'max_batch_size'"),
        ("version_policy { specific { versions: 7 } }", "7/model.onnx"),
        ('input [ { name: "x" }', "config.pbtxt:1: expected ',' or ']'"),
        ('name: "net\n"', "expected the string to end"),
        (
            "optimization { execution_accelerators { gpu_execution_accelerator {"
            'parameters { key: "precision_mode" value: "INT8" } } } }',
            "parameters: ringd does not do this",
        ),
    ],
)
def test_a_config_that_would_change_answers_or_is_not_the_models_is_refused(
    tmp_path, config, message
):
    save(tmp_path / "models/net", 1)
    (tmp_path / "models/net/config.pbtxt").write_text(config)
    (tmp_path / "ringd.yaml").write_text(
        "{kernels: [], model_repository: models, state_dir: state}"
    )
    command = TREE / "bin/ringd", "--check", "--config", tmp_path / "ringd.yaml"
    check = subprocess.run(command, capture_output=True, text=True)
    assert check.returncode == 1
    assert message in check.stderr
