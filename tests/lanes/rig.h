/*
 * Callers, an engine and a dispatch loop in one process, where a sanitizer sees them all. The
 * engine is the real one without its main.c, and has one kernel, from kernels/.
 */
#ifndef RD_LANES_RIG_H
#define RD_LANES_RIG_H

#include "daemon/engine/core/engine.h"
#include "proto/wire/lane_client.h"
#include "tests/fuzz/fuzz.h"

/* As kernels/probe.yaml has them. */
#define PROBE_MOST_BYTES 1024u

enum {
    PROBE_LOOK,
    PROBE_CHANGE,
    PROBE_VISIT,
    PROBE_TYPES
};

struct probe_span {
    uint32_t offset, len;
};

struct probe_request {
    struct probe_span bytes, words;
};

struct probe_reply {
    uint64_t count;
    struct probe_span bytes;
};

/* ---- rig.c: for the thread that plays the engine ---- */

/* Before the program opens any file. */
void rig_open(struct rd_engine *engine);

/* Compiles the kernel with RIG_CXX, and returns its image's path, for the caller to free. */
char *rig_compile(const char *name);

/* Gives the engine that kernel, not yet launched. `program` is NULL if the caller will run it. */
struct rd_kernel *rig_add_kernel(struct rd_engine *engine, struct rd_program *program,
                                 const struct rd_program_info *info);

/* A small lane. Both ends use the engine's mapping, as a sanitizer goes by addresses. */
struct rd_lane *rig_attach(struct rd_engine *engine, uint32_t index, struct rd_lane_client *caller,
                           bool out_of_order);

/* ---- honest.c: a caller that keeps to the rules, and checks every reply ---- */

#define HONEST_KEY UINT64_C(0x686f6e6573740000)
#define HONEST_KEYS 3

struct honest {
    struct rd_lane_client caller;
    uint32_t seed;
    uint32_t changes;                     /* that have been answered */
    uint64_t writes, visits[HONEST_KEYS]; /* the latest counts */
};

/* Each returns whether there was room, or a reply. */
bool honest_send(struct honest *honest);
bool honest_take(struct honest *honest);

#endif
