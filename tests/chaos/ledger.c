/* Holding balances against what callers were told, as replies come and at the end. */
#include "tests/chaos/ledger.h"

#include <stdarg.h>
#include <stdio.h>
#include <sys/mman.h>

#include "proto/base/clock.h"
#include "tests/bench/process.h"

#define MAX_REPORTS 10
#define STORES_PER_FORWARDER 32
#define MAX_FORWARDERS 8u /* each takes a compile */

struct chaos_ledger *chaos_ledger_new(uint32_t stores, uint32_t accounts, uint64_t messages)
{
    uint32_t forwarders = 1 + stores / STORES_PER_FORWARDER;
    struct chaos_ledger *ledger =
        mmap(NULL, sizeof *ledger + sizeof *ledger->accounts * stores * accounts,
             PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    pthread_rwlockattr_t shared;

    if (ledger == MAP_FAILED)
        return NULL;
    pthread_rwlockattr_init(&shared);
    pthread_rwlockattr_setpshared(&shared, PTHREAD_PROCESS_SHARED);
    pthread_rwlockattr_setkind_np(&shared, PTHREAD_RWLOCK_PREFER_WRITER_NONRECURSIVE_NP);
    pthread_rwlock_init(&ledger->outage_lock, &shared);
    ledger->stores = stores;
    ledger->forwarders = forwarders < MAX_FORWARDERS ? forwarders : MAX_FORWARDERS;
    /* Some thousands of visits in a long run, as each opens a queue. */
    ledger->longest_visit = (uint32_t)(1024 + messages / 1000);
    return ledger;
}

struct chaos_id chaos_id(uint32_t store, bool forwarder)
{
    struct chaos_id id;

    snprintf(id.text, sizeof id.text, "%s%u", forwarder ? "forwarder" : "store", store);
    return id;
}

void chaos_report(_Atomic uint64_t *count, uint32_t store, uint32_t account, const char *format,
                  ...)
{
    char text[400];
    va_list arguments;

    if ((*count)++ >= MAX_REPORTS)
        return;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    fprintf(stderr, "ringd-chaos: store%u, account %u: %s\n", store, account, text);
}

void chaos_check_balance(struct chaos_ledger *ledger, uint32_t store, uint32_t account,
                         struct chaos_sequence *sequence, uint64_t balance, uint32_t max)
{
    uint64_t known = sequence->known;
    int64_t numbers = (int64_t)STORE_LAST(balance) - STORE_LAST(known);
    int64_t writes = (int64_t)STORE_COUNT(balance) - STORE_COUNT(known);
    _Atomic uint64_t *failure = NULL;

    if (numbers < 0 || writes < (numbers > 0))
        failure = &ledger->missing;
    else if (writes > numbers || STORE_LAST(balance) > max)
        failure = &ledger->repeated;
    if (failure)
        chaos_report(failure, store, account,
                     "%u writes up to number %u, after %u up to %u; at most %u was due",
                     STORE_COUNT(balance), STORE_LAST(balance), STORE_COUNT(known),
                     STORE_LAST(known), max);
    sequence->known = balance;
    sequence->unknown = 0;
}

ringd_queue *chaos_open(const char *address, const char *kernel, struct rd_error *err)
{
    ringd_connect_options options = {
        .size = sizeof options,
        .flags = address ? 0 : RINGD_REQUIRE_LANE,
        .timeout_us = CHAOS_PATIENCE_US,
    };
    ringd_queue_options patient = {.size = sizeof patient, .spin_us = 20}; /* cores may be few */
    ringd_queue *queue = NULL;
    ringd_conn *conn = NULL;
    int status = ringd_connect(address, &options, &conn);

    if (!status)
        status = ringd_open(conn, kernel, &patient, &queue);
    if (status)
        rd_fail(err, status, "cannot open %s: %s", kernel, ringd_last_error());
    ringd_disconnect(conn);
    return queue;
}

/* Each request begins with its account. */
static const void *ask(ringd_queue *queue, uint32_t type, const void *payload, size_t len,
                       struct rd_error *err)
{
    uint32_t account = *(const uint32_t *)payload;
    ringd_request request = {.size = sizeof request, .type = type, .key = account};
    const ringd_reply *reply;
    int status = ringd_call(queue, &request, payload, len, &reply, CHAOS_PATIENCE_US);

    if (status)
        rd_fail(err, status, "cannot audit account %u: %s", account, ringd_last_error());
    return status ? NULL : reply->data;
}

int chaos_call_each(const struct chaos_ledger *ledger, const char *address, struct rd_error *err)
{
    const struct chaos_write query = {0};
    int status = 0;

    for (uint32_t i = 0; i < ledger->stores + ledger->forwarders && !status; i++) {
        ringd_queue *queue =
            chaos_open(address, chaos_id(i % ledger->stores, i >= ledger->stores).text, err);

        if (!queue || !ask(queue, CHAOS_KEYED, &query, sizeof query, err))
            status = err->status;
        ringd_close(queue);
    }
    return status;
}

static int audit_account(struct chaos_ledger *ledger, ringd_queue *queue, uint32_t store,
                         uint32_t index, struct rd_error *err)
{
    struct chaos_account *account = chaos_account(ledger, store, index);
    const struct chaos_read read = {.account = index};
    const struct chaos_write query = {.account = index};
    const struct chaos_reading *reading = ask(queue, CHAOS_READ, &read, sizeof read, err);
    const uint64_t *balance;

    if (!reading)
        return err->status;
    chaos_check_balance(ledger, store, index, &account->written, reading->balance,
                        account->written.sent);
    if (index == 0)
        ledger->repeated += reading->repeats;
    balance = ask(queue, CHAOS_KEYED, &query, sizeof query, err);
    if (!balance)
        return err->status;
    chaos_check_balance(ledger, store, index, &account->keyed, *balance, account->keyed.sent);
    return 0;
}

/* Sends one more inbox message, behind all the account's others, and waits for it. */
static int audit_sends(struct chaos_ledger *ledger, ringd_queue *forwarder, ringd_queue *queue,
                       uint32_t store, uint32_t index, struct rd_error *err)
{
    const struct chaos_account *account = chaos_account(ledger, store, index);
    const struct chaos_write last = {index, account->inbox.sent + 1}, query = {index, 0};
    uint64_t give_up = rd_now_ns() + CHAOS_PATIENCE_US * RD_US;

    for (bool sent = false; rd_now_ns() < give_up; bench_sleep(RD_MS)) {
        const uint64_t *word = sent ? ask(queue, CHAOS_INBOX, &query, sizeof query, err)
                                    : ask(forwarder, CHAOS_SEND, &last, sizeof last, err);

        if (!word)
            return err->status;
        if (sent && STORE_LAST(*word) == last.number) {
            ledger->sends += account->sends;
            if (STORE_COUNT(*word) <= account->sends)
                ledger->lost_sends += account->sends + 1 - STORE_COUNT(*word);
            return 0;
        }
        sent = sent || *word;
    }
    return rd_fail(err, RINGD_E_TIMEOUT, "the last inbox message of account %u never came", index);
}

static int audit_store(struct chaos_ledger *ledger, uint32_t store, uint32_t accounts,
                       struct rd_error *err)
{
    bool has_forwarder = store < ledger->forwarders;
    ringd_queue *queue = chaos_open(NULL, chaos_id(store, false).text, err);
    ringd_queue *forwarder =
        queue && has_forwarder ? chaos_open(NULL, chaos_id(store, true).text, err) : NULL;
    int status = !queue || (has_forwarder && !forwarder) ? err->status : 0;

    for (uint32_t index = 0; index < accounts && !status; index++)
        if (chaos_account(ledger, store, index)->inbox.sent)
            status = audit_sends(ledger, forwarder, queue, store, index, err);
    for (uint32_t index = 0; index < accounts && !status; index++)
        status = audit_account(ledger, queue, store, index, err);
    ringd_close(forwarder);
    ringd_close(queue);
    return status ? rd_error_prefix(err, "store%u: ", store) : 0;
}

/* Those with forwarders come last, so that their last inbox messages find them evicted. */
int chaos_audit(struct chaos_ledger *ledger, uint32_t accounts, uint64_t deaths,
                struct rd_error *err)
{
    for (uint32_t store = ledger->stores; store--;) {
        uint64_t lost = ledger->lost_sends;

        if (audit_store(ledger, store, accounts, err))
            return err->status;
        if (ledger->lost_sends - lost > deaths * CHAOS_STORE_BLOCKS)
            chaos_report(&ledger->missing, store, 0,
                         "more inbox messages are missing than can have been running");
    }
    return 0;
}

bool chaos_is_clean(const struct chaos_ledger *ledger)
{
    return !(ledger->no_outcome || ledger->wrong || ledger->repeated || ledger->missing);
}
