"""Turns the Markdown that docs/ is written in into the macros of man(7)."""

import re
from itertools import groupby

SPECIAL = {"\\": r"\e", "-": r"\-", "'": r"\(aq", "`": r"\(ga", "~": r"\(ti", "^": r"\(ha"}
LONG_WORD = 30  # longer ones may break after a slash or an underscore


def literal(text: str) -> str:
    """Text that roff prints as it is."""
    return "".join(SPECIAL.get(c, c) if c.isascii() else f"\\[u{ord(c):04X}]" for c in text)


def line(roff: str) -> str:
    """Keeps a line that starts with a dot from being a request."""
    return r"\&" + roff if roff.startswith(".") else roff


def breakable(text: str) -> str:
    return " ".join(
        re.sub(r"([/_,])", r"\1\\:", literal(word)) if len(word) > LONG_WORD else literal(word)
        for word in text.split(" ")
    )


def inline(markdown: str) -> str:
    """A paragraph, with code and strong text in bold, and links as their text."""
    text = re.sub(r"\[([^]]+)\]\([^) ]+\)", r"\1", " ".join(markdown.split()))
    parts = re.split(r"`([^`]+)`|\*\*(.+?)\*\*", text)
    return line(
        "".join(
            rf"\fB{breakable(part)}\fR" if at % 3 else breakable(part)
            for at, part in enumerate(parts)
            if part
        )
    )


def heading(title: str, macro: str = "SH") -> str:
    title = title.replace("`", "").replace('"', "")
    return f'.{macro} "{literal(title.upper() if macro == "SH" else title)}"'


def example(text: str) -> list[str]:
    return [".PP", ".RS 2", ".EX", *(line(literal(row)) for row in text.splitlines()), ".EE", ".RE"]


def item(term: str, *paragraphs: str) -> list[str]:
    return [".TP", inline(term), "\n.br\n".join(inline(each) for each in paragraphs) or r"\&"]


def table(rows: list[str]) -> list[str]:
    """As a list: cells of whole sentences do not fit side by side in a terminal."""
    names, _, *body = (
        [cell.strip().replace(r"\|", "|") for cell in re.split(r"(?<!\\)\|", row.strip())[1:-1]]
        for row in rows
    )
    out = []
    for cells in body:
        filled = [(name, cell) for name, cell in zip(names, cells, strict=False) if cell]
        plain = len(names) == 2
        rest = [
            cell if plain or name in ("", "Meaning") else f"{name}: {cell}"
            for name, cell in filled[1:]
        ]
        out += item(filled[0][1], *rest) if filled else []
    return out


def block(text: str) -> list[str]:
    if text.startswith("|") and "\n" in text:
        return table(text.splitlines())
    if title := re.fullmatch(r"(#+) (.*)", text):
        return [heading(title[2], "SH" if len(title[1]) <= 2 else "SS")]
    lead, *items = re.split(r"^(-|\d+\.) ", text, flags=re.M)
    out = [".PP", inline(lead)] if lead else []
    for mark, body in zip(items[::2], items[1::2], strict=True):
        out += [r".IP \(bu 2" if mark == "-" else f".IP {mark} 4", inline(body)]
    return out


def convert(markdown: str) -> list[str]:
    out = []
    for at, part in enumerate(re.split(r"^ *```.*\n?", markdown, flags=re.M)):
        if at % 2:
            out += example(part)
            continue
        for filled, rows in groupby(part.splitlines(), key=lambda row: bool(row.strip())):
            out += block("\n".join(rows)) if filled else []
    return out
