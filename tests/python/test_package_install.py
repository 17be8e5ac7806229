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

pytest.importorskip("scikit_build_core", reason="building a wheel needs scikit-build-core")
if not (Path(ringd.__file__).parents[2] / "CMakeCache.txt").exists():
    pytest.skip("building a wheel needs NNG, which a bundle lacks", allow_module_level=True)


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def pip(command, *arguments, **options):
    return run(
        sys.executable, "-m", "pip", command, "--no-deps", "--no-index", *arguments, **options
    )


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    """Built from a commit of the working tree, in a repository of the test's own."""
    repository, out = tmp_path_factory.mktemp("repository"), tmp_path_factory.mktemp("wheel")
    for name in NEEDED:
        (repository / name).parent.mkdir(exist_ok=True)
        (shutil.copytree if (ROOT / name).is_dir() else shutil.copy)(ROOT / name, repository / name)
    alone = {"PATH": os.environ["PATH"], "GIT_CONFIG_NOSYSTEM": "1"}
    git = ["git", "-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    for step in (["init"], ["add", "."], ["commit", "--message", "Everything"]):
        run(*git, *step, cwd=repository, env=alone)

    prefixes = f"{os.environ.get('CMAKE_PREFIX_PATH', '')}:{ROOT}/.deps/nng"
    # Optimising would double the time, and change nothing that is tested here.
    environment = {**os.environ, "CMAKE_PREFIX_PATH": prefixes, "SKBUILD_CMAKE_BUILD_TYPE": "None"}
    pip("wheel", "--no-build-isolation", "-w", out, f"git+file://{repository}", env=environment)
    (wheel,) = out.iterdir()
    return wheel


def test_the_wheel_is_typed_and_for_every_python_from_3_11(wheel):
    assert wheel.name.startswith(f"ringd-{ringd.__version__}-cp311-abi3-linux_")
    with zipfile.ZipFile(wheel) as archive:
        assert {"ringd/py.typed", "ringd/_native.pyi"} < set(archive.namelist())


def test_the_installed_wheel_calls_with_its_own_libraries(daemon, wheel, tmp_path):
    daemon.load("echo")
    pip("install", "--target", tmp_path, wheel)
    environment = {**daemon.environment, "PYTHONPATH": str(tmp_path), "LD_LIBRARY_PATH": ""}
    mapped = set(run(sys.executable, "-c", CALLER, env=environment).split())

    for library in ("libringd", "libnng", "libmsgpack", "libjson-c", "libmbed"):
        places = {Path(path).parent for path in mapped if f"/{library}" in path}
        # Only some builds of NNG have TLS.
        assert places == {tmp_path / "ringd/lib"} or (library == "libmbed" and not places)
