"""The accounts example: what its total comes through, and what a fault does to it.

Accounts that redirect to each other in a ring keep money in flight for as long as a test likes.
"""

import os
import signal

import numpy as np
import pytest
from conftest import ROOT

import ringd

MANIFEST = ROOT / "client/examples/accounts/accounts.yaml"
ACCOUNTS = 40
COINS = 200  # of 1 each
KILLS = int(os.environ.get("RINGD_TEST_KILLS", "3"))


@pytest.fixture
def bank(daemon):
    return daemon.load(MANIFEST, accounts=ACCOUNTS)


def load_with(daemon, folder, keys):
    (folder / "other.yaml").write_text(f"extends: {MANIFEST}\n{keys}\n")
    return daemon.load(folder / "other.yaml", accounts=ACCOUNTS)


def balances(bank):
    return [bank.deposit(key=key).balance for key in range(ACCOUNTS)]


def circulate(bank):
    for key in range(ACCOUNTS):
        bank.redirect(to=(key + 1) % ACCOUNTS, key=key)
    bank.deposit(amount=COINS, key=0)
    for call in [bank.transfer.submit(to=n % ACCOUNTS, amount=1, key=0) for n in range(COINS)]:
        call.result()
    assert bank.audit().in_flight == COINS


def break_the_ring(bank):
    for call in [bank.redirect.submit(to=key, key=key) for key in range(ACCOUNTS)]:
        call.result()


def assert_all_comes_to_rest(daemon, bank):
    assert bank.audit().in_flight == COINS
    break_the_ring(bank)
    daemon.wait_until(lambda: bank.audit().in_flight == 0)
    assert sum(balances(bank)) == COINS


def test_transfers_leave_each_account_as_a_ledger_says(daemon, bank):
    rng = np.random.default_rng(1)
    payers, payees = rng.integers(0, ACCOUNTS, (2, 1000))
    amounts = rng.integers(0, 1000, 1000)
    ledger = np.full(ACCOUNTS, 10**6)
    for key in range(ACCOUNTS):
        bank.deposit(amount=10**6, key=key)
    orders = zip(payers.tolist(), payees, amounts, strict=True)
    for call in [bank.transfer.submit(to=to, amount=n, key=key) for key, to, n in orders]:
        call.result()
    np.subtract.at(ledger, payers, amounts)
    np.add.at(ledger, payees, amounts)

    daemon.wait_until(lambda: bank.audit().in_flight == 0)
    assert balances(bank) == ledger.tolist()
    assert bank.audit().balances == ledger.sum()


def test_a_refused_transfer_moves_nothing(bank):
    bank.deposit(amount=5, key=1)
    for key, to, amount, cause in [
        (1, 2, 6, "too low"),
        (1, ACCOUNTS, 1, "no such account"),
        (2**32 + 1, 2, 1, "no such account"),
    ]:
        with pytest.raises(ringd.HandlerError, match=cause):
            bank.transfer(to=to, amount=amount, key=key)
    assert vars(bank.audit()) == {"deposited": 5, "balances": 5, "in_flight": 0}


def test_no_caller_can_credit_an_account(bank):
    with pytest.raises(ringd.DeniedError):
        bank.credit(amount=5, key=1)
    assert bank.deposit(key=1).balance == 0


def test_shared_memory_stays_in_step_when_it_is_empty_as_its_numbers_wrap(daemon, tmp_path):
    bank = load_with(daemon, tmp_path, "messaging: shared_memory")
    bank.deposit(amount=COINS, key=0)
    with daemon.connect().subscribe("ringd.dead_letter") as dead:
        for _ in range(COINS):
            bank.transfer(to=1, amount=1, key=0)
            daemon.wait_until(lambda: bank.audit().in_flight == 0)
        assert not dead.get(0.001)
    assert bank.deposit(key=1).balance == COINS


def test_a_full_inbox_leaves_the_money_with_its_sender(daemon, tmp_path):
    """Several queues bring more transfers than the payee's inbox holds."""
    bank = load_with(daemon, tmp_path, "grid: 1\nqueue_capacity: 4")
    payers = [daemon.connect().kernel("accounts") for _ in range(4)]
    outcomes = []

    def one_burst():
        for key, payer in enumerate(payers):
            payer.deposit(amount=4, key=key)
        daemon.ctl("pause", "accounts")
        calls = [
            payer.transfer.submit(to=9, amount=1, key=key)
            for key, payer in enumerate(payers)
            for _ in range(4)
        ]
        daemon.ctl("resume", "accounts")
        for call in calls:
            try:
                outcomes.append(call.result() is not None)
            except ringd.FullError:
                outcomes.append(False)
        return not all(outcomes)

    daemon.wait_until(one_burst)
    daemon.wait_until(lambda: bank.audit().in_flight == 0)
    held = balances(bank)
    assert (held[9], sum(held[:4])) == (outcomes.count(True), outcomes.count(False))


def test_money_in_flight_comes_through_a_reload(daemon, bank):
    circulate(bank)
    daemon.load(MANIFEST, accounts=ACCOUNTS)
    assert_all_comes_to_rest(daemon, bank)


def test_money_in_flight_comes_through_reloads_to_and_from_shared_memory(daemon, bank, tmp_path):
    circulate(bank)
    assert load_with(daemon, tmp_path, "messaging: shared_memory").audit().in_flight == COINS
    daemon.load(MANIFEST, accounts=ACCOUNTS)
    assert_all_comes_to_rest(daemon, bank)


def test_a_snapshot_holds_the_money_in_flight(daemon, bank):
    circulate(bank)
    daemon.ctl("snapshot", "accounts")
    assert_all_comes_to_rest(daemon, bank)
    bank.deposit(amount=7, key=3)
    daemon.ctl("restore", "accounts")
    assert_all_comes_to_rest(daemon, bank)


def test_money_in_flight_comes_through_a_restart(daemon, bank):
    circulate(bank)
    daemon.stop()
    daemon.start()
    daemon.loaded.add("accounts")
    assert_all_comes_to_rest(daemon, bank)


def test_a_fault_loses_no_more_than_the_credits_that_it_interrupts(daemon, bank):
    circulate(bank)
    with daemon.connect().subscribe("ringd.dead_letter") as dead:
        for _ in range(KILLS):
            engine = daemon.ctl("status")["engine"]
            os.kill(engine["pid"], signal.SIGKILL)
            daemon.wait_until(
                lambda n=engine["restarts"]: daemon.ctl("status")["engine"]["restarts"] > n
            )
            bank.audit()
        break_the_ring(bank)
        dead_letters = []

        def accounted_for():
            while event := dead.get(0.001):
                dead_letters.append(event.data)
            return bank.audit().in_flight <= sum(each["count"] for each in dead_letters)

        daemon.wait_until(accounted_for)
    assert all((each["error"], each["type"]) == ("interrupted", "credit") for each in dead_letters)
    assert COINS - len(dead_letters) <= sum(balances(bank)) <= COINS
