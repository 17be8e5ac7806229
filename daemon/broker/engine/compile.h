/* Runs of ringd-compile, a few at a time and each with a time limit. The loop's thread only. */
#ifndef RD_BROKER_ENGINE_COMPILE_H
#define RD_BROKER_ENGINE_COMPILE_H

#include "daemon/abi/engine_protocol.h"
#include "daemon/broker/base/completion.h"
#include "daemon/broker/base/loop.h"
#include "daemon/broker/base/settings.h"
#include "daemon/broker/base/state_dir.h"

struct rd_engine_target {
    const char *name; /* "cuda" or "cpu" */
    struct rd_engine_hello hello;
};

struct rd_compile_queue {
    struct rd_loop *loop;
    struct rd_state_dir *state_dir;

    const char *runtime_dir; /* which has a second cache, for when the first is full */
    const char *cache_dir;   /* NULL for the default */
    struct rd_limits limit;  /* the owner keeps these current */
    char program[PATH_MAX];
    TAILQ_HEAD(, rd_compile_job) waiting;
    TAILQ_HEAD(, rd_compile_job) running;
    int free_slots;
    bool closed;
    char chunk[16384]; /* for each read of output */
};

int rd_compile_open(struct rd_compile_queue *compiler, struct rd_loop *loop,
                    struct rd_state_dir *state_dir, struct rd_error *err);

/*
 * Answers with what ringd-compile printed. With no target the manifest is only described. `recipe`
 * is as in the `load` message, {"path", "id"?, "params"?, "directory"?}, and stays the caller's.
 * The broker's own may also have ringd-compile's "keep" and "unpack".
 */
void rd_compile(struct rd_compile_queue *compiler, json_object *recipe,
                const struct rd_engine_target *target, struct rd_completion *completion);

/* Ends every run, present and future, with RINGD_E_UNAVAILABLE. */
void rd_compile_close(struct rd_compile_queue *compiler);

#endif
