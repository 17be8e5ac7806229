/*
 * A lane between a caller and a stand-in for the dispatch loop, and what a new engine makes of it.
 */
#include <criterion/criterion.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "client/lib/copy.h"
#include "daemon/engine/core/lane_recovery.h"
#include "proto/wire/lane_client.h"
#include "proto/wire/lane_memory.h"

#define CAPACITY 8
#define LARGEST 1000

static struct rd_lane_client caller;
static struct rd_lane_entry entry;
static uint32_t marks[RD_MAX_WINDOW];
static int memfd, sockets[2];

static void open_lane_of(uint32_t capacity, bool out_of_order)
{
    struct rd_error err;

    entry.shape = rd_lane_plan(capacity, LARGEST, LARGEST, 3 * 4 * 1024);
    memfd = rd_lane_create(&entry.shape, capacity, &err);
    cr_assert_geq(memfd, 0, "%s", err.text);
    cr_assert_eq(socketpair(AF_UNIX, SOCK_SEQPACKET, 0, sockets), 0);
    cr_assert_eq(rd_lane_client_open(&caller, memfd, sockets[0], out_of_order, &err), RINGD_OK);
}

static void open_lane(bool out_of_order)
{
    open_lane_of(CAPACITY, out_of_order);
}

static void close_lane(void)
{
    rd_lane_client_close(&caller, true);
}

TestSuite(lane, .fini = close_lane);

static uint32_t submit(uint32_t len, uint32_t flags)
{
    void *room = rd_lane_client_reserve(&caller, len);

    cr_assert_not_null(room);
    memset(room, 0x5a, len);
    return rd_lane_client_submit(&caller, &(struct rd_lane_request){.flags = flags}, len);
}

/* Writes the first `cells` cells of a reply of `len` bytes. */
static void write_reply(uint32_t seq, int32_t status, uint32_t len, uint32_t cells)
{
    struct rd_cell *slot = rd_lane_cells(caller.head, rd_reply_slot_at(&entry.shape, seq));

    for (uint32_t i = 0; i < cells; i++)
        slot[i] = (struct rd_cell){{i ? 0 : (uint32_t)status, i ? 0 : len, 0}, rd_stamp(seq)};
}

static void answer(uint32_t seq, uint32_t len)
{
    write_reply(seq, RINGD_OK, len, rd_cells_used(len));
}

static uint32_t take(void)
{
    struct rd_lane_reply reply;

    cr_assert(rd_lane_client_take(&caller, &reply));
    return reply.seq;
}

static bool can_take(void)
{
    struct rd_lane_reply reply;

    return rd_lane_client_take(&caller, &reply);
}

static int knocks(void)
{
    int count = 0;
    rd_wakeup knock;

    while (recv(sockets[1], &knock, sizeof knock, MSG_DONTWAIT) == sizeof knock)
        count++;
    return count;
}

Test(lane, a_default_lane_keeps_under_seven_mebibytes)
{
    struct rd_lane_shape shape = rd_lane_plan(1024, 65536, 65536, RD_LANE_DEFAULT_BYTES);

    cr_assert_lt(rd_lane_bytes(&shape), 7u << 20);
    shape = rd_lane_plan(1024, 16u << 20, 16u << 20, RD_LANE_DEFAULT_BYTES);
    cr_assert_eq(shape.window, 2);
    cr_assert_eq(shape.arena_bytes, 32u << 20);
}

Test(lane, a_reply_counts_only_when_all_its_cells_are_stamped)
{
    open_lane(false);
    submit(0, 0);
    write_reply(0, RINGD_OK, 100, rd_cells_used(100) - 1);
    cr_assert_not(can_take());
    answer(0, 100);
    cr_assert_eq(take(), 0);
}

/* Writes the header of a spread reply, and its cells from `first` to `end`, full of `byte`. */
static void spread(uint32_t seq, uint32_t first, uint32_t end, int byte)
{
    struct rd_cell *cells = rd_lane_cells(caller.head, rd_spread_at(&entry.shape, seq));

    answer(seq, LARGEST);
    rd_lane_cells(caller.head, rd_reply_slot_at(&entry.shape, seq))->word[2] = RD_REPLY_SPREAD;
    for (uint32_t i = first; i < end; i++) {
        memset(cells[i].word, byte, sizeof cells[i].word);
        cells[i].stamp = rd_stamp(seq);
    }
}

Test(lane, a_spread_reply_is_never_partly_a_dead_engines_nor_an_earlier_ones)
{
    const uint32_t all = rd_cells_for(LARGEST);
    struct rd_lane_reply reply;
    uint8_t want[LARGEST];

    open_lane_of(128, false);
    cr_assert(rd_can_spread(&entry.shape, LARGEST));
    for (uint32_t seq = 0; seq < 300; seq++) {
        submit(0, 0);
        spread(seq, 1, all, 0xff);
        cr_assert_not(can_take() || rd_lane_answered(caller.head, &entry.shape, seq));
        rd_recover_lane(caller.head, marks, &entry);
        spread(seq, 0, all - 1, (int)seq);
        cr_assert_not(can_take() || rd_lane_answered(caller.head, &entry.shape, seq));
        spread(seq, all - 1, all, (int)seq);
        cr_assert(rd_lane_client_take(&caller, &reply));
        cr_assert_eq(reply.len, LARGEST);
        cr_assert_arr_eq(reply.data, memset(want, (int)seq, LARGEST), LARGEST);
    }
}

Test(lane, no_reply_that_may_start_has_its_slot_under_a_spread_one)
{
    open_lane_of(128, false);
    entry.shape.window = entry.shape.slots - 2 * RD_SPREAD_SLOTS; /* the most that may spread */
    for (uint32_t seq = -200u; seq != 200; seq++) {
        uint32_t at = rd_spread_at(&entry.shape, seq);

        cr_assert_geq(at, rd_reply_slot_at(&entry.shape, 0));
        cr_assert_leq(at + RD_SPREAD_SLOTS * RD_SLOT_BYTES, rd_arena_at(&entry.shape));
        for (uint32_t i = 0; i < entry.shape.window; i++)
            cr_assert_geq(rd_reply_slot_at(&entry.shape, seq + i) - at,
                          RD_SPREAD_SLOTS * RD_SLOT_BYTES);
    }
}

Test(lane, a_copy_past_the_cache_moves_just_its_bytes_from_any_address)
{
    alignas(16) uint8_t from[400], to[400];

    for (size_t i = 0; i < sizeof from; i++)
        from[i] = (uint8_t)(i % 251 + 1);
    for (size_t len = 0; len < 300; len++) {
        rd_copy_past_cache(memset(to, 0, sizeof to), from + len % 17, len);
        cr_assert(!memcmp(to, from + len % 17, len) && !to[len], "%zu bytes", len);
    }
}

Test(lane, large_requests_never_overlap_in_the_arena)
{
    char *places[CAPACITY];
    uint32_t sent = 0, done = 0;

    open_lane(false);
    for (uint32_t round = 0; round < 500; round++) {
        uint32_t len = 169 + round * 37 % (LARGEST - 168);
        char *room;

        while (!(room = rd_lane_client_reserve(&caller, len))) {
            if (done == sent) {
                cr_assert_fail("an empty lane has no room for %u bytes", len);
                return;
            }
            cr_assert_eq(places[done % CAPACITY][0], (char)done);
            cr_assert_eq(places[done % CAPACITY][168], (char)done);
            answer(done, 0);
            cr_assert_eq(take(), done++);
        }
        cr_assert_leq(room + len, (char *)caller.head + rd_page_at(&entry.shape, 0));
        places[sent % CAPACITY] = memset(room, (char)sent, len);
        cr_assert_eq(rd_lane_client_submit(&caller, &(struct rd_lane_request){0}, len), sent++);
    }
    cr_assert_gt(done, 490);
}

Test(lane, a_reply_in_a_page_is_not_released_while_it_is_being_read)
{
    open_lane(false);
    answer(submit(0, 0), LARGEST);
    take();
    cr_assert_eq(caller.head->bell.released, 0);
    rd_lane_client_release(&caller);
    cr_assert_eq(caller.head->bell.released, 1);
}

Test(lane, out_of_order_replies_do_not_pass_a_barrier)
{
    open_lane(true);
    submit(0, 0);
    answer(submit(0, 0), 0);
    answer(submit(0, RD_REQUEST_BARRIER), 0);
    cr_assert_eq(take(), 1);
    cr_assert_not(can_take());
    answer(0, 0);
    cr_assert_eq(take(), 0);
    cr_assert_eq(take(), 2);
}

Test(lane, the_lap_before_the_count_wraps_stamps_whole_slots)
{
    uint32_t first = UINT32_MAX - CAPACITY;

    open_lane(false);
    caller.submitted = caller.oldest = caller.released = first;
    for (uint32_t seq = first; seq != CAPACITY; seq++) {
        const struct rd_cell *slot =
            rd_lane_cells(caller.head, rd_request_slot_at(&entry.shape, seq));

        cr_assert_eq(submit(4, 0), seq);
        cr_assert_eq(slot[RD_SLOT_CELLS - 1].stamp == rd_stamp(seq), seq > first, "%u", seq);
        answer(seq, 4);
        cr_assert_eq(take(), seq);
    }
}

Test(lane, a_caller_knocks_once_for_each_parking)
{
    open_lane(false);
    submit(0, 0);
    cr_assert_eq(knocks(), 0);
    caller.head->kernel = RD_KERNEL_STEP + RD_KERNEL_PARKED;
    submit(0, 0);
    submit(0, 0);
    cr_assert_eq(knocks(), 1);
    caller.head->kernel += RD_KERNEL_STEP;
    submit(0, 0);
    cr_assert_eq(knocks(), 1);
}

Test(lane, taking_a_reply_knocks_only_if_a_message_waited_for_its_room)
{
    open_lane(false);
    caller.shape.window = 2;
    for (uint32_t i = 0; i < 3; i++)
        submit(0, 0);
    for (uint32_t seq = 0; seq < 2; seq++) {
        answer(seq, 0);
        caller.head->kernel = (seq + 1) * RD_KERNEL_STEP + RD_KERNEL_PARKED;
        cr_assert_eq(take(), seq);
        cr_assert_eq(knocks(), seq == 0);
    }
}

Test(lane, a_closed_lane_gives_its_replies_and_then_its_status)
{
    struct rd_lane_reply reply;

    open_lane(false);
    answer(submit(0, 0), 0);
    submit(0, 0);
    rd_lane_close(memfd, RINGD_E_SCHEMA);
    close(sockets[1]);
    rd_lane_client_wake(&caller);
    cr_assert(rd_lane_client_take(&caller, &reply) && reply.status == RINGD_OK);
    cr_assert(rd_lane_client_take(&caller, &reply) && reply.status == RINGD_E_SCHEMA);
    cr_assert_not(can_take());
}

static void set_mark(uint32_t seq, uint32_t bits)
{
    marks[seq] = rd_mark(seq, bits);
}

static uint32_t mark_of(uint32_t seq)
{
    return rd_mark_bits(marks[seq], seq);
}

Test(lane, a_new_engine_repeats_reads_but_never_writes)
{
    open_lane(false);
    for (int i = 0; i < 6; i++)
        submit(0, 0);
    answer(0, 0); /* its mark was lost */
    set_mark(1, RD_MARK_STARTED);
    answer(2, 0);
    set_mark(3, RD_MARK_STARTED | RD_MARK_WRITE);
    set_mark(4, RD_MARK_STARTED | RD_MARK_WRITE | RD_MARK_DONE); /* its reply was lost */

    for (int deaths = 0; deaths < 2; deaths++) {
        rd_recover_lane(caller.head, marks, &entry);
        cr_assert_eq(entry.position.cursor, 1);
        cr_assert_eq(entry.memory.replay_count, 5);
        cr_assert_eq(mark_of(1), 0);
        cr_assert_eq(mark_of(2), RD_MARK_DONE);
        cr_assert_eq(mark_of(3), RD_MARK_INTERRUPTED);
        cr_assert_eq(mark_of(4), RD_MARK_INTERRUPTED);
        cr_assert_eq(mark_of(5), 0);
    }
}

Test(lane, a_trial_that_a_death_cut_short_is_held_again)
{
    open_lane(false);
    set_mark(submit(0, 0), RD_MARK_SUSPECT | RD_MARK_STARTED);
    set_mark(submit(0, 0), RD_MARK_SUSPENDED); /* only to keep it out of that trial */
    cr_assert(rd_recover_lane(caller.head, marks, &entry));
    cr_assert_eq(mark_of(0), RD_MARK_SUSPECT | RD_MARK_SUSPENDED);
    cr_assert_eq(mark_of(1), 0);
}

Test(lane, a_half_written_reply_is_wiped)
{
    open_lane(false);
    submit(0, 0);
    write_reply(0, RINGD_OK, 100, 4);
    rd_recover_lane(caller.head, marks, &entry);
    for (uint32_t i = 0; i < RD_SLOT_CELLS; i++)
        cr_assert_neq(rd_lane_cells(caller.head, rd_reply_slot_at(&entry.shape, 0))[i].stamp,
                      rd_stamp(0));
}
