"""Gathers each manual page as Markdown, from docs/, --help and ringd.h, and has lowdown set it.

Usage: manpages.py BIN_DIR OUT_DIR
"""

import os
import re
import subprocess
import sys
import time
from pathlib import Path

SOURCE = Path(__file__).resolve().parent.parent
PROGRAMS, OUT = map(Path, sys.argv[1:])

# Pages that are one file of docs/ each: name, section, file, summary.
GUIDES = [
    ("libringd", 3, "library", "call the kernels of a ringd daemon from C"),
    ("ringd-manifest", 5, "manifest", "the description of a ringd kernel"),
    ("ringd-kernel", 7, "kernel-h", "write the handlers of a ringd kernel"),
    ("ringd-domains", 7, "domains", "ringd's defaults for graphs, simulations and actors"),
    ("ringd-faults", 7, "faults", "what ringd does when a handler crashes or hangs"),
    ("ringd-limits", 7, "limits", "what ringd lets its callers take"),
    ("ringd-messaging", 7, "messaging", "messages between ringd's kernels"),
    ("ringd-monitoring", 7, "monitoring", "metrics, health checks and diagnosis for ringd"),
    ("ringd-nats", 7, "nats", "serve ringd's kernels from many machines through NATS"),
    ("ringd-neural", 7, "neural", "ringd's built-in mlp and lstm kernels"),
    ("ringd-operations", 7, "operations", "run ringd as a service, and keep it running"),
    ("ringd-protocol", 7, "protocol", "the frames that ringd and its callers exchange"),
    ("ringd-search", 7, "search", "ringd's built-in kernel for vector search"),
    ("ringd-security", 7, "security", "who may do what in ringd, and TLS"),
    ("ringd-sizing", 7, "sizing", "what ringd needs, from one GPU to a fleet"),
    ("ringd-state", 7, "state", "how ringd keeps its kernels' state"),
    ("ringd-topics", 7, "topics", "publish and subscribe to events through ringd"),
    ("ringd-install", 7, "install", "install ringd, and run it under systemd"),
]
RELATED = ["ringd(8)", "ringctl(1)", "ringd.yaml(5)", *(f"{n}({s})" for n, s, _, _ in GUIDES)]


def run(program: str, *arguments: str) -> str:
    return subprocess.check_output([PROGRAMS / program, *arguments], text=True)


VERSION = run("ringd", "--version").strip()


def read(name: str) -> str:
    return (SOURCE / name).read_text(encoding="utf-8")


def code(text: str) -> str:
    return f"\n```\n{text.strip()}\n```\n\n"


def table_as_list(table: re.Match[str]) -> str:
    """Cells of whole sentences do not fit side by side in a terminal."""
    names, _, *rows = (re.split(r" *(?<!\\)\| *", row)[1:-1] for row in table[0].splitlines())
    labels = ["" if len(names) == 2 or name in ("", "Meaning") else f"{name}: " for name in names]
    items = []
    for row in rows:
        (_, term), *rest = (pair for pair in zip(labels, row, strict=False) if pair[1])
        items.append(f"{term}\n: " + "  \n".join(label + cell for label, cell in rest) + "\n\n")
    return "".join(items).replace(r"\|", "|")


def write(name: str, section: int, summary: str, body: str) -> None:
    related = ", ".join(page for page in RELATED if page != f"{name}({section})")
    page = f"## Name\n\n{name} - {summary}\n\n{body}\n## See also\n\n{related}\n"
    page = re.sub(r"^## (.*)", lambda title: f"# {title[1].upper()}", page, flags=re.M)
    page = re.sub(r"\[([^]]+)\]\([^) ]+\)", r"\1", page)  # links lead to files, not to pages
    page = re.sub(r"^\|.*\n\| ---.*\n(?:\|.*\n)+", table_as_list, page, flags=re.M)
    day = time.gmtime(float(os.environ.get("SOURCE_DATE_EPOCH", time.time())))
    command = ["lowdown", "-s", "-Tman", "--out-no-smarty", "--parse-no-intraemph"]
    command += ["--parse-no-super", f"-Mtitle={name.upper()}", f"-Msection={section}"]
    command += [f"-Mdate={time.strftime('%Y-%m-%d', day)}", f"-Msource={VERSION}"]
    roff = subprocess.check_output(command, input=page, encoding="utf-8")
    # A terminal has no constant-width font, so code is bold; and it is never hyphenated.
    roff = re.sub(r"\\f(C|\(C[RB]|\[C[RB]?\])", r"\\fB", roff)
    roff = roff.replace("\n.SH", "\n.nr HY 0\n.nh\n.na\n.SH", 1)
    (OUT / f"man{section}").mkdir(parents=True, exist_ok=True)
    (OUT / f"man{section}/{name}.{section}").write_text(roff, encoding="utf-8")


def guide(name: str) -> str:
    return "## Description\n" + read(f"docs/{name}.md").partition("\n")[2]


def sections(name: str) -> list[str]:
    return re.split(r"^(?=## )", read(f"docs/{name}.md"), flags=re.M)[1:]


def configuration() -> str:
    """The daemon's table of keys, the sections that it points to, and the sample."""
    (keys,) = (section for section in sections("daemon") if "| Flag | Key |" in section)
    flags_alone = re.compile(r"^\|[^|]*\| *\|.*\n", re.M)
    body = re.sub(r"^\|([^|]*)\|([^|]*)\|", r"|\2|\1|", flags_alone.sub("", keys), flags=re.M)
    for name, anchor in dict.fromkeys(re.findall(r"\]\((\w+)\.md#?([\w-]*)\)", keys)):
        for section in sections(name) if name != "install" else []:
            title = section.partition("\n")[0][3:]
            named = re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") == anchor
            if named or (not anchor and re.search(r"^(\| Key \||```yaml)", section, re.M)):
                body += "\n" + section.replace("## ", f"## {name}: ", 1)
    return body + "\n## Example\n" + code(read("config/ringd.yaml"))


def write_calls(header: str) -> None:
    """A page for each call: its declaration, the comment above it, and the structs it takes."""
    comment, call = r"^/\*((?:(?!\*/).)*)\*/\n", r"[a-z][\w *]*\b(ringd_\w+)\([^;{]*\);\n"
    struct = rf"((?:{comment})?^typedef struct (\w+) \{{.*?^\}} \w+;)"
    notes = header[: header.index("*/")].partition("\n *\n")[2].replace("<", r"\<")
    notes = re.sub(r"^ \* ?", "", notes, flags=re.M)
    for above, calls, _ in re.findall(rf"{comment}((?:{call})+)", header, re.M | re.S):
        text = re.sub(r"^ \* ?", "", above, flags=re.M).strip()
        body = "## Synopsis\n" + code(f"#include <ringd/ringd.h>\n\n{calls}") + "## Description\n\n"
        body += code(text) if "\n  " in text else text.replace("*", r"\*") + "\n"
        for definition, _, name in re.findall(struct, header, re.M | re.S):
            body += code(definition) if re.search(rf"\b{name}\b", calls) else ""
        for name in re.findall(call, calls):
            write(name, 3, "a call of libringd", f"{body}\n## Notes\n\n{notes}")


def main() -> None:
    for name, section, source, summary in GUIDES:
        write(name, section, summary, guide(source))
    write_calls(read("include/ringd/ringd.h"))
    write("ringd.yaml", 5, "the configuration of the ringd daemon", configuration())
    usage = "## Synopsis\n" + code(run("ringd", "--help"))
    write("ringd", 8, "keep functions running on a GPU", usage + guide("daemon"))

    overview = run("ringctl", "--help")
    usage = "## Synopsis\n" + code(overview) + "## Commands\n"
    for command in re.findall(r"^  ([a-z][\w-]*)", overview, flags=re.M):
        usage += f"\n### {command}\n" + code(run("ringctl", command, "--help"))
    # Last: the build takes this page as the sign of all.
    write("ringctl", 1, "manage and call a ringd daemon", usage + guide("ringctl"))


if __name__ == "__main__":
    main()
