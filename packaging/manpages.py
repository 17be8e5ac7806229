"""Writes the manual pages from docs/, the programs' --help and ringd.h.

Usage: manpages.py BIN_DIR OUT_DIR
"""

import os
import re
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

from roff import convert, example, heading, inline, item, literal

SOURCE = Path(__file__).resolve().parent.parent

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


@dataclass
class Manual:
    programs: Path
    out: Path

    def ask(self, program: str, *arguments: str) -> str:
        return subprocess.check_output([self.programs / program, *arguments], text=True)

    def __post_init__(self) -> None:
        self.version = self.ask("ringd", "--version").strip()
        epoch = float(os.environ.get("SOURCE_DATE_EPOCH", time.time()))
        self.date = time.strftime("%Y-%m-%d", time.gmtime(epoch))

    def write(self, name: str, section: int, summary: str, body: list[str]) -> None:
        related = ", ".join(page for page in RELATED if page != f"{name}({section})")
        lines = [
            f'.TH {name.upper()} {section} {self.date} "{self.version}"',
            *[".nh", ".ad l", ".SH NAME", rf"{literal(name)} \- {literal(summary)}"],
            *body,
            *[heading("See also"), ".nh", literal(related)],
        ]
        path = self.out / f"man{section}" / f"{name}.{section}"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("\n".join(lines) + "\n")


def read(name: str) -> str:
    return (SOURCE / name).read_text(encoding="utf-8")


def guide(name: str) -> list[str]:
    return [heading("Description"), *convert(read(f"docs/{name}.md").partition("\n")[2])]


def usage(help_text: str) -> str:
    return "`" + help_text.partition("\n")[0].removeprefix("Usage: ") + "`"


def options(help_text: str, but: tuple[str, ...] = ()) -> list[str]:
    found = re.findall(r"^  (--\S+(?: \S+)?) +(.*(?:\n {4,}.*)*)", help_text, flags=re.M)
    return [row for name, text in found if name not in but for row in item(f"`{name}`", text)]


def write_ringd(manual: Manual) -> None:
    text = manual.ask("ringd", "--help")
    body = [heading("Synopsis"), inline(usage(text)), heading("Options"), *options(text)]
    manual.write("ringd", 8, "keep functions running on a GPU", body + guide("daemon"))


def write_ringctl(manual: Manual) -> None:
    overview = manual.ask("ringctl", "--help")
    body = [heading("Synopsis"), inline(usage(overview)), heading("Commands")]
    for command in re.findall(r"^  ([a-z][\w-]*)", overview, flags=re.M):
        text = manual.ask("ringctl", command, "--help")
        own = options(text, but=("--json", "--help"))
        body += [*item(usage(text), text.split("\n\n")[1]), ".RS", *own, ".RE"]
    manual.write("ringctl", 1, "manage and call a ringd daemon", body + guide("ringctl"))


def keys_first(section: str) -> str:
    """Turns a table of flags and their keys into one of keys and their flags."""
    if table := re.search(r"^\| Flag \| Key \|.*\n(?:\|.*\n)+", section, re.M):
        rows = [row.split("|", 3)[1:] for row in table[0].splitlines(keepends=True)]
        turned = "".join(f"|{key}|{flag}|{rest}" for flag, key, rest in rows if key.strip())
        return section.replace(table[0], turned)
    return section


def sections(name: str) -> list[str]:
    return re.split(r"^(?=## )", read(f"docs/{name}.md"), flags=re.M)[1:]


def write_configuration(manual: Manual) -> None:
    """The daemon's table of keys, the sections that it points to, and the sample."""
    (keys,) = (section for section in sections("daemon") if "| Flag | Key |" in section)
    body = convert(keys_first(keys))
    for name, anchor in dict.fromkeys(re.findall(r"\]\((\w+)\.md#?([\w-]*)\)", keys)):
        for section in sections(name) if name != "install" else []:
            title = section.partition("\n")[0][3:]
            named = re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") == anchor
            if named or (not anchor and re.search(r"^(\| Key \||```yaml)", section, re.M)):
                body += convert(section.replace("## ", f"## {name}: ", 1))
    body += [heading("Example"), *example(read("config/ringd.yaml"))]
    manual.write("ringd.yaml", 5, "the configuration of the ringd daemon", body)


def write_calls(manual: Manual) -> None:
    """A page for each call: its declaration, the comment above it, and the structs it takes."""
    for path in sorted(SOURCE.glob("include/ringd/*.h")):
        header = read(f"include/ringd/{path.name}")
        comment = r"^/\*((?:(?!\*/).)*)\*/\n"
        structs = {
            found["name"]: found[0]
            for found in re.finditer(
                rf"(?:{comment})?^typedef struct (?P<name>\w+) \{{.*?^\}} \w+;", header, re.M | re.S
            )
        }
        call = r"[a-z][\w *]*\b(ringd_\w+)\([^;{]*\);\n"
        for found in re.finditer(rf"{comment}((?:{call})+)", header, re.M | re.S):
            text, calls = re.sub(r"^ \* ?", "", found[1], flags=re.M).strip(), found[2]
            body = [heading("Synopsis"), *example(f"#include <ringd/{path.name}>\n\n{calls}")]
            body += [heading("Description")]
            body += example(text) if "\n  " in text else [inline(text)]
            for name, definition in structs.items():
                body += example(definition) if re.search(rf"\b{name}\b", calls) else []
            conventions = header[: header.index("*/")].partition("\n *\n")[2]
            body += [heading("Notes"), *convert(re.sub(r"^ \* ?", "", conventions, flags=re.M))]
            for name in re.findall(call, calls):
                manual.write(name, 3, "a call of libringd", body)


def main() -> None:
    manual = Manual(Path(sys.argv[1]), Path(sys.argv[2]))
    for name, section, source, summary in GUIDES:
        manual.write(name, section, summary, guide(source))
    write_calls(manual)
    write_configuration(manual)
    write_ringd(manual)
    write_ringctl(manual)  # last: the build takes this page as the sign of all


if __name__ == "__main__":
    main()
