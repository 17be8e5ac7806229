/*
 * A caller that scribbles on its lane, against the dispatch loop and the engine's readers of a
 * lane. The loop runs on this thread, with a clock and a yield that are ours: each call of either
 * is a step, at which the input's next move is made. So the lane changes between any look and the
 * use of what it saw, and within handlers, and a run can be repeated.
 *
 * The lane lies in the middle of 16 GiB that cannot be touched. Handlers check their requests, and
 * an honest caller beside the scribbler must get the right reply to each of its own.
 */
#include <dlfcn.h>
#include <sanitizer/asan_interface.h>
#include <sys/param.h>
#include <sys/socket.h>

#include "daemon/engine/core/attach.h"
#include "daemon/engine/core/lane.h"
#include "daemon/engine/core/poller.h"
#include "daemon/engine/core/refusal.h"
#include "daemon/engine/core/residency.h"
#include "daemon/engine/core/shared_stats.h"
#include "daemon/engine/core/staging.h"
#include "daemon/engine/core/wakeup.h"
#include "tests/lanes/rig.h"

#define MOAT_BYTES (UINT64_C(8) << 30)
#define STEP_NS 1500
#define MOST_STEPS 100000 /* after the last move, for the honest caller and then for a stop */
#define LAST_MESSAGES 2   /* that the honest caller sends after the last move */
#define MOST_MOVES 200    /* too few to fill the table of keys, which is any caller's right */

enum move {
    SEND,    /* a sound request */
    FORGE,   /* one with any header and spans */
    POKE,    /* any bytes, anywhere */
    RING,    /* moves a word of the doorbell */
    JUMP,    /* to any message number */
    ANSWER,  /* forges a reply */
    SLEEP,   /* with any wishes, and sends a wake-up */
    WAIT,    /* for some steps */
    HONEST,  /* the other caller sends */
    READ,    /* the engine reads the lane */
    RECOVER, /* a stop, and the lane is taken up as by a new engine, quarantined or not */
    MOVES
};

/* The kernel calls these. */
int probe_clock(clockid_t clock, struct timespec *time);
int probe_yield(void);
void probe_inspect(const void *request, uint64_t end, uint64_t key);

int LLVMFuzzerInitialize(int *argc, char ***argv);

static struct rd_engine engine;
static struct rd_kernel *kernel;
static void (*dispatch)(const struct rd_launch *launch, uint32_t index);
static struct rd_lane *lane;
static struct rd_lane_client scribbler, unused_caller;

static struct run {
    const uint8_t *next, *end;
    struct honest honest;
    uint64_t now;
    uint32_t seq;     /* of the scribbler's next request */
    uint32_t longest; /* of the lengths within the limit that its slots have ever had */
    uint32_t moves, waits, late_steps, owed;
    bool recover, quarantine;
} run;

/* ---- The scribbler's moves ---- */

static uint32_t draw(unsigned bytes)
{
    uint32_t value = 0;

    for (unsigned i = 0; i < bytes && run.next < run.end; i++)
        value |= (uint32_t)*run.next++ << 8 * i;
    return value;
}

/* Mostly near zero, on either side. */
static uint32_t draw_number(void)
{
    uint32_t kind = draw(1) % 4;

    return kind == 0 ? draw(1) : kind == 1 ? draw(2) % 4096 : kind == 2 ? -draw(1) : draw(4);
}

static uint32_t used_bytes(void)
{
    return rd_page_at(&lane->shape, 0) + lane->shape.window * lane->shape.page_bytes;
}

static void put_slot(uint32_t at, uint32_t seq, const uint32_t *words, uint32_t count)
{
    for (struct rd_cell *cell = rd_lane_cells(lane->head, at); count--; cell++, words += 3)
        *cell = (struct rd_cell){{words[0], words[1], words[2]}, rd_stamp(seq)};
}

static void send_request(bool sound)
{
    uint32_t words[3 * RD_SLOT_CELLS] = {0}, *payload = &words[3 * RD_HEADER_CELLS];
    uint32_t len = sizeof(struct probe_request) + draw(1) * 3, kind = draw(1);

    words[0] = len;
    words[1] = kind % 4 % PROBE_TYPES | kind >> 4 << 8;
    words[3] = draw(1);
    payload[0] = sizeof(struct probe_request);
    payload[1] = len - payload[0];
    for (uint32_t i = 0, spoilt = sound ? 0 : draw(2); i < 3 * RD_HEADER_CELLS + 4; i++)
        if (spoilt >> i & 1)
            words[i] += draw_number();
    if (words[2] <= lane->shape.arena_bytes - sizeof(struct probe_request))
        memcpy((char *)lane->head + rd_arena_at(&lane->shape) + words[2], payload,
               sizeof(struct probe_request));
    put_slot(rd_request_slot_at(&lane->shape, run.seq), run.seq, words, RD_SLOT_CELLS);
    lane->head->bell.submitted = ++run.seq;
}

static void poke(void)
{
    uint32_t at = draw(2) % used_bytes(), len = 1 + draw(1) % 16;

    while (len-- && at < used_bytes())
        ((uint8_t *)lane->head)[at++] = (uint8_t)draw(1);
}

static void ring(void)
{
    uint32_t word = draw(1) % 3;

    ((uint32_t *)&lane->head->bell)[word] = (word < 2 ? run.seq : 0) + draw_number();
}

static void forge_reply(void)
{
    uint32_t seq = run.seq + draw_number(), words[3 * RD_SLOT_CELLS] = {draw(1)};

    words[1] = draw_number();
    put_slot(rd_reply_slot_at(&lane->shape, seq), seq, words, 1 + draw(1) % RD_SLOT_CELLS);
}

static void fall_asleep(void)
{
    rd_wakeup core = (rd_wakeup)draw_number();

    lane->head->asleep++;
    lane->head->oldest = run.seq + draw_number();
    lane->head->ahead = draw_number();
    lane->head->reach = draw_number();
    send(scribbler.socket, &core, sizeof core, MSG_DONTWAIT);
    rd_set_hold(kernel, RD_HOLD_PARKED, draw(1) & 1);
    rd_await_events(&engine, 0);
    rd_serve_wakes(&engine);
    rd_unpark(&engine, kernel);
    rd_lane_client_wake(&scribbler);
}

static void make_move(void)
{
    enum move move = draw(1) % MOVES;

    if (move == SEND || move == FORGE) {
        send_request(move == SEND);
    } else if (move == POKE) {
        poke();
    } else if (move == RING) {
        ring();
    } else if (move == JUMP) {
        run.seq += draw_number();
        lane->head->bell.submitted = lane->head->bell.released = run.seq;
    } else if (move == ANSWER) {
        forge_reply();
    } else if (move == SLEEP) {
        fall_asleep();
    } else if (move == WAIT) {
        run.waits = draw(1) % 32;
    } else if (move == HONEST) {
        run.owed += 1 + draw(1) % 4;
    } else if (move == READ) {
        rd_kernel_has_work(kernel);
        rd_serve_wakes(&engine);
        rd_refuse_requests(&engine, kernel);
        rd_sample(&engine, engine.kernels[0]);
    } else {
        run.recover = true;
        run.quarantine = draw(1) % 4 == 1;
    }
    for (uint32_t seq = 0; seq < lane->shape.slots; seq++) {
        uint32_t len = rd_lane_cells(lane->head, rd_request_slot_at(&lane->shape, seq))->word[0];

        if (len <= PROBE_MOST_BYTES)
            run.longest = MAX(run.longest, len);
    }
}

/* ---- Steps ---- */

static bool is_over(void)
{
    return run.late_steps && !run.owed && !rd_lane_client_outstanding(&run.honest.caller);
}

static void step(void)
{
    run.now += STEP_NS;
    while (honest_take(&run.honest))
        continue;
    while (run.owed && honest_send(&run.honest))
        run.owed--;
    if (run.waits)
        run.waits--;
    else if (run.next < run.end && run.moves++ < MOST_MOVES)
        make_move();
    else if (!run.late_steps++)
        run.owed += LAST_MESSAGES;
    REQUIRE(run.late_steps < MOST_STEPS);
    if (run.recover || is_over())
        kernel->signals->host.stop = 1;
}

int probe_clock(clockid_t clock, struct timespec *time)
{
    (void)clock;
    step();
    *time = rd_timespec(run.now);
    return 0;
}

int probe_yield(void)
{
    step();
    return 0;
}

/* A request is within its length, and is a copy, which its caller can no longer change. */
void probe_inspect(const void *request, uint64_t end, uint64_t key)
{
    REQUIRE(end <= (key - HONEST_KEY < HONEST_KEYS ? PROBE_MOST_BYTES : run.longest));
    REQUIRE((uintptr_t)request - (uintptr_t)lane->head >= used_bytes());
    REQUIRE((uintptr_t)request % 16 == 0);
    step();
}

/* ---- A run ---- */

static void launch(void)
{
    struct rd_launch arguments = {
        .control = rd_control_of(kernel),
        .signals = kernel->signals,
        .states = {kernel->states.at[0], kernel->states.at[1]},
        .host_ns = run.now,
        .key_seed = engine.key_seed,
        .epoch = rd_present_epoch(&kernel->lineage.history),
        .serial = 1,
        .blocks = 1,
    };

    REQUIRE(rd_borrow_staging(&engine, kernel));
    rd_locate_staging(&engine, kernel, &arguments);
    kernel->signals->host.stop = 0;
    dispatch(&arguments, 0);
}

static void clear_lane(struct rd_lane *each)
{
    memset(each->head, 0, used_bytes());
    each->serial++;
    each->quarantined = each->sleeping = false;
    rd_publish_lane(&engine, each);
}

static void begin_run(void)
{
    run = (struct run){.honest.caller = unused_caller, .now = RD_SECOND};
    memset(&rd_control_of(kernel)->head, 0, sizeof(struct rd_control_head));
    memset(kernel->states.pack.address, 0, kernel->states.pack.bytes);
    engine.sleepers = NULL;
    RD_EACH_LANE (kernel, each)
        clear_lane(each);
}

static void dig_moat(void)
{
    size_t bytes = rd_lane_bytes(&lane->shape);
    char *moat =
        mmap(NULL, 2 * MOAT_BYTES, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);

    REQUIRE(moat != MAP_FAILED);
    lane->head = mremap(lane->head, bytes, bytes, MREMAP_MAYMOVE | MREMAP_FIXED, moat + MOAT_BYTES);
    REQUIRE(lane->head != MAP_FAILED);
    lane->pages->device_address = scribbler.head = lane->head;
    ASAN_POISON_MEMORY_REGION((char *)lane->head + used_bytes(), bytes - used_bytes());
}

/* RINGD_FUZZ_KERNEL=probe takes the loop that has no batches. */
int LLVMFuzzerInitialize(int *argc, char ***argv)
{
    const char *name = getenv("RINGD_FUZZ_KERNEL");
    const struct rd_needs *needs;
    void *library;
    char *image;

    (void)argc, (void)argv;
    rig_open(&engine);
    image = rig_compile(name ? name : "probe_batches");
    if (!(library = dlopen(image, RTLD_NOW)))
        rd_engine_fault("%s\n", dlerror());
    free(image);
    *(void **)&dispatch = dlsym(library, "ringd_dispatch");
    REQUIRE(dispatch && (needs = dlsym(library, "ringd_needs")));
    kernel = rig_add_kernel(&engine, NULL, &(struct rd_program_info){*needs, {.blocks = 1}});
    lane = rig_attach(&engine, 0, &scribbler, false);
    rig_attach(&engine, 1, &unused_caller, false);
    dig_moat();
    return 0;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    begin_run();
    run.next = data;
    run.end = data + size;
    run.honest.seed = draw(1);
    /* Or the scribbler's priority could make each of its messages wait for thousands of turns. */
    rd_lane_client_set_priority(&run.honest.caller, 127);
    do {
        launch();
        lane->quarantined = run.quarantine;
        rd_publish_lane(&engine, lane);
        rd_refuse_requests(&engine, kernel);
        run.recover = false;
    } while (!is_over());
    return 0;
}
