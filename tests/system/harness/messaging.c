/* Driving the kernels that talk to each other. */
#include "tests/system/harness/messaging.h"

#include "proto/base/json.h"

#define ACCOUNTS_MINTING 8
#define COINS_EACH 8

const char *extended(const char *kernel, const char *keys)
{
    static unsigned count;

    return write_text(text("%s%u.yaml", kernel, count++),
                      text("extends: \"%s\"\n%s\n", manifest(kernel), keys));
}

/* Held by memory that stays reachable, it is no leak. */
static void *keep(void *handle)
{
    return *(void **)allocate(sizeof handle) = handle;
}

ringd_queue *lane_to(const char *kernel)
{
    return keep(open_queue(LANE, kernel));
}

struct sent relay_run(ringd_queue *relay, const char *type, uint64_t key, struct run run)
{
    return *(const struct sent *)call(relay, REQUEST(relay, type, .key = key), &run, sizeof run);
}

void submit_addition(ringd_queue *relay, int64_t by, enum trick trick, uint64_t id)
{
    struct addition addition = {by, trick};

    submit(relay, REQUEST(relay, "add", .id = id), &addition, sizeof addition);
}

struct counts ledger_counts(ringd_queue *ledger)
{
    return *(const struct counts *)call(ledger, REQUEST(ledger, "totals"), NULL, 0);
}

void await_forwards(unsigned count)
{
    EVENTUALLY(int_at(kernel_status("relay"), "/messages") >= count, "relay is not forwarding");
}

void kill_engine_between_messages(const char *kernel)
{
    ringctl("pause", kernel);
    kill_engine();
    ringctl("resume", kernel);
}

struct audit audit_bank(ringd_queue *bank)
{
    return *(const struct audit *)call(bank, REQUEST(bank, "audit"), NULL, 0);
}

int64_t mint_coins(ringd_queue *bank)
{
    const uint32_t coins = COINS_EACH;

    for (uint64_t key = 0; key < ACCOUNTS_MINTING; key++)
        call(bank, REQUEST(bank, "mint", .key = key), &coins, sizeof coins);
    EVENTUALLY(audit_bank(bank).hops > 1000, "the coins do not go round");
    return (int64_t)ACCOUNTS_MINTING * COINS_EACH;
}

struct audit settle_bank(ringd_queue *bank, int64_t coins)
{
    struct audit audit;

    call(bank, REQUEST(bank, "close"), NULL, 0);
    EVENTUALLY((audit = audit_bank(bank)).total >= coins,
               "%" PRId64 " of %" PRId64 " coins are left", audit.total, coins);
    ASSERT_EQ(audit_bank(bank).total, coins);
    return audit;
}

ringd_subscription *listen_to(const char *topic)
{
    ringd_subscription *subscription;
    ringd_conn *conn;

    ASSERT_OK(ringd_connect(address_of(LANE), NULL, &conn));
    ASSERT_OK(ringd_subscribe(conn, &topic, 1, NULL, &subscription));
    ringd_disconnect(conn);
    return keep(subscription);
}

json_object *next_event_json(ringd_subscription *subscription, uint64_t seq)
{
    const ringd_event *event;
    struct rd_error err;
    json_object *value;

    ASSERT_OK(ringd_next_event(subscription, &event, PATIENCE_US));
    if (seq)
        ASSERT_EQ(event->seq, seq);
    cr_assert(rd_json_unpack(event->data, event->len, &value, &err) == 0, "%s", err.text);
    return json_keep(value);
}
