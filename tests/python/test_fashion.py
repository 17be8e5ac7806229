"""The worked example, on as much of Fashion-MNIST as the CPU engine searches in a moment."""

import gzip
import os
import subprocess
import sys
from collections import Counter
from pathlib import Path

import numpy as np
import pytest

EXAMPLE = Path(__file__).parent / "../../client/examples/fashion/classify.py"
PACKAGED = "/usr/share/datasets/fashion-mnist/t10k-images-idx3-ubyte.gz"
IMAGES = Path(os.environ.get("RINGD_FASHION_MNIST", PACKAGED))
LABELS = IMAGES.with_name("t10k-labels-idx1-ubyte.gz")
K = 5


def write_part(directory, part, images, labels):
    for name, header, array in (("images-idx3", 16, images), ("labels-idx1", 8, labels)):
        data = gzip.compress(bytes(header) + array.tobytes(), compresslevel=1)
        (directory / f"{part}-{name}-ubyte.gz").write_bytes(data)


@pytest.mark.skipif(not LABELS.exists(), reason="needs the package dataset-fashion-mnist")
def test_the_workers_find_the_neighbours_that_numpy_does(daemon, tmp_path):
    images = np.frombuffer(gzip.decompress(IMAGES.read_bytes()), "u1", offset=16).reshape(-1, 784)
    labels = np.frombuffer(gzip.decompress(LABELS.read_bytes()), "u1", offset=8)
    known, unknown = (
        (slice(9000), slice(-1000, None)) if daemon.gpu else (slice(1000), slice(-200, None))
    )
    write_part(tmp_path, "train", images[known], labels[known])
    write_part(tmp_path, "t10k", images[unknown], labels[unknown])
    daemon.load("search", id="fashion", dim=784, metric="l2", capacity=60000)

    command = [sys.executable, EXAMPLE, "--data", tmp_path, "--save", tmp_path / "found.npy"]
    output = subprocess.check_output(command, env=daemon.environment, text=True)
    found = np.load(tmp_path / "found.npy").astype(int)

    rows, queries = images[known].astype("f8"), images[unknown].astype("f8")
    distances = (queries**2).sum(1)[:, None] - 2 * queries @ rows.T + (rows**2).sum(1)
    # Compared by distance, since rounding may swap two images that are all but equally near.
    np.testing.assert_allclose(
        np.take_along_axis(distances, found, 1), np.sort(distances)[:, :K], rtol=1e-4
    )
    assert all(len(set(row)) == K for row in found)
    votes = [Counter(row).most_common(1)[0][0] for row in labels[found]]
    right = np.sum(votes == labels[unknown])
    assert f"{right} of {len(queries)} right" in output
    assert right > 0.7 * len(queries)
