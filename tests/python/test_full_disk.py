"""A start on a disk that is really full: a small tmpfs, in a mount namespace of the daemon's."""

import os
import subprocess
import tempfile
from pathlib import Path

import pytest
from conftest import Daemon
from test_model_files import answer, save

import ringd

MOUNT = 'mount -t tmpfs -o size=128m,mode=700 disk "$0" && echo mounted && exec cat'


@pytest.fixture
def confined():
    """A daemon whose state and cache are on a disk of their own, and a path to that disk."""
    with tempfile.TemporaryDirectory(prefix="ringd-") as directory:
        disk = Path(directory, "disk")
        disk.mkdir()
        command = [
            "unshare",
            "--map-current-user",
            "--keep-caps",
            "--mount",
            "sh",
            "-c",
            MOUNT,
            disk,
        ]
        with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
            if not holder.stdout.readline():
                pytest.skip("needs user namespaces")
            daemon = Daemon(Path(directory))
            daemon.launcher = [
                "nsenter",
                f"--target={holder.pid}",
                "--user",
                "--mount",
                "--preserve-credentials",
            ]
            daemon.environment["RINGD_STATE_DIR"] = str(disk / "state")
            daemon.environment["RINGD_CACHE_DIR"] = str(disk / "cache")
            daemon.environment["TMPDIR"] = str(disk)
            try:
                daemon.start()
                yield daemon, Path(f"/proc/{holder.pid}/root{disk}")
            finally:
                daemon.stop()


def fill(path):
    room = os.statvfs(path.parent)
    path.write_bytes(bytes(room.f_bavail * room.f_frsize))
    assert os.statvfs(path).f_bavail == 0


def test_stored_kernels_and_models_serve_reads_after_a_start_on_a_full_disk(confined, tmp_path):
    daemon, disk = confined
    expected = save(tmp_path / "net.onnx", 1, external=True)
    daemon.load(tmp_path / "net.onnx")
    daemon.load("counter").add(by=5, key=7)

    for cached in (True, False):  # a new release finds nothing in the cache
        daemon.stop()
        if not cached:
            for file in (disk / "cache").iterdir():
                file.unlink()
        fill(disk / f"filler-{cached}")
        daemon.start()
        with ringd.connect(daemon.directory) as connection:
            assert sorted(connection.kernels()) == ["counter", "net"], daemon.log.read_text()
            assert answer(connection.kernel("net")) == expected
            assert connection.kernel("counter").get(key=7).value == 5
            with pytest.raises(ringd.Error, match="disk"):
                connection.kernel("counter").add(by=1, key=7)
