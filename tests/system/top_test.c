/* ringctl top: its figures, its forms, and its manners on a terminal. */
#include <fcntl.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <termios.h>

#include "tests/system/harness/wire_client.h"
#include "tests/system/harness/work.h"

#define BRIEFLY "--interval", "20ms"

static json_object *caller_via(json_object *view, const char *transport)
{
    json_object *callers = json_at(view, "/callers");

    for (size_t i = 0; i < json_object_array_length(callers); i++) {
        json_object *caller = json_object_array_get_idx(callers, i);

        if (!strcmp(text_at(caller, "/transport"), transport) && int_at(caller, "/requests"))
            return caller;
    }
    cr_assert_fail("no caller has used %s: %s", transport, json_text(view));
    return NULL;
}

SYSTEM_TEST(top, top_gives_each_caller_its_own_counts)
{
    static const char *const transports[] = {"lane", "ipc", "tcp"};
    ringd_queue *queues[TCP + 1];
    json_object *view;

    daemon_start("work");
    EACH_TRANSPORT (via) {
        queues[via] = open_queue(via, "work");
        for (unsigned i = 0; i <= via; i++) {
            submit_job(queues[via], "look", 1, (struct job){.status = 7});
            expect_reply(queues[via], 1, 7);
        }
    }
    ringctl("pause", "work");
    EACH_TRANSPORT (via)
        submit_job(queues[via], "look", 2, (struct job){0});
    EVENTUALLY(int_at(view = ringctl("top", BRIEFLY), "/kernels/0/depth") == 3, "%s",
               json_text(view));
    ASSERT_EQ(int_at(view, "/kernels/0/errors"), 6);
    ASSERT_MENTIONS(text_at(view, "/kernels/0/state"), "paused");
    EACH_TRANSPORT (via) {
        json_object *caller = caller_via(view, transports[via]);

        ASSERT_EQ(int_at(caller, "/errors"), via + 1);
        ASSERT_EQ(int_at(caller, "/depth"), 1);
        ASSERT_MENTIONS(text_at(caller, "/kernel"), "work");
        if (via == TCP)
            ASSERT_MENTIONS(text_at(caller, "/address"), "127.0.0.1");
        else
            ASSERT_EQ(int_at(caller, "/pid"), getpid());
    }
    ringctl("resume", "work");
    EACH_TRANSPORT (via)
        ringd_close(queues[via]);
}

static pid_t start_top(const char *const *argv)
{
    return spawn(argv, write_text("top", ""), temp_path("top"));
}

/* The last whole line of what start_top() has printed that has `words`; NULL if there is none. */
static json_object *view_with(const char *words)
{
    const char *found = NULL;

    for (char *line = read_text(temp_path("top")), *end; (end = strchr(line, '\n'));
         line = end + 1) {
        *end = '\0';
        found = strstr(line, words) ? line : found;
    }
    return found ? json_keep(json_tokener_parse(found)) : NULL;
}

static double number_at(json_object *value, const char *pointer)
{
    json_object *number = NULL;

    json_pointer_get(value, pointer, &number);
    return json_object_get_double(number);
}

static bool shows_a_call(ringd_queue *queue, json_object **view)
{
    run_job(queue, "look", (struct job){.hold_us = 3000});
    *view = view_with("kernels");
    return number_at(*view, "/kernels/0/requests_per_s") > 0 &&
           number_at(*view, "/kernels/0/p50_us") > 0 && number_at(*view, "/callers/0/mean_us") > 0;
}

SYSTEM_TEST(top, a_stream_of_views_from_top_has_rates_and_outlasts_the_daemon)
{
    json_object *view;

    daemon_start("work");
    ringd_queue *queue = open_queue(IPC, "work");
    pid_t top =
        start_top(LIST(build_path("bin/ringctl"), "top", "--json", "--views", "0", BRIEFLY));

    EVENTUALLY(shows_a_call(queue, &view), "no rate in %s", json_text(view));
    cr_assert(number_at(view, "/kernels/0/p50_us") > 2097, "%s", json_text(view));
    ringd_close(queue);

    ASSERT_EQ(daemon_stop(SIGTERM), 0);
    EVENTUALLY(view_with("no daemon is running"), "it never missed the daemon");
    daemon_start("work");
    EVENTUALLY(view = view_with(text("\"pid\":%d,", daemon_pid())), "it never found the next");
    cr_assert(json_object_get_double(json_at(view, "/kernels/0/requests_per_s")) == 0);
    kill(top, SIGTERM);
    ASSERT_EQ(reap(top), 128 + SIGTERM);
}

SYSTEM_TEST(top, top_says_who_fell_back_to_a_socket_and_why)
{
    ringd_conn *conn;
    ringd_queue *queue;

    daemon_start_configured(text("kernels: ['%s']\nlimits: {lanes: 0}", manifest("work")));
    ASSERT_OK(ringd_connect(NULL, NULL, &conn));
    ASSERT_OK(ringd_open(conn, "work", NULL, &queue));
    look(queue);
    ASSERT_MENTIONS(run_ringctl("top", BRIEFLY).out,
                    text("has no lane to work: %s\n", ringd_fallback_reason(queue)));
    ringd_close(queue);
    ringd_disconnect(conn);
}

SYSTEM_TEST(top, top_shows_a_callers_name_and_reason_without_their_control_characters)
{
    daemon_start("work");
    nng_socket socket = wire_dial(address_of(IPC));

    ASSERT_EQ(prctl(PR_SET_NAME, "odd\033[2J"), 0);
    payload_of(wire_call(socket, "'kernel': 'ringd', 'type': 'fallback'",
                         "{'kernel': 'work', 'reason': 'too many\\u001b[2J lanes'}"));
    struct outcome top = run_ringctl("top", BRIEFLY);

    ASSERT_EQ(top.status, 0);
    ASSERT_MENTIONS(top.out, "ipc!");
    ASSERT_MENTIONS(top.out,
                    text("odd?[2J[%d] has no lane to work: too many?[2J lanes\n", getpid()));
    cr_assert(!strchr(top.all, '\033'));
    nng_close(socket);
}

SYSTEM_TEST(top, top_says_when_no_daemon_is_running)
{
    ASSERT_MENTIONS(ringctl_refused("top"), "no daemon is running");
}

/* ---- On a terminal ---- */

struct terminal {
    int ours, theirs;
    pid_t top;
    char seen[1 << 16];
};

static void resize(struct terminal *terminal, unsigned short rows, unsigned short columns)
{
    ASSERT_EQ(ioctl(terminal->ours, TIOCSWINSZ, &(struct winsize){rows, columns, 0, 0}), 0);
}

static bool has_shown(struct terminal *terminal, const char *words)
{
    size_t len = strlen(terminal->seen);
    ssize_t more = read(terminal->ours, terminal->seen + len, sizeof terminal->seen - 1 - len);

    terminal->seen[len + (more > 0 ? more : 0)] = '\0';
    return strstr(terminal->seen, words);
}

static void await_shown(struct terminal *terminal, const char *words)
{
    EVENTUALLY(has_shown(terminal, words), "no \"%s\" in %s", words, terminal->seen);
}

static bool echoes(const struct terminal *terminal)
{
    struct termios modes;

    ASSERT_EQ(tcgetattr(terminal->theirs, &modes), 0);
    return modes.c_lflag & ECHO;
}

/* Its interval is so long that it draws only when it has a reason to. */
static struct terminal *start_on_terminal(void)
{
    struct terminal *terminal = allocate(sizeof *terminal);
    const char *name;

    terminal->ours = posix_openpt(O_RDWR | O_NOCTTY | O_NONBLOCK | O_CLOEXEC);
    cr_assert(terminal->ours >= 0 && unlockpt(terminal->ours) == 0, "%s", strerror(errno));
    name = text("%s", ptsname(terminal->ours));
    terminal->theirs = open(name, O_RDWR | O_NOCTTY | O_CLOEXEC);
    resize(terminal, 24, 100);
    terminal->top = spawn(LIST("sh", "-c", "TERM=xterm exec \"$0\" top --interval 100s <\"$1\"",
                               build_path("bin/ringctl"), name),
                          name, name);
    await_shown(terminal, "\033[J");
    cr_assert(!echoes(terminal));
    return terminal;
}

static void assert_left_tidily(struct terminal *terminal, int status)
{
    ASSERT_EQ(reap(terminal->top), status);
    await_shown(terminal, "\033[?25h\033[?1049l");
    cr_assert(echoes(terminal));
}

SYSTEM_TEST(top, top_follows_the_size_of_its_terminal_and_restores_it_on_q)
{
    daemon_start("work");
    struct terminal *terminal = start_on_terminal();

    ASSERT_MENTIONS(terminal->seen, "PINNED");
    *terminal->seen = '\0';
    resize(terminal, 7, 27);
    kill(terminal->top, SIGWINCH);
    await_shown(terminal, "\033[7H");
    ASSERT_MENTIONS(terminal->seen, "\033[7mKERNEL  REQ/S  ERR/S  DEPTH\033[m");
    ASSERT_EQ(write(terminal->ours, "q", 1), 1);
    assert_left_tidily(terminal, 0);
    cr_assert(!strstr(terminal->seen, "\033[8H"));
}

SYSTEM_TEST(top, top_restores_its_terminal_on_a_signal)
{
    daemon_start_empty();
    struct terminal *terminal = start_on_terminal();

    kill(terminal->top, SIGTERM);
    assert_left_tidily(terminal, 128 + SIGTERM);
}
