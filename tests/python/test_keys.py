"""Keyed messages that only look."""

import pytest

SOURCE = """
#include <ringd/kernel.h>

RINGD_HANDLER int visit(ringd_ctx *ctx, const visit_request *, visit_reply *)
{
    ++*RINGD_STATE(ctx, visits);
    return RINGD_OK;
}

RINGD_HANDLER int look(ringd_ctx *ctx, const look_request *, look_reply *out)
{
    const int32_t *visits = RINGD_STATE(ctx, visits);

    out->visits = visits ? *visits : -1;
    return RINGD_OK;
}
"""

MANIFEST = """
id: guests
source: guests.cu
scope: thread
params: {idle_ms: 0, access: {type: word, default: keyed}}
state:
  visits: {type: i32, per_key: 2, idle_ms: "${idle_ms}"}
messages:
  - {name: visit, access: keyed}
  - {name: look, access: "${access}", read_only: true, reply: {visits: i32}}
"""


@pytest.fixture
def manifest(daemon):
    (daemon.directory / "guests.cu").write_text(SOURCE)
    (daemon.directory / "guests.yaml").write_text(MANIFEST)
    return daemon.directory / "guests.yaml"


def test_a_look_neither_makes_its_key_nor_counts_as_a_write(daemon, manifest):
    guests = daemon.load(manifest)
    assert [guests.look(key=key).visits for key in range(5)] == [-1] * 5
    guests.visit(key=1)
    guests.visit(key=2)
    assert (guests.look(key=3).visits, guests.look(key=2).visits) == (-1, 1)
    assert guests.look(key=2).writes == 2


def test_a_look_sees_the_writes_to_its_key_that_were_sent_before_it(daemon, manifest):
    guests = daemon.load(manifest)
    pairs = [(guests.visit.submit(key=1), guests.look.submit(key=1)) for _ in range(200)]
    assert [look.result().visits for _, look in pairs] == list(range(1, 201))


def test_a_key_goes_idle_however_often_it_is_looked_at(daemon, manifest):
    guests = daemon.load(manifest, idle_ms=50)
    guests.visit(key=1)
    daemon.wait_until(lambda: guests.look(key=1).visits == -1)


def test_read_only_is_refused_for_a_message_without_a_key(daemon, manifest):
    with pytest.raises(RuntimeError, match="needs `access: keyed`"):
        daemon.load(manifest, access="write")
