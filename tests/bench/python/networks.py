"""The networks that are exported to ONNX, with random weights.

forward() is written as such a model usually is, and is what gets exported. ways() gives the
fastest forms of the same function that PyTorch's baseline may use.
"""

import importlib
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

# Imported by name, so that this file can be checked where PyTorch is not installed.
torch: Any = importlib.import_module("torch")
nn = torch.nn
F = torch.nn.functional
Tensor = Any
Ways = dict[str, Callable[..., Tensor]]

VOCABULARY, POSITIONS, HEADS = 30522, 512, 12
FIELDS, FIELD_VALUES = 26, 10000


class Model(nn.Module):  # type: ignore[misc,name-defined]
    def ways(self) -> Ways:
        return {"as exported": self.forward}


class EncoderLayer(Model):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.query, self.key, self.value, self.out = (nn.Linear(width, width) for _ in range(4))
        self.up, self.down = nn.Linear(width, 4 * width), nn.Linear(4 * width, width)
        self.attended, self.fed = nn.LayerNorm(width, 1e-12), nn.LayerNorm(width, 1e-12)

    def forward(self, x: Tensor, mask: Tensor) -> Tensor:
        q, k, v = (
            part(x).view(*x.shape[:2], HEADS, part.out_features // HEADS).transpose(1, 2)
            for part in (self.query, self.key, self.value)
        )
        scores = q @ k.transpose(-1, -2) / (self.query.out_features // HEADS) ** 0.5 + mask
        return self.finish(x, scores.softmax(-1) @ v)

    def finish(self, x: Tensor, heads: Tensor) -> Tensor:
        x = self.attended(x + self.out(heads.transpose(1, 2).flatten(2)))
        return self.fed(x + self.down(F.gelu(self.up(x))))

    def fuse(self) -> Callable[[Tensor, Tensor], Tensor]:
        parts = (self.query, self.key, self.value)
        weight, bias = torch.cat([p.weight for p in parts]), torch.cat([p.bias for p in parts])

        def fused(x: Tensor, mask: Tensor) -> Tensor:
            q, k, v = F.linear(x, weight, bias).unflatten(2, (3, HEADS, -1)).permute(2, 0, 3, 1, 4)
            return self.finish(x, F.scaled_dot_product_attention(q, k, v, mask))

        return fused


class Encoder(Model):
    """BERT."""

    def __init__(self, width: int, layers: int) -> None:
        super().__init__()
        self.words, self.positions, self.types = (
            nn.Embedding(count, width) for count in (VOCABULARY, POSITIONS, 2)
        )
        self.norm = nn.LayerNorm(width, 1e-12)
        self.layers = nn.ModuleList(EncoderLayer(width) for _ in range(layers))

    def forward(self, ids: Tensor, mask: Tensor, types: Tensor) -> Tensor:
        return self.through(self.layers, ids, mask, types)

    def through(self, layers: Any, ids: Tensor, mask: Tensor, types: Tensor) -> Tensor:
        x = self.norm(self.words(ids) + self.types(types) + self.positions.weight[: ids.shape[1]])
        added = (1 - mask[:, None, None, :].to(x.dtype)) * torch.finfo(x.dtype).min
        for layer in layers:
            x = layer(x, added)
        return x

    def ways(self) -> Ways:
        return {"fused attention": partial(self.through, [layer.fuse() for layer in self.layers])}


class Ranker(Model):
    """Embeddings and dense features, two crosses, and two residual blocks."""

    def __init__(self, size: int = 16, width: int = 512) -> None:
        super().__init__()
        features = (FIELDS + 1) * size
        self.table, self.dense = nn.Embedding(FIELDS * FIELD_VALUES, size), nn.Linear(13, size)
        self.register_buffer("offsets", torch.arange(FIELDS) * FIELD_VALUES)
        self.crosses = nn.ModuleList(nn.Linear(features, features) for _ in range(2))
        self.enter, self.leave = nn.Linear(features, width), nn.Linear(width, 4)
        self.blocks = nn.ModuleList(
            nn.Sequential(nn.LayerNorm(width), nn.Linear(width, width), nn.ReLU()) for _ in range(2)
        )

    def forward(self, ids: Tensor, numbers: Tensor) -> Tensor:
        x = first = torch.cat([self.table(ids + self.offsets).flatten(1), self.dense(numbers)], 1)
        for cross in self.crosses:
            x = first * cross(x) + x
        x = self.enter(x).relu()
        for block in self.blocks:
            x = x + block(x)
        return self.leave(x).sigmoid()


class GruStep(Model):
    def __init__(self) -> None:
        super().__init__()
        self.gru = nn.GRU(64, 256)

    def forward(self, x: Tensor, h: Tensor) -> Tensor:
        return self.gru(x[None], h[None].contiguous())[1][0]

    def ways(self) -> Ways:
        weights = list(self.gru.parameters())
        return {"nn.GRU": self.forward, "gru_cell": lambda x, h: torch.gru_cell(x, h, *weights)}


class Mlp(Model):
    def __init__(self) -> None:
        super().__init__()
        self.layers = nn.Sequential(
            nn.Linear(256, 1024), nn.ReLU(), nn.Linear(1024, 1024), nn.ReLU(), nn.Linear(1024, 16)
        )

    def forward(self, x: Tensor) -> Tensor:
        return self.layers(x)


class ResNet18(Model):
    """With batch normalisation folded into the convolutions, as it is for serving."""

    def __init__(self) -> None:
        super().__init__()
        self.stem, self.head = nn.Conv2d(3, 64, 7, 2, 3), nn.Linear(512, 1000)
        self.blocks, self.shortcuts = nn.ModuleList(), nn.ModuleList()
        before = 64
        for width in (64, 64, 128, 128, 256, 256, 512, 512):
            stride = width // before
            first, second = nn.Conv2d(before, width, 3, stride, 1), nn.Conv2d(width, width, 3, 1, 1)
            self.blocks.append(nn.Sequential(first, nn.ReLU(), second))
            self.shortcuts.append(nn.Conv2d(before, width, 1, 2) if stride > 1 else nn.Identity())
            before = width

    def forward(self, x: Tensor) -> Tensor:
        x = F.max_pool2d(self.stem(x).relu(), 3, 2, 1)
        for block, shortcut in zip(self.blocks, self.shortcuts, strict=True):
            x = (block(x) + shortcut(x)).relu()
        return self.head(x.mean((2, 3)))

    def ways(self) -> Ways:
        self.to(memory_format=torch.channels_last)
        return {"channels last": lambda x: self(x.contiguous(memory_format=torch.channels_last))}


@dataclass(frozen=True)
class Input:
    name: str
    shape: tuple[int | str, ...]  # after the batch axis; a name is one of the model's parameters
    values: range | None = None  # of integers; otherwise it has the network's type


@dataclass(frozen=True)
class Network:
    make: Callable[[], Model]
    dtype: Any
    inputs: tuple[Input, ...]

    @cache  # noqa: B019 - the networks last as long as the process
    def weights(self) -> dict[str, Tensor]:
        torch.manual_seed(0)
        model = self.make()
        for norm in (part for part in model.modules() if isinstance(part, nn.LayerNorm)):
            for values in norm.parameters():  # ones and zeros would be left out
                values.data += 0.1 * torch.randn_like(values)
        return dict(model.to(self.dtype).state_dict())

    def model(self) -> Model:
        """Always with the same weights, which it shares."""
        with torch.device("meta"):
            model = self.make()
        model.load_state_dict(self.weights(), assign=True)
        model.eval().requires_grad_(False)
        return model


TOKENS = (
    Input("input_ids", ("tokens",), range(VOCABULARY)),
    Input("attention_mask", ("tokens",), range(1, 2)),
    Input("token_type_ids", ("tokens",), range(2)),
)

NETWORKS = {
    "minilm": Network(partial(Encoder, 384, 6), torch.float16, TOKENS),
    "bert": Network(partial(Encoder, 768, 12), torch.float16, TOKENS),
    "ranker": Network(
        Ranker,
        torch.float32,
        (Input("ids", (FIELDS,), range(FIELD_VALUES)), Input("numbers", (13,))),
    ),
    "gru": Network(GruStep, torch.float32, (Input("x", (64,)), Input("h", (256,)))),
    "mlp": Network(Mlp, torch.float32, (Input("x", (256,)),)),
    "resnet": Network(ResNet18, torch.float16, (Input("x", (3, 224, 224)),)),
}
