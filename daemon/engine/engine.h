/* The engine's state, and what its files offer each other. One thread runs them all. */
#ifndef RD_ENGINE_H
#define RD_ENGINE_H

#include "daemon/engine/device.h"
#include "daemon/engine/mailbox.h"
#include "daemon/storage/snapshot_format.h"
#include "proto/base/packet.h"
#include "proto/base/stopwatch.h"

struct rd_lane {
    struct rd_kernel *kernel;
    struct rd_lane_head *head;
    void *device_address;
    struct rd_lane_shape shape;
    uint32_t index, serial;
    int socket; /* -1 once the caller has gone */

    bool sleeping;
    uint64_t asleep_since;
    struct rd_lane *next_sleeper;

    bool barred;  /* the dispatch loop does not see it, and the engine refuses its requests */
    bool suspect; /* it may hold a read that waits for its trial */

    bool detached;
    uint32_t detach_tag;
};

/* One version of a kernel's code, with the memory that only that version uses. */
struct rd_code {
    struct rd_kernel_plan plan;
    struct rd_program *program;
    struct rd_program_info info;
    struct rd_memory staging;
    struct rd_run *runs; /* one for each block */
};

/* A block's count of handler entries and exits, as last read, and when it was first read so. */
struct rd_run {
    uint32_t count;
    uint64_t since; /* by its kernel's `run_time` */
};

struct rd_kernel {
    struct rd_code *code;
    struct rd_memory control;
    struct rd_memory states[RD_MAX_STATES];
    struct rd_mailbox mailbox;
    struct rd_origin origin;
    struct rd_signals *signals;
    struct rd_signals *device_signals;
    struct rd_lane *lanes[RD_MAX_LANES];
    uint32_t lane_end;
    struct rd_transfer *transfer; /* NULL: none */
    uint32_t died_busy;           /* blocks that were in a handler when the last engine died */

    bool launched; /* and not yet seen to leave */
    bool stopping;
    bool held;   /* by a stop: launch nothing */
    bool frozen; /* by a transfer, a snapshot or a load, likewise */
    bool paused, parked;
    bool refusing;                 /* it is unfilled, so its calls are refused */
    bool dozed;                    /* its next launch only goes on with the last one */
    bool fresh;                    /* its hook has not yet seen its state as it now is */
    bool rebuild;                  /* its per-key tables come from another engine */
    uint32_t serial, launch_flags; /* of its last launch */
    uint64_t launched_at, launches;

    struct rd_snapshot_stamp saved; /* its latest snapshot, as far as this engine knows */
    uint64_t saved_messages;
    bool unsaved; /* its state may differ from that in ways that `writes` does not show */
    bool sealed;  /* that snapshot is final, so it must not run again */

    uint32_t submitted; /* summed over its lanes at the last tick */
    uint64_t active_at, keys_renewed_at;

    struct rd_stopwatch run_time; /* what handlers are timed by */
    uint64_t checked_at;          /* for a hang, by `run_time` */
};

struct rd_engine {
    struct rd_device device;
    struct rd_kernel *kernels[RD_MAX_KERNELS];
    struct rd_signals *signals, *device_signals;
    struct rd_post_office post;
    uint64_t key_seed;
    uint32_t generation;
    bool serving;
    bool careful;

    bool single_file;       /* the dispatch loops see a lane only for its turn */
    uint64_t trials_at;     /* when suspects are next tried; 0 if there are none */
    uint64_t probation_end; /* 0 if lanes need not take turns */

    const char *state_dir;
    struct rd_save *save;       /* the snapshot under way, or NULL */
    struct rd_restore *restore; /* likewise */

    int events;        /* an epoll descriptor */
    int errand_events; /* an eventfd */
    bool commanded;    /* the broker's connection is readable */
    bool errand_ended; /* since the save and the restore were last tended */

    struct rd_lane *sleepers;
    int caller_core; /* of the last to wake a kernel, or -1 */
    bool beside_caller;
    uint32_t detached;
    uint64_t detached_at; /* the first of them */

    uint64_t relaunch_ns; /* nonzero: no launch may last much longer */
    bool memcheck;        /* it runs under compute-sanitizer */
    uint64_t watched_at, stopped_at;
    bool crowded; /* some launch's blocks have not all found room */
    bool printed; /* a kernel that prints has run since the last flush */
};

#define RD_EACH_KERNEL(engine, kernel)                                    \
    for (struct rd_kernel **kernel##_at = (engine)->kernels, *kernel;     \
         kernel##_at < (engine)->kernels + RD_MAX_KERNELS; kernel##_at++) \
        if ((kernel = *kernel##_at))

#define RD_EACH_LANE(kernel, lane)                                      \
    for (struct rd_lane **lane##_at = (kernel)->lanes, *lane;           \
         lane##_at < (kernel)->lanes + (kernel)->lane_end; lane##_at++) \
        if ((lane = *lane##_at))

/* The board's address on the device, for taking addresses within it. */
static inline struct rd_control_block *rd_control_of(const struct rd_kernel *kernel)
{
    return kernel->control.address;
}

/* Whether a required state has yet to be filled. Such a kernel is never launched. */
static inline bool rd_is_unfilled(const struct rd_kernel *kernel)
{
    return kernel->code->plan.required & ~kernel->origin.sources.filled;
}

/* ---- report.c ---- */

void rd_answer(const struct rd_engine_answer *answer, const struct rd_fds *fds);

/* Logs why, and leaves with RD_ENGINE_EXIT_FAULT. */
_Noreturn void rd_engine_fault(const char *format, ...) __attribute__((format(printf, 1, 2)));

/* ---- gauges.c ---- */

int rd_open_shared_stats(struct rd_error *err);
void rd_show_life(uint64_t now);
void rd_sample(const struct rd_engine *engine, uint32_t index);
enum rd_kernel_state rd_state_of(const struct rd_kernel *kernel);

/* ---- load.c ---- */

/* Answers the command. `fds` stay the caller's. */
void rd_load(struct rd_engine *engine, const struct rd_engine_command *command,
             const struct rd_fds *fds);

/* Takes a dead engine's kernel without its code, so only to save it. */
int rd_inherit(struct rd_engine *engine, const struct rd_engine_command *command,
               const struct rd_fds *fds, struct rd_error *err);

int rd_unload(struct rd_engine *engine, const struct rd_engine_command *command,
              struct rd_error *err);

/* ---- memory.c ---- */

/* The lengths that files give growable arrays, by the index of the state that holds each. */
struct rd_lengths {
    const struct rd_state_plan *set_by[RD_MAX_STATES]; /* NULL: nothing */
    uint64_t rows[RD_MAX_STATES];
};

/* `rows` counts for a growable array only, here and below. */
int rd_agree_on_rows(struct rd_lengths *lengths, const struct rd_kernel_plan *plan,
                     const struct rd_state_plan *state, uint64_t rows, struct rd_error *err);
uint64_t rd_bytes_of_rows(const struct rd_state_plan *state, uint64_t rows);

/* With its table, if it is per key. */
uint64_t rd_state_bytes(const struct rd_state_plan *state);

/* What its length says, within its shape. */
uint64_t rd_rows_in_use(const struct rd_kernel *kernel, const struct rd_state_plan *state);

void rd_free_states(struct rd_memory *states);
void rd_swap_states(struct rd_memory *a, struct rd_memory *b);

/* Within the device. `crowded` starts false, and remembers that other kernels had to make room. */
void rd_copy(struct rd_engine *engine, void *to, const void *from, uint64_t bytes, bool *crowded);

/* Memory for a copy that can be done without. False if there is no room. */
bool rd_make_spare(struct rd_memory *memory, uint64_t bytes);

/* Readies new memory, so that a copy to it takes no longer than it must. */
void rd_back_memory(struct rd_engine *engine, const struct rd_memory *memory);

/* Maps a dead engine's board and states, and clears from the board all that died with it. */
int rd_import_memory(struct rd_kernel *kernel, const struct rd_kernel_plan *plan, const int *fds,
                     struct rd_error *err);

/* The descriptors that the broker is to hold. */
void rd_lend_memory(const struct rd_kernel *kernel, struct rd_fds *memory);

/* ---- transfer.c ---- */

/* Takes a step of a put or a get, and answers it. */
void rd_obey_transfer(struct rd_engine *engine, struct rd_kernel *kernel,
                      const struct rd_engine_command *command);

/* Drops the kernel's transfer, if it has one. */
void rd_end_transfer(struct rd_engine *engine, struct rd_kernel *kernel);

/* Thaws the kernel, unless a get, a snapshot or a restore still needs it stopped. */
void rd_release(struct rd_engine *engine, struct rd_kernel *kernel);

/* ---- lanes.c ---- */

int rd_attach(struct rd_engine *engine, struct rd_kernel *kernel,
              const struct rd_engine_command *command, const struct rd_fds *fds,
              struct rd_error *err);

/* Puts a lane on the board, taking it up where a dead engine or a bar left it. */
void rd_publish_lane(struct rd_engine *engine, struct rd_lane *lane);

/* Whether the dispatch loop may take it in hand. One that has it keeps it until the next stop. */
void rd_show_lane(struct rd_lane *lane, bool shown);

void rd_detach(struct rd_engine *engine, struct rd_lane *lane, uint32_t tag);

/* With all kernels stopped: lets go of a kernel's detached lanes, or of all of them. */
void rd_release_lanes(struct rd_engine *engine, struct rd_kernel *kernel, bool all);

/* Whether a message that could start has no reply yet. */
bool rd_lane_has_work(const struct rd_lane *lane);
bool rd_kernel_has_work(const struct rd_kernel *kernel);

/* ---- blame.c ---- */

/* How many blocks the board shows in a handler or a hook. */
uint32_t rd_busy_blocks(const struct rd_kernel *kernel);

/* Decides what becomes of each message that was running when the last engine died. */
void rd_blame(struct rd_engine *engine, uint32_t flags, struct rd_verdict *verdict);

/* Ends the engine over a handler that does not return, and tells the next one which, if it can. */
_Noreturn void rd_die_of_hang(struct rd_engine *engine, struct rd_kernel *kernel);

/* ---- turns.c ---- */

/* Before the start publishes the lanes. */
void rd_plan_turns(struct rd_engine *engine, uint32_t probation_ms);

/* A lane with a suspect has been published. */
void rd_plan_trials(struct rd_engine *engine);

/* Tries suspects alone, and serves a round of a probation. Returns when to call it again. */
uint64_t rd_take_turns(struct rd_engine *engine);

/* ---- bar.c ---- */

/* Answers a message that no dispatch loop will. */
void rd_write_refusal(const struct rd_engine *engine, struct rd_lane *lane, uint32_t seq,
                      int status);

/* Answers what waits in barred lanes, or all an unfilled kernel's. Returns whether there is one. */
bool rd_refuse_barred(const struct rd_engine *engine, struct rd_kernel *kernel);

void rd_lift_bars(struct rd_engine *engine, struct rd_kernel *kernel);

/* After the answer to a command that may have filled the kernel, or left it stopped and unfilled.
 */
void rd_follow_filling(struct rd_engine *engine, struct rd_kernel *kernel);

/* ---- events.c ---- */

int rd_open_events(struct rd_engine *engine, struct rd_error *err);

/* Once to begin with, and after each command. */
void rd_expect_command(struct rd_engine *engine);

/* Sleeps until some event, or for `nap_ns`, and answers knocks. Returns whether there was one. */
bool rd_await_events(struct rd_engine *engine, uint64_t nap_ns);

/* ---- wake.c ---- */

int rd_listen_to_lane(struct rd_engine *engine, struct rd_lane *lane, struct rd_error *err);
void rd_forget_lane(struct rd_engine *engine, struct rd_lane *lane);

void rd_answer_knocks(struct rd_engine *engine, struct rd_lane *const *lanes, unsigned count);

/* Whether a caller of a running kernel has slept since that time or longer. */
bool rd_owes_wake(const struct rd_engine *engine, uint64_t asleep_by);

/* Wakes callers whose replies are there. Returns when to call it again. */
uint64_t rd_serve_wakes(struct rd_engine *engine);

void rd_wait_beside_caller(struct rd_engine *engine, bool beside);

/* Tells callers whether the kernel needs a knock. */
void rd_announce_lane(const struct rd_engine *engine, struct rd_lane *lane);
void rd_announce(const struct rd_engine *engine, struct rd_kernel *kernel);

/* ---- residency.c ---- */

/* Launches the kernel if it should be running and is not. */
void rd_settle(struct rd_engine *engine, struct rd_kernel *kernel);

/* Whether all blocks of its last launch have started. */
bool rd_is_resident(const struct rd_kernel *kernel);

void rd_pause(struct rd_engine *engine, struct rd_kernel *kernel);
void rd_freeze(struct rd_engine *engine, struct rd_kernel *kernel);
void rd_thaw(struct rd_engine *engine, struct rd_kernel *kernel);
void rd_park(struct rd_engine *engine, struct rd_kernel *kernel);
void rd_unpark(struct rd_engine *engine, struct rd_kernel *kernel);

/* Every driver call that waits for resident kernels goes between these two. */
void rd_stop_all(struct rd_engine *engine);
void rd_go_on(struct rd_engine *engine);

/*
 * rd_go_on(), before memory is mapped or freed. That holds up no kernel, but it does a launch and
 * this thread, so it waits a short while until they serve and those who slept through the stop are
 * woken.
 */
void rd_get_going(struct rd_engine *engine);

/* With all kernels stopped: tries whether they can all be resident, `newcomer` among them. */
int rd_rehearse(struct rd_engine *engine, struct rd_kernel *newcomer, struct rd_error *err);

/* ---- watch.c ---- */

/* How long an idle kernel stays resident; 0 is for ever. */
uint64_t rd_linger_ns(const struct rd_engine *engine, const struct rd_kernel *kernel);

/* Whether an event-driven kernel counts as parked, rather than just dozing. */
bool rd_is_parked(const struct rd_kernel *kernel);

/* What cannot wait, for use within long commands: wake-ups, faults and hangs. */
void rd_breathe(struct rd_engine *engine);

/* How soon rd_tick() is due after an event, which may have launched a kernel. */
uint64_t rd_first_look_ns(struct rd_engine *engine);

/* All that is done by the clock. Returns when to call it again. */
uint64_t rd_tick(struct rd_engine *engine);

#endif
