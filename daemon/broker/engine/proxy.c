/* The engine's process, and the queue of commands to it. The loop's thread only. */
#include "daemon/broker/engine/proxy.h"

#include <errno.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <unistd.h>

#include "daemon/broker/base/log.h"
#include "daemon/broker/base/watchdog.h"

#define STEPS_IN_A_ROW 128
#define HELLO_MS 60000 /* a cold driver can take many seconds to make a context */
#define LEAVE_MS 5000  /* what it would save, we still hold or have had it save already */

struct rd_engine_child {
    uv_process_t child;
    uv_poll_t poll;
    struct rd_watchdog watchdog; /* kills it */
    unsigned handles;
    int socket; /* -1 once we have hung up */
    bool greeted;
    struct rd_engine_proxy *engine;
    const struct rd_engine_events *events;
    void *owner;
};

static void on_socket(uv_poll_t *poll, int status, int events);

static void finish(struct rd_command *command, const struct rd_engine_answer *answer,
                   struct rd_fds *fds)
{
    command->pending = false;
    command->fds = fds;
    if (command->done)
        command->done(command, answer);
}

/* Returns false if the command has to stay in the queue. */
static bool send_first(struct rd_engine_proxy *engine)
{
    struct rd_command *command = TAILQ_FIRST(&engine->queued);
    struct rd_engine_command message = {.op = command->op};
    struct rd_error err = {0};
    struct rd_fds fds = {0};

    command->fds = &fds;
    command->err = &err;
    if (engine->closed) {
        rd_fail_stopping(&err);
    } else if (!command->write || command->write(command, &message)) {
        message.tag = command->tag = ++engine->last_tag;
        if (rd_packet_send(engine->active->socket, &message, RD_COMMAND_BYTES(message.op), &fds) ==
            0) {
            TAILQ_REMOVE(&engine->queued, command, link);
            TAILQ_INSERT_TAIL(&engine->sent, command, link);
            engine->awaited = RD_IS_ANSWERED_LATE(message.op) ? NULL : command;
            return true;
        }
        if (errno == EAGAIN) {
            uv_poll_start(&engine->active->poll, UV_READABLE | UV_WRITABLE, on_socket);
            return false;
        }
        if (errno == EPIPE || errno == ECONNRESET)
            return false;
        rd_fail_errno(&err, "cannot send a command to the engine");
    }
    TAILQ_REMOVE(&engine->queued, command, link);
    finish(command, &(struct rd_engine_answer){.error = err}, &(struct rd_fds){0});
    return true;
}

static bool takes_commands(struct rd_engine_proxy *engine)
{
    return engine->active && engine->active->greeted && engine->active->socket >= 0 &&
           !engine->awaited;
}

static void pump(struct rd_engine_proxy *engine)
{
    while (!TAILQ_EMPTY(&engine->queued) && (engine->closed || takes_commands(engine)) &&
           send_first(engine))
        continue;
}

static void on_pump(struct rd_task *task)
{
    struct rd_engine_proxy *engine = RD_OWNER(task, struct rd_engine_proxy, pump_task);

    engine->pump_posted = false;
    pump(engine);
}

static void pump_soon(struct rd_engine_proxy *engine)
{
    if (!engine->pump_posted)
        rd_post(engine->loop, &engine->pump_task);
    engine->pump_posted = true;
}

void rd_engine_submit(struct rd_engine_proxy *engine, struct rd_command *command)
{
    command->pending = true;
    TAILQ_INSERT_TAIL(&engine->queued, command, link);
    pump_soon(engine);
}

void rd_engine_submit_first(struct rd_engine_proxy *engine, struct rd_command *command)
{
    command->pending = true;
    TAILQ_INSERT_HEAD(&engine->queued, command, link);
    pump_soon(engine);
}

void rd_engine_submit_again(struct rd_engine_proxy *engine, struct rd_command *command)
{
    if (++command->steps % STEPS_IN_A_ROW)
        rd_engine_submit_first(engine, command);
    else
        rd_engine_submit(engine, command);
}

static void take_hello(struct rd_engine_proxy *engine, const struct rd_engine_hello *hello)
{
    engine->active->greeted = true;
    uv_timer_stop(&engine->active->watchdog.timer);
    if (hello->error.status)
        rd_engine_dismiss(engine);
    engine->active->events->greeted(engine->active->owner, hello);
}

/* The rest of such a hello may be laid out differently, so it is not read. */
static void refuse_version(struct rd_engine_proxy *engine, uint32_t version)
{
    struct rd_engine_hello hello = {0};

    rd_fail(&hello.error, RINGD_E_SYSTEM,
            "it speaks protocol version %u, and this daemon version %u; install both from one "
            "build, and restart ringd",
            version, RD_ENGINE_PROTOCOL_VERSION);
    take_hello(engine, &hello);
}

static void take_answer(struct rd_engine_proxy *engine, const struct rd_engine_answer *answer,
                        struct rd_fds *fds)
{
    struct rd_command *command;

    TAILQ_FOREACH (command, &engine->sent, link) {
        if (command->tag != answer->tag)
            continue;
        TAILQ_REMOVE(&engine->sent, command, link);
        if (command == engine->awaited)
            engine->awaited = NULL;
        finish(command, answer, fds);
        return;
    }
}

static void receive_all(struct rd_engine_proxy *engine)
{
    while (engine->active->socket >= 0) {
        union {
            struct rd_engine_hello hello;
            struct rd_engine_answer answer;
        } packet;
        size_t expected = engine->active->greeted ? sizeof packet.answer : sizeof packet.hello;
        struct rd_fds fds;
        ssize_t len = rd_packet_receive(engine->active->socket, &packet, sizeof packet, &fds);

        /* If it left commands unread, Linux reports its death ahead of its last answers. */
        if (len == 0)
            len = rd_packet_receive(engine->active->socket, &packet, sizeof packet, &fds);
        if (len < 0 && errno == EAGAIN)
            return;
        if (!engine->active->greeted && len >= (ssize_t)sizeof packet.hello.version &&
            packet.hello.version != RD_ENGINE_PROTOCOL_VERSION) {
            refuse_version(engine, packet.hello.version);
        } else if (len != (ssize_t)expected) {
            if (len)
                rd_log_error(
                    "cannot read the engine's answer: out of descriptors, or another build?");
            rd_engine_dismiss(engine);
        } else if (engine->active->greeted) {
            take_answer(engine, &packet.answer, &fds);
        } else {
            take_hello(engine, &packet.hello);
        }
        rd_fds_close(&fds);
    }
}

static void on_socket(uv_poll_t *poll, int status, int events)
{
    struct rd_engine_proxy *engine = RD_OWNER(poll, struct rd_engine_child, poll)->engine;

    if (status == 0 && (events & UV_WRITABLE))
        uv_poll_start(poll, UV_READABLE, on_socket);
    receive_all(engine);
    pump(engine);
}

static void on_closed(uv_handle_t *handle)
{
    struct rd_engine_child *process = handle->data;

    if (--process->handles == 0)
        free(process);
}

static void hang_up(struct rd_engine_child *process)
{
    if (process->socket < 0)
        return;
    uv_close((uv_handle_t *)&process->poll, on_closed);
    close(process->socket);
    process->socket = -1;
}

static void discard(struct rd_engine_child *process)
{
    hang_up(process);
    uv_close((uv_handle_t *)&process->watchdog.timer, on_closed);
    uv_close((uv_handle_t *)&process->child, on_closed);
}

static void recall_sent(struct rd_engine_proxy *engine)
{
    struct rd_command *command;
    struct rd_engine_answer lost = {0};

    rd_fail(&lost.error, RINGD_E_INTERRUPTED,
            "the engine died before it answered; see the daemon's log");
    engine->awaited = NULL;
    /* From the last, so that they keep their order. */
    while ((command = TAILQ_LAST(&engine->sent, rd_command_queue))) {
        TAILQ_REMOVE(&engine->sent, command, link);
        if (command->retries) {
            command->retries--;
            rd_engine_submit_first(engine, command);
        } else {
            finish(command, &lost, &(struct rd_fds){0});
        }
    }
}

static void on_child_exit(uv_process_t *child, int64_t exit_status, int signal)
{
    struct rd_engine_child *process = child->data;
    struct rd_engine_proxy *engine = process->engine;

    if (process == engine->spare) {
        if (!engine->closed)
            rd_log_warning("the spare engine (pid %d) ended with %s %d; the next recovery will "
                           "take longer",
                           child->pid, signal ? "signal" : "status",
                           signal ? signal : (int)exit_status);
        discard(process);
        engine->spare = NULL;
        return;
    }
    receive_all(engine); /* what it answered has happened, however soon it died afterwards */
    process->events->exited(process->owner);
    discard(process);
    engine->active = NULL;
    recall_sent(engine);
    process->events->gone(process->owner, (int)exit_status, signal);
}

static void on_unresponsive(uv_timer_t *timer)
{
    struct rd_engine_child *process = timer->data;

    rd_log_error("the engine does not respond; killing it");
    uv_process_kill(&process->child, SIGKILL);
}

static int spawn(struct rd_engine_child *process, const char *program, bool quietly,
                 int their_socket)
{
    struct rd_loop *loop = process->engine->loop;
    char *args[] = {(char *)program, (char *)process->engine->state_dir->path, NULL};
    uv_stdio_container_t stdio[] = {
        [STDIN_FILENO] = {.flags = UV_IGNORE},
        [STDOUT_FILENO] = {.flags = UV_INHERIT_FD, .data.fd = STDERR_FILENO},
        [STDERR_FILENO] = {.flags = quietly ? UV_IGNORE : UV_INHERIT_FD, .data.fd = STDERR_FILENO},
        [RD_ENGINE_FD] = {.flags = UV_INHERIT_FD, .data.fd = their_socket},
        [RD_STATS_FD] = {.flags = UV_INHERIT_FD, .data.fd = process->engine->stats_fd},
        [RD_ENGINE_LOCK_FD] = {.flags = UV_INHERIT_FD, .data.fd = process->engine->state_dir->lock},
        [RD_EVENT_RING_FD] = {.flags = UV_INHERIT_FD, .data.fd = process->engine->event_ring_fd},
        [RD_EVENT_RING_BELL_FD] = {.flags = UV_INHERIT_FD,
                                   .data.fd = process->engine->event_ring_bell_fd},
    };
    uv_process_options_t options = {
        .exit_cb = on_child_exit,
        .file = program,
        .args = args,
        .stdio = stdio,
        .stdio_count = sizeof stdio / sizeof *stdio,
    };
    int error = uv_poll_init(&loop->uv, &process->poll, process->socket);

    if (error) {
        close(process->socket);
        free(process);
        return error;
    }
    uv_timer_init(&loop->uv, &process->watchdog.timer);
    error = uv_spawn(&loop->uv, &process->child, &options);
    process->child.data = process->poll.data = process->watchdog.timer.data = process;
    process->handles = 3;
    if (error)
        discard(process);
    return error;
}

int rd_engine_prepare(struct rd_engine_proxy *engine, const char *program, bool quietly,
                      struct rd_error *err)
{
    struct rd_engine_child *process;
    int pair[2], error;

    if (engine->spare)
        return 0;
    process = calloc(1, sizeof *process);
    if (!process || socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, pair) < 0) {
        rd_fail_errno(err, "cannot start %s", program);
        free(process);
        return err->status;
    }
    process->engine = engine;
    process->socket = pair[0];
    error = spawn(process, program, quietly, pair[1]);
    close(pair[1]);
    if (error)
        return rd_fail(err, RINGD_E_SYSTEM, "cannot start %s: %s", program, uv_strerror(error));
    engine->spare = process;
    return 0;
}

void rd_engine_begin(struct rd_engine_proxy *engine, const struct rd_engine_events *events,
                     void *owner)
{
    const rd_start_signal start_signal = 0;

    engine->active = engine->spare;
    engine->spare = NULL;
    engine->active->events = events;
    engine->active->owner = owner;
    rd_packet_send(engine->active->socket, &start_signal, sizeof start_signal,
                   NULL); /* if it has died, its exit says so */
    uv_poll_start(&engine->active->poll, UV_READABLE, on_socket);
    rd_watchdog_start(&engine->active->watchdog, on_unresponsive, HELLO_MS);
}

int rd_engine_pid(struct rd_engine_proxy *engine)
{
    return engine->active ? engine->active->child.pid : 0;
}

void rd_engine_dismiss(struct rd_engine_proxy *engine)
{
    if (!engine->active || engine->active->socket < 0)
        return;
    hang_up(engine->active);
    rd_watchdog_start(&engine->active->watchdog, on_unresponsive, LEAVE_MS);
}

void rd_engine_close(struct rd_engine_proxy *engine)
{
    engine->closed = true;
    if (engine->spare)
        uv_process_kill(&engine->spare->child, SIGKILL);
    rd_engine_dismiss(engine);
    pump_soon(engine);
}

void rd_engine_init(struct rd_engine_proxy *engine, struct rd_loop *loop,
                    struct rd_state_dir *state_dir)
{
    engine->loop = loop;
    engine->state_dir = state_dir;
    TAILQ_INIT(&engine->queued);
    TAILQ_INIT(&engine->sent);
    engine->pump_task.run = on_pump;
}
