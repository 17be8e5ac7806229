"""Classifies Fashion-MNIST by nearest neighbours, from worker processes that share one index.

    ringctl load search --id fashion --set dim=784 --set metric=l2 --set capacity=60000
    python3 classify.py

Fashion-MNIST is by Zalando Research; Debian packages it as dataset-fashion-mnist.
"""

import argparse
import gzip
import multiprocessing
import time
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

import ringd

UPSERT_ROWS = 256  # 784 KiB as f32, where a write may have 1 MiB
QUERIES_IN_FLIGHT = 64

index: ringd.Kernel  # opened before the fork, and used by every worker


def read(directory: Path, part: str) -> tuple[NDArray[np.uint8], NDArray[np.uint8]]:
    """One part of the data set: its images, as rows of 784 pixels, and their labels."""

    def after_header(name: str, header: int) -> NDArray[np.uint8]:
        data = gzip.decompress((directory / f"{part}-{name}-ubyte.gz").read_bytes())
        return np.frombuffer(data, np.uint8, offset=header)

    return after_header("images-idx3", 16).reshape(-1, 784), after_header("labels-idx1", 8)


def fill(images: NDArray[np.uint8], labels: NDArray[np.uint8]) -> None:
    """An image's id is its row, and its tag is its label."""
    ids = np.arange(len(images))
    for start in range(0, len(images), UPSERT_ROWS):
        rows = slice(start, start + UPSERT_ROWS)
        index.upsert(ids=ids[rows], tags=labels[rows], vectors=images[rows])


def nearest(images: NDArray[np.uint8], k: int) -> NDArray[np.uint64]:
    """Runs in a worker. Queries in flight together, from all workers, share passes of the index."""
    futures = [index.query.submit(vector=image, k=k) for image in images]
    return np.stack([future.result().ids for future in futures])


def vote(labels: NDArray[np.uint8]) -> int:
    """The commonest label; of several, the one with the nearest image."""
    return int(labels[np.bincount(labels)[labels].argmax()])


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--data", type=Path, default=Path("/usr/share/datasets/fashion-mnist"))
    parser.add_argument("--workers", type=int, default=4)
    parser.add_argument("-k", type=int, default=5, help="how many neighbours vote")
    parser.add_argument("--limit", type=int, help="classify only this many test images")
    parser.add_argument("--save", type=Path, help="write the neighbours' ids to this .npy file")
    return parser.parse_args()


def main() -> None:
    global index
    arguments = parse_arguments()
    known_images, known_labels = read(arguments.data, "train")
    images, labels = (array[: arguments.limit] for array in read(arguments.data, "t10k"))

    index = ringd.connect().kernel("fashion")
    fill(known_images, known_labels)
    print(f"The index holds {index.count().count} images.")

    starts = range(0, len(images), QUERIES_IN_FLIGHT)
    jobs = [(images[start : start + QUERIES_IN_FLIGHT], arguments.k) for start in starts]
    with multiprocessing.get_context("fork").Pool(arguments.workers) as pool:
        began = time.monotonic()
        neighbours = np.concatenate(pool.starmap(nearest, jobs))
        seconds = time.monotonic() - began

    right = np.sum(labels == [vote(row) for row in known_labels[neighbours]])
    print(f"{right} of {len(images)} right, in {seconds:.2f} s with {arguments.workers} workers.")
    if arguments.save:
        np.save(arguments.save, neighbours)


if __name__ == "__main__":
    main()
