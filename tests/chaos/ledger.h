/*
 * The ledger: what every caller has sent and been told, in memory that all the run's processes
 * share, so that it outlives a caller that is killed.
 *
 * Each caller, and each successor of a killed one, has an account of its own in every store,
 * and numbers its writes to each from 1. A store is a kernel, loaded from kernels/store.yaml. It
 * keeps the last number that ran and a count, and every reply says both.
 * So each reply shows whether exactly the acknowledged writes, and some of those whose outcome is
 * unknown, came before it. A number that comes again is counted in the kernel itself.
 *
 * The first few stores each have a forwarder. Some visits go through that, which forwards their
 * writes, and in place of reads sends numbered inbox messages. Those have no reply, so they are
 * counted at the end.
 */
#ifndef CHAOS_LEDGER_H
#define CHAOS_LEDGER_H

#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>

#include <ringd/ringd.h>

#include "proto/base/error.h"
#include "tests/chaos/kernels/store.h"

#define CHAOS_PATIENCE_US 120000000 /* a message with no outcome by then has none */
#define CHAOS_MAX_WORDS 2048u

/* The messages of kernels/store.yaml, in its order. */
enum chaos_type {
    CHAOS_READ,
    CHAOS_WRITE,
    CHAOS_KEYED,
    CHAOS_FAULT_READING,
    CHAOS_FAULT_WRITING,
    CHAOS_INBOX,
    CHAOS_STALL,
};

#define CHAOS_SEND 0u /* a forwarder's message that sends one; its others are numbered as above */
#define CHAOS_STORE_BLOCKS 8u /* so many inbox messages can be running at a death */

struct chaos_read {
    uint32_t account, mask;
    ringd_span words;
};

struct chaos_reading {
    uint64_t balance;
    uint32_t repeats;
    ringd_span words;
};

struct chaos_write {
    uint32_t account, number;
};

/* X(name, words). All from `no_outcome` on are failures. */
#define CHAOS_COUNTS(X)                                \
    X(messages, "messages with an outcome")            \
    X(undone, "  of them, writes undone")              \
    X(interrupted, "  of them, with unknown outcomes") \
    X(forwarded, "  of them, forwarded")               \
    X(visits, "times a caller chose a kernel")         \
    X(evictions, "evictions while they called")        \
    X(sends, "inbox messages sent")                    \
    X(lost_sends, "  of them, interrupted")            \
    X(no_outcome, "messages without an outcome")       \
    X(wrong, "wrong replies")                          \
    X(repeated, "writes run twice, or out of order")   \
    X(missing, "acknowledged writes missing")

struct chaos_sequence {
    _Atomic uint32_t sent;    /* the last number, stored before it is sent */
    _Atomic uint64_t known;   /* the latest balance that a reply has shown */
    _Atomic uint32_t unknown; /* writes since then that may have run */
};

struct chaos_account {
    struct chaos_sequence written, keyed, inbox;
    _Atomic uint32_t sends;         /* that the forwarder has said it sent */
    _Atomic uint64_t epoch;         /* which only an outage may change, */
    _Atomic uint32_t epoch_outages; /* and the ledger's count of those when it was asked for */
};

struct chaos_ledger {
#define X(name, words) _Atomic uint64_t name;
    CHAOS_COUNTS(X)
#undef X
    uint32_t stores, forwarders;
    uint32_t longest_visit;       /* in messages */
    _Atomic uint32_t busy_store;  /* one that has just answered */
    _Atomic uint32_t outages;     /* twice the kills of all processes, and odd until the restart */
    pthread_rwlock_t outage_lock; /* keeps those apart from faults and reloads */
    atomic_bool closing;          /* callers send no more, and leave once they have every outcome */
    struct chaos_account accounts[]; /* see chaos_account() */
};

/* For a run of about so many messages. Shared with the children to come, or NULL. */
struct chaos_ledger *chaos_ledger_new(uint32_t stores, uint32_t accounts, uint64_t messages);

static inline struct chaos_account *chaos_account(struct chaos_ledger *ledger, uint32_t store,
                                                  uint32_t account)
{
    return &ledger->accounts[(size_t)account * ledger->stores + store];
}

struct chaos_id {
    char text[24];
};

/* The kernel id of a store, or of its forwarder. */
struct chaos_id chaos_id(uint32_t store, bool forwarder);

/* Counts a failure, and prints the first few. */
void chaos_report(_Atomic uint64_t *count, uint32_t store, uint32_t account, const char *format,
                  ...) __attribute__((format(printf, 4, 5)));

/* Checks, and takes as known, a balance from a moment when no number above `max` can have run. */
void chaos_check_balance(struct chaos_ledger *ledger, uint32_t store, uint32_t account,
                         struct chaos_sequence *sequence, uint64_t balance, uint32_t max);

/* Calls each kernel once, and changes nothing. */
int chaos_call_each(const struct chaos_ledger *ledger, const char *address, struct rd_error *err);

/* Once all callers have left: holds the first `accounts` accounts against every store. */
int chaos_audit(struct chaos_ledger *ledger, uint32_t accounts, uint64_t deaths,
                struct rd_error *err);

bool chaos_is_clean(const struct chaos_ledger *ledger);

/* `address` is as for ringd_connect(); NULL requires a lane. */
ringd_queue *chaos_open(const char *address, const char *kernel, struct rd_error *err);

/* In caller.c. A caller's whole process: calls until the ledger closes. */
int chaos_call(struct chaos_ledger *ledger, uint32_t account, const char *address,
               struct rd_error *err);

#endif
