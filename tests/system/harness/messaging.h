/* What the tests of messages between kernels share: kernels/relay, ledger and bank. */
#ifndef RD_TEST_MESSAGING_H
#define RD_TEST_MESSAGING_H

#include "tests/system/harness.h"

#define DEAD_LETTERS "ringd.dead_letter"
#define LEDGER_CAPACITY 256

enum trick {
    HONEST,
    FAIL,
    CRASH
};

struct run {
    uint32_t first, count, trick;
};

struct sent {
    uint32_t count;
    int32_t status;
};

struct addition {
    int64_t by;
    uint64_t trick;
};

struct counts {
    uint64_t notes, ticks, disorder, bytes;
    int64_t value;
};

struct audit {
    int64_t total;
    uint64_t hops, stayed;
};

/* A manifest that extends a test kernel's with these keys. It compiles as that one does. */
const char *extended(const char *kernel, const char *keys);

/* A queue that lasts until the test ends, as listen_to()'s subscription does. */
ringd_queue *lane_to(const char *kernel);

/* Has relay send notes to a key of ledger, or publish ticks. */
struct sent relay_run(ringd_queue *relay, const char *type, uint64_t key, struct run run);

void submit_addition(ringd_queue *relay, int64_t by, enum trick trick, uint64_t id);

struct counts ledger_counts(ringd_queue *ledger);
#define AWAIT_COUNT(ledger, field, expected)                                                 \
    EVENTUALLY((int64_t)ledger_counts(ledger).field == (int64_t)(expected),                  \
               #field " is %" PRId64 ", not %" PRId64, (int64_t)ledger_counts(ledger).field, \
               (int64_t)(expected))

/* Returns once relay has dealt with `count` messages in all. */
void await_forwards(unsigned count);

void kill_engine_between_messages(const char *kernel);

struct audit audit_bank(ringd_queue *bank);

/* Sets coins going round, and returns how many. */
int64_t mint_coins(ringd_queue *bank);

/* Closes the bank, and waits until the accounts hold `coins`. */
struct audit settle_bank(ringd_queue *bank, int64_t coins);

ringd_subscription *listen_to(const char *topic);

/* The next event's MessagePack. With `seq` not 0, it must have that number. */
json_object *next_event_json(ringd_subscription *subscription, uint64_t seq);

#endif
