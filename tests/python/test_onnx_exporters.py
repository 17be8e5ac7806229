"""Models from both of PyTorch's exporters, and the real MiniLM, against ONNX Runtime.

`./dev conformance` runs this. The exporters' tests need torch, onnxscript and transformers.
"""

import os

import numpy as np
import pytest
from onnx_reference import assert_agrees

pytestmark = pytest.mark.skipif(not os.environ.get("RINGD_CONFORMANCE"), reason="takes minutes")

rng = np.random.default_rng(0)


def tokens(batch, length, words=100):
    mask = np.ones((batch, length), np.int64)
    mask[0, length * 2 // 3 + 1 :] = 0
    return {"input_ids": rng.integers(2, words, (batch, length)), "attention_mask": mask}


def floats(*shape):
    return rng.standard_normal(shape, np.float32)


@pytest.mark.parametrize("precision", ["f32", "f16"])
def test_minilm_agrees_with_onnx_runtime(daemon, precision):
    path = os.environ.get("RINGD_MINILM")
    if not path:
        hub = pytest.importorskip("huggingface_hub")
        path = hub.hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    requests = [tokens(*sizes, 30522) for sizes in [(1, 16), (3, 7), (1, 1), (2, 70), (1, 512)]]
    for request in requests:
        request["token_type_ids"] = rng.integers(0, 2, request["input_ids"].shape)
    assert_agrees(daemon.load(path, "minilm", precision=precision), path, requests, precision)


# A family gives a module, a function of it and the inputs, and a function that makes those for a
# batch and a length. An axis is dynamic if it changes with either.


def transformer(kind, head, attention):
    def family(torch):
        library = pytest.importorskip("transformers")
        sizes = {"hidden_size": 64, "num_attention_heads": 2, "num_hidden_layers": 2}
        config = library.AutoConfig.for_model(
            kind, vocab_size=100, intermediate_size=96, initializer_range=0.2, **sizes
        )
        module = getattr(library, head).from_config(config, attn_implementation=attention)
        return module, lambda m, ids, mask: m(input_ids=ids, attention_mask=mask)[0], tokens

    return family


def encoder_layer(torch):
    module = torch.nn.TransformerEncoderLayer(
        32, 4, 48, 0, "gelu", batch_first=True, norm_first=True
    )
    return module, lambda m, x: m(x), lambda batch, _: {"x": floats(batch, 6, 32)}


def ranking(torch):
    nn = torch.nn
    tables = nn.ModuleList(nn.Embedding(50, 8) for _ in range(5))
    crosses = nn.ModuleList(nn.Linear(53, 53) for _ in range(2))
    deep = nn.Sequential(
        *(nn.Linear(53, 64), nn.BatchNorm1d(64), nn.ReLU(), nn.Dropout()),
        *(nn.Linear(64, 53), nn.LayerNorm(53), nn.SiLU()),
    )
    deep[1].running_mean.normal_()

    def forward(m, dense, sparse):
        rows = [table(sparse[:, i]) for i, table in enumerate(tables)]
        x = first = torch.cat([dense, *rows], 1)
        for cross in crosses:
            x = first * cross(x) + x
        stacked = torch.stack(rows, 1)
        pairs = torch.bmm(stacked, stacked.transpose(1, 2)).flatten(1)
        return torch.sigmoid(m[3](torch.cat([x, first + deep(first), pairs], 1)))

    def inputs(batch, _):
        return {"dense": floats(batch, 13), "sparse": rng.integers(0, 50, (batch, 5))}

    return nn.ModuleList([tables, crosses, deep, nn.Linear(131, 1)]), forward, inputs


def recurrent(kind, fixed=None, **options):
    def family(torch):
        module = getattr(torch.nn, kind)(10, 24, batch_first=True, **options)
        return module, lambda m, x: m(x)[0], lambda b, length: {"x": floats(b, fixed or length, 10)}

    return family


def audio(torch):
    nn = torch.nn
    module = nn.Sequential(
        *(nn.Conv1d(3, 16, 5, padding=2), nn.GELU(), nn.AvgPool1d(2, ceil_mode=True)),
        *(nn.Conv1d(16, 12, 3, padding=2, dilation=2), nn.GroupNorm(3, 12), nn.ReLU()),
    )
    return module, lambda m, x: m(x).mean(2), lambda b, length: {"x": floats(b, 3, 4 * length + 3)}


def image(torch):
    nn = torch.nn
    stem = nn.Sequential(
        nn.Conv2d(3, 16, 7, 2, 3), nn.BatchNorm2d(16), nn.ReLU(), nn.MaxPool2d(3, 2, 1)
    )
    block = nn.Sequential(
        nn.Conv2d(16, 16, 3, padding=1, groups=16), nn.ReLU6(), nn.Conv2d(16, 16, 1)
    )
    head = nn.Sequential(nn.AvgPool2d(2), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(16, 10))

    def forward(_, x):
        x = stem(x)
        return head(torch.relu(x + block(x))).softmax(1)

    return nn.ModuleList([stem, block, head]), forward, lambda b, _: {"x": floats(b, 3, 32, 40)}


FAMILIES = {
    "bert": transformer("bert", "AutoModel", "sdpa"),
    "cross_encoder": transformer("bert", "AutoModelForSequenceClassification", "eager"),
    "roberta": transformer("roberta", "AutoModel", "sdpa"),
    "distilbert": transformer("distilbert", "AutoModel", "eager"),
    "encoder_layer": encoder_layer,
    "ranking": ranking,
    "lstm": recurrent("LSTM", num_layers=2, bidirectional=True),
    "gru": recurrent("GRU", num_layers=2),
    "unrolled_lstm": recurrent("LSTM", fixed=3),
    "unrolled_gru": recurrent("GRU", fixed=3),
    "audio": audio,
    "image": image,
}
OLDER = [(name, 17) for name in FAMILIES if "unrolled" not in name]
OLDER += [("ranking", 9), ("image", 9), ("gru", 9), ("audio", 11), ("distilbert", 14)]
NEWER = [(name, 18) for name in FAMILIES if name not in ("lstm", "gru")] + [("bert", 23)]


def export(torch, family, opset, path):
    """With the newer exporter from opset 18 on. Gives the function that makes inputs."""
    torch.manual_seed(0)
    module, forward, inputs = family(torch)

    class Whole(torch.nn.Module):
        def forward(self, *arguments):
            return forward(self.module, *arguments)

    whole = Whole()
    whole.module = module
    example, wider, longer = inputs(2, 5), inputs(3, 5), inputs(2, 6)
    axes = {
        name: {
            axis: label
            for label, other in (("batch", wider), ("length", longer))
            for axis in range(x.ndim)
            if other[name].shape[axis] != x.shape[axis]
        }
        for name, x in example.items()
    }
    options = {"dynamo": False, "dynamic_axes": axes}
    if opset >= 18:
        options = {"dynamo": True, "dynamic_shapes": (tuple(axes.values()),)}
    arguments = tuple(map(torch.from_numpy, example.values()))
    torch.onnx.export(
        whole.eval(), arguments, path, input_names=list(example), opset_version=opset, **options
    )
    return inputs


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(("name", "opset"), OLDER + NEWER)
def test_an_exported_model_agrees_with_onnx_runtime(daemon, tmp_path, name, opset):
    path = tmp_path / f"{name}.onnx"
    inputs = export(pytest.importorskip("torch"), FAMILIES[name], opset, path)
    requests = [inputs(*sizes) for sizes in [(1, 1), (2, 5), (1, 33), (5, 2), (20, 7)]]
    for precision in ("f32", "f16"):
        assert_agrees(daemon.load(path, precision=precision), path, requests, precision)
