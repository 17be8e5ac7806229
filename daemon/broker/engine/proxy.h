/*
 * The engine's process, and the queue of commands to it. The loop's thread only.
 *
 * A command is written only when its turn comes, which is once all before it are answered (but
 * for those that engine_protocol.h says are answered late). So it always sees the broker's tables
 * as the engine has them, and operations on a kernel are serialised without a lock or a queue of
 * their own. The queue outlives an engine: what waits in it goes to the next.
 */
#ifndef RD_BROKER_ENGINE_PROXY_H
#define RD_BROKER_ENGINE_PROXY_H

#include <sys/queue.h>

#include "daemon/abi/engine_protocol.h"
#include "daemon/broker/base/loop.h"
#include "daemon/broker/base/state_dir.h"
#include "proto/base/packet.h"

struct rd_command {
    /*
     * Fills `message`, of which only `op` is set, and lends descriptors in `fds`. Returning false
     * sends nothing, and ends the command with `err`. It may be called again for the same turn. May
     * be NULL.
     */
    bool (*write)(struct rd_command *command, struct rd_engine_command *message);
    /*
     * Called once, unless it is NULL. Descriptors left in `fds` are closed. The status is
     * RINGD_E_INTERRUPTED if the engine died before answering, and RINGD_E_UNAVAILABLE after
     * rd_engine_close.
     */
    void (*done)(struct rd_command *command, const struct rd_engine_answer *answer);
    enum rd_engine_op op;
    unsigned retries; /* how many more engines to offer it to, if one dies over it */

    /* Set by the queue. */
    bool pending;         /* from its submission until `done` */
    unsigned steps;       /* counted by rd_engine_submit_again() */
    struct rd_fds *fds;   /* valid during both callbacks */
    struct rd_error *err; /* valid during `write`; it starts as a success */
    uint32_t tag;
    TAILQ_ENTRY(rd_command) link;
};

/* Enough to outlast a read that kills two engines before it is refused. */
#define RD_COMMAND_RETRIES 3

struct rd_engine_events {
    /* Commands flow from now on, unless `hello` holds a failure: then the engine is dismissed. */
    void (*greeted)(void *owner, const struct rd_engine_hello *hello);
    /* Its process has ended, and all that it answered has been handled. */
    void (*exited)(void *owner);
    /* After that: every command that it had is done or back in the queue. */
    void (*gone)(void *owner, int exit_status, int signal);
};

TAILQ_HEAD(rd_command_queue, rd_command);

/* The broker's end of one device's engine, through all of its restarts. */
struct rd_engine_proxy {
    struct rd_loop *loop;
    struct rd_state_dir *state_dir;

    struct rd_engine_child *active, *spare;
    struct rd_command_queue queued;
    struct rd_command_queue sent;
    const struct rd_command *awaited; /* the sent one that holds up the queue */
    uint32_t last_tag;
    bool pump_posted, closed;
    struct rd_task pump_task;
    /* What each process inherits. Set before the first rd_engine_prepare. */
    int stats_fd, event_ring_fd, event_ring_bell_fd;
};

void rd_engine_init(struct rd_engine_proxy *engine, struct rd_loop *loop,
                    struct rd_state_dir *state_dir);

/*
 * Starts `program` as the spare, unless there is one. It starts the driver, which is a third of a
 * recovery, and waits. With `quietly`, the dynamic loader's complaint of a missing library stays
 * out of the log.
 */
int rd_engine_prepare(struct rd_engine_proxy *engine, const char *program, bool quietly,
                      struct rd_error *err);

/* Straight after that. Makes the spare the engine, of which there is one at a time. */
void rd_engine_begin(struct rd_engine_proxy *engine, const struct rd_engine_events *events,
                     void *owner);

/* The process's id, or 0 between engines. */
int rd_engine_pid(struct rd_engine_proxy *engine);

/* Neither calls the command before it returns. */
void rd_engine_submit(struct rd_engine_proxy *engine, struct rd_command *command);
void rd_engine_submit_first(struct rd_engine_proxy *engine, struct rd_command *command);

/* For the next step of a round of all kernels. Now and then it lets the other commands pass. */
void rd_engine_submit_again(struct rd_engine_proxy *engine, struct rd_command *command);

/* Hangs up, which makes an engine leave. One that lingers is killed. */
void rd_engine_dismiss(struct rd_engine_proxy *engine);

/* Dismisses the engine for good, and fails all commands, present and future. */
void rd_engine_close(struct rd_engine_proxy *engine);

#endif
