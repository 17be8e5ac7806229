"""State that goes on under a manifest which lays it out differently."""

import re
import shutil

import numpy as np
import pytest
from bank import FIRST, SECOND, write_manifest
from conftest import ROOT

import ringd


@pytest.fixture
def first_bank(daemon):
    """Full, in the first edition."""
    bank = daemon.load(write_manifest(daemon.directory, FIRST))
    for key, amount in (7, -5), (8, 2**31 - 1):
        bank.deposit(key=key, amount=amount)
        bank.found(it={"code": -key, "rates": [key, 0.25]})
    with pytest.raises(ringd.TableFullError):
        bank.deposit(key=9, amount=1)
    return bank


def assert_migrated(daemon):
    bank = daemon.connect().kernel("bank")
    shown = bank.show(row=1)
    assert (shown.used, shown.it.code, list(shown.it.rates)) == (2, -8, [8, 0.25, 0])
    assert bank.deposit(key=8, amount=1).now.balance == 2**31
    account = bank.deposit(key=7, amount=0).now
    assert (account.balance, account.frozen, list(account.home.rates)) == (-5, False, [0, -2.5, 0])
    assert bank.deposit(key=9, amount=1).now.balance == 1
    bank.found(it={"code": 70000, "rates": [1, 2, 3]})


def restart(daemon):
    loaded = set(daemon.loaded)
    daemon.stop()
    daemon.start()
    daemon.loaded = loaded


def test_a_load_carries_state_into_more_room_and_wider_types(daemon, first_bank):
    epochs = daemon.connect().describe("bank")["epochs"]
    daemon.load(write_manifest(daemon.directory, SECOND))
    assert daemon.connect().describe("bank")["epochs"] == epochs
    assert_migrated(daemon)


def test_migrated_state_outlasts_a_restart(daemon, first_bank):
    daemon.load(write_manifest(daemon.directory, SECOND))
    restart(daemon)
    assert_migrated(daemon)


def test_a_checkpoint_of_an_earlier_layout_can_be_restored(daemon, first_bank):
    daemon.ctl("snapshot", "bank")
    daemon.load(write_manifest(daemon.directory, SECOND)).deposit(key=7, amount=100)
    daemon.ctl("restore", "bank")
    assert_migrated(daemon)


def test_a_start_migrates_the_snapshot_of_an_earlier_manifest(daemon, first_bank):
    daemon.stop()
    (daemon.directory / "state/kernels/bank.kernel").unlink()
    daemon.start()
    daemon.load(write_manifest(daemon.directory, SECOND))
    assert_migrated(daemon)


def test_a_load_that_would_lose_data_says_what_and_changes_nothing(daemon):
    bank = daemon.load(write_manifest(daemon.directory, SECOND))
    bank.deposit(key=1, amount=3)
    with pytest.raises(RuntimeError, match=re.escape("state 'audits' would be dropped")):
        daemon.load(write_manifest(daemon.directory, FIRST))
    narrower = {**SECOND, "account": "{home: branch, balance: i64}"}
    with pytest.raises(RuntimeError, match="state 'accounts' would lose field 'frozen'"):
        daemon.load(write_manifest(daemon.directory, narrower))
    assert bank.deposit(key=1, amount=0).now.balance == 3


def test_an_index_that_is_loaded_with_a_larger_capacity_keeps_its_rows(daemon):
    vectors = np.random.default_rng(1).standard_normal((12, 8), np.float32)
    index = daemon.load("search", dim=8, capacity=8, metric="l2")
    index.upsert(ids=np.arange(100, 108), vectors=vectors[:8])
    index = daemon.load("search", dim=8, capacity=12, metric="l2")
    assert index.upsert(ids=np.arange(106, 112), vectors=vectors[6:]).added == 4
    assert [index.query(vector=row, k=1).ids[0] for row in vectors] == list(range(100, 112))


def test_a_snapshot_of_the_first_format_migrates_without_a_record_of_its_types(daemon, tmp_path):
    kernels = ROOT / "tests/system/kernels"
    state = "{session: {type: u64, shape: [3], per_key: 16}, weights: {type: f64, shape: [3, 4]}}"
    (tmp_path / "store.yaml").write_text(f"extends: {kernels}/store.yaml\nstate: {state}\n")
    golden = ROOT / "tests/golden/v1/snapshots/store"
    shutil.copytree(golden, daemon.directory / "state/snapshots/store")
    store = daemon.load(tmp_path / "store.yaml")
    assert list(store.row(index=1).values) == [5] * 4
    assert store.visit(key=42, leave=False).visits == 3
