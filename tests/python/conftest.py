"""A daemon for each test module.

The programs come from $RINGD_BUILD_DIR (default build/), the engine from $RINGD_TEST_BACKEND
(default cpu), and the package from $PYTHONPATH, where a build tree's python/ will do.
"""

import json
import os
import subprocess
import tempfile
import time
from pathlib import Path

import pytest

import ringd

ROOT = Path(__file__).resolve().parents[2]
TREE = Path(os.environ.get("RINGD_BUILD_DIR", ROOT / "build")).resolve()
BACKEND = os.environ.get("RINGD_TEST_BACKEND") or "cpu"
PATIENCE_S = 120


def as_parameter(value):
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, list | tuple):
        return ",".join(map(as_parameter, value))
    return str(value)


class Daemon:
    """A ringd with no kernels loaded at first, which also listens on a loopback port."""

    gpu = BACKEND == "cuda"

    def __init__(self, directory):
        self.directory = directory
        self.environment = {
            "RINGD_CACHE_DIR": str(TREE / "test-cache"),
            **os.environ,
            "RINGD_RUNTIME_DIR": str(directory),
            "RINGD_STATE_DIR": str(directory / "state"),
        }
        self.log = directory / "ringd.log"
        self.loaded = set()
        self.connections = []
        self.launcher = []  # a command that it is started through

    def start(self):
        config = self.directory / "ringd.yaml"
        config.write_text('kernels: []\nlisten: ["tcp://127.0.0.1:0"]\n')
        with self.log.open("a") as log:
            command = [TREE / "bin/ringd", "--backend", BACKEND, "--config", config]
            self.process = subprocess.Popen(
                [*self.launcher, *command], env=self.environment, stderr=log
            )
        self.wait_until(self._serves)

    def _serves(self):
        assert self.process.poll() is None, self.log.read_text()
        try:
            ringd.connect(self.directory, timeout=PATIENCE_S).close()
        except ringd.UnavailableError:
            return False
        return True

    def stop(self):
        self.process.terminate()
        try:
            self.process.wait(PATIENCE_S)
        finally:
            self.process.kill()
        self.loaded.clear()

    @staticmethod
    def wait_until(condition):
        deadline = time.monotonic() + PATIENCE_S
        while not condition():
            assert time.monotonic() < deadline, "the condition never came true"
            time.sleep(0.002)

    def connect(self, address=None, **options):
        """A ringd.Connection, closed when the test ends."""
        options.setdefault("timeout", PATIENCE_S)
        self.connections.append(ringd.connect(address or self.directory, **options))
        return self.connections[-1]

    def ctl(self, *arguments):
        """The parsed output of ringctl. If it fails, a RuntimeError holds what it said."""
        command = [TREE / "bin/ringctl", *map(str, arguments), "--json"]
        done = subprocess.run(command, env=self.environment, capture_output=True, text=True)
        if done.returncode:
            raise RuntimeError(f"ringctl {arguments[0]}: {done.stdout}{done.stderr}")
        return json.loads(done.stdout)

    def load(self, manifest, id=None, **params):
        """Loads a manifest, or a built-in by name, until the test ends. Gives its ringd.Kernel."""
        options = ["--id", id] if id else []
        for name, value in params.items():
            options += ["--set", f"{name}={as_parameter(value)}"]
        id = self.ctl("load", manifest, *options)["kernel"]["id"]
        self.loaded.add(id)
        return self.connect().kernel(id)

    def tidy(self):
        while self.connections:
            self.connections.pop().close()
        if self.loaded:
            with ringd.connect(self.directory, timeout=PATIENCE_S) as connection:
                for id in self.loaded.intersection(connection.kernels()):
                    self.ctl("unload", id, "--discard-state")
            self.loaded.clear()


@pytest.fixture(scope="module")
def daemon():
    # Not under pytest's own directory, where a socket's path could be too long.
    with tempfile.TemporaryDirectory(prefix="ringd-") as directory:
        daemon = Daemon(Path(directory))
        try:
            daemon.start()
            yield daemon
        finally:
            daemon.stop()
        assert daemon.process.returncode == 0, daemon.log.read_text()


@pytest.fixture(autouse=True)
def _tidy_after_each_test(request):
    daemon = request.getfixturevalue("daemon") if "daemon" in request.fixturenames else None
    yield
    if daemon:
        daemon.tidy()
