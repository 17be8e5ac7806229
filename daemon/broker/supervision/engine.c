/* The engine's process, and the queue of commands to it. The loop's thread only. */
#include "daemon/broker/supervision/engine.h"

#include <errno.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <unistd.h>

#include "daemon/broker/events/uplink.h"
#include "daemon/broker/log.h"
#include "daemon/broker/loop.h"
#include "daemon/broker/monitor/sampler.h"
#include "daemon/broker/state/statedir.h"
#include "daemon/broker/watchdog.h"

#define HELLO_MS 60000 /* a cold driver can take many seconds to make a context */
#define LEAVE_MS 5000  /* what it would save, we still hold or have had it save already */

struct process {
    uv_process_t child;
    uv_poll_t poll;
    struct rd_watchdog watchdog; /* kills it */
    unsigned handles;
    int socket; /* -1 once we have hung up */
    bool greeted;
    const struct rd_engine_events *events;
};

TAILQ_HEAD(commands, rd_command);

static struct process *engine, *spare;
static struct commands queued = TAILQ_HEAD_INITIALIZER(queued);
static struct commands sent = TAILQ_HEAD_INITIALIZER(sent);
static const struct rd_command *awaited; /* the sent one that holds up the queue */
static uint32_t last_tag;
static bool pump_posted, closed;

static void on_socket(uv_poll_t *poll, int status, int events);

static void finish_unanswered(struct rd_command *command, const struct rd_error *err)
{
    struct rd_engine_answer answer = {.error = *err};
    struct rd_fds none = {0};

    command->done(command, &answer, &none);
}

/* Returns false if the command has to stay in the queue. */
static bool send_first(void)
{
    struct rd_command *command = TAILQ_FIRST(&queued);
    struct rd_engine_command message = {0};
    struct rd_error err = {0};
    struct rd_fds fds = {0};

    if (closed) {
        rd_fail_stopping(&err);
    } else if (command->write(command, &message, &fds, &err)) {
        message.tag = command->tag = ++last_tag;
        if (rd_packet_send(engine->socket, &message, RD_COMMAND_BYTES(message.op), &fds) == 0) {
            TAILQ_REMOVE(&queued, command, link);
            TAILQ_INSERT_TAIL(&sent, command, link);
            awaited = RD_IS_ANSWERED_LATE(message.op) ? NULL : command;
            return true;
        }
        if (errno == EAGAIN) {
            uv_poll_start(&engine->poll, UV_READABLE | UV_WRITABLE, on_socket);
            return false;
        }
        if (errno == EPIPE || errno == ECONNRESET)
            return false;
        rd_fail_errno(&err, "cannot send a command to the engine");
    }
    TAILQ_REMOVE(&queued, command, link);
    finish_unanswered(command, &err);
    return true;
}

static bool takes_commands(void)
{
    return engine && engine->greeted && engine->socket >= 0 && !awaited;
}

static void pump(void)
{
    while (!TAILQ_EMPTY(&queued) && (closed || takes_commands()) && send_first())
        continue;
}

static void on_pump(struct rd_task *task)
{
    (void)task;
    pump_posted = false;
    pump();
}

static void pump_soon(void)
{
    static struct rd_task task = {.run = on_pump};

    if (!pump_posted)
        rd_post(&task);
    pump_posted = true;
}

void rd_engine_submit(struct rd_command *command)
{
    TAILQ_INSERT_TAIL(&queued, command, link);
    pump_soon();
}

void rd_engine_submit_first(struct rd_command *command)
{
    TAILQ_INSERT_HEAD(&queued, command, link);
    pump_soon();
}

static void take_hello(const struct rd_engine_hello *hello)
{
    engine->greeted = true;
    uv_timer_stop(&engine->watchdog.timer);
    if (hello->error.status)
        rd_engine_dismiss();
    engine->events->greeted(hello);
}

static void take_answer(const struct rd_engine_answer *answer, struct rd_fds *fds)
{
    struct rd_command *command;

    TAILQ_FOREACH(command, &sent, link)
    {
        if (command->tag != answer->tag)
            continue;
        TAILQ_REMOVE(&sent, command, link);
        if (command == awaited)
            awaited = NULL;
        command->done(command, answer, fds);
        return;
    }
}

static void receive_all(void)
{
    while (engine->socket >= 0) {
        union {
            struct rd_engine_hello hello;
            struct rd_engine_answer answer;
        } packet;
        size_t expected = engine->greeted ? sizeof packet.answer : sizeof packet.hello;
        struct rd_fds fds;
        ssize_t len = rd_packet_receive(engine->socket, &packet, sizeof packet, &fds);

        /* If it left commands unread, Linux reports its death ahead of its last answers. */
        if (len == 0)
            len = rd_packet_receive(engine->socket, &packet, sizeof packet, &fds);
        if (len < 0 && errno == EAGAIN)
            return;
        if (len != (ssize_t)expected) {
            if (len)
                rd_log_error(
                    "cannot read the engine's answer: out of descriptors, or another build?");
            rd_engine_dismiss();
        } else if (engine->greeted) {
            take_answer(&packet.answer, &fds);
        } else {
            take_hello(&packet.hello);
        }
        rd_fds_close(&fds);
    }
}

static void on_socket(uv_poll_t *poll, int status, int events)
{
    if (status == 0 && (events & UV_WRITABLE))
        uv_poll_start(poll, UV_READABLE, on_socket);
    receive_all();
    pump();
}

static void on_closed(uv_handle_t *handle)
{
    struct process *process = handle->data;

    if (--process->handles == 0)
        free(process);
}

static void hang_up(struct process *process)
{
    if (process->socket < 0)
        return;
    uv_close((uv_handle_t *)&process->poll, on_closed);
    close(process->socket);
    process->socket = -1;
}

static void discard(struct process *process)
{
    hang_up(process);
    uv_close((uv_handle_t *)&process->watchdog.timer, on_closed);
    uv_close((uv_handle_t *)&process->child, on_closed);
}

static void recall_sent(void)
{
    struct rd_command *command;
    struct rd_error err;

    rd_fail(&err, RINGD_E_INTERRUPTED, "the engine died before it answered; see the daemon's log");
    awaited = NULL;
    /* From the last, so that they keep their order. */
    while ((command = TAILQ_LAST(&sent, commands))) {
        TAILQ_REMOVE(&sent, command, link);
        if (command->retries) {
            command->retries--;
            rd_engine_submit_first(command);
        } else {
            finish_unanswered(command, &err);
        }
    }
}

static void on_child_exit(uv_process_t *child, int64_t exit_status, int signal)
{
    struct process *process = child->data;

    if (process == spare) {
        if (!closed)
            rd_log_warning("the spare engine (pid %d) ended with %s %d; the next recovery will "
                           "take longer",
                           child->pid, signal ? "signal" : "status",
                           signal ? signal : (int)exit_status);
        discard(process);
        spare = NULL;
        return;
    }
    receive_all(); /* what it answered has happened, however soon it died afterwards */
    rd_event_ring_reset();
    discard(process);
    engine = NULL;
    recall_sent();
    process->events->gone((int)exit_status, signal);
}

static void on_unresponsive(uv_timer_t *timer)
{
    struct process *process = timer->data;

    rd_log_error("the engine does not respond; killing it");
    uv_process_kill(&process->child, SIGKILL);
}

static int spawn(struct process *process, const char *program, bool quietly, int their_socket)
{
    char *args[] = {(char *)program, (char *)rd_statedir(), NULL};
    uv_stdio_container_t stdio[] = {
        [STDIN_FILENO] = {.flags = UV_IGNORE},
        [STDOUT_FILENO] = {.flags = UV_INHERIT_FD, .data.fd = STDERR_FILENO},
        [STDERR_FILENO] = {.flags = quietly ? UV_IGNORE : UV_INHERIT_FD, .data.fd = STDERR_FILENO},
        [RD_ENGINE_FD] = {.flags = UV_INHERIT_FD, .data.fd = their_socket},
        [RD_STATS_FD] = {.flags = UV_INHERIT_FD, .data.fd = rd_sampler_fd()},
        [RD_ENGINE_LOCK_FD] = {.flags = UV_INHERIT_FD, .data.fd = rd_statedir_lock()},
        [RD_EVENT_RING_FD] = {.flags = UV_INHERIT_FD, .data.fd = rd_event_ring_fd()},
        [RD_EVENT_RING_BELL_FD] = {.flags = UV_INHERIT_FD, .data.fd = rd_event_ring_bell_fd()},
    };
    uv_process_options_t options = {
        .exit_cb = on_child_exit,
        .file = program,
        .args = args,
        .stdio = stdio,
        .stdio_count = sizeof stdio / sizeof *stdio,
    };
    int error = uv_poll_init(uv_default_loop(), &process->poll, process->socket);

    if (error) {
        close(process->socket);
        free(process);
        return error;
    }
    uv_timer_init(uv_default_loop(), &process->watchdog.timer);
    error = uv_spawn(uv_default_loop(), &process->child, &options);
    process->child.data = process->poll.data = process->watchdog.timer.data = process;
    process->handles = 3;
    if (error)
        discard(process);
    return error;
}

int rd_engine_prepare(const char *program, bool quietly, struct rd_error *err)
{
    struct process *process;
    int pair[2], error;

    if (spare)
        return 0;
    process = calloc(1, sizeof *process);
    if (!process || socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, pair) < 0) {
        rd_fail_errno(err, "cannot start %s", program);
        free(process);
        return err->status;
    }
    process->socket = pair[0];
    error = spawn(process, program, quietly, pair[1]);
    close(pair[1]);
    if (error)
        return rd_fail(err, RINGD_E_SYSTEM, "cannot start %s: %s", program, uv_strerror(error));
    spare = process;
    return 0;
}

void rd_engine_begin(const struct rd_engine_events *events)
{
    const rd_start_signal start_signal = 0;

    engine = spare;
    spare = NULL;
    engine->events = events;
    rd_packet_send(engine->socket, &start_signal, sizeof start_signal,
                   NULL); /* if it has died, its exit says so */
    uv_poll_start(&engine->poll, UV_READABLE, on_socket);
    rd_watchdog_start(&engine->watchdog, on_unresponsive, HELLO_MS);
}

int rd_engine_pid(void)
{
    return engine ? engine->child.pid : 0;
}

void rd_engine_dismiss(void)
{
    if (!engine || engine->socket < 0)
        return;
    hang_up(engine);
    rd_watchdog_start(&engine->watchdog, on_unresponsive, LEAVE_MS);
}

void rd_engine_close(void)
{
    closed = true;
    if (spare)
        uv_process_kill(&spare->child, SIGKILL);
    rd_engine_dismiss();
    pump_soon();
}
