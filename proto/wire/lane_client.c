/*
 * The client's end of a lane. lane.h has the layout, and the dispatch loop's side of each step.
 *
 * TERMS
 *
 *   lane      Shared memory for one client's requests to one kernel, and the replies.
 *   slot      Room for one request or reply, made of 16-byte cells. A cell's stamp, written last,
 *             says which message it belongs to.
 *   arena     A ring for requests that are too large for a slot. Only this file allocates from it.
 *   page      Room for a reply that is too large for a slot. The client reads it in place.
 *   window    How far the dispatch loop may run ahead of `released`.
 *   doorbell  Where `submitted` and `released` are published.
 *   wake-up   A packet on the lane's socket, in either direction.
 *
 * Three counters divide the messages, and released <= oldest <= submitted:
 *
 *   submitted  the next message to be written
 *   oldest     the first whose reply has not been taken
 *   released   the first whose reply may not be overwritten yet
 *
 * ALGORITHM
 *
 * Sending. Reserving gives a private buffer for a small request, or the next free bytes of the
 * arena. Submitting writes the cells and the doorbell, and sends a wake-up if the kernel is parked.
 *
 * Receiving. Taking copies out the reply to `oldest` once all its cells are stamped, frees that
 * request's part of the arena, and publishes `released`. A reply in a page is not copied, so it is
 * "held": `released` stays behind it until the next take. Out of order, a later reply within the
 * window may be taken first; its slot is marked `taken`, and `oldest` skips it afterwards.
 *
 * Sleeping. Arming publishes which replies the client waits for, and sends a wake-up. The engine
 * then watches the lane on its behalf, and sends a wake-up back once one of them is there.
 */
#include "proto/wire/lane_client.h"

#include <errno.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <unistd.h>

#include "proto/wire/lane_memory.h"

#define ARENA_ALIGN 128u
#define PREFETCH_AHEAD 4u    /* reply slots */
#define PREFETCH_BYTES 1024u /* of a page; by then the hardware has taken over */

struct rd_lane_client_slot {
    uint64_t arena_end; /* the arena is free up to here once it and all before it are answered */
    bool barrier;
    bool taken;
    bool asked; /* for the commit that its reply is held for */
};

static struct rd_lane_client_slot *slot_of(const struct rd_lane_client *client, uint32_t seq)
{
    return &client->slots[seq & (client->shape.slots - 1)];
}

int rd_lane_client_open(struct rd_lane_client *client, int memfd, int socket, bool out_of_order,
                        struct rd_error *err)
{
    struct rd_lane_head head;

    if (pread(memfd, &head, sizeof head, 0) != (ssize_t)sizeof head)
        return rd_fail_errno(err, "cannot read the lane");
    if (head.version != RD_LANE_VERSION)
        return rd_fail(err, RINGD_E_UNSUPPORTED, "the lane has layout %u; this library knows %u",
                       head.version, RD_LANE_VERSION);

    *client = (struct rd_lane_client){
        .shape = head.shape,
        .capacity = head.capacity,
        .small_request = head.small_request,
        .socket = socket,
        .out_of_order = out_of_order,
        .shares_core = sched_getscheduler(0) == SCHED_OTHER,
        .slots = calloc(head.shape.slots, sizeof *client->slots),
    };
    if (!client->slots)
        return rd_fail_errno(err, "cannot open the lane");
    client->head = rd_lane_map(memfd, &client->shape, err);
    if (!client->head) {
        free(client->slots);
        client->slots = NULL;
        return err->status;
    }
    return RINGD_OK;
}

void rd_lane_client_close(struct rd_lane_client *client, bool mapped)
{
    if (mapped && client->head)
        munmap(client->head, rd_lane_bytes(&client->shape));
    free(client->slots);
    client->head = NULL;
    client->slots = NULL;
}

void rd_lane_client_set_priority(struct rd_lane_client *client, int priority)
{
    RD_STORE(client->head->bell.priority, priority, RELAXED);
}

/*
 * Makes the engine check this lane. If the socket is full, it has unread wake-ups and will anyway.
 */
static void send_wakeup(const struct rd_lane_client *client)
{
    rd_wakeup core = client->shares_core ? sched_getcpu() : -1;

    while (send(client->socket, &core, sizeof core, MSG_DONTWAIT | MSG_NOSIGNAL) < 0 &&
           errno == EINTR)
        continue;
}

__attribute__((noinline)) static void wake_if_parked(struct rd_lane_client *client)
{
    uint32_t kernel;

    /* Publish, fence, read the flag: pairs with the fence in the engine's rd_announce_lane(). */
    atomic_thread_fence(memory_order_seq_cst);
    kernel = RD_LOAD(client->head->kernel, RELAXED);
    if (kernel % RD_KERNEL_STEP == RD_KERNEL_PARKED && kernel != client->last_parking) {
        client->last_parking = kernel;
        send_wakeup(client);
        sched_yield(); /* the engine may be waiting on this core */
    }
}

/* Follows every change of the doorbell that may let a message start. */
static inline void wake_kernel(struct rd_lane_client *client)
{
    if (RD_LOAD(client->head->kernel, RELAXED) % RD_KERNEL_STEP != RD_KERNEL_RESIDENT)
        wake_if_parked(client);
}

void *rd_lane_client_reserve(struct rd_lane_client *client, uint32_t len)
{
    uint32_t size = client->shape.arena_bytes;
    uint64_t at;

    if (rd_lane_client_outstanding(client) >= client->capacity ||
        client->submitted - client->oldest >= client->shape.slots)
        return NULL;
    if (len <= RD_INLINE_BYTES)
        return client->reserved = client->request;
    if (len > size)
        return NULL;

    /* An empty arena starts over, so one call at a time keeps to memory that is in cache. */
    if (client->submitted == client->oldest)
        client->arena_head = client->arena_tail = 0;
    at = client->arena_head;
    if (at % size + len > size)
        at += size - at % size;
    if (at + len - client->arena_tail > size)
        return NULL;
    client->reserved_at = at;
    return client->reserved = (char *)client->head + rd_arena_at(&client->shape) + at % size;
}

/* Unrolled, here and in get_cell(): compilers keep a loop of atomics, at twice the cost. */
static inline void put_cell(struct rd_cell *cell, const uint32_t words[3], uint32_t stamp)
{
    RD_STORE(cell->word[0], words[0], RELAXED);
    RD_STORE(cell->word[1], words[1], RELAXED);
    RD_STORE(cell->word[2], words[2], RELAXED);
    /* release: pairs with read_cell() in the dispatch loop; on cell 0 it covers the arena too */
    RD_STORE(cell->stamp, stamp, RELEASE);
}

/*
 * The payload is at the arena's start, so there are bytes to read beyond its end. There may be
 * hundreds of cells, so each takes two stores and not put_cell()'s four.
 */
static void put_preview(struct rd_lane_client *client, uint32_t seq, uint32_t len)
{
    uint64_t *halves = (uint64_t *)rd_lane_cells(client->head, RD_PREVIEW_AT);
    const char *payload = client->reserved;

    for (uint32_t at = 0; at < len; at += RD_CELL_BYTES, halves += 2) {
        uint64_t first;
        uint32_t last;

        memcpy(&first, payload + at, sizeof first);
        memcpy(&last, payload + at + sizeof first, sizeof last);
        RD_STORE(halves[0], first, RELAXED);
        /* release: pairs with the read in the dispatch loop's watch_together() */
        RD_STORE(halves[1], (uint64_t)rd_stamp(seq) << 32 | last, RELEASE);
    }
}

/* Twice in each wrap of `seq`, so that no cell keeps a stamp that would look new. */
__attribute__((noinline)) static void outdate_preview(struct rd_lane_client *client, uint32_t seq)
{
    struct rd_cell *cells = rd_lane_cells(client->head, RD_PREVIEW_AT);

    for (uint32_t c = 0; c < RD_PREVIEW_CELLS; c++)
        RD_STORE(cells[c].stamp, rd_stamp(seq - (1u << 30)), RELAXED);
}

uint32_t rd_lane_client_submit(struct rd_lane_client *client, const struct rd_lane_request *request,
                               uint32_t len)
{
    uint32_t seq = client->submitted++;
    uint32_t stamped = rd_cells_stamped(&client->shape, seq, len);
    struct rd_cell *cells = rd_lane_cells(client->head, rd_request_slot_at(&client->shape, seq));
    uint64_t deadline = request->deadline_ns ? (request->deadline_ns >> RD_DEADLINE_SHIFT) + 1 : 0;
    const uint32_t *payload = client->reserved;
    uint32_t flags = request->flags | (client->out_of_order ? RD_REQUEST_PROMPT : 0);
    uint32_t offset = 0;

    if (client->small_request) {
        flags |= client->after_large || len > client->small_request ? RD_REQUEST_AFTER_RELEASE : 0;
        client->after_large = len > client->small_request;
    }
    if (deadline >> 48)
        deadline = 0; /* years away */
    if (len > RD_INLINE_BYTES) {
        offset = (uint32_t)(client->reserved_at % client->shape.arena_bytes);
        client->arena_head =
            client->reserved_at + (len + ARENA_ALIGN - 1) / ARENA_ALIGN * ARENA_ALIGN;
        if (len <= RD_PREVIEW_BYTES && seq == client->oldest && !offset)
            put_preview(client, seq, len);
    }
    if (seq % (1u << 31) == 1u << 30)
        outdate_preview(client, seq);
    *slot_of(client, seq) = (struct rd_lane_client_slot){
        .arena_end = client->arena_head,
        .barrier = request->flags & (RD_REQUEST_BARRIER | RD_REQUEST_CHAIN),
    };

    const uint32_t header[2][3] = {
        {len, request->type | flags << 8 | (uint32_t)(deadline >> 32) << 16, offset},
        {(uint32_t)request->key, (uint32_t)(request->key >> 32), (uint32_t)deadline},
    };
    put_cell(&cells[0], header[0], rd_stamp(seq));
    put_cell(&cells[1], header[1], rd_stamp(seq));
    for (struct rd_cell *cell = &cells[RD_HEADER_CELLS]; cell < &cells[stamped];
         cell++, payload += 3)
        put_cell(cell, payload, rd_stamp(seq));

    RD_STORE(client->head->bell.submitted, client->submitted, RELEASE);
    wake_kernel(client);
    return seq;
}

/* Releases the replies before `oldest`, except one that is still being read in its page. */
static inline void publish_released(struct rd_lane_client *client)
{
    uint32_t released = client->oldest;
    bool lets_one_start = client->submitted - client->released > client->shape.window ||
                          (client->small_request && client->submitted != released);

    if (client->holding && (int32_t)(client->held - released) < 0)
        released = client->held;
    if (released == client->released)
        return;
    client->released = released;
    /* release: the dispatch loop overwrites those replies once it reads this in the doorbell */
    RD_STORE(client->head->bell.released, released, RELEASE);
    if (lets_one_start)
        wake_kernel(client);
}

void rd_lane_client_release(struct rd_lane_client *client)
{
    if (client->holding) {
        client->holding = false;
        publish_released(client);
    }
}

static inline bool get_cell(const struct rd_cell *cell, uint32_t words[3], uint32_t stamp)
{
    /* acquire: pairs with the store of this cell in the dispatch loop's send_replies() */
    if (RD_LOAD(cell->stamp, ACQUIRE) != stamp)
        return false;
    words[0] = RD_LOAD(cell->word[0], RELAXED);
    words[1] = RD_LOAD(cell->word[1], RELAXED);
    words[2] = RD_LOAD(cell->word[2], RELAXED);
    return true;
}

/*
 * These statuses promise that a request never ran, and callers resend on them. A handler may not.
 */
bool rd_denies_running(int status)
{
    switch (status) {
    case RINGD_E_SCHEMA:
    case RINGD_E_BUSY:
    case RINGD_E_EXPIRED:
    case RINGD_E_CANCELLED:
    case RINGD_E_UNAVAILABLE:
    case RINGD_E_LIMIT:
    case RINGD_E_AGAIN:
    case RINGD_E_FORKED:
    case RINGD_E_TABLE_FULL:
    case RINGD_E_QUARANTINED:
    case RINGD_E_UNFILLED:
    case RINGD_E_UNDONE:
    case RINGD_E_DISK:
        return true;
    default:
        return false;
    }
}

/* Has the engine begin the commit that a held reply waits for, unless it has already. */
__attribute__((noinline)) static bool ask_for_commit(struct rd_lane_client *client, uint32_t seq,
                                                     uint32_t flags)
{
    if (!(flags & RD_REPLY_CUT) && !slot_of(client, seq)->asked) {
        slot_of(client, seq)->asked = true;
        send_wakeup(client);
    }
    return false;
}

static bool read_reply(struct rd_lane_client *client, uint32_t seq, struct rd_lane_reply *reply)
{
    const struct rd_lane_shape *shape = &client->shape;
    const struct rd_cell *cells = rd_lane_cells(client->head, rd_reply_slot_at(shape, seq));
    const struct rd_cell *cell = &cells[RD_HEADER_CELLS], *end;
    uint32_t slot[RD_HEADER_CELLS][3], *payload = client->reply;
    bool spread;

    if (!get_cell(&cells[0], slot[0], rd_stamp(seq)) ||
        !get_cell(&cells[1], slot[1], rd_stamp(seq)))
        return false;
    if (slot[0][2] & RD_REPLY_HELD && !client->peeks)
        return ask_for_commit(client, seq, slot[0][2]);
    end = &cells[rd_cells_used(slot[0][1])];
    spread = slot[0][2] & RD_REPLY_SPREAD && rd_can_spread(shape, slot[0][1]);
    if (spread) {
        cell = rd_lane_cells(client->head, rd_spread_at(shape, seq));
        end = cell + rd_cells_for(slot[0][1]);
        for (const struct rd_cell *line = cell; line < end; line += 64 / sizeof *line)
            __builtin_prefetch(line);
    }
    for (; cell < end; cell++, payload += 3)
        if (!get_cell(cell, payload, rd_stamp(seq)))
            return false;
    /* An engine may wipe a half-written or held reply and write another: never mix the two. */
    atomic_thread_fence(memory_order_acquire);
    if (RD_LOAD(cells[0].stamp, ACQUIRE) != rd_stamp(seq) ||
        RD_LOAD(cells[0].word[0], RELAXED) != slot[0][0] ||
        RD_LOAD(cells[0].word[1], RELAXED) != slot[0][1] ||
        RD_LOAD(cells[0].word[2], RELAXED) != slot[0][2])
        return false;

    *reply = (struct rd_lane_reply){
        .seq = seq,
        .status = (int32_t)slot[0][0],
        .data = client->reply,
        .len = slot[0][1],
        .writes = rd_reply_writes(slot[1][0], slot[1][2]),
        .epoch = slot[1][1] | (uint64_t)(slot[1][2] >> 16) << 32,
    };
    if (reply->status < 0 && slot[0][2] & RD_REPLY_HANDLED) {
        reply->from_handler = true;
        if (rd_denies_running(reply->status))
            reply->status = RINGD_E_BAD_STATUS;
    }
    if (slot[0][2] & RD_REPLY_TIMED) {
        const struct rd_timing *timing = (void *)((char *)client->head + rd_timing_at(seq));

        reply->started_ns = RD_LOAD(timing->started_ns, RELAXED);
        reply->run_ns = RD_LOAD(timing->run_ns, RELAXED);
    }
    if (reply->len > RD_INLINE_BYTES && !spread) {
        reply->data =
            (char *)client->head + rd_page_at(shape, reply->len > shape->page_bytes ? 0 : seq);
        for (uint32_t at = 0; at < reply->len && at < PREFETCH_BYTES; at += 64)
            __builtin_prefetch((const char *)reply->data + at);
        client->holding = true;
        client->held = seq;
    }
    return true;
}

bool rd_lane_peek_reply(struct rd_lane_head *head, const struct rd_lane_shape *shape, uint32_t seq,
                        uint8_t payload[RD_SPREAD_BYTES], struct rd_lane_reply *reply)
{
    struct rd_lane_client client; /* of which little is used, so that the rest is not zeroed */

    client.head = head;
    client.shape = *shape;
    client.peeks = true;
    if (!read_reply(&client, seq, reply))
        return false;
    if (reply->data == client.reply)
        reply->data = memcpy(payload, client.reply, reply->len);
    return true;
}

/* How many messages from the oldest on may be answered next. */
static uint32_t reach(const struct rd_lane_client *client)
{
    uint32_t count = 1, max = client->submitted - client->oldest;

    if (!client->out_of_order)
        return count;
    if (max > client->shape.window)
        max = client->shape.window;
    while (count < max && !slot_of(client, client->oldest + count)->barrier)
        count++;
    return count;
}

/* While the oldest has no reply: takes a later one that has finished, if there is one. */
static bool take_ahead(struct rd_lane_client *client, struct rd_lane_reply *reply)
{
    for (uint32_t i = 1, count = reach(client); i < count; i++) {
        struct rd_lane_client_slot *slot = slot_of(client, client->oldest + i);

        if (!slot->taken && read_reply(client, client->oldest + i, reply)) {
            slot->taken = true;
            client->ahead++;
            return true;
        }
    }
    return false;
}

/* Moves past the oldest, and past the following ones whose replies were taken out of order. */
static void advance_oldest(struct rd_lane_client *client)
{
    client->arena_tail = slot_of(client, client->oldest++)->arena_end;
    for (; client->ahead && slot_of(client, client->oldest)->taken; client->ahead--)
        client->arena_tail = slot_of(client, client->oldest++)->arena_end;
}

bool rd_lane_client_take(struct rd_lane_client *client, struct rd_lane_reply *reply)
{
    rd_lane_client_release(client);
    if (client->submitted == client->oldest)
        return false;
    if (!read_reply(client, client->oldest, reply)) {
        if (take_ahead(client, reply))
            return true;
        if (!client->ended)
            return false;
        *reply = (struct rd_lane_reply){.seq = client->oldest, .status = client->ended};
        if (rd_lane_reply_flags(client->head, &client->shape, client->oldest) & RD_REPLY_HELD)
            reply->status = RINGD_E_DISCONNECTED; /* it did run */
    }
    advance_oldest(client);
    publish_released(client);

    if (client->submitted - client->oldest > PREFETCH_AHEAD) {
        const char *later = (char *)client->head +
                            rd_reply_slot_at(&client->shape, client->oldest + PREFETCH_AHEAD);

        __builtin_prefetch(later);
        __builtin_prefetch(later + 64);
    }
    return true;
}

void rd_lane_client_arm(struct rd_lane_client *client)
{
    struct rd_lane_head *head = client->head;

    RD_STORE(head->oldest, client->oldest, RELAXED);
    RD_STORE(head->ahead, client->ahead, RELAXED);
    RD_STORE(head->reach, reach(client), RELAXED);
    if (client->armed)
        return;
    client->armed = true;
    /* release: pairs with the acquire in the engine's note_sleep() */
    RD_STORE(head->asleep, RD_LOAD(head->asleep, RELAXED) + 1, RELEASE);
    send_wakeup(client);
}

void rd_lane_client_wake(struct rd_lane_client *client)
{
    char byte;
    ssize_t len;

    while ((len = recv(client->socket, &byte, 1, MSG_DONTWAIT)) > 0 || (len < 0 && errno == EINTR))
        if (len > 0)
            client->armed = false;
    if (len == 0 || errno != EAGAIN) {
        int32_t closed = RD_LOAD(client->head->closed, ACQUIRE);

        client->ended = closed ? closed : RINGD_E_DISCONNECTED;
    }
}
