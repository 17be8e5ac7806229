/*
 * The engine's process, and the queue of commands to it. The loop's thread only.
 *
 * A command is written only when its turn comes, which is once all before it are answered (but
 * for those that protocol.h says are answered late). So it always sees the broker's tables as
 * the engine has them, and operations on a kernel are serialised without a lock or a queue of their
 * own. The queue outlives an engine: what waits in it goes to the next.
 */
#ifndef RD_BROKER_ENGINE_H
#define RD_BROKER_ENGINE_H

#include <sys/queue.h>

#include "daemon/abi/engine_protocol.h"
#include "proto/base/packet.h"

struct rd_command {
    /*
     * Fills the zeroed `message`, and lends descriptors. Returning false sends nothing, and ends
     * the command with `err`, which starts as a success. It may be called again for the same turn.
     */
    bool (*write)(struct rd_command *command, struct rd_engine_command *message, struct rd_fds *fds,
                  struct rd_error *err);

    /*
     * Called once. Descriptors left in `fds` are closed. The status is RINGD_E_INTERRUPTED if the
     * engine died before answering, and RINGD_E_UNAVAILABLE after rd_engine_close.
     */
    void (*done)(struct rd_command *command, const struct rd_engine_answer *answer,
                 struct rd_fds *fds);

    unsigned retries; /* how many more engines to offer it to, if one dies over it */

    uint32_t tag;
    TAILQ_ENTRY(rd_command) link;
};

/* Enough to outlast a read that kills two engines before it is refused. */
#define RD_COMMAND_RETRIES 3

struct rd_engine_events {
    /* Commands flow from now on, unless `hello` holds a failure: then the engine is dismissed. */
    void (*greeted)(const struct rd_engine_hello *hello);
    /* Its process has ended, and every command that it had is done or back in the queue. */
    void (*gone)(int exit_status, int signal);
};

/*
 * Starts `program` as the spare, unless there is one. It starts the driver, which is a third of a
 * recovery, and waits. With `quietly`, the dynamic loader's complaint of a missing library stays
 * out of the log.
 */
int rd_engine_prepare(const char *program, bool quietly, struct rd_error *err);

/* Straight after that. Makes the spare the engine, of which there is one at a time. */
void rd_engine_begin(const struct rd_engine_events *events);

/* The process's id, or 0 between engines. */
int rd_engine_pid(void);

/* Neither calls the command before it returns. */
void rd_engine_submit(struct rd_command *command);
void rd_engine_submit_first(struct rd_command *command);

/* Hangs up, which makes an engine leave. One that lingers is killed. */
void rd_engine_dismiss(void);

/* Dismisses the engine for good, and fails all commands, present and future. */
void rd_engine_close(void);

#endif
