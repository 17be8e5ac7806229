"""A manifest's `constants` and `workspace_bytes`, which models rest on."""

import os
import random
import signal
from concurrent.futures import ThreadPoolExecutor

from conftest import ROOT

LOOKUP = ROOT / "tests/python/kernels/lookup.yaml"
BYTES = 5 << 20  # more than the engine reads at once, and than a manifest may have


def write_table(path, seed):
    path.write_bytes(data := random.Random(seed).randbytes(BYTES))
    return data[:1000][::-1]


def test_constants_are_no_state_and_a_new_version_is_swapped_in_under_traffic(daemon, tmp_path):
    old = write_table(tmp_path / "table", 1)
    kernel = daemon.load(LOOKUP, table=tmp_path / "table")
    before = daemon.ctl("describe", "lookup")
    new = write_table(tmp_path / "table", 2)

    answers = [kernel.reverse(count=1000).data]
    with ThreadPoolExecutor() as pool:
        load = pool.submit(daemon.load, LOOKUP, table=tmp_path / "table")
        while not load.done():
            answers.append(kernel.reverse(count=1000).data)
        load.result()
    answers.append(kernel.reverse(count=1000).data)

    change = answers.index(new)
    assert (set(answers[:change]), set(answers[change:])) == ({old}, {new})
    assert before["constants_bytes"] == kernel.reverse(count=0).size == BYTES
    assert before["constants_digest"] != daemon.ctl("describe", "lookup")["constants_digest"]
    daemon.ctl("unload", "lookup")


def test_constants_outlast_their_file_an_engine_and_a_restart(daemon, tmp_path):
    expected = write_table(tmp_path / "table", 3)
    kernel = daemon.load(LOOKUP, table=tmp_path / "table")
    (tmp_path / "table").unlink()

    os.kill(daemon.ctl("status")["engine"]["pid"], signal.SIGKILL)
    assert kernel.reverse(count=1000).data == expected
    daemon.stop()
    daemon.start()
    daemon.loaded.add("lookup")
    assert daemon.connect().kernel("lookup").reverse(count=1000).data == expected


def test_a_stored_kernel_whose_constants_are_damaged_is_dormant(daemon, tmp_path):
    write_table(tmp_path / "table", 4)
    daemon.load(LOOKUP, table=tmp_path / "table")
    daemon.stop()
    with (daemon.directory / "state/kernels/lookup.kernel").open("r+b") as stored:
        stored.seek(-100, os.SEEK_END)
        stored.write(b"damage")
    daemon.start()

    assert "lookup.kernel is damaged" in str(daemon.ctl("status"))
    daemon.ctl("unload", "lookup")
