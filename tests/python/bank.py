"""A kernel with state of each kind, whose manifest the tests change."""

import string

SOURCE = """
#include <ringd/kernel.h>

RINGD_HANDLER int deposit(ringd_ctx *ctx, const deposit_request *in, deposit_reply *out)
{
    account *own = RINGD_STATE(ctx, accounts);

    own->balance += in->amount;
    own->home.rates[1] = 0.5f * own->balance;
    out->now = *own;
    return RINGD_OK;
}

RINGD_HANDLER int found(ringd_ctx *ctx, const found_request *in, found_reply *)
{
    uint64_t &used = *RINGD_STATE(ctx, used);

    if (used == RINGD_STATE_LEN(branches))
        return 1;
    RINGD_STATE(ctx, branches)[used++] = in->it;
    return RINGD_OK;
}

RINGD_HANDLER int show(ringd_ctx *ctx, const show_request *in, show_reply *out)
{
    out->it = RINGD_STATE(ctx, branches)[in->row];
    out->used = *RINGD_STATE(ctx, used);
    return RINGD_OK;
}
"""

MANIFEST = string.Template("""
id: bank
source: bank.cu
scope: thread
types:
  branch: $branch
  account: $account
state:
  $more
  used: u64
  branches: {type: branch, shape: [$room], length: used}
  accounts: {type: account, per_key: $room}
messages:
  - {name: deposit, access: keyed, request: {amount: i32}, reply: {now: account}}
  - {name: found, request: {it: branch}}
  - {name: show, access: read, request: {row: u32}, reply: {it: branch, used: u64}}
""")

FIRST = {
    "branch": '{code: i16, rates: "f32[2]"}',
    "account": "{balance: i32, home: branch}",
    "room": 2,
    "more": "",
}

# More room, a new state before the others, and fields that are new, wider, longer and reordered.
SECOND = {
    "branch": '{rates: "f64[3]", code: i32}',
    "account": "{frozen: bool, home: branch, balance: i64}",
    "room": 3,
    "more": "audits: u32",
}


def write_manifest(folder, edition):
    (folder / "bank.cu").write_text(SOURCE)
    (folder / "bank.yaml").write_text(MANIFEST.substitute(edition))
    return folder / "bank.yaml"
