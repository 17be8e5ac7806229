"""`ringd --backup` beside a running daemon, and `ringd --restore`."""

import concurrent.futures
import shutil
import subprocess
import threading

import pytest
from conftest import TREE


def ringd_with(daemon, *arguments):
    command = [TREE / "bin/ringd", *arguments]
    return subprocess.run(command, env=daemon.environment, capture_output=True, text=True)


def succeed(daemon, *arguments):
    done = ringd_with(daemon, *arguments)
    assert done.returncode == 0, done.stderr


def start_from(daemon, backup):
    loaded = set(daemon.loaded)
    daemon.stop()
    shutil.rmtree(daemon.directory / "state")
    succeed(daemon, "--restore", backup)
    daemon.start()
    daemon.loaded = loaded


def test_a_backup_brings_back_kernels_and_state_under_a_new_epoch(daemon, tmp_path):
    tally = daemon.load("counter", id="tally")
    daemon.load("echo")
    daemon.ctl("pause", "echo")
    epoch = tally.add(key=1, by=5).epoch
    succeed(daemon, "--backup", f"{tmp_path}/backup/")
    tally.add(key=1, by=100)
    start_from(daemon, tmp_path / "backup")
    reply = daemon.connect().kernel("tally").get(key=1)
    assert (reply.value, reply.writes) == (5, 1)
    assert reply.epoch != epoch
    assert {k["id"]: k["state"] for k in daemon.ctl("status")["kernels"]}["echo"] == "paused"


def test_a_backup_holds_two_busy_kernels_as_of_one_moment(daemon, tmp_path):
    first, second = daemon.load("counter", id="first"), daemon.load("counter", id="second")
    done = threading.Event()

    def count_in_step():
        while not done.is_set():
            first.add(key=1, by=1)
            second.add(key=1, by=1)

    with concurrent.futures.ThreadPoolExecutor() as pool:
        counting = pool.submit(count_in_step)
        try:
            daemon.wait_until(lambda: second.get(key=1).value > 3)
            acknowledged = second.get(key=1).value - 1
            succeed(daemon, "--backup", tmp_path / "backup")
        finally:
            done.set()
        counting.result()
    start_from(daemon, tmp_path / "backup")
    ahead, behind = (daemon.connect().kernel(id).get(key=1).value for id in ("first", "second"))
    assert behind >= acknowledged
    assert ahead - behind in (0, 1)


@pytest.fixture
def backup(daemon, tmp_path):
    daemon.load("counter").add(key=1, by=5)
    succeed(daemon, "--backup", tmp_path / "backup")
    return tmp_path / "backup"


def test_neither_command_replaces_anything(daemon, backup, tmp_path):
    assert "exists; name a new directory" in ringd_with(daemon, "--backup", backup).stderr
    assert "keeps its state in" in ringd_with(daemon, "--restore", backup).stderr
    succeed(daemon, "--restore", backup, "--state-dir", tmp_path / "other")
    again = ringd_with(daemon, "--restore", backup, "--state-dir", tmp_path / "other")
    assert (again.returncode, "a restore replaces nothing" in again.stderr) == (1, True)


def test_a_damaged_backup_is_named_and_restores_nothing(daemon, backup, tmp_path):
    snapshot = backup / "snapshots/counter/latest"
    snapshot.write_bytes(snapshot.read_bytes()[:-1])
    refused = ringd_with(daemon, "--restore", backup, "--state-dir", tmp_path / "other")
    assert refused.returncode == 1
    assert f"{snapshot} is damaged" in refused.stderr
    assert [path.name for path in (tmp_path / "other").iterdir()] == ["state.lock"]


def test_a_directory_that_is_no_backup_is_refused(daemon, tmp_path):
    refused = ringd_with(daemon, "--restore", tmp_path, "--state-dir", tmp_path / "other")
    assert "is neither a state directory nor a backup" in refused.stderr
