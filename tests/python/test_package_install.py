"""The package as pip builds it from a git URL, and installs it from the wheel."""

import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

import ringd

ROOT = Path(__file__).resolve().parents[2]
# Without the daemon's sources, so that a wheel cannot come to need them.
NEEDED = ["CMakeLists.txt", "pyproject.toml", "docs/python.md"]
NEEDED += ["client/lib", "client/python", "cmake", "include", "proto"]
CALLER = """
import ringd
assert ringd.connect().kernel("echo").echo(data=b"hello").data == b"hello"
print(open("/proc/self/maps").read())
"""
CALLER_AT = """
import ringd, sys
connection = ringd.connect(sys.argv[1])
assert connection.kernel("echo").echo(data=b"hello").data == b"hello"
print(open("/proc/self/maps").read())
"""
SUBSCRIBER = """
import ringd
with ringd.subscribe("news") as events:
    ringd.connect().publish("news", "hello")
    print(events.get(60).data)
"""
REFUSED = """
import ringd, sys
for attempt in (ringd.connect, ringd.subscribe):
    try:
        attempt(address=sys.argv[1])
    except ringd.UnsupportedError as error:
        print(error)
"""

pytest.importorskip("scikit_build_core", reason="building a wheel needs scikit-build-core")
if not (Path(ringd.__file__).parents[2] / "CMakeCache.txt").exists():
    pytest.skip("building a wheel needs headers, which a bundle lacks", allow_module_level=True)


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def pip(command, *arguments, **options):
    return run(
        sys.executable, "-m", "pip", command, "--no-deps", "--no-index", *arguments, **options
    )


def build_wheel(tmp_path_factory, **variables):
    """From a commit of the working tree, in a repository of the test's own."""
    repository, out = tmp_path_factory.mktemp("repository"), tmp_path_factory.mktemp("wheel")
    for name in NEEDED:
        (repository / name).parent.mkdir(exist_ok=True)
        (shutil.copytree if (ROOT / name).is_dir() else shutil.copy)(ROOT / name, repository / name)
    alone = {"PATH": os.environ["PATH"], "GIT_CONFIG_NOSYSTEM": "1"}
    git = ["git", "-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    for step in (["init"], ["add", "."], ["commit", "--message", "Everything"]):
        run(*git, *step, cwd=repository, env=alone)

    # Optimising would double the time, and change nothing that is tested here.
    environment = {**os.environ, **variables, "SKBUILD_CMAKE_BUILD_TYPE": "None"}
    pip("wheel", "--no-build-isolation", "-w", out, f"git+file://{repository}", env=environment)
    (wheel,) = out.iterdir()
    return wheel


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    return build_wheel(tmp_path_factory)


@pytest.fixture(scope="module")
def run_plainly(tmp_path_factory, daemon):
    """Runs code with the package as a plain Debian 12 builds it: without GnuTLS or nats.c."""
    system, site = tmp_path_factory.mktemp("system"), tmp_path_factory.mktemp("site")
    hidden = "Name: none\nDescription: hides the system's\nVersion: 0\n"
    for name, content in {
        "include/gnutls/gnutls.h": "#error\n",
        "include/nats/nats.h": "#error\n",
        "pkgconfig/gnutls.pc": hidden,
        "pkgconfig/libnats.pc": hidden,
    }.items():
        (system / name).parent.mkdir(parents=True, exist_ok=True)
        (system / name).write_text(content)
    wheel = build_wheel(
        tmp_path_factory,
        PKG_CONFIG_PATH=str(system / "pkgconfig"),
        CFLAGS=f"-I{system}/include",
    )
    pip("install", "--target", site, wheel)
    environment = {**daemon.environment, "PYTHONPATH": str(site), "LD_LIBRARY_PATH": ""}
    return lambda code, *arguments: run(sys.executable, "-c", code, *arguments, env=environment)


def test_the_wheel_is_typed_and_for_every_python_from_3_11(wheel):
    assert wheel.name.startswith(f"ringd-{ringd.__version__}-cp311-abi3-linux_")
    with zipfile.ZipFile(wheel) as archive:
        assert {"ringd/py.typed", "ringd/_native.pyi"} < set(archive.namelist())


def test_the_installed_wheel_calls_with_its_own_libraries(daemon, wheel, tmp_path):
    daemon.load("echo")
    pip("install", "--target", tmp_path, wheel)
    environment = {**daemon.environment, "PYTHONPATH": str(tmp_path), "LD_LIBRARY_PATH": ""}
    mapped = set(run(sys.executable, "-c", CALLER, env=environment).split())

    for library in ("libringd", "libgnutls", "libmsgpack", "libjson-c", "libnettle"):
        places = {Path(path).parent for path in mapped if f"/{library}" in path}
        assert places == {tmp_path / "ringd/lib"}
    assert not [path for path in mapped if "/libnng" in path]


def test_a_wheel_without_gnutls_or_nats_calls_on_a_lane_and_on_plain_sockets(daemon, run_plainly):
    daemon.load("echo")
    tcp = next(url for url in daemon.ctl("status")["listeners"] if url.startswith("tcp://127."))

    for address in (daemon.directory, f"ipc://{daemon.directory}/public/ringd.sock", tcp):
        mapped = run_plainly(CALLER_AT, address)
        assert "libnng" not in mapped
        assert "libgnutls" not in mapped


def test_a_wheel_without_gnutls_or_nats_publishes_and_subscribes(run_plainly):
    assert run_plainly(SUBSCRIBER) == "hello\n"


@pytest.mark.parametrize(("scheme", "name"), [("tls+tcp", "TLS"), ("nats", "NATS")])
def test_a_transport_that_a_wheel_left_out_says_so(daemon, run_plainly, scheme, name):
    tcp = next(url for url in daemon.ctl("status")["listeners"] if url.startswith("tcp://127."))

    assert run_plainly(REFUSED, tcp.replace("tcp", scheme)).count(f"built without {name}") == 2
