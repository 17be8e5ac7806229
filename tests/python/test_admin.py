"""Loading kernels from Python, and putting and getting state of every kind."""

import re

import numpy as np
import pytest
from bank import FIRST, SECOND, write_manifest

import ringd

BRANCH = [("code", "i8"), ("rates", "f8", 2)]
ACCOUNTS = [("value", [("home", BRANCH), ("balance", "i8")]), ("key", "i8")]


@pytest.fixture
def admin(daemon):
    return daemon.connect().admin


@pytest.fixture
def bank(daemon):
    return daemon.load(write_manifest(daemon.directory, FIRST))


def test_a_kernel_is_loaded_saved_restored_and_unloaded(daemon, admin):
    assert admin.load("counter", id="tally", params={"inbox": False}) == "tally"
    tally = daemon.connect().kernel("tally")
    tally.add(key=1, by=5)
    assert admin.snapshot("tally")["writes"] == 1
    tally.add(key=1, by=5)
    assert admin.restore("tally")["from"] == "checkpoint"
    assert tally.get(key=1).value == 5
    with pytest.raises(ringd.HasStateError):
        admin.unload("tally")
    admin.unload("tally", discard_state=True)
    assert daemon.connect().kernels() == []


def test_a_failed_load_of_a_relative_path_raises_the_compilers_words(admin, tmp_path, monkeypatch):
    (tmp_path / "bad.yaml").write_text("id: bad\nsource: absent.cu\nmessages: [{name: go}]\n")
    monkeypatch.chdir(tmp_path)
    with pytest.raises(ringd.BadManifestError, match=r"bad\.yaml:2.*absent\.cu"):
        admin.load("bad.yaml")


def test_a_connection_to_a_url_has_no_administration(daemon):
    remote = daemon.connect(f"ipc://{daemon.directory}/public/ringd.sock")
    with pytest.raises(ringd.UnsupportedError, match="runtime directory"):
        remote.admin.snapshot("counter")


def test_structs_and_keys_are_got_as_records(daemon, admin):
    bank = daemon.load(write_manifest(daemon.directory, SECOND))
    bank.found(it={"code": 3, "rates": [1, 2, 4]})
    bank.deposit(key=2**64 - 1, amount=-6)
    state = admin.get("bank", "branches", "accounts", "used")
    assert state["used"] == 1
    assert state["branches"]["code"].tolist() == [3]
    assert state["branches"]["rates"].tolist() == [[1, 2, 4]]
    assert state["accounts"]["key"].tolist() == [2**64 - 1]
    assert state["accounts"]["value"]["home"]["rates"].tolist() == [[0, -3, 0]]

    bank.deposit(key=2**64 - 1, amount=100)
    admin.put("bank", accounts=state["accounts"], branches=state["branches"])
    assert bank.deposit(key=2**64 - 1, amount=0).now.balance == -6


def test_a_put_matches_fields_by_name_and_replaces_all_keys(admin, bank):
    bank.deposit(key=1, amount=1)
    admin.put("bank", accounts=np.array([(((5, [0.5, 0]), 40), 9)], ACCOUNTS))
    account = bank.deposit(key=9, amount=2).now
    assert (account.balance, account.home.code, account.home.rates[0]) == (42, 5, 0.5)
    assert bank.deposit(key=1, amount=0).now.balance == 0


@pytest.mark.parametrize(
    ("records", "cause"),
    [
        (np.zeros(2, ACCOUNTS), "accounts: the key 0 comes twice"),
        (np.zeros(3, ACCOUNTS), "its shape is [3], but [at most 2] is wanted"),
        (np.zeros(1, ACCOUNTS[:1]), "field 'key': the file lacks it"),
        (np.zeros(1, [*ACCOUNTS, ("age", "u1")]), "field 'age': the state has no such field"),
        (np.zeros(1, [("key", "u8", 2), ACCOUNTS[0]]), "field 'key': its shape is not the state's"),
        (np.zeros(1, [("key", "u8"), ("value", "u8")]), "field 'value': it must be records"),
        (np.zeros(1, [("key", ">u8"), ACCOUNTS[0]]), "'key' is not of little-endian numbers"),
        (
            np.array([(((70000, [0, 0]), 0), 1)], ACCOUNTS),
            "item 0: field 'value.home.code': 70000 does not fit i16",
        ),
    ],
)
def test_a_refused_put_of_records_names_its_cause_and_changes_nothing(admin, bank, records, cause):
    bank.deposit(key=1, amount=7)
    with pytest.raises(ringd.InvalidError, match=re.escape(cause)):
        admin.put("bank", accounts=records)
    assert bank.deposit(key=1, amount=0).now.balance == 7


def test_keys_come_back_whole_over_several_chunks_and_without_those_dropped(daemon, admin):
    counter = daemon.load("counter")
    records = np.zeros(600_000, [("key", "u8"), ("value", "i8")])
    records["key"] = np.random.default_rng(1).permutation(len(records)) * 7
    records["value"] = np.arange(1, len(records) + 1)
    admin.put("counter", value=records)
    for key, value in records[[0, 300_000, -1]].tolist():
        assert counter.add(key=key, by=-value).value == 0
    got = admin.get("counter", "value")["value"]
    assert np.array_equal(got, np.delete(records, [0, 300_000, -1]))


def test_records_that_straddle_two_chunks_come_back_whole(daemon, admin):
    daemon.load(write_manifest(daemon.directory, {**FIRST, "room": 400_000}))
    records = np.zeros(400_000, ACCOUNTS)
    records["key"] = np.arange(len(records)) * (2**40 + 1)
    records["value"]["balance"] = records["value"]["home"]["rates"][:, 1] = range(len(records))
    admin.put("bank", accounts=records)
    got = admin.get("bank", "accounts")["accounts"]
    assert got.itemsize == 24
    assert np.array_equal(got["key"], records["key"])
    assert np.array_equal(got["value"]["balance"], range(len(records)))
    assert np.array_equal(got["value"]["home"]["rates"], records["value"]["home"]["rates"])
