/*
 * Tells the log where a handler crashed on the CPU engine, and ends the process. All of it runs in
 * a signal's handler, so it takes nothing from the heap and leaves stdio's streams alone.
 */
#include "daemon/engine/device/cpu/crash.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <inttypes.h>
#include <poll.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/param.h>
#include <sys/wait.h>
#include <unistd.h>
#include <unwind.h>

#include "daemon/engine/device/fatal.h"

#define MAX_FRAMES 8
#define MAX_FRAMES_WALKED 64
#define LOOKUP_MS 5000

/* The calls that led to the crash, as far as they lie in the kernel's shared object. */
struct trace {
    const void *base;
    unsigned walked, count;
    char offsets[MAX_FRAMES][sizeof "0xffffffffffffffff"];
};

/* A signal's handler takes no argument of ours. */
static _Thread_local const struct rd_crash_context *context;
static _Thread_local bool reporting;

__attribute__((format(printf, 1, 2))) static void say(const char *format, ...)
{
    char line[1024];
    va_list args;
    ssize_t len;

    va_start(args, format);
    len = vsnprintf(line, sizeof line, format, args);
    va_end(args);
    len = write(STDERR_FILENO, line, MIN((size_t)len, sizeof line - 1));
    (void)len;
}

static const void *base_of(const void *address)
{
    Dl_info info;

    return dladdr(address, &info) ? info.dli_fbase : NULL;
}

static _Unwind_Reason_Code add_frame(struct _Unwind_Context *frame, void *argument)
{
    struct trace *trace = argument;
    int exact;
    uintptr_t address = _Unwind_GetIPInfo(frame, &exact);

    address -= !exact; /* a return address may belong to the line after its call */
    /* NOLINTNEXTLINE(performance-no-int-to-ptr) */
    if (base_of((void *)address) == trace->base)
        snprintf(trace->offsets[trace->count++], sizeof *trace->offsets, "%#" PRIxPTR,
                 address - (uintptr_t)trace->base);
    return trace->count < MAX_FRAMES && ++trace->walked < MAX_FRAMES_WALKED ? _URC_NO_REASON
                                                                            : _URC_END_OF_STACK;
}

/* Fills `places` with lines of FILE:LINE, innermost first. addr2line comes with the compiler. */
static void look_up(struct trace *trace, char *places, size_t size)
{
    char *argv[MAX_FRAMES + 5] = {"addr2line", "-i", "-e", "/proc/self/fd/0"};
    struct pollfd output = {.events = POLLIN};
    size_t len = 0;
    ssize_t got;
    pid_t child;
    int ends[2];

    for (unsigned i = 0; i < trace->count; i++)
        argv[4 + i] = trace->offsets[i];
    if (!trace->count || pipe2(ends, O_CLOEXEC) < 0)
        return;
    if ((child = _Fork()) == 0) {
        dup2(context->image, STDIN_FILENO);
        dup2(ends[1], STDOUT_FILENO);
        closefrom(STDERR_FILENO + 1); /* the state directory's lock among them */
        execvp(argv[0], argv);
        _exit(1);
    }
    close(ends[1]);
    output.fd = ends[0];
    while (poll(&output, 1, LOOKUP_MS) > 0 &&
           (got = read(ends[0], places + len, size - 1 - len)) > 0)
        len += (size_t)got;
    if (child > 0 && kill(child, SIGKILL) == 0)
        waitpid(child, NULL, 0);
}

/* ringd's own headers were in the compiler's work folder, and mean nothing to an author. */
static bool is_authors(const char *place)
{
    return *place == '/' && !strstr(place, ".work.") && !strstr(place, ":?");
}

static void say_lines(void)
{
    struct trace trace = {.base = base_of(context->entry)};
    char places[16384] = "", *rest = places;
    unsigned said = 0;

    _Unwind_Backtrace(add_frame, &trace);
    look_up(&trace, places, sizeof places);
    for (const char *place; (place = strsep(&rest, "\n"));) {
        const char *suffix = strstr(place, " (discriminator");

        if (is_authors(place))
            say("ringd: engine: kernel %s: %s %.*s\n", context->kernel,
                said++ ? "called from" : "at", suffix ? (int)(suffix - place) : INT_MAX, place);
    }
    if (!said)
        say("ringd: engine: kernel %s: %s\n", context->kernel,
            *places ? "no line of its source was running" : "addr2line, of binutils, gave no line");
}

static void on_crash(int number, siginfo_t *info, void *registers)
{
    char address[48] = "";

    (void)registers;
    if (reporting) /* a ruined stack can crash the walk */
        rd_engine_die();
    reporting = true;
    if ((number == SIGSEGV || number == SIGBUS) && info->si_code > 0)
        snprintf(address, sizeof address,
                 info->si_code == SI_KERNEL ? " at a wild or misaligned address"
                                            : " at address 0x%" PRIxPTR,
                 (uintptr_t)info->si_addr);
    if (!context) {
        say("ringd: engine: crashed outside any handler: %s%s\n", sigdescr_np(number), address);
        rd_engine_die();
    }
    say("ringd: engine: kernel %s: a handler crashed: %s%s%s\n", context->kernel,
        sigdescr_np(number), address,
        context->has_lines ? "" : "; `compile: {preset: debug}` gives the line");
    if (context->has_lines)
        say_lines();
    rd_engine_die();
}

void rd_catch_crashes(void)
{
    static const int crashes[] = {SIGSEGV, SIGBUS, SIGILL, SIGFPE, SIGTRAP, SIGABRT};
    struct sigaction action = {.sa_sigaction = on_crash,
                               .sa_flags = SA_SIGINFO | SA_ONSTACK | SA_NODEFER};

    for (size_t i = 0; i < sizeof crashes / sizeof *crashes; i++)
        sigaction(crashes[i], &action, NULL);
}

/* The handler has a stack of its own, as the crash may be an overflow of the thread's. */
void rd_catch_crashes_of_thread(const struct rd_crash_context *its_context, void *stack)
{
    stack_t present;

    context = its_context;
    if (sigaltstack(NULL, &present) == 0 && present.ss_flags & SS_DISABLE) /* or a sanitizer's */
        sigaltstack(&(stack_t){.ss_sp = stack, .ss_size = RD_CRASH_STACK_BYTES}, NULL);
}
