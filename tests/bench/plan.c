/* What is measured, in the order in which it runs. rows.c says what it is held against. */
#include "tests/bench/plan.h"

#include <assert.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "tests/bench/durability.h"
#include "tests/bench/many_callers.h"
#include "tests/bench/many_kernels.h"
#include "tests/bench/memory.h"
#include "tests/bench/messaging.h"
#include "tests/bench/mps.h"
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
#define USUAL 75 /* queues: ten times as many are just within one user's default limits */

/* A caller that expects a wait of over 100 us spins through it, as its baseline does. */
#define PATIENT_US 1000
#define VERY_PATIENT_US 20000

#define ADDS .counting = BENCH_ADDS, .bytes = 8, .fixed = true
#define GETS .counting = BENCH_GETS, .fixed = true

/* A model that has the daemon to itself: one call at a time, or 256 outstanding. */
#define ONE_CALL(name, what)                                 \
    {                                                        \
        name, what, BENCH_ALONE, .model = (name), .timed = { \
            BENCH_MODEL,                                     \
            .processes = 1,                                  \
            .spin_us = VERY_PATIENT_US                       \
        }                                                    \
    }
#define MANY_CALLS(name, what)                                                           \
    {                                                                                    \
        name "_x256", what ", 256 outstanding", BENCH_ALONE, .model = (name), .timed = { \
            BENCH_MODEL,                                                                 \
            .processes = 4,                                                              \
            .spin_us = VERY_PATIENT_US,                                                  \
            .depth = 64                                                                  \
        }                                                                                \
    }
#define NETWORK(name, what) ONE_CALL(name, what), MANY_CALLS(name, what)

/* Their baselines. */
#define TORCH_BATCH(name, what)                                                             \
    {                                                                                       \
        "torch_" name "_x256", "PyTorch graph: 256 of " what, .model = (name),              \
                                                              .script = BENCH_PYTORCH_BATCH \
    }
#define TORCH(name, what)                                                              \
    {"torch_" name, "PyTorch graph: " what, .model = (name), .script = BENCH_PYTORCH}, \
        TORCH_BATCH(name, what)

/* An `infer` over that transport, from `count` processes with so many connections each. */
#define INFER(transport, answerer, count, connections)                                     \
    .timed = {BENCH_INFER_CALL, transport, .processes = (count), .queues = (connections)}, \
    .beside = {BENCH_INFER_SERVE, transport, .processes = 1, .server = (answerer)}

/* clang-format off */
const struct bench_trial bench_trials[] = {
    {"lane", "lane call, 64 B", "echo",
     .timed = {BENCH_CALL, .processes = 1, .bytes = 64}},
    {"lane_x8", "lane call, 64 B, eight processes", "echo",
     .timed = {BENCH_CALL, .processes = 8, .bytes = 64}},
    {"lane_quiet", "lane call, 64 B, after 10 ms of quiet", "echo",
     .timed = {BENCH_CALL, .processes = 1, .bytes = 64, .quiet_us = 10000}},
    {"lane_awake", "the same, by a caller that did not sleep meanwhile", "echo",
     .timed = {BENCH_CALL, .processes = 1, .bytes = 64, .quiet_us = 10000, .stays_awake = true}},
    {"lane_200", "lane call, 200 B", "echo",
     .timed = {BENCH_CALL, .processes = 1, .bytes = 200}},
    {"lane_1536", "lane call, 1.5 KiB", "echo",
     .timed = {BENCH_CALL, .processes = 1, .bytes = 1536}},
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
    {"load", "64 B on a schedule, one lane", "echo", .drive = bench_sweep,
     .timed = {BENCH_STREAM, .processes = 1, .bytes = 64, .depth = DEPTH}},
    {"load_tcp", "64 B on a schedule, over tcp", "echo", .drive = bench_sweep,
     .timed = {BENCH_STREAM, BENCH_TCP, .processes = 1, .bytes = 64, .depth = DEPTH}},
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

    {"nng_ipc", "bare NNG echo over ipc, 320 B",
     .timed = {BENCH_NNG_CALL, BENCH_IPC, .processes = 1, .bytes = FRAME},
     .beside = {BENCH_NNG_SERVE, BENCH_IPC, .processes = 1}},
    {"nats", "call through NATS, 64 B",
     .timed = {BENCH_CALL, BENCH_NATS, .processes = 1, .bytes = 64},
     .beside = {BENCH_NATS_SERVE, BENCH_NATS, .processes = 1}},
    {"nats_bare", "bare NATS echo, 320 B",
     .timed = {BENCH_NATS_CALL, BENCH_NATS, .processes = 1, .bytes = FRAME},
     .beside = {BENCH_NATS_SERVE, BENCH_NATS, .processes = 1, .fixed = true}},
    {"http", "infer over HTTP, 64 B", INFER(BENCH_HTTP, BENCH_RINGD, 1, 1)},
    {"http_bare", "bare echo on libmicrohttpd", INFER(BENCH_HTTP, BENCH_BARE, 1, 1)},
    {"http_triton", "Triton's Python identity over HTTP", INFER(BENCH_HTTP, BENCH_TRITON, 1, 1)},
    {"http_x64", "infer over HTTP, 64 connections", INFER(BENCH_HTTP, BENCH_RINGD, 4, 16)},
    {"http_triton_x64", "Triton over HTTP, 64 connections", INFER(BENCH_HTTP, BENCH_TRITON, 4, 16)},
    {"grpc", "infer over gRPC, 64 B", INFER(BENCH_GRPC, BENCH_RINGD, 1, 1)},
    {"grpc_bare", "bare echo on nghttp2", INFER(BENCH_GRPC, BENCH_BARE, 1, 1)},
    {"grpc_triton", "Triton's Python identity over gRPC", INFER(BENCH_GRPC, BENCH_TRITON, 1, 1)},
    {"grpc_x64", "infer over gRPC, 64 connections", INFER(BENCH_GRPC, BENCH_RINGD, 4, 16)},
    {"grpc_triton_x64", "Triton over gRPC, 64 connections", INFER(BENCH_GRPC, BENCH_TRITON, 4, 16)},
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
    {"launch_mps_x8", "the same at 64 B, eight processes under MPS", .drive = bench_under_mps,
     .timed = {BENCH_GPU_LAUNCH, .processes = 8, .bytes = 64, .under_mps = true}},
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
    {"unordered_tcp", "the same on an out-of-order queue", "fixed",
     .timed = {BENCH_STREAM, BENCH_TCP, .processes = 1, .bytes = 64, .fixed = true,
               .depth = DEPTH, .out_of_order = true}},
    {"load_fixed", "fixed 64 B on a schedule, one lane", "fixed", .drive = bench_sweep,
     .timed = {BENCH_STREAM, .processes = 1, .bytes = 64, .fixed = true, .depth = DEPTH}},
    {"unscraped", "lane call, fixed 64 B, for 3 s", "fixed", .run_ms = 3000,
     .timed = {BENCH_CALL, .processes = 1, .bytes = 64, .fixed = true}},
    {"scraped", "the same, scraped every second", "fixed", .run_ms = 3000, .scraped = true,
     .timed = {BENCH_CALL, .processes = 1, .bytes = 64, .fixed = true}},
    {"launch_resident", "another program's launch, a kernel resident", "fixed",
     .timed = {BENCH_GPU_LAUNCH, .processes = 1, .bytes = 64}},

    {"lanes", "75 lanes, called in turn", "fixed", .fresh = true, .drive = bench_measure_many_callers,
     .timed = {BENCH_CALL, .processes = 1, .queues = USUAL, .bytes = 64, .fixed = true}},
    {"lanes_x10", "750 lanes, called in turn", "fixed", .fresh = true, .drive = bench_measure_many_callers,
     .timed = {BENCH_CALL, .processes = 1, .queues = 10 * USUAL, .bytes = 64, .fixed = true}},
    {"sockets", "75 tcp connections, called in turn", "fixed", .fresh = true,
     .drive = bench_measure_many_callers,
     .timed = {BENCH_CALL, BENCH_TCP, .processes = 1, .queues = USUAL, .bytes = 64, .fixed = true}},
    {"sockets_x10", "750 tcp connections, called in turn", "fixed", .fresh = true,
     .drive = bench_measure_many_callers,
     .timed = {BENCH_CALL, BENCH_TCP, .processes = 1, .queues = 10 * USUAL, .bytes = 64,
               .fixed = true}},

    {"long", "20 ms handler", "long",
     .timed = {BENCH_CALL, .processes = 1, .bytes = 4, .fixed = true}},
    {"reload", "a write's wait while another kernel reloads", "long", .inspect = bench_reload_wait},
    {"reload_long", "the same while 20 ms handlers run", "long", .inspect = bench_reload_wait,
     .beside = {BENCH_STREAM, .processes = 1, .bytes = 4, .fixed = true, .depth = 2}},

    {"stage", "each stage added to a chain, 64 B", "stage1", .fresh = true,
     .drive = bench_measure_stages, .timed = {BENCH_CHAIN, .processes = 1, .depth = 5}},
    {"actors", "8 B between actors in memory, atomic_queue", "swarm", .run_ms = 2000,
     .timed = {BENCH_SWARM, .processes = 1, .depth = 256}},
    {"actors_local", "8 B between actors in memory, shared_memory", "swarm_local", .run_ms = 2000,
     .timed = {BENCH_SWARM, .processes = 1, .depth = 256}},
    {"kernel_events", "16 B events, kernel to subscriber, no gap", "ticker", .run_ms = 2000,
     .timed = {BENCH_TICKER, .processes = 1, .frames = 1024, .depth = 16}},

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
    {"lstm_2x96", "LSTM step, 2 layers of 96, in memory", BENCH_MODELS, .model = "lstm_2x96",
     .timed = {BENCH_MODEL, .processes = 1}},
    {"lstm_3x160", "LSTM step, 3 layers of 160, in memory", BENCH_MODELS, .model = "lstm_3x160",
     .timed = {BENCH_MODEL, .processes = 1}},
    {"search_1m", "top 10 of 1,000,000 x 384 f16", BENCH_MODELS, .model = "search_1m",
     .timed = {BENCH_MODEL, .processes = 1, .spin_us = VERY_PATIENT_US}},
    {"search_1m_x64", "top 10 of 1,000,000, 64 queries outstanding", BENCH_MODELS,
     .model = "search_1m",
     .timed = {BENCH_MODEL, .processes = 1, .spin_us = VERY_PATIENT_US, .depth = 64}},
    {"mlp_small", "MLP 64-128-128-16", BENCH_MODELS, .model = "mlp_small",
     .timed = {BENCH_MODEL, .processes = 1, .spin_us = VERY_PATIENT_US}},
    {"mlp_contended", "the same beside 64 queries of 1,000,000 rows", BENCH_MODELS,
     .model = "mlp_small", .beside_model = "search_1m",
     .timed = {BENCH_MODEL, .processes = 1, .spin_us = VERY_PATIENT_US},
     .beside = {BENCH_MODEL, .processes = 1, .spin_us = VERY_PATIENT_US, .depth = 64}},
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
    {"allowance", "60% of the index, 5% of the rest, and 64 MiB", BENCH_MODELS, .model = "search_1m",
     .every_kind = true, .inspect = bench_allowance},
    {"beside_crowded", "lane call, 64 B, beside models and 255 idle", BENCH_MODELS,
     .every_kind = true,
     .timed = {BENCH_CALL, .processes = 1, .bytes = 64},
     .beside = {BENCH_HOLD, .processes = 1, .queues = 255, .bytes = 64}},

    MANY_CALLS("mlp", "MLP 256-1024-1024-16"),
    MANY_CALLS("lstm_3x160", "LSTM step, 3 x 160, in memory"),
    NETWORK("mlp_tiny", "MLP 30-64-64-1"),
    NETWORK("mlp_large", "MLP 1024-4096-4096-1000"),
    NETWORK("onnx_mlp", "MLP 256-1024-1024-16 from ONNX"),
    NETWORK("ranker", "ranking network"),
    NETWORK("gru", "GRU step, 64 to 256"),
    NETWORK("minilm_16", "MiniLM-L6, 16 tokens"),
    NETWORK("minilm_128", "MiniLM-L6, 128 tokens"),
    NETWORK("bert_16", "BERT-base, 16 tokens"),
    NETWORK("bert_128", "BERT-base, 128 tokens"),
    NETWORK("resnet", "ResNet-18, 224 x 224"),
    NETWORK("trees", "1,000 trees of depth 8"),

    /* Memory is read once all have run, and before other models join them. */
    {"many_load", "making and loading 1,000 kernels", BENCH_MANY, .inspect = bench_many_loading},
    {"many_alone", "each of them in turn, alone and busy", BENCH_MANY, .drive = bench_call_many,
     .timed = {BENCH_MANY_ALONE, .processes = 1, .spin_us = VERY_PATIENT_US},
     .inspect = bench_many_memory},
    {"many_random", "each call to one of them at random", BENCH_MANY, .drive = bench_call_many,
     .timed = {BENCH_MANY_CALLS, .processes = 1, .spin_us = VERY_PATIENT_US}},
    {"many_lane", "lane call, 64 B, among 1,000 kernels", BENCH_MANY,
     .timed = {BENCH_CALL, .processes = 1, .bytes = 64}},
    {"many_mlp", "MLP 256-1024-1024-16, among them", BENCH_MANY, .model = "mlp",
     .timed = {BENCH_MODEL, .processes = 1}},
    {"many_search", "top 10 of 100,000, among them", BENCH_MANY, .model = "search_100k",
     .timed = {BENCH_MODEL, .processes = 1, .spin_us = VERY_PATIENT_US}},
    {"many_random_x8", "calls to them at random, eight processes", BENCH_MANY,
     .drive = bench_call_many,
     .timed = {BENCH_MANY_CALLS, .processes = 8, .spin_us = VERY_PATIENT_US}},
    {"many_restart", "a start with 1,000 stored kernels", BENCH_MANY,
     .inspect = bench_many_restart},

    {"snapshot_wait", "a memory write's wait in a snapshot of 3 GB", "big_state",
     .inspect = bench_snapshot_wait},
    {"snapshot_time", "that whole snapshot", "big_state", .inspect = bench_snapshot_time},
    {"day", "a day's journal, at one write a second to 3 GB", "big_state",
     .inspect = bench_day_of_writes},

    {"sync", "bare write and sync of 4 KiB", .inspect = bench_bare_sync},
    {"add_memory", "counter.add in memory", "counter_memory",
     .timed = {BENCH_CALL, .processes = 1, ADDS}},
    {"add", "durable counter.add", "counter_disk",
     .timed = {BENCH_CALL, .processes = 1, ADDS, .spin_us = VERY_PATIENT_US}},
    {"adds", "durable counter.add, pipelined on eight lanes", "counter_disk",
     .timed = {BENCH_STREAM, .processes = 8, ADDS, .depth = DEPTH}},
    {"get", "counter.get", "counter_disk",
     .timed = {BENCH_CALL, .processes = 1, GETS}},
    {"get_beside", "counter.get beside durable adds", "counter_disk",
     .timed = {BENCH_CALL, .processes = 1, GETS},
     .beside = {BENCH_CALL, .processes = 1, ADDS}},
    {"upsert", "durable upsert of one row into 1,000,000", "fixed", .inspect = bench_lone_upsert},
    {"bulk", "durable upserts of 1,000,000 x 384", "fixed", .inspect = bench_bulk_upsert},
    {"bulk_ceiling", "the same in memory, or the disk's own rate", "fixed",
     .inspect = bench_bulk_ceiling},

    {"recovery", "another caller's wait at a fault", "fragile", .inspect = bench_time_recovery},
    {"undoing", "the same at a fault in a write", "fragile", .inspect = bench_time_undoing},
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
    TORCH_BATCH("mlp", "MLP"),
    TORCH_BATCH("lstm_3x160", "LSTM step, 3 layers of 160"),
    TORCH("mlp_tiny", "MLP 30-64-64-1"),
    TORCH("mlp_large", "MLP 1024-4096-4096-1000"),
    TORCH("onnx_mlp", "MLP 256-1024-1024-16 from ONNX"),
    TORCH("ranker", "ranking network"),
    TORCH("gru", "GRU step, 64 to 256"),
    TORCH("minilm_16", "MiniLM-L6, 16 tokens"),
    TORCH("minilm_128", "MiniLM-L6, 128 tokens"),
    TORCH("bert_16", "BERT-base, 16 tokens"),
    TORCH("bert_128", "BERT-base, 128 tokens"),
    TORCH("resnet", "ResNet-18, 224 x 224"),
    {"ort_trees", "ONNX Runtime on one core: 1,000 trees of depth 8", .model = "trees",
     .script = "onnxruntime"},

    {"torch_busy", "PyTorch multiplying matrices, alone", .run_ms = SPARSE_MS, .neighbour = true},
    {"resident", "top 10 of 100,000 every 20 ms, persistent", "search_resident", SPARSE_MS,
     .model = "search_100k",
     .timed = {BENCH_MODEL, .processes = 1, .quiet_us = SPARSE_US, .spin_us = VERY_PATIENT_US}},
    {"resident_shared", "the same beside busy PyTorch", "search_resident", SPARSE_MS,
     .model = "search_100k", .neighbour = true,
     .timed = {BENCH_MODEL, .processes = 1, .quiet_us = SPARSE_US, .spin_us = VERY_PATIENT_US}},
    {"parking", "top 10 of 100,000 every 20 ms, event_driven", "search_parking", SPARSE_MS,
     .model = "search_100k", .inspect = bench_check_relaunches,
     .timed = {BENCH_MODEL, .processes = 1, .quiet_us = SPARSE_US, .spin_us = VERY_PATIENT_US}},
    {"parking_shared", "the same beside busy PyTorch", "search_parking", SPARSE_MS,
     .model = "search_100k", .neighbour = true,
     .timed = {BENCH_MODEL, .processes = 1, .quiet_us = SPARSE_US, .spin_us = VERY_PATIENT_US}},
    {0},
};
/* clang-format on */

static_assert(sizeof bench_trials / sizeof *bench_trials <= BENCH_MAX_PLAN, "too many trials");

size_t bench_trial_index(const char *name)
{
    for (size_t i = 0; bench_trials[i].name; i++)
        if (!strcmp(bench_trials[i].name, name))
            return i;
    fprintf(stderr, "ringd-bench: a row names the trial %s, which the plan lacks\n", name);
    abort();
}
