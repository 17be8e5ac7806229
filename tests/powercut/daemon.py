"""A daemon whose changes to its state directory are logged, or whose syncs are just skipped."""

import contextlib
import fcntl
import json
import os
import signal
import subprocess
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import ringd

ROOT = Path(__file__).resolve().parents[2]
TREE = Path(os.environ.get("RINGD_BUILD_DIR", ROOT / "build")).resolve()
PATIENCE_S = 60

JOURNAL_BYTES = 1_000_000  # so that it is compacted several times a second

# The run faults on purpose, so nobody is quarantined.
CONFIG = """
kernels: []
quarantine: {caller_faults: 0, kernel_faults: 0, probation_ms: 20}
"""


class FailureError(Exception):
    """The daemon has broken a promise."""


def wait_until(condition: Callable[[], object], failure: str, seconds: float = PATIENCE_S) -> None:
    deadline = time.monotonic() + seconds
    while not condition():
        if time.monotonic() > deadline:
            raise FailureError(failure)
        time.sleep(0.003)


class Daemon:
    def __init__(self, folder: Path, backend: str, log: Path | None = None) -> None:
        self.folder, self.backend, self.log = folder, backend, log
        self.state, self.runtime = folder / "state", folder / "run"
        self.socket = self.runtime / "public/ringd.sock"
        self.environment = {
            "RINGD_CACHE_DIR": str(TREE / "test-cache"),
            **os.environ,
            "RINGD_RUNTIME_DIR": str(self.runtime),
            "RINGD_JOURNAL_BYTES": str(JOURNAL_BYTES),
            "RINGD_STATE_DIR": str(self.state),
        }

    def start(self) -> None:
        (self.folder / "ringd.yaml").write_text(CONFIG)
        recording = {"RECORD_DISK_ROOT": str(self.state), "RECORD_DISK_LOG": str(self.log)}
        with (self.folder / "ringd.log").open("a") as output:
            self.process = subprocess.Popen(
                [TREE / "bin/ringd", "--backend", self.backend, "--config", "ringd.yaml"],
                cwd=self.folder,
                env={
                    **self.environment,
                    **(recording if self.log else {}),
                    "LD_PRELOAD": str(TREE / "lib/libringd-record-disk.so"),
                },
                stderr=output,
            )
        wait_until(self._serves, "the daemon never served")

    def _serves(self) -> bool:
        if self.process.poll() is not None:
            raise FailureError(f"the daemon ended with status {self.process.returncode}")
        with contextlib.suppress(ringd.UnavailableError), self.connect():
            return True
        return False

    def connect(self, over_socket: bool = False) -> ringd.Connection:
        address = f"ipc://{self.socket}" if over_socket else self.runtime
        return ringd.connect(address, timeout=PATIENCE_S)

    def ctl(self, *arguments: object) -> Any:
        command = [TREE / "bin/ringctl", "--json", *map(str, arguments)]
        done = subprocess.run(command, env=self.environment, capture_output=True, text=True)
        if done.returncode:
            raise FailureError(f"ringctl {arguments[0]}: {done.stdout}{done.stderr}")
        return json.loads(done.stdout)

    def stop(self) -> None:
        self.process.terminate()
        if self.process.wait(PATIENCE_S):
            raise FailureError(f"the daemon stopped with status {self.process.returncode}")

    def kill(self, with_children: bool = True, only_if: Callable[[], bool] = lambda: True) -> bool:
        """All of its processes at once, so that none saves anything; or the broker alone."""
        if self.process.poll() is not None:
            return True
        with open(self.log or os.devnull) as lock:
            if self.log:
                fcntl.flock(lock, fcntl.LOCK_EX)
            if not only_if():
                return False
            self.process.send_signal(signal.SIGSTOP)
            os.waitid(os.P_PID, self.process.pid, os.WSTOPPED | os.WEXITED | os.WNOWAIT)
            lists = Path(f"/proc/{self.process.pid}/task").glob("*/children")
            for child in (child for each in lists for child in each.read_text().split()):
                if with_children:
                    os.kill(int(child), signal.SIGKILL)
            self.process.kill()
            self.process.wait()
        return True
