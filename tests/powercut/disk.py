"""What a disk may hold after a power cut, given the changes that record.c logged before it.

A change is durable once a sync that began after it has ended: of its file for contents and sizes,
and of its directory for names. A cut keeps any subset of the others, and any subset of the sectors
of a write. That is all that POSIX promises, and less than real file systems give.
"""

import enum
import os
import random
import struct
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath
from typing import NamedTuple

SECTOR = 512
HEAD = struct.Struct("<IIQQ")  # kind, the bytes that follow, inode, number


class Kind(enum.IntEnum):
    CREATE = 0
    WRITE = 1  # number: the offset
    RESIZE = 2  # number: the size
    SYNC_BEGIN = 3  # number: the thread
    SYNC_END = 4
    RENAME = 5  # data: the old name
    LINK = 6  # data: the existing name
    SYMLINK = 7  # data: the target
    REMOVE = 8
    MKDIR = 9
    SENT = 10  # the callers add these two; name: a sequence; number: a write of it
    ACKNOWLEDGED = 11


class Event(NamedTuple):
    kind: Kind
    name: str
    inode: int = 0
    number: int = 0
    data: bytes = b""

    def packed(self) -> bytes:
        body = self.name.encode() + b"\0" + self.data
        return HEAD.pack(self.kind, len(body), self.inode, self.number) + body


def is_unpacked_source(name: str) -> bool:
    """A stored kernel's files, which each start lays out afresh."""
    return name.startswith("/kernels/") and ".sources" in name


def read_log(path: Path, start: int = 0) -> Iterator[Event]:
    with path.open("rb") as log:
        log.seek(start)
        while head := log.read(HEAD.size):
            kind, size, inode, number = HEAD.unpack(head)
            name, _, data = log.read(size).partition(b"\0")
            if not is_unpacked_source(name.decode()):
                yield Event(Kind(kind), name.decode(), inode, number, data)


def write_into(contents: bytearray, offset: int, data: bytes) -> None:
    contents.extend(bytes(max(0, offset - len(contents))))
    contents[offset : offset + len(data)] = data


def change(contents: bytearray, event: Event) -> None:
    write_into(contents, event.number, event.data)
    if event.kind == Kind.RESIZE:
        del contents[event.number :]


def tear(contents: bytearray, event: Event, chance: random.Random) -> None:
    """Some of a write's sectors, and perhaps the size that it gave the file."""
    end = event.number + len(event.data)
    share = chance.random()
    for sector in range(event.number // SECTOR * SECTOR, end, SECTOR):
        start = max(sector, event.number)
        if chance.random() < share:
            part = event.data[start - event.number : sector + SECTOR - event.number]
            write_into(contents, start, part)
    if chance.random() < 0.5:
        write_into(contents, end, b"")


@dataclass(eq=False)
class File:
    durable: bytearray = field(default_factory=bytearray)
    pending: list[tuple[int, Event]] = field(default_factory=list)  # each with its place in the log

    def sync(self, began: int) -> None:
        while self.pending and self.pending[0][0] < began:
            change(self.durable, self.pending.pop(0)[1])

    def after_cut(self, chance: random.Random, kept: float) -> bytearray:
        contents = bytearray(self.durable)
        for _, event in self.pending:
            if chance.random() < kept:
                change(contents, event)
            elif kept and event.kind == Kind.WRITE:
                tear(contents, event, chance)
        return contents


class Folder:
    pass


Node = File | Folder | str  # the last is a symbolic link's target
Names = dict[str, Node | None]


class Disk:
    """Starts as an empty directory, and takes a log's events in order."""

    def __init__(self) -> None:
        self.place = 0
        self.files: dict[int, File] = {}
        self.names: Names = {"": Folder()}  # as a process sees them
        self.durable: Names = dict(self.names)
        self.pending: list[tuple[int, str, Names]] = []  # place, directory, one atomic change
        self.syncs: dict[int, int] = {}  # where each thread's began
        self.sent: dict[str, int] = {}
        self.acknowledged: dict[str, int] = {}

    def take(self, event: Event) -> None:
        self.place += 1
        other = event.data.decode() if event.kind >= Kind.RENAME else ""
        match event.kind:
            case Kind.CREATE:
                self.files[event.inode] = File()
                self._name(event, {event.name: self.files[event.inode]})
            case Kind.WRITE | Kind.RESIZE:
                self.files[event.inode].pending.append((self.place, event))
            case Kind.SYNC_BEGIN:
                self.syncs[event.number] = self.place
            case Kind.SYNC_END:
                self._sync(event, self.syncs.pop(event.number))
            case Kind.RENAME if self.names[other] is not self.names.get(event.name):
                self._name(event, {other: None, event.name: self.names[other]})
            case Kind.LINK:
                self._name(event, {event.name: self.names[other]})
            case Kind.SYMLINK:
                self._name(event, {event.name: other})
            case Kind.REMOVE:
                self._name(event, {event.name: None})
            case Kind.MKDIR:
                self._name(event, {event.name: Folder()})
            case Kind.SENT:
                self.sent[event.name] = max(event.number, self.sent.get(event.name, 0))
            case Kind.ACKNOWLEDGED:
                self.acknowledged[event.name] = event.number

    def _name(self, event: Event, names: Names) -> None:
        self.names.update(names)
        self.pending.append((self.place, event.name.rpartition("/")[0], names))

    def _sync(self, event: Event, began: int) -> None:
        if not isinstance(self.names.get(event.name), Folder):
            self.files[event.inode].sync(began)
            return
        for each in [p for p in self.pending if p[0] < began and p[1] == event.name]:
            self.durable.update(each[2])
            self.pending.remove(each)

    def write_after_cut(self, root: Path, chance: random.Random, kept: float) -> None:
        """Makes `root`, where each change that is not durable is whole with the chance `kept`."""
        names = dict(self.durable)
        for _, _, pending in self.pending:
            if chance.random() < kept:
                names.update(pending)
        written: dict[File, Path] = {}
        for name, node in sorted(names.items()):
            path = root / PurePosixPath("/", name).relative_to("/")
            if node is None or not path.parent.is_dir():
                continue
            if isinstance(node, Folder):
                path.mkdir(0o700)
            elif isinstance(node, str):
                path.symlink_to(node)
            elif node in written:
                os.link(written[node], path)
            else:
                path.write_bytes(node.after_cut(chance, kept))
                written[node] = path


def listing(root: Path) -> dict[str, bytes | str | None]:
    """All that is under a directory, to compare it with another."""
    paths = {f"/{path.relative_to(root)}": path for path in root.rglob("*")}
    return {
        name: os.readlink(path)
        if path.is_symlink()
        else None
        if path.is_dir()
        else path.read_bytes()
        for name, path in paths.items()
        if not is_unpacked_source(name)
    }
