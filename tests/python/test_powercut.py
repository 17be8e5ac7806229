"""A short power-cut run, and its model of a disk. `./dev powercut` is the full one."""

import random
import runpy
import subprocess
import sys

import pytest
from conftest import BACKEND, ROOT

MODEL = runpy.run_path(ROOT / "tests/powercut/disk.py")
Disk, Event, Kind, listing = (MODEL[name] for name in ("Disk", "Event", "Kind", "listing"))


def run(monkeypatch, tmp_path_factory, *options):
    monkeypatch.setenv("TMPDIR", str(tmp_path_factory.getbasetemp()))  # which pytest clears
    command = [sys.executable, "-B", ROOT / "tests/powercut/run.py", "--backend", BACKEND]
    return subprocess.run(
        [*command, "--round-writes=150", *options], capture_output=True, text=True
    )


def test_no_cut_loses_doubles_or_tears_an_acknowledged_write(monkeypatch, tmp_path_factory):
    options = "--rounds=7", "--cuts=12", "--kernels", "left", "right", "counter"
    done = run(monkeypatch, tmp_path_factory, *options)
    assert done.returncode == 0, done.stdout + done.stderr


def test_the_run_finds_the_writes_that_memory_durability_loses(monkeypatch, tmp_path_factory):
    options = "--rounds=1", "--cuts=12", "--kernels=counter", "--durability=memory"
    done = run(monkeypatch, tmp_path_factory, *options)
    assert done.returncode == 1
    assert "were acknowledged" in done.stdout, done.stdout + done.stderr


def sync(name, inode=0):
    return [Event(Kind.SYNC_BEGIN, name, inode, 1), Event(Kind.SYNC_END, name, inode, 1)]


CREATE = Event(Kind.CREATE, "/draft", inode=5)
WRITE = Event(Kind.WRITE, "/draft", inode=5, data=b"a" * 512 + b"b" * 512)
RENAME = Event(Kind.RENAME, "/latest", data=b"/draft")
A, B, ZEROS = b"a" * 512, b"b" * 512, bytes(512)


@pytest.mark.parametrize(
    ("events", "outcomes"),
    [
        ([CREATE, WRITE, *sync("/draft", 5)], [{}, {"/draft": A + B}]),
        (
            [CREATE, *sync(""), WRITE],
            [{"/draft": data} for data in (b"", A, A + B, A + ZEROS, ZEROS + B, ZEROS + ZEROS)],
        ),
        (
            [CREATE, *sync(""), WRITE, *sync("/draft", 5), RENAME],
            [{"/draft": A + B}, {"/latest": A + B}],
        ),
        ([CREATE, sync("")[0], RENAME, sync("")[1]], [{"/draft": b""}, {"/latest": b""}]),
        ([CREATE, WRITE, *sync("/draft", 5), RENAME, *sync("")], [{"/latest": A + B}]),
    ],
    ids=["unsynced name", "unsynced data", "unsynced rename", "change during a sync", "all synced"],
)
def test_a_cut_leaves_just_what_the_syncs_allow(tmp_path, events, outcomes):
    disk = Disk()
    for event in events:
        disk.take(event)
    found = []
    for seed in range(300):
        disk.write_after_cut(tmp_path / str(seed), random.Random(seed), kept=0.5)
        found.append(listing(tmp_path / str(seed)))
    assert [each for each in found if each not in outcomes] == []
    assert [each for each in outcomes if each not in found] == []
