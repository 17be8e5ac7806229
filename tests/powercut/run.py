"""Cuts the power, at many points of one run. docs/testing.md describes it.

First a daemon is run under mixed load, through faults, kills, restarts and a migration, and every
change that it makes to its files is logged, in one order with what callers sent and were told.
Then, for each point, the files are made as a cut there could leave them, and a daemon started on
them must hold every acknowledged write, once and whole.
"""

import argparse
import concurrent.futures
import contextlib
import fcntl
import functools
import os
import random
import shutil
import sys
import tempfile
import threading
from collections.abc import Callable, Iterator
from pathlib import Path

import sequences
from daemon import PATIENCE_S, Daemon, FailureError, wait_until
from disk import Disk, Event, Kind, listing, read_log
from sequences import Sequence, require

import ringd

SETTLE_S = 10  # for waiting messages to run
MOST_SHOWN = 10
ROUTINE = Kind.WRITE, Kind.SYNC_BEGIN, Kind.SYNC_END

# A caller that gets one of these stops for the round, after which an audit tells it where it is.
UNKNOWN = (
    ringd.CancelledError,
    ringd.DisconnectedError,
    ringd.InterruptedError,
    ringd.UnavailableError,
    ringd.UndeliveredError,
    ringd.UndoneError,
)


def audit(daemon: Daemon, disk: Disk, kernels: list[str]) -> dict[str, int]:
    """Holds a serving daemon against what callers were told. Gives each sequence's count."""
    status = daemon.ctl("status")
    require(not status["dormant"], f"a kernel does not load: {status['dormant']}")
    for kernel in status["kernels"]:
        require(not kernel["snapshot_error"], f"damage is reported: {kernel['snapshot_error']}")
    loaded = [id for id in kernels if disk.acknowledged.get(id)]
    checked = sequences.all_sequences(loaded)
    states: sequences.States = {}

    with daemon.connect() as connection:
        require(set(loaded) <= set(connection.kernels()), f"not all of {loaded} are loaded")
        if disk.acknowledged.get("left") == 2:
            rows = next(s for s in connection.describe("left")["state"] if s["name"] == "rows")
            require(rows["shape"] == [sequences.ROOMS[1]], "the larger room is lost")

        def unsettled() -> list[str]:
            told = disk.acknowledged
            return [s.name for s in checked if not s.has_settled(states, told.get(s.name, 0))]

        def settles() -> bool:
            states.update(sequences.read_states(connection, loaded))
            return not unsettled()

        with contextlib.suppress(FailureError):
            wait_until(settles, "", SETTLE_S)
        lasts = {id: state["last"].tolist() for id, state in states.items() if "last" in state}
        require(not unsettled(), f"messages of {unsettled()} are lost or doubled: {lasts}")

    counts = {}
    for each in checked:
        allowed = range(disk.acknowledged.get(each.name, 0), disk.sent.get(each.name, 0) + 1)
        try:
            counts[each.name] = each.count(states, allowed)
            require(
                counts[each.name] in allowed,
                f"{counts[each.name]} writes have run, but {allowed[0]} were acknowledged and "
                f"{allowed[-1]} sent",
            )
        except FailureError as failure:
            raise FailureError(f"{each.name}: {failure}") from None
    for id in lasts:
        require(not states[id]["faults"], f"{id} counts {states[id]['faults']} bad writes")
    return counts


def go_on(daemon: Daemon, disk: Disk, kernels: list[str]) -> dict[str, int]:
    """Audits, has the callers that resend do so, and audits again."""
    counts = audit(daemon, disk, kernels)
    for each in sequences.all_sequences(kernels):
        if each.name in counts:
            each.daemon = daemon
            counts[each.name] = each.go_on(counts[each.name], disk.sent.get(each.name, 0))
    if "counter" in kernels:
        require(audit(daemon, disk, ["counter"]).items() <= counts.items(), "a resend ran twice")
    return counts


class Recording:
    """The run. Each round has the callers work, and then disturbs the daemon."""

    def __init__(self, folder: Path, options: argparse.Namespace) -> None:
        self.options = options
        self.log = folder / "log"
        self.log.touch()
        self.daemon = Daemon(folder, options.backend, self.log)
        self.daemon.state.mkdir(0o700)
        self.told = Disk()  # only for its account of what was sent and acknowledged
        self.counts: dict[str, int] = {}
        self.ending = threading.Event()

    def note(self, kind: Kind, name: str, number: int) -> None:
        event = Event(kind, name, number=number)
        self.told.take(event)
        with self.log.open("ab", buffering=0) as log:
            fcntl.flock(log, fcntl.LOCK_SH)
            log.write(event.packed())

    def call(self, sequence: Sequence, chance: random.Random) -> None:
        """Until the round ends, or until an outcome is unknown."""
        done = self.counts.get(sequence.name, 0)
        with contextlib.suppress(*UNKNOWN), sequence.connection:
            while not self.ending.wait(chance.random() * sequence.pause_s):
                numbers = sequences.round_of(sequence, done, chance)
                self.note(Kind.SENT, sequence.name, numbers[-1])
                for future in [sequence.send(number) for number in numbers]:
                    if future:
                        future.result(PATIENCE_S)
                    done += 1
                    self.note(Kind.ACKNOWLEDGED, sequence.name, done)

    @contextlib.contextmanager
    def callers(self, seed: int) -> Iterator[None]:
        everyone = sequences.all_sequences(self.options.kernels)
        self.ending.clear()
        with concurrent.futures.ThreadPoolExecutor(len(everyone)) as pool:
            for each in everyone:
                each.open(self.daemon)
            chances = (random.Random(f"{seed} {each.name}") for each in everyone)
            self.calls = list(map(functools.partial(pool.submit, self.call), everyone, chances))
            try:
                yield
            finally:
                self.ending.set()
        for each_call in self.calls:
            each_call.result()

    def await_writes(self, count: int) -> None:
        enough = self.told.place + 2 * count  # most are noted twice
        wait_until(
            lambda: self.told.place >= enough or all(each.done() for each in self.calls),
            "writes are not being acknowledged",
        )

    def load(self, id: str, number: int) -> None:
        with self.daemon.connect() as connection:
            sequences.load(connection, id, self.options.durability, sequences.ROOMS[number - 1])
        self.note(Kind.ACKNOWLEDGED, id, number)

    def crash(self) -> None:
        with self.daemon.connect() as connection, contextlib.suppress(*UNKNOWN):
            connection.kernel("right").crash(address=0)
            raise FailureError("a bad address did not fault")

    def restart(self, end: Callable[[], object]) -> None:
        self.ending.set()  # so that no caller goes on after a write whose outcome is unknown
        end()
        self.daemon.start()

    def kill_in_a_folders_sync(self) -> None:
        """The next daemon then finds a snapshot that a later cut could still take away."""
        with self.log.open() as log:
            fcntl.flock(log, fcntl.LOCK_EX)
            end = log.seek(0, os.SEEK_END)

        def is_syncing() -> bool:
            syncs = [e for e in read_log(self.log, end) if e.name == "/snapshots/right"]
            return bool(syncs) and syncs[-1].kind == Kind.SYNC_BEGIN

        wait_until(lambda: self.daemon.kill(only_if=is_syncing), "no snapshot was taken")
        self.ending.set()
        self.daemon.start()

    def disturbances(self) -> list[Callable[[], object]]:
        return [
            functools.partial(self.restart, self.daemon.kill),
            self.crash,
            functools.partial(self.load, "left", 2),
            self.kill_in_a_folders_sync,
            functools.partial(self.restart, self.daemon.stop),
            functools.partial(self.daemon.ctl, "snapshot", "left"),
            functools.partial(self.restart, lambda: self.daemon.kill(with_children=False)),
        ]

    def run(self) -> None:
        self.daemon.start()
        for id in self.options.kernels:
            self.load(id, 1)
        if "right" in self.options.kernels:
            self.daemon.ctl("load", sequences.WIRE)
        for number in range(self.options.rounds):
            disturb = self.disturbances()[number % len(self.disturbances())]
            with self.callers(self.options.seed + number):
                self.await_writes(self.options.round_writes)
                disturb()
                self.await_writes(self.options.round_writes // 4)
            self.counts = go_on(self.daemon, self.told, self.options.kernels)
        self.daemon.stop()


def check_log(events: list[Event], state: Path, scratch: Path) -> None:
    """The log must account for every byte, or a change was made by a call that it lacks."""
    disk = Disk()
    for event in events:
        disk.take(event)
    disk.write_after_cut(scratch, random.Random(), kept=1)
    logged, real = listing(scratch), listing(state)
    missed = [name for name in logged | real if logged.get(name, 0) != real.get(name, 0)]
    require(not missed, f"record.c has missed changes to {missed}")


def choose_points(events: list[Event], count: int, chance: random.Random) -> list[int]:
    """Half come before any change or sync, and half just after one of the few changes of a name."""
    changes = [i for i, event in enumerate(events) if event.kind < Kind.SENT]
    renames = [at for at, i in enumerate(changes) if events[i].kind not in ROUTINE]
    near = [chance.choice(renames) + chance.randint(1, 4) for _ in range(count // 2)]
    anywhere = [chance.randrange(len(changes)) for _ in range(count - len(near))]
    return chance.sample([changes[min(at, len(changes) - 1)] for at in near + anywhere], count)


def check_cut(daemon: Daemon, disk: Disk, kernels: list[str]) -> None:
    daemon.start()
    counts = go_on(daemon, disk, kernels)
    for each in sequences.all_sequences(kernels):
        if each.name in counts and type(each) is sequences.Stamps:  # and it takes writes again
            each.open(daemon)
            with each.connection:
                each.target.stamp(caller=each.caller, number=counts[each.name] + 1, timeout=60)


def check_cuts(folder: Path, options: argparse.Namespace, cuts: list[tuple[int, int]]) -> list[str]:
    """One process's share: each cut's number and its point, in order. Gives the failures."""
    disk, events, failures = Disk(), read_log(folder / "log"), []
    for number, point in cuts:
        while disk.place < point:
            disk.take(next(events))
        chance = random.Random(f"{options.seed} {number}")
        daemon = Daemon(
            folder / f"cut{number}", options.backend if number < options.cuts else "cpu"
        )
        daemon.folder.mkdir(0o700)
        disk.write_after_cut(daemon.state, chance, kept=chance.choice([0, 0.5, 0.5, 0.9]))
        shutil.copytree(daemon.state, daemon.folder / "as-cut", symlinks=True)
        try:
            check_cut(daemon, disk, options.kernels)
        except (FailureError, ringd.Error) as failure:
            failures.append(f"{daemon.folder}, before event {point}: {failure}")
        else:
            daemon.kill()
            shutil.rmtree(daemon.folder, ignore_errors=True)
        finally:
            daemon.kill()
        if len(failures) == MOST_SHOWN:
            break
    return failures


def run(folder: Path, options: argparse.Namespace) -> list[str]:
    recording = Recording(folder, options)
    try:
        recording.run()
    finally:
        recording.daemon.kill()
    events = list(read_log(recording.log))
    check_log(events, recording.daemon.state, folder / "logged")
    for words, kind in ("writes acknowledged", Kind.ACKNOWLEDGED), ("syncs", Kind.SYNC_END):
        print(f"{sum(event.kind == kind for event in events):8} {words}")
    print(
        f"{sum(e.name.endswith('/latest') and e.kind == Kind.RENAME for e in events):8} snapshots"
    )

    points = choose_points(events, options.cuts + options.cpu_cuts, random.Random(options.seed))
    cuts = sorted(enumerate(points), key=lambda cut: cut[1])
    shares = [cuts[job :: options.jobs] for job in range(options.jobs)]
    with concurrent.futures.ProcessPoolExecutor(options.jobs) as pool:
        results = pool.map(functools.partial(check_cuts, folder, options), shares)
        return [failure for share in results for failure in share]


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    add = parser.add_argument
    add("--backend", default="auto", help="the engine of the run: auto, cuda or cpu")
    add("--cuts", type=int, default=1000, help="how many points")
    add("--cpu-cuts", type=int, default=0, help="further points, after which the CPU engine starts")
    add("--seed", type=int, default=1, help="of the load, the points and the damage")
    add("--rounds", type=int, default=14, help="of load, each with a fault, a kill or the like")
    add("--round-writes", type=int, default=1000, help="about so many before each of those")
    add("--jobs", type=int, default=len(os.sched_getaffinity(0)), help="cuts checked at once")
    add("--kernels", nargs="+", default=["left", "right", "counter", "search"], help="to load")
    add("--durability", default="disk", help="with `memory`, the run must find writes lost")
    return parser.parse_args()


def main() -> int:
    options = parse()
    folder = Path(tempfile.mkdtemp(prefix="ringd-cut-")).resolve()
    try:
        failures = run(folder, options)
    except (FailureError, ringd.Error) as failure:
        failures = [f"the run itself: {failure}"]
    if failures:
        print(*failures[:MOST_SHOWN], f"FAILED; all is kept in {folder}", sep="\n")
        return 1
    shutil.rmtree(folder)
    print(f"{options.cuts + options.cpu_cuts:8} cuts, all passed")
    return 0


if __name__ == "__main__":
    sys.exit(main())
