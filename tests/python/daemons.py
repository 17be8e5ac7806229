"""Daemons with a configuration of a test's own."""

import json
import subprocess
from contextlib import contextmanager

from conftest import BACKEND, TREE, Daemon


@contextmanager
def running(*command, **options):
    with subprocess.Popen(list(map(str, command)), **options) as process:
        try:
            yield process
        finally:
            process.terminate()


@contextmanager
def serving(directory, config):
    """A daemon with the built-in kernels and this configuration."""
    daemon = Daemon(directory)
    (directory / "ringd.yaml").write_text(json.dumps(config))
    command = TREE / "bin/ringd", "--backend", BACKEND, "--config", directory / "ringd.yaml"
    with running(*command, "--state-dir", directory / "state", env=daemon.environment) as process:
        daemon.process = process
        daemon.log.touch()
        daemon.wait_until(daemon._serves)
        yield daemon


def listener(daemon, scheme):
    """The HOST:PORT of its listener of that scheme."""
    urls = daemon.ctl("status")["listeners"]
    return next(url for url in urls if url.startswith(f"{scheme}://")).partition("://")[2]
