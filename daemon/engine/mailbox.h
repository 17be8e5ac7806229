/* The engine's part in messages between kernels. See daemon/abi/inbox_layout.h. */
#ifndef RD_MAILBOX_H
#define RD_MAILBOX_H

#include "daemon/engine/device.h"
#include "proto/base/buffer.h"

struct rd_engine;
struct rd_kernel;
struct rd_lane;

/* A kernel's inboxes. */
struct rd_mailbox {
    char id[RD_KERNEL_NAME_MAX + 1];
    struct rd_messaging_plan plan;
    struct rd_memory memory;
    struct rd_inboxes inboxes;
    uint32_t shards, count;
    bool unlinked;  /* a kernel that it needs is yet to be loaded, so it must not run */
    bool closed;    /* it is going, so other kernels no longer find it */
    bool cut_short; /* the last engine died in one of its write or keyed letters */
    bool unlent;    /* the broker has yet to get its memory, so it would not outlive a death */
    struct rd_buffer saved; /* the letters of a snapshot that has been read */
};

struct rd_post_office {
    uint32_t linked[RD_MAX_KERNELS]; /* what the boards' addresses were written for */
    uint64_t busy_at;                /* when a kernel was last launched, or heard from */
    struct rd_event_ring *event_ring,
        *device_event_ring; /* NULL until some kernel has a route or an inbox */
    struct rd_memory counts;
    uint32_t released, lost; /* of the uplink, as last seen */
};

/* ---- inbox.c: one inbox, copied to the host. Its kernel must be stopped. ---- */

struct rd_inbox_copy {
    struct rd_inbox head;
    const struct rd_mailbox *box;
    uint32_t index;
    uint32_t first, end; /* the places that may hold letters */
    uint8_t *bytes;      /* laid out as the inbox is, up to its pages */
};

/* Letters that wait or run, and places taken for them. For this alone, the kernel may be running.
 */
uint64_t rd_count_letters(const struct rd_mailbox *box);

/* Which inboxes have any. Valid until the next call. */
const bool *rd_busy_inboxes(const struct rd_mailbox *box);

/* Makes an empty inbox of zeroed memory. */
void rd_begin_inbox(const struct rd_mailbox *box, uint32_t index);

void rd_copy_inbox(struct rd_inbox_copy *copy, const struct rd_mailbox *box, uint32_t index);

/* With all kernels stopped. Makes the inbox hold just the copy's places, and frees the copy. */
void rd_store_inbox(struct rd_inbox_copy *copy);
void rd_drop_inbox_copy(struct rd_inbox_copy *copy);

/* False unless a whole letter is there that has not finished. `*started` says if it has begun. */
bool rd_peek_letter(const struct rd_inbox_copy *copy, uint32_t seq, struct rd_inbox_header *letter,
                    bool *started);
void rd_read_letter(const struct rd_inbox_copy *copy, uint32_t seq, void *payload, uint32_t len);

/* Has the dispatch loop pass over a place. */
void rd_void_letter(struct rd_inbox_copy *copy, uint32_t seq);

/* False if the inbox is full. */
bool rd_append_letter(struct rd_inbox_copy *copy, const struct rd_inbox_header *letter,
                      const void *payload);

/* ---- mailbox.c: inboxes through a kernel's life ---- */

/* Makes a kernel's inboxes, or takes them up from a dead engine's `kept` descriptor, if not -1. */
int rd_open_mailbox(struct rd_engine *engine, struct rd_mailbox *box,
                    const struct rd_kernel_plan *plan, int kept, struct rd_error *err);

void rd_free_mailbox(struct rd_mailbox *box);

/* Before a replacement: fills `next`, with memory only if the kernel's own will not do. */
int rd_prepare_mailbox(struct rd_engine *engine, const struct rd_kernel *kernel,
                       struct rd_mailbox *next, const struct rd_kernel_plan *plan,
                       struct rd_error *err);

/* The rest are for when all kernels are stopped. This one leaves in `next` the memory to free. */
void rd_change_mailbox(struct rd_engine *engine, struct rd_kernel *kernel, struct rd_mailbox *next,
                       bool reset);

/* Puts a new kernel's `saved` letters into its inboxes. */
void rd_restore_letters(struct rd_engine *engine, struct rd_kernel *kernel);

/* Exchanges the memory of two mailboxes of one plan. Senders learn of it as the kernels go on. */
void rd_swap_inboxes(struct rd_engine *engine, struct rd_mailbox *a, struct rd_mailbox *b);

/* Makes dead letters of all that wait, and answers the calls among them. */
void rd_cancel_letters(struct rd_engine *engine, const struct rd_mailbox *box);

/*
 * The kernel will not run again. Answers the calls that wait, and makes dead letters of them and,
 * unless its snapshot `keeps` them, of the rest, with that status.
 */
void rd_empty_mailbox(struct rd_engine *engine, struct rd_kernel *kernel, bool keeps, int status);

/* The lane is going: no later kernel may answer it, so its forwarded calls end here. */
void rd_abandon_calls(struct rd_engine *engine, struct rd_lane *lane);

/* ---- letters.c: waiting letters, one by one and as a snapshot stores them ---- */

/* Begins as zeros but for the first two fields. One walk at a time, and each to its end. */
struct rd_letter_walk {
    const struct rd_mailbox *box;
    void (*leave)(struct rd_inbox_copy *copy); /* rd_store_inbox or rd_drop_inbox_copy */
    struct rd_inbox_header letter;             /* which lies at `seq` in `copy` */
    struct rd_inbox_copy copy;
    uint32_t seq;
    uint32_t next_seq, next_inbox;
    const bool *busy;
};

/* Steps to the next letter that a stopped kernel has not finished. False after the last. */
bool rd_next_letter(struct rd_letter_walk *walk);

/* Its payload follows, padded with zeros to a multiple of 8 bytes. */
struct rd_saved_letter {
    char message[32];
    uint64_t layout; /* the hash of its request's type */
    uint64_t key;
    uint32_t len;
    uint32_t inbox; /* letters of one inbox are in order */
};

/* Appends the one-way letters that wait for a stopped kernel. */
void rd_save_letters(const struct rd_mailbox *box, struct rd_buffer *out);

/* With all kernels stopped. Those that no longer fit become dead letters. */
void rd_load_letters(struct rd_engine *engine, struct rd_kernel *kernel, const void *data,
                     size_t len);

/* ---- post.c: addresses, wake-ups and the uplink ---- */

int rd_open_uplink(struct rd_engine *engine, struct rd_error *err);

/* With all kernels stopped. Makes a dead letter, unless it would count no letters. */
void rd_report_letters(struct rd_engine *engine, const struct rd_mailbox *box,
                       struct rd_record record);

/* With all kernels stopped: tells each where its routes lead, if any has come or gone. */
void rd_link_kernels(struct rd_engine *engine);

/* Keeps other kernels' letters from a kernel that is to be saved and unloaded, or lets them in. */
void rd_close_mailbox(struct rd_engine *engine, struct rd_kernel *kernel, bool closed);

/* Whether it must not start yet: it lacks a target, or could send where a death would lose it. */
bool rd_awaits_post(struct rd_engine *engine, const struct rd_kernel *kernel);

/* The broker has been sent the kernel's inboxes, so kernels that send may start again. */
void rd_mailbox_lent(struct rd_engine *engine, struct rd_kernel *kernel);

/* No more kernels are coming, so those that still lack a target run without it. */
void rd_settle_links(struct rd_engine *engine);

bool rd_has_letters(const struct rd_kernel *kernel);

/* Wakes kernels for their letters, and the broker for its records. Returns when to call again. */
uint64_t rd_serve_post(struct rd_engine *engine);

/* Before a stop for good: gives letters a short while to reach their ends. */
void rd_drain_post(struct rd_engine *engine);

#endif
