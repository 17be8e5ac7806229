"""scripts/check_layers.py, run on small trees that each have one fault planted in them."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

SCRIPT = Path(__file__).resolve().parents[2] / "scripts/check_layers.py"

pytestmark = pytest.mark.skipif(not shutil.which("nm"), reason="needs binutils")


def findings(root, files):
    """What the script prints for a checkout of these files, once its C files are compiled."""
    commands = []
    for name, text in {**files, "scripts/check_layers.py": SCRIPT.read_text()}.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)
    for name in (name for name in files if name.endswith(".c")):
        command = f"cc -I. -o {name}.o -c {name}"
        subprocess.run(command.split(), cwd=root, check=True)
        commands.append({"directory": str(root), "file": str(root / name), "command": command})
    (root / "compile_commands.json").write_text(json.dumps(commands))
    command = [sys.executable, root / "scripts/check_layers.py", root]
    done = subprocess.run(command, stdout=subprocess.PIPE, text=True)
    assert done.returncode == bool(done.stdout)
    return done.stdout.splitlines()


def cycle(length):
    """Files of which each calls the next, and the last the first."""
    text = "void f{1}(void); void f{0}(void) {{ f{1}(); }}"
    return {f"proto/base/{i}.c": text.format(i, (i + 1) % length) for i in range(length)}


def test_a_cycle_of_calls_among_three_files_is_allowed(tmp_path):
    assert findings(tmp_path, cycle(3)) == []


def test_a_cycle_of_calls_among_four_files_is_reported(tmp_path):
    files = cycle(4)
    assert findings(tmp_path, files) == [f"a cycle of calls among 4 files: {' '.join(files)}"]


def test_an_include_of_a_higher_layer_is_reported_and_one_of_a_lower_is_not(tmp_path):
    files = {
        "proto/base/low.h": '#include "proto/wire/high.h"\n',
        "proto/wire/high.h": '#include "proto/base/low.h"\n',
    }
    assert findings(tmp_path, files) == ["proto/base/low.h: may not include proto/wire/high.h"]


def test_a_call_into_a_higher_layer_is_reported_even_without_an_include(tmp_path):
    files = {
        "proto/base/low.c": "void high(void); void low(void) { high(); }",
        "proto/wire/high.c": "void high(void) {}",
    }
    assert findings(tmp_path, files) == ["proto/base/low.c: may not call into proto/wire/high.c"]


def test_a_struct_tag_that_two_files_define_is_reported(tmp_path):
    files = dict.fromkeys(["proto/base/a.h", "proto/wire/b.h"], "struct rd_twice {\n};\n")
    assert findings(tmp_path, files) == [f"struct rd_twice is defined in {' and '.join(files)}"]
