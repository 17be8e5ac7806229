/* ringctl top: asks the daemon over and over, and manages the terminal. */
#include "client/ringctl/top.h"

#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/signalfd.h>
#include <termios.h>
#include <unistd.h>

#include "client/lib/admin/admin.h"
#include "client/ringctl/prepared_call.h"
#include "proto/base/clock.h"

#define PATIENCE_NS (2 * RD_SECOND)
#define LEAST_INTERVAL_US 10000

/* The alternate screen, with no cursor. */
#define TAKE_SCREEN "\033[?1049h\033[?25l"
#define LEAVE_SCREEN "\033[?25h\033[?1049l"

struct top {
    uint64_t interval_ns;
    uint64_t views; /* 0 is no end */
    bool live;
    bool has_keys;
    struct termios their_modes;
    int signals;
    int ended_by; /* a signal */
    json_object *activity, *view;
};

/* ---- The terminal ---- */

static const struct top *holder;

static void take_terminal(struct top *top)
{
    struct termios modes;

    if (!top->live || holder)
        return;
    top->has_keys = tcgetattr(STDIN_FILENO, &top->their_modes) == 0;
    if (top->has_keys) {
        modes = top->their_modes;
        modes.c_lflag &= ~(tcflag_t)(ICANON | ECHO);
        modes.c_cc[VMIN] = 1;
        tcsetattr(STDIN_FILENO, TCSANOW, &modes);
    }
    fputs(TAKE_SCREEN, stdout);
    holder = top;
}

static void leave_terminal(void)
{
    if (!holder)
        return;
    fputs(LEAVE_SCREEN, stdout);
    fflush(stdout);
    if (holder->has_keys)
        tcsetattr(STDIN_FILENO, TCSANOW, &holder->their_modes);
    holder = NULL;
}

static void show(const struct top *top)
{
    struct screen screen = {SIZE_MAX, SIZE_MAX, top->live};
    struct winsize size = {0};

    if (top->live) {
        ioctl(STDOUT_FILENO, TIOCGWINSZ, &size);
        screen.columns = size.ws_col ? size.ws_col : 80;
        screen.rows = size.ws_row ? size.ws_row : 24;
    }
    if (output_json)
        print_json(top->view);
    else
        draw_view(top->view, screen);
    fflush(stdout);
}

/* ---- Waiting ---- */

/* Blocks the signals that end or redraw the screen, and gives a descriptor that reads them. */
static int catch_signals(void)
{
    static const int caught[] = {SIGINT, SIGTERM, SIGHUP, SIGQUIT, SIGTSTP, SIGWINCH};
    sigset_t set;

    sigemptyset(&set);
    for (size_t i = 0; i < sizeof caught / sizeof *caught; i++)
        sigaddset(&set, caught[i]);
    sigprocmask(SIG_BLOCK, &set, NULL);
    return signalfd(-1, &set, SFD_CLOEXEC);
}

/* Has a blocked signal do what it would have done. */
static void take_default_action(int number)
{
    sigset_t set;

    sigemptyset(&set);
    sigaddset(&set, number);
    raise(number);
    sigprocmask(SIG_UNBLOCK, &set, NULL);
    sigprocmask(SIG_BLOCK, &set, NULL);
}

/* This and the next return whether to go on. */
static bool take_signal(struct top *top)
{
    struct signalfd_siginfo signal;

    if (read(top->signals, &signal, sizeof signal) != sizeof signal)
        return true;
    if (signal.ssi_signo == SIGTSTP) {
        leave_terminal();
        take_default_action(SIGTSTP);
        take_terminal(top);
    } else if (signal.ssi_signo != SIGWINCH) {
        top->ended_by = (int)signal.ssi_signo;
        return false;
    }
    show(top);
    return true;
}

static bool take_key(void)
{
    char key;

    return read(STDIN_FILENO, &key, 1) == 1 && key != 'q' && key != 'Q';
}

static bool wait_until(struct top *top, uint64_t then)
{
    struct pollfd events[] = {
        {.fd = top->signals, .events = POLLIN},
        {.fd = top->has_keys ? STDIN_FILENO : -1, .events = POLLIN},
    };
    uint64_t now = rd_now_ns();

    do {
        struct timespec left = rd_timespec(then > now ? then - now : 0);

        if (ppoll(events, 2, &left, NULL) > 0 &&
            ((events[0].revents && !take_signal(top)) || (events[1].revents && !take_key())))
            return false;
    } while ((now = rd_now_ns()) < then);
    return true;
}

/* ---- Asking ---- */

static int refresh(struct top *top, struct rd_error *err)
{
    json_object *activity;
    int status = rd_admin_ask(NULL, "activity", NULL, rd_now_ns() + PATIENCE_NS, &activity, err);

    json_object_put(top->view);
    if (status) {
        json_object_put(activity);
        activity = NULL;
        top->view = make_error(status, err->text);
    } else {
        top->view = make_view(top->activity, activity);
    }
    json_object_put(top->activity);
    top->activity = activity;
    return status;
}

static void read_options(struct top *top, const struct invocation *args)
{
    const char *views = args->option[OPTION_VIEWS], *terminal = getenv("TERM");
    int64_t interval_us = read_time_us(args->option[OPTION_INTERVAL], 1000000);

    if (interval_us < LEAST_INTERVAL_US)
        die(RINGD_E_INVALID, "--interval must be %dms or more", LEAST_INTERVAL_US / 1000);
    top->interval_ns = (uint64_t)interval_us * RD_US;
    top->live = !views && !output_json && isatty(STDOUT_FILENO) && terminal &&
                strcmp(terminal, "dumb") != 0;
    top->views = read_number("views", views, !top->live);
}

/* Returns the status of the last refresh. */
static int watch(struct top *top)
{
    struct rd_error err;
    int status = RINGD_OK;

    take_terminal(top);
    if (top->live)
        show(top);
    for (uint64_t shown = 0; (!top->views || shown < top->views) && !ferror(stdout); shown++) {
        if (!wait_until(top, rd_now_ns() + top->interval_ns))
            return RINGD_OK;
        status = refresh(top, &err);
        if (shown && !top->live && !output_json)
            putchar('\n');
        show(top);
    }
    return status;
}

int run_top(const struct invocation *args)
{
    static struct top top;
    struct rd_error err;
    int status;

    read_options(&top, args);
    top.signals = top.live ? catch_signals() : -1;
    atexit(leave_terminal); /* must() may exit */
    if (refresh(&top, &err))
        die_with(&err);
    status = watch(&top);
    leave_terminal();
    json_object_put(top.view);
    json_object_put(top.activity);
    if (top.ended_by)
        take_default_action(top.ended_by);
    return status;
}
