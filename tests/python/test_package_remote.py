"""Daemons that are reached over TLS, and through NATS."""

import asyncio
import json
import shutil
import subprocess

import pytest
from conftest import Daemon
from daemons import running, serving

import ringd


@pytest.fixture
def directory(tmp_path_factory):
    """Short enough for a socket's path."""
    return tmp_path_factory.mktemp("d")


def test_a_call_goes_over_mutual_tls(directory):
    # One certificate that signs itself serves as both ends' and as their authority.
    cert, key = directory / "cert.pem", directory / "key.pem"
    request = "openssl req -x509 -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256 -subj /CN=gpu"
    subprocess.run([*request.split(), "-out", cert, "-keyout", key], check=True)
    tls = {"ca": str(cert), "cert": str(cert), "key": str(key)}

    with serving(directory, {"listen": ["tls+tcp://127.0.0.1:0"], "tls": tls}) as daemon:
        url = daemon.ctl("status")["listeners"][-1]
        files = {"tls_ca": cert, "tls_cert": cert, "tls_key": key}
        connection = daemon.connect(url, tls_server_name="gpu", **files)
        assert connection.kernel("echo").echo(data=b"private").data == b"private"
        with pytest.raises(ringd.DeniedError, match="name that host"):
            daemon.connect(url, **files)


def test_calls_go_through_nats_to_any_daemon_or_to_one_by_name(directory):
    program = shutil.which("nats-server") or shutil.which("/usr/sbin/nats-server")
    if not program:
        pytest.skip("needs nats-server, which ./dev test installs")
    with running(program, "-a", "127.0.0.1", "-p", "-1", "--ports_file_dir", directory) as server:
        ports = directory / f"nats-server_{server.pid}.ports"
        Daemon.wait_until(lambda: ports.exists() and "}" in ports.read_text())
        url = json.loads(ports.read_text())["nats"][0]
        section = {"servers": url, "name": "one", "kernels": ["echo", "counter"]}

        with serving(directory, {"nats": section}) as daemon:
            daemon.wait_until(lambda: daemon.ctl("status")["nats"]["server"])
            anyone = daemon.connect(url)
            assert anyone.kernels() == ["counter", "echo"]
            assert asyncio.run(anyone.kernel("echo").echo.call_async(data=b"far")).data == b"far"
            assert daemon.connect(f"{url}/one").kernel("counter").add(by=3, key=1).value == 3
            with pytest.raises(ringd.UnavailableError, match="no responders"):
                anyone.kernel("counter")
