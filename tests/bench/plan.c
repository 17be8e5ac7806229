/* What is measured, and what it is held against. */
#include "tests/bench/plan.h"

#include <assert.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "tests/bench/crowd.h"
#include "tests/bench/memory.h"
#include "tests/bench/recovery.h"
#include "tests/bench/stalls.h"
#include "tests/bench/sweep.h"
#include "tests/bench/trial.h"

#define FRAME 320     /* a header and 64 bytes */
#define LARGEST 65528 /* with its span, the largest payload at the default limits */
#define DEPTH 1024    /* a queue's default capacity */
#define QUIET_US 300000
#define SPARSE_US 20000 /* between calls that leave a neighbour most of the GPU's time */
#define SPARSE_MS 3000
#define USUAL 75   /* queues: ten times as many are just within one user's default limits */
#define TENFOLD 11 /* what grows just as the count does, measured with some noise */

/* A caller that expects a wait of over 100 us spins through it, as its baseline does. */
#define PATIENT_US 1000
#define VERY_PATIENT_US 20000

/* clang-format off */
const struct bench_trial bench_trials[] = {
    {"lane", "lane call, 64 B", "echo",
     .timed = {BENCH_CALL, .processes = 1, .bytes = 64}},
    {"lane_x8", "lane call, 64 B, eight processes", "echo",
     .timed = {BENCH_CALL, .processes = 8, .bytes = 64}},
    {"lane_4k", "lane call, 4 KiB", "echo",
     .timed = {BENCH_CALL, .processes = 1, .bytes = 4096}},
    {"lane_64k", "lane call, 64 KiB", "echo",
     .timed = {BENCH_CALL, .processes = 1, .bytes = LARGEST}},
    {"stream", "pipelined 64 B, one lane", "echo",
     .timed = {BENCH_STREAM, .processes = 1, .bytes = 64, .depth = DEPTH}},
    {"stream_x8", "pipelined 64 B, eight lanes", "echo",
     .timed = {BENCH_STREAM, .processes = 8, .bytes = 64, .depth = DEPTH}},
    {"stream_64k", "pipelined 64 KiB, one lane", "echo",
     .timed = {BENCH_STREAM, .processes = 1, .bytes = LARGEST, .depth = DEPTH}},
    {"stream_64k_x8", "pipelined 64 KiB, eight lanes", "echo",
     .timed = {BENCH_STREAM, .processes = 8, .bytes = LARGEST, .depth = DEPTH}},
    {"ipc", "NNG call over ipc, 64 B", "echo",
     .timed = {BENCH_CALL, BENCH_IPC, .processes = 1, .bytes = 64}},
    {"tcp", "NNG call over tcp, 64 B", "echo",
     .timed = {BENCH_CALL, BENCH_TCP, .processes = 1, .bytes = 64}},
    {"stream_tcp", "pipelined 64 B over tcp", "echo",
     .timed = {BENCH_STREAM, BENCH_TCP, .processes = 1, .bytes = 64, .depth = DEPTH}},
    {"events", "64 B events, client to subscriber, no gap", "echo",
     .timed = {BENCH_EVENTS, .processes = 1, .bytes = 64, .frames = 512, .depth = 8}},
    {"tcp_64k_x8", "NNG call over tcp, 64 KiB, eight processes", "echo", .run_ms = 400,
     .timed = {BENCH_CALL, BENCH_TCP, .processes = 8, .bytes = LARGEST},
     .inspect = bench_broker_memory},
    {"idle", "broker and engine, one idle caller", "echo",
     .beside = {BENCH_HOLD, .processes = 1, .bytes = 64},
     .inspect = bench_idle_cpu},
    {"crowded", "lane call, 64 B, beside 255 idle callers", "echo",
     .timed = {BENCH_CALL, .processes = 1, .bytes = 64},
     .beside = {BENCH_HOLD, .processes = 1, .queues = 255, .bytes = 64}},
    {"attached", "lane call, 64 B, 256 callers, eight at a time", "echo",
     .timed = {BENCH_CALL, .processes = 8, .queues = 32, .bytes = 64}},
    {"load", "64 B on a schedule, one lane", "echo", .drive = bench_sweep,
     .timed = {BENCH_STREAM, .processes = 1, .bytes = 64, .depth = DEPTH}},
    {"load_tcp", "64 B on a schedule, over tcp", "echo", .drive = bench_sweep,
     .timed = {BENCH_STREAM, BENCH_TCP, .processes = 1, .bytes = 64, .depth = DEPTH}},

    {"nng_ipc", "bare NNG echo over ipc, 320 B",
     .timed = {BENCH_NNG_CALL, BENCH_IPC, .processes = 1, .bytes = FRAME},
     .beside = {BENCH_NNG_SERVE, BENCH_IPC, .processes = 1}},
    {"nats", "call through NATS, 64 B",
     .timed = {BENCH_CALL, BENCH_NATS, .processes = 1, .bytes = 64},
     .beside = {BENCH_NATS_SERVE, BENCH_NATS, .processes = 1}},
    {"nats_bare", "bare NATS echo, 320 B",
     .timed = {BENCH_NATS_CALL, BENCH_NATS, .processes = 1, .bytes = FRAME},
     .beside = {BENCH_NATS_SERVE, BENCH_NATS, .processes = 1, .fixed = true}},
    {"nng_tcp", "bare NNG echo over tcp, 320 B",
     .timed = {BENCH_NNG_CALL, BENCH_TCP, .processes = 1, .bytes = FRAME},
     .beside = {BENCH_NNG_SERVE, BENCH_TCP, .processes = 1}},
    {"nng_batch", "bare NNG echo over tcp, 256 frames of 320 B",
     .timed = {BENCH_NNG_CALL, BENCH_TCP, .processes = 1, .bytes = FRAME, .frames = 256},
     .beside = {BENCH_NNG_SERVE, BENCH_TCP, .processes = 1}},

    {"word", "one word each way to a resident kernel",
     .timed = {BENCH_GPU_WORD, .processes = 1}},
    {"launch", "launch on mapped memory + sync, 64 B",
     .timed = {BENCH_GPU_LAUNCH, .processes = 1, .bytes = 64}},
    {"launch_4k", "launch on mapped memory + sync, 4 KiB",
     .timed = {BENCH_GPU_LAUNCH, .processes = 1, .bytes = 4096}},
    {"launch_64k", "launch on mapped memory + sync, 64 KiB",
     .timed = {BENCH_GPU_LAUNCH, .processes = 1, .bytes = 65536}},
    {"launch_x8", "the same at 64 B, eight contexts",
     .timed = {BENCH_GPU_LAUNCH, .processes = 8, .bytes = 64}},
    {"launch_quiet", "the same at 64 B, after 300 ms of quiet", .run_ms = 6300,
     .timed = {BENCH_GPU_LAUNCH, .processes = 1, .bytes = 64, .quiet_us = QUIET_US}},
    {"ring", "bare ring of 320 B",
     .timed = {BENCH_GPU_RING, .processes = 1}},
    {"ring_x8", "eight bare rings of 320 B",
     .timed = {BENCH_GPU_RING, .processes = 1, .queues = 8}},
    {"copies", "the copy engines, 64 KiB each way",
     .timed = {BENCH_GPU_COPY, .processes = 1}},

    /* Each queue has its turn every 255 ms or more, while another caller keeps the kernel busy. */
    {"first_call", "an idle caller's first call, one of 255", "echo",
     .timed = {BENCH_CALL, .processes = 1, .queues = 255, .bytes = 64, .quiet_us = 1000},
     .beside = {BENCH_CALL, .processes = 1, .bytes = 64}},

    {"fixed", "lane call, fixed 64 B, thread scope", "fixed",
     .timed = {BENCH_CALL, .processes = 1, .bytes = 64, .fixed = true}},
    {"fixed_stream", "the same, pipelined on one lane", "fixed",
     .timed = {BENCH_STREAM, .processes = 1, .bytes = 64, .fixed = true, .depth = DEPTH}},
    {"fixed_stream_x8", "the same, pipelined on eight lanes", "fixed",
     .timed = {BENCH_STREAM, .processes = 8, .bytes = 64, .fixed = true, .depth = DEPTH}},
    {"fixed_stream_tcp", "the same, pipelined over tcp", "fixed",
     .timed = {BENCH_STREAM, BENCH_TCP, .processes = 1, .bytes = 64, .fixed = true,
               .depth = DEPTH}},
    {"load_fixed", "the same, on a schedule on one lane", "fixed", .drive = bench_sweep,
     .timed = {BENCH_STREAM, .processes = 1, .bytes = 64, .fixed = true, .depth = DEPTH}},
    {"unscraped", "lane call, fixed 64 B, for 3 s", "fixed", .run_ms = 3000,
     .timed = {BENCH_CALL, .processes = 1, .bytes = 64, .fixed = true}},
    {"scraped", "the same, scraped every second", "fixed", .run_ms = 3000, .scraped = true,
     .timed = {BENCH_CALL, .processes = 1, .bytes = 64, .fixed = true}},
    {"launch_resident", "another program's launch, a kernel resident", "fixed",
     .timed = {BENCH_GPU_LAUNCH, .processes = 1, .bytes = 64}},

    {"lanes", "75 lanes, called in turn", "fixed", .fresh = true, .drive = bench_weigh_crowd,
     .timed = {BENCH_CALL, .processes = 1, .queues = USUAL, .bytes = 64, .fixed = true}},
    {"lanes_x10", "750 lanes, called in turn", "fixed", .fresh = true, .drive = bench_weigh_crowd,
     .timed = {BENCH_CALL, .processes = 1, .queues = 10 * USUAL, .bytes = 64, .fixed = true}},
    {"sockets", "75 tcp connections, called in turn", "fixed", .fresh = true,
     .drive = bench_weigh_crowd,
     .timed = {BENCH_CALL, BENCH_TCP, .processes = 1, .queues = USUAL, .bytes = 64, .fixed = true}},
    {"sockets_x10", "750 tcp connections, called in turn", "fixed", .fresh = true,
     .drive = bench_weigh_crowd,
     .timed = {BENCH_CALL, BENCH_TCP, .processes = 1, .queues = 10 * USUAL, .bytes = 64,
               .fixed = true}},

    {"long", "20 ms handler", "long",
     .timed = {BENCH_CALL, .processes = 1, .bytes = 4, .fixed = true}},
    {"reload", "a write's wait while another kernel reloads", "long", .inspect = bench_reload_wait},
    {"reload_long", "the same while 20 ms handlers run", "long", .inspect = bench_reload_wait,
     .beside = {BENCH_STREAM, .processes = 1, .bytes = 4, .fixed = true, .depth = 2}},

    {"grid", "empty grid-scope call", "grid",
     .timed = {BENCH_CALL, .processes = 1, .bytes = 4, .fixed = true}},

    {"unpark", "first call after 300 ms, parked", "parking", .run_ms = 6300,
     .timed = {BENCH_CALL, .processes = 1, .bytes = 64, .fixed = true, .quiet_us = QUIET_US,
               .spin_us = PATIENT_US},
     .inspect = bench_check_relaunches},
    {"parked", "broker and engine, every kernel parked", "parking",
     .beside = {BENCH_HOLD, .processes = 1, .bytes = 64, .fixed = true},
     .inspect = bench_parked_cpu},
    {"launch_parked", "another program's launch, every kernel parked", "parking",
     .timed = {BENCH_GPU_LAUNCH, .processes = 1, .bytes = 64}},

    /* The quiet keeps urgent calls out of step with the handlers that they wait behind. */
    {"urgent", "100 us handler, high priority, alone", "slow", .run_ms = 1000,
     .timed = {BENCH_CALL, .processes = 1, .bytes = 4, .fixed = true, .priority = 100,
               .quiet_us = 200, .spin_us = PATIENT_US}},
    {"urgent_loaded", "the same beside eight saturating queues", "slow", .run_ms = 1000,
     .timed = {BENCH_CALL, .processes = 1, .bytes = 4, .fixed = true, .priority = 100,
               .quiet_us = 200, .spin_us = PATIENT_US},
     .beside = {BENCH_STREAM, .processes = 8, .bytes = 4, .fixed = true, .depth = 32}},

    /* In an order that loads each model once. */
    {"search_100k", "top 10 of 100,000 x 384 f16", BENCH_MODELS, .model = "search_100k",
     .timed = {BENCH_MODEL, .processes = 1, .spin_us = VERY_PATIENT_US}},
    {"lstm_2x96", "LSTM step, 2 layers of 96", BENCH_MODELS, .model = "lstm_2x96",
     .timed = {BENCH_MODEL, .processes = 1}},
    {"lstm_3x160", "LSTM step, 3 layers of 160", BENCH_MODELS, .model = "lstm_3x160",
     .timed = {BENCH_MODEL, .processes = 1}},
    {"search_1m", "top 10 of 1,000,000 x 384 f16", BENCH_MODELS, .model = "search_1m",
     .timed = {BENCH_MODEL, .processes = 1, .spin_us = VERY_PATIENT_US}},
    {"search_1m_x64", "top 10 of 1,000,000, 64 queries outstanding", BENCH_MODELS,
     .model = "search_1m",
     .timed = {BENCH_MODEL, .processes = 1, .spin_us = VERY_PATIENT_US, .depth = 64}},
    {"mlp", "MLP 256-1024-1024-16", BENCH_MODELS, .model = "mlp",
     .timed = {BENCH_MODEL, .processes = 1}},
    {"python_mlp", "MLP 256-1024-1024-16, from Python", BENCH_MODELS, .model = "mlp",
     .script = "package"},
    {"beside", "lane call, 64 B, beside the models", BENCH_MODELS, .every_kind = true,
     .timed = {BENCH_CALL, .processes = 1, .bytes = 64}},
    {"python", "lane call, 64 B, from Python", BENCH_MODELS, .every_kind = true,
     .script = "package"},
    {"put", "host memory while 1,000,000 rows are put", BENCH_MODELS, .model = "search_1m",
     .inspect = bench_put_peaks},
    {"at_rest", "GPU memory beyond the models' arrays", BENCH_MODELS, .model = "search_1m",
     .every_kind = true, .inspect = bench_beyond_arrays},
    {"allowance", "5% of those arrays, and 64 MiB", BENCH_MODELS, .model = "search_1m",
     .every_kind = true, .inspect = bench_allowance},
    {"beside_crowded", "lane call, 64 B, beside models and 255 idle", BENCH_MODELS,
     .every_kind = true,
     .timed = {BENCH_CALL, .processes = 1, .bytes = 64},
     .beside = {BENCH_HOLD, .processes = 1, .queues = 255, .bytes = 64}},

    {"snapshot_wait", "a write's wait during a snapshot of 3 GB", "hoard",
     .inspect = bench_snapshot_wait},
    {"snapshot_time", "that whole snapshot", "hoard", .inspect = bench_snapshot_time},

    {"recovery", "another caller's wait at a fault", "fragile", .inspect = bench_time_recovery},
    {"bare_start", "a new process's start to a running kernel", .inspect = bench_time_bare_start},

    {"read_1m", "reading 1,000,000 x 384 f16 once", .run_ms = 300,
     .timed = {BENCH_GPU_READ, .processes = 1}},

    /* Last, as PyTorch is started only once and keeps its CUDA context. */
    {"torch_100k", "PyTorch graph: top 10 of 100,000", .model = "search_100k",
     .script = BENCH_PYTORCH},
    {"torch_1m", "PyTorch graph: top 10 of 1,000,000", .model = "search_1m",
     .script = BENCH_PYTORCH},
    {"torch_mlp", "PyTorch graph: MLP", .model = "mlp",
     .script = BENCH_PYTORCH},
    {"torch_2x96", "PyTorch graph: LSTM step, 2 layers of 96", .model = "lstm_2x96",
     .script = BENCH_PYTORCH},
    {"torch_3x160", "PyTorch graph: LSTM step, 3 layers of 160", .model = "lstm_3x160",
     .script = BENCH_PYTORCH},

    {"torch_busy", "PyTorch multiplying matrices, alone", .run_ms = SPARSE_MS, .neighbour = true},
    {"resident", "top 10 of 100,000 every 20 ms, persistent", "search_resident", SPARSE_MS,
     .model = "search_100k",
     .timed = {BENCH_MODEL, .processes = 1, .quiet_us = SPARSE_US, .spin_us = VERY_PATIENT_US}},
    {"resident_shared", "the same beside busy PyTorch", "search_resident", SPARSE_MS,
     .model = "search_100k", .neighbour = true,
     .timed = {BENCH_MODEL, .processes = 1, .quiet_us = SPARSE_US, .spin_us = VERY_PATIENT_US}},
    {"parking", "top 10 of 100,000 every 20 ms, event_driven", "search_parking", SPARSE_MS,
     .model = "search_100k",
     .timed = {BENCH_MODEL, .processes = 1, .quiet_us = SPARSE_US, .spin_us = VERY_PATIENT_US}},
    {"parking_shared", "the same beside busy PyTorch", "search_parking", SPARSE_MS,
     .model = "search_100k", .neighbour = true,
     .timed = {BENCH_MODEL, .processes = 1, .quiet_us = SPARSE_US, .spin_us = VERY_PATIENT_US}},
    {0},
};

const struct bench_row bench_rows[] = {
    {"call",             "lane",            BENCH_P50,    "word",         .target = 2, .goal = 1.5},
    {"call_p99",         "lane",            BENCH_P99,    "word",         .goal = 2},
    {"call_vs_launch",   "lane",            BENCH_P50,    "launch",       .target = 0.5},
    {"call_fixed",       "fixed",           BENCH_P50,    "word",         .goal = 1.5},
    {"call_4k",          "lane_4k",         BENCH_P50,    "launch_4k",    .goal = 0.6},
    {"call_64k",         "lane_64k",        BENCH_P50,    "launch_64k",   .goal = 0.6},
    {"eight_contexts",   "lane_x8",         BENCH_P50,    "launch_x8",    .target = 0.01},
    {"eight_callers",    "lane_x8",         BENCH_P50,    "lane",         .goal = 1.5},
    {"idle_callers",     "crowded",         BENCH_P50,    "lane",         .goal = 1.25},
    {"attached",         "attached",        BENCH_P50,    "lane_x8",      .target = 0},
    {"idle_first_call",  "first_call",      BENCH_P50,    "lane",         .goal = 5},
    {"scraped",          "scraped",         BENCH_P50,    "unscraped",    .target = 1.03},
    {"nng_ipc",          "ipc",             BENCH_P50,    "nng_ipc",      .target = 1.4, .goal = 1.1},
    {"nng_tcp",          "tcp",             BENCH_P50,    "nng_tcp",      .target = 1.4, .goal = 1.1},
    {"nats",             "nats",            BENCH_P50,    "nats_bare",    .target = 1.5},
    {"stream",           "stream",          BENCH_RATE,   "ring",         .goal = 0.5},
    {"stream_x8",        "stream_x8",       BENCH_RATE,   "ring_x8",      .goal = 0.5},
    {"stream_fixed",     "fixed_stream",    BENCH_RATE,   "ring",         .goal = 0.5},
    {"stream_fixed_x8",  "fixed_stream_x8", BENCH_RATE,   "ring_x8",      .goal = 0.5},
    {"stream_64k_x8",    "stream_64k_x8",   BENCH_RATE,   "copies",       .goal = 0.8},
    {"stream_tcp",       "stream_tcp",      BENCH_RATE,   "nng_batch",    .goal = 0.7},
    {"stream_fixed_tcp", "fixed_stream_tcp", BENCH_RATE,  "nng_batch",    .goal = 0.7},
    {"events",           "events",          BENCH_RATE,   "nng_batch",    .goal = 0.5},
    {"load",             "load",            BENCH_P99,                    .target = 0},
    {"load_fixed",       "load_fixed",      BENCH_P99,                    .target = 0},
    {"load_tcp",         "load_tcp",        BENCH_P99,                    .target = 0},
    {"grid",             "grid",            BENCH_P50,    "word",         .target = 3},
    {"unpark",           "unpark",          BENCH_P50,    "launch_quiet", .target = 2},
    {"gpu_free",         "launch_parked",   BENCH_P50,    "launch",       .goal = 1.1},
    {"gpu_shared",       "launch_resident", BENCH_P50,    "launch",       .target = 0},
    {"priority",         "urgent_loaded",   BENCH_P99,    "urgent",       .target = 200,
                                                                          .difference = true},
    {"memory_queue",     "stream_64k",      BENCH_MEMORY,                 .target = 8},
    {"memory_broker",    "tcp_64k_x8",      BENCH_MEMORY,                 .target = 32},
    {"cpu_idle",         "idle",            BENCH_CPU,                    .target = 1},
    {"cpu_parked",       "parked",          BENCH_CPU,                    .target = 1},
    {"snapshot",         "snapshot_wait",   BENCH_P50,    "snapshot_time", .goal = 0.01},
    {"recovery",         "recovery",        BENCH_P50,    "bare_start",   .target = 1.5},
    {"reload",           "reload",          BENCH_P50,                    .target = 2000},
    {"reload_worst",     "reload",          BENCH_WORST,                  .goal = 2000},
    {"reload_long",      "reload_long",     BENCH_P50,    "long",         .target = 2000,
                                                                          .difference = true},
    {"lanes_open",       "lanes_x10",       BENCH_OPENING, "lanes",       .target = TENFOLD},
    {"lanes_call",       "lanes_x10",       BENCH_P50,    "lanes",        .target = TENFOLD},
    {"lanes_memory",     "lanes_x10",       BENCH_MEMORY, "lanes",        .target = TENFOLD},
    {"sockets_open",     "sockets_x10",     BENCH_OPENING, "sockets",     .target = TENFOLD},
    {"sockets_call",     "sockets_x10",     BENCH_P50,    "sockets",      .target = TENFOLD},
    {"sockets_memory",   "sockets_x10",     BENCH_MEMORY, "sockets",      .target = TENFOLD},

    {"search_100k",      "search_100k",     BENCH_P50,    "torch_100k",   .target = 0.55},
    {"search_1m",        "search_1m",       BENCH_P50,    "torch_1m",     .target = 0.85},
    {"search_1m_read",   "search_1m",       BENCH_P50,    "read_1m",      .target = 1.15},
    {"search_1m_x64",    "search_1m_x64",   BENCH_RATE,   "search_1m",    .target = 15},
    {"mlp",              "mlp",             BENCH_P50,    "torch_mlp",    .target = 0.45},
    {"lstm_2x96",        "lstm_2x96",       BENCH_P50,    "torch_2x96",   .target = 0.4},
    {"lstm_3x160",       "lstm_3x160",      BENCH_P50,    "torch_3x160",  .target = 0.4},
    {"python",           "python",          BENCH_P50,    "beside",       .target = 5,
                                                                          .difference = true},
    {"python_mlp",       "python_mlp",      BENCH_P50,    "mlp",          .goal = 5,
                                                                          .difference = true},
    {"models_echo",      "beside",          BENCH_P50,    "word",         .goal = 2},
    {"models_beside",    "beside",          BENCH_P50,    "lane",         .goal = 1.25},
    {"models_crowded",   "beside_crowded",  BENCH_P50,    "lane",         .goal = 1.25},
    {"models_memory",    "at_rest",         BENCH_GPU_MEMORY, "allowance", .target = 1},
    {"put_ringctl",      "put",             BENCH_RINGCTL_PEAK,           .target = 256},
    {"put_broker",       "put",             BENCH_BROKER_PEAK,            .target = 256},
    {"put_engine",       "put",             BENCH_ENGINE_PEAK,            .target = 256},
    {"resident_search",  "resident_shared", BENCH_P50,    "resident",     .target = 0},
    {"resident_torch",   "resident_shared", BENCH_STEPS,  "torch_busy",   .target = 0},
    {"parking_search",   "parking_shared",  BENCH_P50,    "parking",      .target = 0},
    {"parking_torch",    "parking_shared",  BENCH_STEPS,  "torch_busy",   .target = 0},
    {0},
};
/* clang-format on */

static_assert(sizeof bench_trials / sizeof *bench_trials <= BENCH_MAX_PLAN, "too many trials");
static_assert(sizeof bench_rows / sizeof *bench_rows <= BENCH_MAX_PLAN, "too many rows");

size_t bench_trial_index(const char *name)
{
    for (size_t i = 0; bench_trials[i].name; i++)
        if (!strcmp(bench_trials[i].name, name))
            return i;
    fprintf(stderr, "ringd-bench: a row names the trial %s, which the plan lacks\n", name);
    abort();
}
