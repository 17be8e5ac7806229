/*
 * One caller. It visits one store after another, at random, and sends each a pipelined stream of
 * reads, writes and keyed messages. Every reply is checked.
 */
#include <inttypes.h>

#include "proto/base/clock.h"
#include "tests/bench/process.h"
#include "tests/chaos/ledger.h"

#define MAX_DEPTH 256u
#define REPORT_EVERY 64u /* messages, so that callers do not all fight over one counter */

/* One visit in so many goes to each forwarder: at the usual count of callers, it is often idle. */
#define VISITS_PER_FORWARDED 32u

/* What must be remembered of a request to check its reply. */
struct sent {
    enum chaos_type type;
    uint32_t number; /* a write's own, or the last one sent before a read */
    uint32_t words, seed;
    uint32_t outages; /* the ledger's count before it was sent */
};

struct caller {
    struct chaos_ledger *ledger;
    const char *address;
    uint32_t account;
    uint64_t random;

    /* Of this visit. */
    uint32_t store;
    bool uses_forwarder;
    ringd_queue *queue;
    uint32_t run;         /* about how many messages in a row have one type, */
    enum chaos_type type; /* which is now this */
    uint64_t submitted, answered;
    uint64_t doubt_end; /* reads before this may have seen a write that has since failed */
    struct sent sent[MAX_DEPTH];
};

static uint32_t next_random(struct caller *caller)
{
    caller->random = caller->random * 6364136223846793005u + 1442695040888963407u;
    return (uint32_t)(caller->random >> 32);
}

static struct chaos_sequence *sequence_of(const struct caller *caller, enum chaos_type type)
{
    struct chaos_account *account = chaos_account(caller->ledger, caller->store, caller->account);

    if (type == CHAOS_INBOX)
        return &account->inbox;
    return type == CHAOS_KEYED ? &account->keyed : &account->written;
}

static uint32_t word_of(const struct sent *sent, uint32_t i)
{
    return sent->seed + i * 2654435761u;
}

static void pack(const struct caller *caller, const struct sent *sent, void *room)
{
    struct chaos_read *read = room;
    uint32_t *words = (uint32_t *)(read + 1);

    if (sent->type != CHAOS_READ) {
        *(struct chaos_write *)room = (struct chaos_write){caller->account, sent->number};
        return;
    }
    *read = (struct chaos_read){caller->account, ~sent->seed, {sizeof *read, sent->words}};
    for (uint32_t i = 0; i < sent->words; i++)
        words[i] = word_of(sent, i);
}

/* Most reads fit a slot, and some lie flat. Returns RINGD_E_FULL if replies must be taken first. */
static int send_one(struct caller *caller)
{
    static const enum chaos_type mix[] = {CHAOS_READ, CHAOS_READ, CHAOS_WRITE, CHAOS_KEYED};
    struct sent *sent = &caller->sent[caller->submitted % MAX_DEPTH];
    ringd_request request = {.size = sizeof request, .id = caller->submitted};
    struct chaos_sequence *sequence;
    size_t len;
    void *room;
    int status;

    if (next_random(caller) % caller->run == 0)
        caller->type = mix[next_random(caller) % 4];
    sent->outages = caller->ledger->outages;
    sent->type = caller->type;
    if (caller->uses_forwarder && sent->type == CHAOS_READ)
        sent->type = CHAOS_INBOX;
    sent->words = next_random(caller) % (next_random(caller) % 16 ? 48 : CHAOS_MAX_WORDS);
    sent->seed = next_random(caller);
    len = sent->type == CHAOS_READ ? sizeof(struct chaos_read) + sent->words * sizeof(uint32_t)
                                   : sizeof(struct chaos_write);
    status = ringd_reserve(caller->queue, len, &room, 0);
    if (status)
        return status;
    sequence = sequence_of(caller, sent->type);
    sent->number = sent->type == CHAOS_READ ? sequence->sent : ++sequence->sent;
    pack(caller, sent, room);
    request.type = sent->type == CHAOS_INBOX ? CHAOS_SEND : sent->type;
    request.key = caller->account;
    caller->submitted++;
    return ringd_submit(caller->queue, &request, len);
}

static bool has_right_words(const struct sent *sent, const ringd_reply *reply)
{
    const struct chaos_reading *reading = reply->data;
    const uint32_t *words = (const void *)((const char *)reading + reading->words.offset);

    if (reading->words.len != sent->words ||
        (sent->words && reading->words.offset + sent->words * sizeof *words > reply->len))
        return false;
    for (uint32_t i = 0; i < sent->words; i++)
        if (words[i] != (word_of(sent, i) ^ ~sent->seed))
            return false;
    return true;
}

static bool met_outage(const struct chaos_ledger *ledger, uint32_t outages_before)
{
    return outages_before % 2 || outages_before != ledger->outages;
}

/* No caller ever faults, so only an outage may fail a read, and only a death a write. */
static bool is_excused(struct caller *caller, const struct sent *sent, int status)
{
    struct chaos_ledger *ledger = caller->ledger;
    bool writes = sent->type != CHAOS_READ, down = met_outage(ledger, sent->outages);
    bool unknown =
        (status == RINGD_E_INTERRUPTED && writes) || (status == RINGD_E_DISCONNECTED && down);

    /* An inbox may be full, perhaps of earlier sends. */
    if (!unknown && !(status == RINGD_E_UNDONE && writes) &&
        !(status == RINGD_E_UNAVAILABLE && down) &&
        !(status == RINGD_E_UNDELIVERED && caller->uses_forwarder))
        return false;
    ledger->undone += status == RINGD_E_UNDONE;
    ledger->interrupted += unknown;
    sequence_of(caller, sent->type)->unknown += unknown && writes;
    if (writes)
        caller->doubt_end = caller->submitted;
    return true;
}

static void check(struct caller *caller, const ringd_reply *reply)
{
    const struct sent *sent = &caller->sent[caller->answered % MAX_DEPTH];
    struct chaos_sequence *sequence = sequence_of(caller, sent->type);
    struct chaos_ledger *ledger = caller->ledger;
    struct chaos_account *account = chaos_account(ledger, caller->store, caller->account);
    bool reads = sent->type == CHAOS_READ;
    uint64_t balance;

    if (reply->id == caller->answered && is_excused(caller, sent, reply->status))
        return;
    if (reply->id != caller->answered || reply->status || reply->len < sizeof balance ||
        (reads && !has_right_words(sent, reply))) {
        chaos_report(&ledger->wrong, caller->store, caller->account,
                     "request %" PRIu64 " of type %u got reply %" PRIu64 ", of %zu bytes: %s",
                     caller->answered, sent->type, reply->id, reply->len,
                     reply->status ? reply->error : "ok");
        return;
    }
    if (!caller->uses_forwarder) { /* whose replies have no epoch */
        if (account->epoch && reply->epoch != account->epoch &&
            !met_outage(ledger, account->epoch_outages))
            chaos_report(&ledger->missing, caller->store, caller->account,
                         "the state has gone back: a new epoch");
        account->epoch = reply->epoch;
        account->epoch_outages = sent->outages;
    }
    balance = *(const uint64_t *)reply->data;
    if (sent->type == CHAOS_INBOX) {
        account->sends += balance != 0;
        return;
    }
    if (reads && caller->answered < caller->doubt_end)
        return;
    if (caller->uses_forwarder)
        ledger->forwarded++;
    if (STORE_COUNT(balance) > STORE_COUNT(sequence->known) + sequence->unknown)
        chaos_report(&ledger->repeated, caller->store, caller->account,
                     "a write that was said not to have happened is there");
    chaos_check_balance(ledger, caller->store, caller->account, sequence, balance,
                        sent->number - !reads);
    if (!reads && sent->number > STORE_LAST(balance))
        sequence->known = STORE_AFTER(balance, sent->number);
}

static int take_one(struct caller *caller, struct rd_error *err)
{
    const ringd_reply *reply;
    int status = ringd_poll(caller->queue, &reply, CHAOS_PATIENCE_US);

    if (status) {
        caller->ledger->no_outcome += caller->submitted - caller->answered;
        return rd_fail(err, status, "request %" PRIu64 " has no outcome: %s", caller->answered,
                       ringd_last_error());
    }
    check(caller, reply);
    if (++caller->answered % REPORT_EVERY == 0) {
        caller->ledger->messages += REPORT_EVERY;
        caller->ledger->busy_store = caller->store;
    }
    return 0;
}

static int stream(struct caller *caller, struct rd_error *err)
{
    /* From one call at a time to a deep pipeline. */
    const uint32_t depth = MAX_DEPTH >> 2 * (next_random(caller) % 5);
    const uint32_t longest = caller->ledger->longest_visit >> 2 * (next_random(caller) % 4);
    const uint32_t length = 1 + next_random(caller) % longest;

    for (;;) {
        bool has_more = !caller->ledger->closing && caller->submitted < length;

        if (!has_more && caller->answered == caller->submitted)
            break;

        bool sends = has_more && caller->submitted - caller->answered < depth;
        int status = sends ? send_one(caller) : RINGD_E_FULL;

        if (status && status != RINGD_E_FULL)
            return rd_fail(err, status, "cannot send: %s", ringd_last_error());
        if (status && caller->answered < caller->submitted && take_one(caller, err))
            return err->status;
    }
    caller->ledger->messages += caller->answered % REPORT_EVERY;
    return 0;
}

static int visit(struct caller *caller, struct rd_error *err)
{
    struct chaos_ledger *ledger = caller->ledger;
    /* The run's first visit is a forwarded one, so that even a short run has one. */
    uint32_t forwarder = ledger->visits++ ? next_random(caller) % VISITS_PER_FORWARDED : 0;

    caller->uses_forwarder = forwarder < ledger->forwarders;
    caller->store = caller->uses_forwarder ? forwarder : next_random(caller) % ledger->stores;
    caller->run = 1u << 2 * (next_random(caller) % 4);
    caller->submitted = caller->answered = caller->doubt_end = 0;

    struct chaos_id id = chaos_id(caller->store, caller->uses_forwarder);

    for (uint32_t outages = ledger->outages;
         !(caller->queue = chaos_open(caller->address, id.text, err)) &&
         met_outage(ledger, outages);
         bench_sleep(10 * RD_MS))
        outages = ledger->outages;

    int status = caller->queue ? stream(caller, err) : err->status;

    ringd_close(caller->queue);
    return status ? rd_error_prefix(err, "%s, account %u: ", id.text, caller->account) : 0;
}

int chaos_call(struct chaos_ledger *ledger, uint32_t account, const char *address,
               struct rd_error *err)
{
    struct caller caller = {ledger, address, account, .random = account, .type = CHAOS_READ};
    int status = 0;

    next_random(&caller);
    while (!status && !ledger->closing)
        status = visit(&caller, err);
    return status;
}
