"""The load: sequences of numbered writes, and what state each must leave.

A sequence has one caller, which sends its writes in order. The state after n of them is known, so
any state shows how many have run, and whether each is whole. That count must be no less than the
last that was acknowledged, and no more than the last that was sent.
"""

import itertools
import random
import socket
import struct
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
from daemon import PATIENCE_S, Daemon, FailureError
from numpy.typing import NDArray

import ringd

TILL = Path(__file__).with_name("kernels") / "till.yaml"
WIRE = TILL.with_name("wire.yaml")
AREA_WORDS, STAMP_WORDS, DROP_EVERY = 4096, 700, 7  # as in till.cu
PEERS = {"left": "right", "right": "left"}
PAYEES = {"left": "wire", "right": "left"}
ROOMS = 200_000, 300_000
DIM = 40

States = dict[str, dict[str, NDArray[Any]]]


def require(condition: object, failure: str) -> None:
    if not condition:
        raise FailureError(failure)


def read_states(connection: ringd.Connection, kernels: Iterable[str]) -> States:
    names = {"counter": ["value"], "search": ["ids", "vectors"]}
    of_till = ["last", "faults", "areas", "rows", "keys", "note"]
    return {id: connection.admin.get(id, *names.get(id, of_till)) for id in kernels}


class Sequence:
    depth = 1  # how many writes may be on their way at once
    pause_s = 0.0  # the most between two rounds of those

    def __init__(self, kernel: str, caller: int = 0, over_socket: bool = False) -> None:
        self.kernel, self.caller, self.over_socket = kernel, caller, over_socket
        self.name = f"{type(self).__name__}({kernel}, {caller})"
        self.needs = [kernel]

    def open(self, daemon: Daemon) -> None:
        self.daemon = daemon
        self.connection = daemon.connect(self.over_socket)
        self.target = self.connection.kernel(self.kernel, spin=0)

    def send(self, number: int) -> ringd.Future | None:
        """None if it has been acknowledged already."""
        raise NotImplementedError

    def count(self, states: States, candidates: range) -> int:
        """How many have run. It is one of the candidates, if those leave the same state."""
        return int(states[self.kernel]["last"][self.caller])

    def has_settled(self, states: States, acknowledged: int) -> bool:
        """False while messages that were taken have yet to run."""
        return True

    def go_on(self, count: int, sent: int) -> int:
        """What its caller does after an outage, of which `count` is the outcome. Gives the new."""
        return count


class Stamps(Sequence):
    depth = 8
    pause_s = 0.01

    def send(self, number: int) -> ringd.Future | None:
        return self.target.stamp.submit(caller=self.caller, number=number)

    def count(self, states: States, candidates: range) -> int:
        state, last = states[self.kernel], super().count(states, candidates)
        area = np.zeros(AREA_WORDS, np.uint32)
        for number in range(max(1, last - 100), last + 1):  # which cover all of it
            area[(number * 997 + np.arange(STAMP_WORDS)) % AREA_WORDS] = number
        rows = state["rows"]["number"][state["rows"]["caller"] == self.caller]
        require(np.array_equal(area, state["areas"][self.caller]), f"the area is not as of {last}")
        require(np.array_equal(rows, np.arange(1, last + 1)), f"the rows are not 1 to {last}")
        return last


class Relays(Stamps):
    """Stamps that the peer forwards."""

    depth = 1

    def __init__(self, kernel: str, caller: int, over_socket: bool = False) -> None:
        super().__init__(kernel, caller, over_socket)
        self.needs = list(PEERS)

    def open(self, daemon: Daemon) -> None:
        super().open(daemon)
        self.target = self.connection.kernel(PEERS[self.kernel], spin=0)

    def send(self, number: int) -> ringd.Future | None:
        return self.target.relay.submit(caller=self.caller, number=number)


class Bumps(Sequence):
    pause_s = 0.005

    def send(self, number: int) -> ringd.Future | None:
        return self.target.bump.submit(key=self.caller, caller=0, number=number)

    def count(self, states: States, candidates: range) -> int:
        keys = states[self.kernel]["keys"]
        values = keys["value"][keys["key"] == self.caller]
        require(len(values) <= 1 and len(np.unique(values)) <= 1, f"its value is torn: {values}")
        if len(values):
            require(values[0, 0] % DROP_EVERY, "its key was dropped, and is back")
            return int(values[0, 0])
        return candidates[-1] // DROP_EVERY * DROP_EVERY


class Payments(Sequence):
    """Each sends the peer a message, so the two kernels conserve a total."""

    depth = 8
    pause_s = 0.01

    def __init__(self, kernel: str, caller: int, over_socket: bool = False) -> None:
        super().__init__(kernel, caller, over_socket)
        self.needs = list(PEERS)

    def send(self, number: int) -> ringd.Future | None:
        return self.target.pay.submit(caller=self.caller, number=number)

    def has_settled(self, states: States, acknowledged: int) -> bool:
        return bool(states["left"]["last"][self.caller] == states["right"]["last"][self.caller])


class Events(Sequence):
    pause_s = 0.005

    def send(self, number: int) -> ringd.Future | None:
        topic = f"for.{PEERS[self.kernel]}"
        self.connection.publish(topic, {"caller": self.caller, "number": number})
        return None

    def has_settled(self, states: States, acknowledged: int) -> bool:
        return self.count(states, range(0)) >= acknowledged


class Puts(Sequence):
    pause_s = 0.5

    def send(self, number: int) -> ringd.Future | None:
        self.connection.admin.put(self.kernel, note=np.full(1000, number))
        return None

    def count(self, states: States, candidates: range) -> int:
        note = states[self.kernel]["note"]
        require(len(np.unique(note)) == 1, "the put is torn")
        return int(note[0])


class Adds(Sequence):
    depth = 16
    pause_s = 0.01

    def send(self, number: int) -> ringd.Future | None:
        return self.target.add.submit(key=self.caller, by=1)

    def count(self, states: States, candidates: range) -> int:
        keys = states[self.kernel]["value"]
        return int(keys["value"][keys["key"] == self.caller].sum())


class Resends(Adds):
    """Adds with a `client` and an `id`, as a stock REQ socket sends them."""

    depth = 1

    def send(self, number: int) -> ringd.Future | None:
        fields = {"v": 1, "len": 2, "key": self.caller, "client": 77, "id": number}
        head = b"\x86\xa6kernel\xa7counter" + b"".join(
            bytes([0xA0 + len(name)]) + name.encode() + struct.pack(">BQ", 0xCF, value)
            for name, value in fields.items()
        )
        message = b"\x80\0\0\1" + head.ljust(256, b"\0") + b"\x91\x01"  # by: 1
        try:
            with socket.socket(socket.AF_UNIX) as stream, stream.makefile("rb") as replies:
                stream.settimeout(PATIENCE_S)
                stream.connect(str(self.daemon.socket))
                stream.sendall(b"\0SP\0\0\x30\0\0" + struct.pack(">BQ", 1, len(message)) + message)
                size = struct.unpack(">9xQ", replies.read(17))[0]
                payload = replies.read(size)[4 + 256 :]
        except (ConnectionError, FileNotFoundError, struct.error):
            raise ringd.DisconnectedError from None
        if not payload.startswith(b"\x81\xa5value"):
            raise ringd.UnavailableError(payload)
        value = int.from_bytes(payload[8:] or payload[7:])
        require(value == number, f"{self.name}: add {number} was answered {value}")
        return None

    def go_on(self, count: int, sent: int) -> int:
        """Sends the last two again, whatever became of them."""
        for number in range(max(1, sent - 1), sent + 1):
            self.send(number)
        return sent


def vectors_of(ids: NDArray[Any]) -> NDArray[np.float32]:
    return ((ids[:, None].astype(np.int64) * 31 + np.arange(DIM)) % 97 + 1).astype(np.float32)


class Rows(Sequence):
    """Three upserts, and then the removal of the first, which moves a row."""

    pause_s = 0.02

    def send(self, number: int) -> ringd.Future | None:
        if number % 4 == 0:
            return self.target.remove.submit(ids=[number - 3])
        return self.target.upsert.submit(ids=[number], vectors=vectors_of(np.array([number])))

    def count(self, states: States, candidates: range) -> int:
        ids, vectors = states[self.kernel]["ids"], states[self.kernel]["vectors"]
        last = int(ids.max(initial=0))
        last += last % 4 == 3 and last - 2 not in ids
        expected = [n for n in range(1, last + 1) if n % 4 > 1 or (n % 4 == 1 and n + 3 > last)]
        require(sorted(ids.tolist()) == expected, f"the ids are not as of {last}")
        require(np.array_equal(vectors, vectors_of(ids)), "an id has another's vector")
        return last


def load(connection: ringd.Connection, id: str, durability: str, room: int = ROOMS[0]) -> None:
    params: dict[str, object] = {} if durability == "disk" else {"durability": durability}
    if id in PEERS:
        connection.admin.load(
            TILL, id=id, params={**params, "peer": PEERS[id], "payee": PAYEES[id], "room": room}
        )
    else:
        connection.admin.load(id, params={**params, **({"dim": DIM} if id == "search" else {})})


def all_sequences(kernels: Iterable[str]) -> list[Sequence]:
    caller = itertools.count()
    sequences = [
        *(Stamps(id, next(caller), over_socket=id == "left") for id in PEERS),
        *(Payments(id, next(caller), over_socket=id == "right") for id in PEERS),
        *(Relays(id, next(caller), over_socket=id == "right") for id in PEERS),
        *(Bumps("left", key, over_socket=key == 1) for key in range(3)),
        Events("right", next(caller), over_socket=True),
        Puts("right"),
        Adds("counter", 1),
        Adds("counter", 2, over_socket=True),
        Resends("counter", 3),
        Rows("search"),
    ]
    return [each for each in sequences if set(each.needs) <= set(kernels)]


def round_of(sequence: Sequence, done: int, chance: random.Random) -> range:
    return range(done + 1, done + 1 + chance.randint(1, sequence.depth))
