/* Callers that misuse their own lane, or vanish, harm nobody else. */
#include "tests/system/harness/raw_socket.h"

#include <fcntl.h>
#include <sys/socket.h>

#include "proto/base/packet.h"
#include "proto/wire/lane_client.h"
#include "proto/wire/lane_memory.h"

struct bare_lane {
    struct rd_lane_client caller;
    int socket, memfd;
};

/* Sends one packet on a new connection to attach.sock. */
static struct frame ask_to_attach(struct bytes packet, int *connection, struct rd_fds *fds)
{
    *connection = connect_to("public/attach.sock", SOCK_SEQPACKET);
    return ask_by_packet(*connection, packet, fds);
}

static void open_bare(struct bare_lane *lane, const char *kernel)
{
    struct rd_error err;
    struct rd_fds fds;

    payload_of(ask_to_attach(attach_frame(kernel, RD_LANE_VERSION), &lane->socket, &fds));
    ASSERT_EQ(fds.count, 2);
    close(fds.fd[1]);
    lane->memfd = fds.fd[0];
    cr_assert(rd_lane_client_open(&lane->caller, lane->memfd, lane->socket, false, &err) ==
                  RINGD_OK,
              "%s", err.text);
}

static void close_bare(struct bare_lane *lane)
{
    rd_lane_client_close(&lane->caller, true);
    close(lane->memfd);
    close(lane->socket);
}

/* Submits a slot of these words, three to a cell, whatever they say. */
static void forge(struct rd_lane_client *caller, const uint32_t words[3 * RD_SLOT_CELLS])
{
    uint32_t seq = caller->submitted++;
    struct rd_cell *cells = rd_lane_cells(caller->head, rd_request_slot_at(&caller->shape, seq));

    for (size_t i = 0; i < RD_SLOT_CELLS; i++) {
        memcpy(cells[i].word, &words[3 * i], sizeof cells[i].word);
        RD_STORE(cells[i].stamp, rd_stamp(seq), RELEASE);
    }
    RD_STORE(caller->head->bell.submitted, caller->submitted, RELEASE);
}

static void assert_unharmed(ringd_queue *neighbour)
{
    assert_echoes(neighbour, 64);
    assert_echoes(neighbour, 5000);
    ASSERT_EQ(int_at(ringctl("status"), "/engine/restarts"), 0);
    ringd_close(neighbour);
}

SYSTEM_TEST(callers, a_false_doorbell_counts_as_no_requests_and_at_most_a_full_lane)
{
    struct bare_lane lane;

    daemon_start("echo");
    ringctl("pause", "echo");
    open_bare(&lane, "echo");
    RD_STORE(lane.caller.head->bell.submitted, 1000000000, RELEASE);

    json_object *view;

    EVENTUALLY(int_at(view = ringctl("top", "--interval", "10ms"), "/kernels/0/depth"), "no depth");
    ASSERT_EQ(int_at(view, "/kernels/0/depth"), lane.caller.shape.slots);
    ASSERT_EQ(int_at(view, "/kernels/0/requests"), 0);
    ASSERT_EQ(int_at(view, "/callers/0/requests"), 0);
    close_bare(&lane);
}

SYSTEM_TEST(callers, a_bad_attach_gets_an_error_and_no_lane)
{
    const struct {
        struct bytes packet;
        int status;
        const char *cause;
    } cases[] = {
        {attach_frame("echo", RD_LANE_VERSION + 1), RINGD_E_UNSUPPORTED, ""},
        {attach_frame("absent", RD_LANE_VERSION), RINGD_E_UNKNOWN_KERNEL, "absent"},
        {frame_of("'kernel': 'ringd', 'type': 'attach'", pack("{}")), RINGD_E_BAD_PAYLOAD,
         "kernel"},
        {frame_of("'kernel': 'ringd', 'type': 'status'", pack("{}")), RINGD_E_DENIED, "admin"},
        {BYTES("hello"), RINGD_E_BAD_FRAME, "256"},
    };
    struct rd_fds fds;
    int connection;

    daemon_start("echo");
    for (size_t i = 0; i < COUNT(cases); i++) {
        assert_refused(ask_to_attach(cases[i].packet, &connection, &fds), cases[i].status,
                       cases[i].cause);
        ASSERT_EQ(fds.count, 0);
        close(connection);
    }
    assert_unharmed(open_queue(LANE, "echo"));
}

SYSTEM_TEST(callers, the_kernel_refuses_a_forged_request_and_serves_the_next)
{
    struct rd_lane_reply reply;
    struct bare_lane lane;

    daemon_start("vector_add", "echo");
    open_bare(&lane, "vector_add");
    const uint32_t arena = lane.caller.shape.arena_bytes;
    const struct {
        const char *what;
        uint32_t len, type, offset;
        ringd_span span;
    } cases[] = {
        {"no payload", 0, 0, 0, {0, 0}},
        {"a length over the limit", 65537, 0, 0, {16, 0}},
        {"a length of 4 GiB", UINT32_MAX, 0, 0, {16, 0}},
        {"an unknown type", 32, 255, 0, {16, 1}},
        {"a payload that leaves the arena", 1024, 0, arena - 512, {16, 0}},
        {"a payload whose end overflows", 1024, 0, 0xffffff00, {16, 0}},
        {"a misaligned payload", 1024, 0, 3, {16, 0}},
        {"a span past the end", 32, 0, 0, {16, 5}},
        {"a span whose size overflows", 32, 0, 0, {16, 0x40000001}},
        {"a span whose end overflows", 32, 0, 0, {0xfffffffc, 2}},
        {"a misaligned span", 32, 0, 0, {17, 1}},
    };

    for (size_t i = 0; i < COUNT(cases); i++) {
        ringd_span span = cases[i].span;

        note("%s", cases[i].what);
        forge(&lane.caller,
              (uint32_t[3 * RD_SLOT_CELLS]){cases[i].len, cases[i].type, cases[i].offset, 0, 0, 0,
                                            span.offset, span.len, span.offset, span.len});
        EVENTUALLY(rd_lane_client_take(&lane.caller, &reply), "no reply");
        cr_assert(reply.status < 0 && reply.len == 0, "status %d, %u bytes", reply.status,
                  reply.len);

        /* The caller's end tracks every slot, so this one goes through it. */
        memcpy(rd_lane_client_reserve(&lane.caller, 20), (uint32_t[]){16, 1, 16, 1, 0}, 20);
        rd_lane_client_submit(&lane.caller, &(struct rd_lane_request){0}, 20);
        EVENTUALLY(rd_lane_client_take(&lane.caller, &reply),
                   "no reply to the good request after it");
        ASSERT_OK(reply.status);
    }
    close_bare(&lane);
    assert_unharmed(open_queue(LANE, "echo"));
}

/* Each spoils a lane in its own way, differently for each seed. */
static void forge_noise(struct bare_lane *lane, uint64_t seed)
{
    uint32_t words[3 * RD_SLOT_CELLS];

    fill_pattern(words, sizeof words, seed);
    words[0] %= 400;
    words[1] &= 0xff00; /* the right type and no deadline, to get further */
    words[2] %= 4096;
    words[5] = 0;
    words[6] %= 16;
    words[7] %= 256;
    forge(&lane->caller, words);
    RD_STORE(lane->caller.head->bell.released, lane->caller.submitted - seed % 9, RELEASE);
}

static void spoil_cursors(struct bare_lane *lane, uint64_t seed)
{
    forge_noise(lane, seed);
    fill_pattern(&lane->caller.head->bell, sizeof(struct rd_doorbell), seed);
}

static void spoil_head(struct bare_lane *lane, uint64_t seed)
{
    fill_pattern(lane->caller.head, RD_LANE_HEAD_BYTES, seed);
    send(lane->socket, "", 1, MSG_DONTWAIT); /* has the engine read it too */
}

static void spoil_slots(struct bare_lane *lane, uint64_t seed)
{
    forge_noise(lane, seed);
    fill_pattern(lane->caller.head, rd_arena_at(&lane->caller.shape) + 4096, seed);
}

static void punch_holes(struct bare_lane *lane, uint64_t seed)
{
    forge_noise(lane, seed);
    ASSERT_EQ(fallocate(lane->memfd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, 0,
                        rd_lane_bytes(&lane->caller.shape)),
              0);
    ASSERT_EQ(ftruncate(lane->memfd, 0), -1);
}

SYSTEM_TEST(callers, scribbling_on_a_lane_harms_nobody_else)
{
    void (*const abuses[])(struct bare_lane *, uint64_t) = {forge_noise, spoil_cursors, spoil_head,
                                                            spoil_slots, punch_holes};
    struct bare_lane lanes[COUNT(abuses)];

    daemon_start("echo");
    ringd_queue *neighbour = open_queue(LANE, "echo");
    for (size_t i = 0; i < COUNT(abuses); i++) {
        open_bare(&lanes[i], "echo");
        for (uint64_t seed = 0; seed < 150; seed++) {
            note("abuse %zu, seed %" PRIu64, i, seed);
            abuses[i](&lanes[i], seed);
            assert_echoes(neighbour, 8 + seed);
        }
    }
    /* Nor does what they left keep the kernel from stopping and starting. */
    ringctl("load", manifest("echo"));
    assert_unharmed(neighbour);
    for (size_t i = 0; i < COUNT(abuses); i++)
        close_bare(&lanes[i]);
}

SYSTEM_TEST(callers, a_caller_that_takes_no_replies_holds_up_nobody)
{
    void *room;

    daemon_start("echo");
    ringd_queue *stuck = open_queue(LANE, "echo");
    uint64_t sent = 0;
    for (; ringd_reserve(stuck, 4000, &room, 0) == RINGD_OK; sent++)
        submit_echo(stuck, 4000, sent);
    ASSERT_STATUS(ringd_reserve(stuck, 4000, &room, 0), RINGD_E_FULL);
    cr_assert_gt(sent, 0);

    assert_unharmed(open_queue(LANE, "echo"));
    for (uint64_t id = 0; id < sent; id++)
        expect_echo(stuck, 4000, id);
    ringd_close(stuck);
}

/* Leaves with requests in flight and one half written, closing nothing. */
static int call_and_vanish(unsigned index)
{
    ringd_queue *queue = worker_queue("echo");
    uint64_t seed = (uint64_t)getpid();
    const ringd_reply *reply;
    void *room;

    for (unsigned i = 0; i <= index; i++) {
        WORKER_CHECK(ringd_reserve(queue, 1000, &room, 0) == RINGD_OK);
        echo_pack(room, 1000, seed);
        WORKER_CHECK(ringd_submit(queue, NULL, 1000) == RINGD_OK);
    }
    WORKER_CHECK(ringd_poll(queue, &reply, PATIENCE_US) == RINGD_OK);
    WORKER_CHECK(echo_matches(reply, 1000, seed));
    WORKER_CHECK(ringd_reserve(queue, 1000, &room, 0) == RINGD_OK);
    echo_pack(room, 500, seed);
    return 0;
}

static void come_and_go(const char *const *addresses)
{
    struct bytes frame = frame_of("'kernel': 'echo'", pack("['hello']"));

    run_workers(call_and_vanish, 8);
    for (; *addresses; addresses++) {
        nng_socket socket = wire_dial(*addresses);

        payload_of(wire_send(socket, frame));
        wire_submit(socket, frame);
        nng_close(socket);
    }
}

SYSTEM_TEST(callers, callers_that_come_and_go_leave_no_descriptors_behind)
{
    /* Room for what is opened on first use; a leak would be one for each caller. */
    enum {
        SLACK = 12
    };

    daemon_start("echo");
    const char *const *addresses = LIST(address_of(IPC), address_of(TCP));
    ringd_queue *steady = open_queue(LANE, "echo");
    pid_t engine = engine_pid();
    int before = descriptors_of(daemon_pid()) + descriptors_of(engine), after;

    for (int round = 0; round < 25; round++) {
        come_and_go(addresses);
        assert_echoes(steady, 1000);
    }
    EVENTUALLY((after = descriptors_of(daemon_pid()) + descriptors_of(engine)) <= before + SLACK,
               "%d descriptors became %d", before, after);
    assert_unharmed(steady);
}

/* One leaves with its reply unread, one halfway through a message, one before it says anything. */
static void vanish_in_three_ways(struct bytes frame)
{
    int answered = raw_dial(), cut_short = raw_dial();

    cr_assert(raw_send(answered, frame, 0) && write(cut_short, "\1\0\0\0\0\0\0\x10\0", 9) == 9);
    close(connect_to("public/attach.sock", SOCK_SEQPACKET));
    close(cut_short);
    close(answered);
}

SYSTEM_TEST(callers, thousands_of_callers_that_vanish_leave_the_daemons_heap_level)
{
    enum {
        WAVES = 60,
        WAVE_ROUNDS = 20,
        POOL_DESCRIPTORS = 32, /* the daemon's own lanes, which take seconds to go */
        SLACK_KIB = 1500,      /* a connection's record alone is more than 1 KiB */
    };
    struct bytes frame = frame_of("'kernel': 'echo'", pack("['hello']"));
    long kib[2] = {0};

    daemon_start("echo");
    int descriptors = descriptors_of(daemon_pid());
    for (int wave = 0; wave < WAVES; wave++) {
        /* In waves, as the heap keeps what the most callers at once have needed. */
        for (int round = 0; round < WAVE_ROUNDS; round++)
            vanish_in_three_ways(frame);
        EVENTUALLY(descriptors_of(daemon_pid()) <= descriptors + POOL_DESCRIPTORS,
                   "descriptors are left");
        kib[wave > WAVES / 5] = figure_of(daemon_pid(), "RssAnon");
    }
    cr_assert(SANITIZED || kib[1] < kib[0] + SLACK_KIB, "%ld KiB became %ld", kib[0], kib[1]);
    assert_unharmed(open_queue(IPC, "echo"));
}

/* Keeps `busy` calling until `waiting` has its reply. */
static void assert_served_beside(ringd_queue *waiting, ringd_queue **busy, size_t busy_count,
                                 const char *type, const void *payload, size_t len)
{
    const ringd_reply *reply;

    for (size_t i = 0; i < busy_count; i++)
        submit(busy[i], REQUEST(busy[i], type), payload, len);
    for (size_t round = 0; ringd_poll(waiting, &reply, 0) != RINGD_OK; round++) {
        cr_assert(round < 20000, "still waiting after %zu rounds of others' calls", round);
        for (size_t i = 0; i < busy_count; i++) {
            expect_reply(busy[i], 0, RINGD_OK);
            submit(busy[i], REQUEST(busy[i], type), payload, len);
        }
    }
    ASSERT_OK(reply->status);
    for (size_t i = 0; i < busy_count; i++)
        expect_reply(busy[i], 0, RINGD_OK);
}

SYSTEM_TEST(callers, every_lane_and_type_is_served_beside_busy_batches)
{
    ringd_queue *queues[130]; /* more than a block has threads */
    const int32_t n = 1;

    daemon_start(variant("batches", "block: 128"));
    for (size_t i = 0; i < COUNT(queues); i++)
        queues[i] = open_queue_with(LANE, "batches", .capacity = 2);
    for (size_t i = 3; i < COUNT(queues); i++) {
        note("lane %zu", i);
        submit(queues[i], REQUEST(queues[i], "on_block"), &n, sizeof n);
        assert_served_beside(queues[i], queues, i % 2 ? 1 : 3, "on_grid", &n, sizeof n);
    }
    for (size_t i = 0; i < COUNT(queues); i++)
        ringd_close(queues[i]);
}
