"""The search kernel is exact on real data, and on data that is awkward for its bounds."""

import gzip
import os
from pathlib import Path

import numpy as np
import pytest
from search_index import ANY_TAG, BENCHMARK, COSINE, PIXELS, Index, Query, Shape, compile_all

FASHION_MNIST = Path(
    os.environ.get("RINGD_FASHION_MNIST")
    or "/usr/share/datasets/fashion-mnist/t10k-images-idx3-ubyte.gz"
)
SENTENCES = os.environ.get("RINGD_SENTENCE_EMBEDDINGS")  # from embed_sentences.py

SHAPES = [COSINE, BENCHMARK, PIXELS]
GPU_SHAPES = [Shape(384, "f32", "l2", 20_000), Shape(17, "f16", "ip", 40_000)]


def clustered(rng, noise):
    """Stored cluster by cluster, and far tighter than a code's step."""
    centres = rng.standard_normal((7, noise.shape[1]))
    return centres[np.arange(len(noise)) * 7 // len(noise)] + noise / 300


def in_runs(rng, noise):
    """Runs of rows that are alike, so that a sample has all of a query's best or none."""
    return rng.standard_normal(noise.shape)[np.arange(len(noise)) // 16] + noise / 10


def duplicated(rng, noise):
    return noise[rng.integers(3, size=len(noise))]


def with_outlying_dimensions(rng, noise):
    return noise * np.where(np.arange(noise.shape[1]) % 61 == 1, 300, 1)


def far_from_the_origin(rng, noise):
    return noise + 500


def of_many_lengths(rng, noise):
    return noise * 10 ** rng.uniform(-3, 3.5, (len(noise), 1))


def rounded_against_the_query(rng, noise):
    """All codes are 0 but the first, so a score is nearly all in what the rounding loses."""
    rows = np.sign(noise) * rng.uniform(0.4, 0.49, (len(noise), 1))
    rows[:, 0] = 127 * np.sign(noise[:, 0])
    return rows


def sparse(rng, noise):
    return noise * (abs(noise) > 2.3)


AWKWARD = [
    clustered,
    in_runs,
    duplicated,
    with_outlying_dimensions,
    far_from_the_origin,
    of_many_lengths,
    rounded_against_the_query,
    sparse,
]


@pytest.fixture(scope="module", autouse=True)
def _compiled(daemon):
    compile_all(daemon, SHAPES + GPU_SHAPES * daemon.gpu)


def queries_from(vectors, ks):
    tags = [ANY_TAG, ANY_TAG, ANY_TAG, 1, ANY_TAG]
    return [Query(np.float32(v), ks[i % len(ks)], tags[i % 5]) for i, v in enumerate(vectors)]


@pytest.mark.parametrize("shape", SHAPES + GPU_SHAPES, ids=str)
def test_awkward_rows_are_ranked_rightly(daemon, tmp_path, shape):
    if shape in GPU_SHAPES and not daemon.gpu:
        pytest.skip("only a GPU has a path of its own for this shape")
    index = Index(daemon, tmp_path, shape)
    rows = min(shape.capacity, (12_000_000 if daemon.gpu else 500_000) // shape.dim)
    noise = index.random(rows)
    for make in AWKWARD:
        print(make.__name__)
        index.put(make(index.rng, noise))
        vectors = index.vectors[index.rng.integers(rows, size=24)]
        vectors[1::3] += index.random(8) * vectors[1::3].std() / 20
        vectors[2::3, 0] = 0
        index.check_answers(queries_from(vectors, (10, 1, 100, 10)), singly=6)


def test_fashion_mnist_has_the_reference_neighbours(daemon, tmp_path):
    if not FASHION_MNIST.exists():
        pytest.skip("needs dataset-fashion-mnist, or $RINGD_FASHION_MNIST")
    data = FASHION_MNIST.read_bytes()
    data = gzip.decompress(data) if FASHION_MNIST.suffix == ".gz" else data
    images = np.frombuffer(data, np.uint8, offset=16).reshape(-1, 784).astype(np.float32)
    rows, asked = (9_500, 500) if daemon.gpu else (4_000, 32)
    index = Index(daemon, tmp_path, PIXELS, vectors=images[:rows])
    replies = index.check_answers([Query(image) for image in [images[5], *images[-asked:]]], 16)
    assert (replies[0].ids[0], replies[0].scores[0]) == (5, 0)


@pytest.mark.skipif(not SENTENCES, reason="needs $RINGD_SENTENCE_EMBEDDINGS")
@pytest.mark.parametrize("shape", [BENCHMARK, Shape(384, "f16", "cosine", 6_000)], ids=str)
def test_sentence_embeddings_have_the_reference_neighbours(daemon, tmp_path, shape):
    embeddings = np.load(SENTENCES)
    index = Index(daemon, tmp_path, shape)
    index.put(embeddings[300:])
    for ks in (10, 1), (100,):
        index.check_answers(queries_from(embeddings[:300], ks), singly=16)
