/* What the files that keep state on the disk offer each other, and the rest of the engine. */
#ifndef RD_KEEPING_H
#define RD_KEEPING_H

#include <pthread.h>
#include <stdatomic.h>

#include "daemon/engine/engine.h"
#include "daemon/storage/snapshot_dir.h"

/* ---- errand.c ---- */

/* What it runs may use the disk, but neither the device nor the engine. */
struct rd_errand {
    void (*run)(void *argument);
    void *argument;
    int events;
    pthread_t thread;
    bool has_thread;
    atomic_bool done;
};

/* Its end is an event, which sets engine->errand_ended. */
void rd_start_errand(struct rd_engine *engine, struct rd_errand *errand, void (*run)(void *),
                     void *argument);
bool rd_errand_is_done(struct rd_errand *errand);

/* These breathe while they wait. */
void rd_await_errand(struct rd_engine *engine, struct rd_errand *errand);
void rd_run_errand(struct rd_engine *engine, void (*run)(void *), void *argument);

/* ---- capture.c: a kernel's state at one moment, as a snapshot's streams ---- */

struct rd_capture {
    struct rd_snapshot_head head;
    struct rd_extent {
        const char *data;    /* on the device: rows in use, or the values of keys */
        const char *entries; /* of those keys */
        uint64_t bytes;      /* of the data */
        uint64_t taken_ns;   /* on those keys' clock */
    } extents[RD_MAX_STATES];
    struct rd_memory copy; /* none: the extents are the kernel's own, which must stay frozen */
    uint64_t began_ns;     /* when the kernel was asked to stop */

    struct rd_buffer letters;

    /* How far the streams have been read. */
    uint32_t state;
    uint64_t at;
};

/* Leaves the kernel frozen. Makes a copy if asked to, and if there is room. */
void rd_capture(struct rd_engine *engine, struct rd_kernel *kernel, bool copy,
                struct rd_capture *capture);

/* Some bytes, perhaps none, of the present state. Returns whether they are its last. */
bool rd_read_capture(struct rd_capture *capture, char block[RD_SNAPSHOT_BLOCK_BYTES], size_t *len);

/* ---- save.c: one snapshot at a time ---- */

/* Answers once it is on the disk, which rd_tend_save() sees to. */
void rd_obey_snapshot(struct rd_engine *engine, struct rd_kernel *kernel,
                      const struct rd_engine_command *command);
void rd_tend_save(struct rd_engine *engine);

/* Whether a snapshot is being read from the kernel's own memory. */
bool rd_save_holds(const struct rd_engine *engine, const struct rd_kernel *kernel);

/* If a snapshot's copy takes up room on the device: returns true once it no longer does. */
bool rd_await_room(struct rd_engine *engine);

/* Each returns once no snapshot of the kernel is under way. */
void rd_finish_save(struct rd_engine *engine, const struct rd_kernel *kernel);
void rd_cancel_save(struct rd_engine *engine, const struct rd_kernel *kernel);

bool rd_is_saving(const struct rd_engine *engine, const struct rd_kernel *kernel);

/* Freezes the kernel and leaves it so. `outcome` is filled by when rd_is_saving() is false. */
void rd_begin_undo(struct rd_engine *engine, struct rd_kernel *kernel, struct rd_error *outcome);

/* Freezes the kernel, which must then never run again. */
int rd_save_final(struct rd_engine *engine, struct rd_kernel *kernel, struct rd_error *err);

/* With the engine stopped for good. Logs each failure, and returns the last. */
int rd_save_all(struct rd_engine *engine, struct rd_error *err);

/* ---- will.c: saving the state although a handler faults after the broker has gone ---- */

/* No kernel may come, go or change its memory while the will is in force. */
void rd_make_will(const struct rd_engine *engine);
void rd_revoke_will(void);

/* In the heir, whose second argument is the descriptor `will`. */
void rd_execute_will(struct rd_engine *engine, int will);

/* ---- fill.c ---- */

/* What a snapshot holds, with its states on the device. It starts as zeros. */
struct rd_contents {
    struct rd_memory states[RD_MAX_STATES];
    struct rd_buffer letters;
    struct rd_snapshot_stamp stamp;
    struct rd_history history;
    struct rd_sources sources;
    struct rd_param_records params;
};

void rd_free_contents(struct rd_contents *contents);

/* Reads a snapshot of the plan's states. On failure `contents` holds no memory. */
int rd_fill_now(struct rd_engine *engine, const struct rd_kernel_plan *plan, const char *path,
                struct rd_contents *contents, struct rd_error *err);

/*
 * The same by an errand, which `plan` and `contents` must outlast. Tend it whenever
 * engine->errand_ended has been set, until that returns true. To end it sooner cancels it.
 */
struct rd_fill *rd_begin_fill(struct rd_engine *engine, const struct rd_kernel_plan *plan,
                              const char *path, struct rd_contents *contents, struct rd_error *err);
bool rd_tend_fill(struct rd_fill *fill);
int rd_end_fill(struct rd_fill *fill, struct rd_error *err);

/* ---- restore.c: one restore at a time ---- */

/* Answers once that step is done, which rd_tend_restore() sees to, after rd_tend_save(). */
void rd_obey_restore(struct rd_engine *engine, struct rd_kernel *kernel,
                     const struct rd_engine_command *command);
void rd_tend_restore(struct rd_engine *engine);

/* Whether the kernel has stopped for one. */
bool rd_restore_holds(const struct rd_engine *engine, const struct rd_kernel *kernel);

/* Completes a restore that holds the kernel, and cancels any other of it. */
void rd_end_restore(struct rd_engine *engine, const struct rd_kernel *kernel);

/* ---- origin.c: where state comes from, and its epoch ---- */

/*
 * Gives a kernel that is being added its states, epoch and count of writes: those that the broker
 * kept, else its snapshot's, else fresh ones.
 */
int rd_open_state(struct rd_engine *engine, struct rd_kernel *kernel,
                  const struct rd_engine_command *command, struct rd_engine_answer *answer);

/* Adds to the history of a state of so many `writes` an epoch that the kernel has never had. */
void rd_add_epoch(struct rd_engine *engine, const struct rd_kernel *kernel,
                  struct rd_history *history, uint64_t writes);

/* For a frozen kernel whose states have just been reset. Removes the snapshots of the old. */
void rd_begin_anew(struct rd_engine *engine, struct rd_kernel *kernel, struct rd_error *notice);

/* Removes all of a kernel's snapshots. */
int rd_discard_snapshots(struct rd_engine *engine, struct rd_kernel *kernel, struct rd_error *err);

/* A stopped kernel takes the states, history and count of writes, and leaves its old states. */
void rd_adopt_contents(struct rd_kernel *kernel, struct rd_contents *contents);

/*
 * A stopped kernel takes those of the states that have memory, as one write, and leaves its old
 * ones in their places. Returns a bit for each.
 */
uint32_t rd_put_states(struct rd_kernel *kernel, struct rd_memory *states);

/* Exact only while the kernel is stopped. */
uint64_t rd_writes_of(const struct rd_kernel *kernel);

void rd_describe_state(const struct rd_kernel *kernel, struct rd_engine_answer *answer);

#endif
