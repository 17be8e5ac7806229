/* Holding balances against what callers were told, as replies come and at the end. */
#include "tests/chaos/ledger.h"

#include <stdarg.h>
#include <stdio.h>
#include <sys/mman.h>

#include "proto/base/clock.h"
#include "tests/bench/process.h"

#define MAX_REPORTS 10

struct chaos_ledger *chaos_ledger_new(void)
{
    void *ledger = mmap(NULL, sizeof(struct chaos_ledger), PROT_READ | PROT_WRITE,
                        MAP_SHARED | MAP_ANONYMOUS, -1, 0);

    return ledger == MAP_FAILED ? NULL : ledger;
}

uint32_t chaos_kernels;

const char *chaos_kernel_of(uint32_t account)
{
    static const char *const ids[CHAOS_MAX_KERNELS] = {"store", "store2", "store3", "store4"};

    return ids[account % chaos_kernels];
}

bool chaos_uses_forwarder(uint32_t account)
{
    return account % (3 * chaos_kernels) == 0;
}

void chaos_report(_Atomic uint64_t *count, uint32_t account, const char *format, ...)
{
    char text[400];
    va_list arguments;

    if ((*count)++ >= MAX_REPORTS)
        return;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    fprintf(stderr, "ringd-chaos: account %u: %s\n", account, text);
}

void chaos_check_balance(struct chaos_ledger *ledger, uint32_t account,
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
        chaos_report(
            failure, account, "%u writes up to number %u, after %u up to %u; at most %u was due",
            STORE_COUNT(balance), STORE_LAST(balance), STORE_COUNT(known), STORE_LAST(known), max);
    sequence->known = balance;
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

static int audit_account(struct chaos_ledger *ledger, ringd_queue *queue, uint32_t index,
                         struct rd_error *err)
{
    struct chaos_account *account = &ledger->accounts[index];
    const struct chaos_read read = {.account = index};
    const struct chaos_write query = {.account = index};
    const struct chaos_reading *reading = ask(queue, CHAOS_READ, &read, sizeof read, err);
    const uint64_t *balance;

    if (!reading)
        return err->status;
    chaos_check_balance(ledger, index, &account->written, reading->balance, account->written.sent);
    if (index < chaos_kernels)
        ledger->repeated += reading->repeats;
    balance = ask(queue, CHAOS_KEYED, &query, sizeof query, err);
    if (!balance)
        return err->status;
    chaos_check_balance(ledger, index, &account->keyed, *balance, account->keyed.sent);
    return 0;
}

/* Sends one more inbox message, behind all the account's others, and waits for it. */
static int audit_sends(struct chaos_ledger *ledger, ringd_queue *forwarder, ringd_queue *store,
                       uint32_t index, struct rd_error *err)
{
    const struct chaos_account *account = &ledger->accounts[index];
    const struct chaos_write last = {index, account->inbox.sent + 1}, query = {index, 0};
    uint64_t give_up = rd_now_ns() + CHAOS_PATIENCE_US * RD_US;

    for (bool sent = false; rd_now_ns() < give_up; bench_sleep(RD_MS)) {
        const uint64_t *word = sent ? ask(store, CHAOS_INBOX, &query, sizeof query, err)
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

static int audit_all_sends(struct chaos_ledger *ledger, uint32_t accounts, uint64_t deaths,
                           struct rd_error *err)
{
    ringd_queue *forwarder = chaos_open(NULL, CHAOS_FORWARDER, err);
    ringd_queue *store = forwarder ? chaos_open(NULL, chaos_kernel_of(0), err) : NULL;
    int status = store ? 0 : err->status;

    for (uint32_t index = 0; index < accounts && !status; index++)
        if (chaos_uses_forwarder(index))
            status = audit_sends(ledger, forwarder, store, index, err);
    if (ledger->lost_sends > deaths * CHAOS_STORE_BLOCKS)
        chaos_report(&ledger->missing, 0,
                     "more inbox messages are missing than can have been running");
    ringd_close(forwarder);
    ringd_close(store);
    return status;
}

int chaos_audit(struct chaos_ledger *ledger, uint32_t accounts, uint64_t deaths,
                struct rd_error *err)
{
    int status = audit_all_sends(ledger, accounts, deaths, err);

    for (uint32_t first = 0; first < chaos_kernels && !status; first++) {
        ringd_queue *queue = chaos_open(NULL, chaos_kernel_of(first), err);

        status = queue ? 0 : err->status;
        for (uint32_t index = first; index < accounts && !status; index += chaos_kernels)
            status = audit_account(ledger, queue, index, err);
        ringd_close(queue);
    }
    return status;
}

bool chaos_is_clean(const struct chaos_ledger *ledger)
{
    return !(ledger->no_outcome || ledger->wrong || ledger->repeated || ledger->missing);
}
