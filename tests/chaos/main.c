/*
 * ringd-chaos: callers in processes of their own work through faults, reloads and each other's
 * deaths, and a ledger checks every outcome. This process never uses NNG, so that its forks may.
 */
#include <getopt.h>
#include <inttypes.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "proto/base/clock.h"
#include "tests/chaos/daemon.h"
#include "tests/chaos/faults.h"

#define MAX_CALLERS 256
#define MAX_STORES 4000
#define MIB 1048576.0
#define SAMPLE_NS (100 * RD_MS)
#define DEVICE_SLACK (32u << 20)   /* for the driver's own tables */
#define SETTLE_NS (30 * RD_SECOND) /* the pools shrink, and the engine lets go, within seconds */

/* X(name, flag, the full run's, least, most, words) */
#define SETTINGS(X)                                                                      \
    X(callers, "callers", 32, 1, MAX_CALLERS, "callers at a time, on lanes and sockets") \
    X(kernels, "kernels", 200, 2, MAX_STORES, "kernels that keep accounts")              \
    X(messages, "messages", 100000000, 1, UINT64_C(4000000000), "messages, at least")    \
    X(faults, "faults", 100, 0, 1000000, "faults and kills of the engine")               \
    X(outages, "outages", 20, 0, 1000000, "kills of all of the daemon at once")          \
    X(reloads, "reloads", 1000, 0, 1000000, "reloads")                                   \
    X(kills, "killed-callers", 1000, 0, STORE_ACCOUNTS - MAX_CALLERS, "killed callers")

struct settings {
    const char *backend;
#define X(name, ...) uint64_t name;
    SETTINGS(X)
#undef X
};

enum {
    BROKER,
    ENGINE,
    WATCHED
};

/* Of the broker, or of whichever engine there is. */
struct footprint {
    unsigned descriptors_before, descriptors_after;
    uint64_t peak[2]; /* of private memory, in each half of the run */
};

static struct settings settings = {.backend = "auto",
#define X(name, flag, value, ...) .name = (value),
                                   SETTINGS(X)
#undef X
};

static struct chaos_daemon daemon_;
static struct chaos_ledger *ledger;
static pid_t callers[MAX_CALLERS], injectors[2];
static uint32_t accounts;
static struct chaos_status earlier; /* the counts of the daemons that have been killed */
static uint64_t restarts;
static struct footprint footprints[WATCHED];
static uint64_t device_before, device_after;

/* ---- Children ---- */

static pid_t start_child(void)
{
    pid_t parent = getpid(), child = fork();

    if (child == 0 && (prctl(PR_SET_PDEATHSIG, SIGKILL) != 0 || getppid() != parent))
        _exit(1);
    return child;
}

static _Noreturn void end_child(int status, const struct rd_error *err)
{
    if (status)
        fprintf(stderr, "ringd-chaos: %s\n", err->text);
    _exit(status != 0);
}

/* Half of the places are on lanes, and a quarter on each kind of socket. */
static int start_caller(unsigned place, struct rd_error *err)
{
    const char *const addresses[] = {NULL, NULL, daemon_.ipc, daemon_.tcp};
    uint32_t account = accounts++;

    callers[place] = start_child();
    if (callers[place] == 0)
        end_child(chaos_call(ledger, account, addresses[place % 4], err), err);
    return callers[place] < 0 ? rd_fail_errno(err, "cannot start a caller") : 0;
}

static int start_injector(pid_t *injector, int (*job)(const struct chaos_pace *, struct rd_error *),
                          uint64_t count, struct rd_error *err)
{
    *injector = start_child();
    if (*injector == 0)
        end_child(job(&(struct chaos_pace){ledger, settings.messages, count}, err), err);
    return *injector < 0 ? rd_fail_errno(err, "cannot start a process") : 0;
}

/* Clears the places of those that have ended. Returns how many have not, or a status. */
static int reap(pid_t *children, size_t count, struct rd_error *err)
{
    int left = 0, status = 0;

    for (size_t i = 0; i < count; i++) {
        if (children[i] > 0 && waitpid(children[i], &status, WNOHANG) > 0)
            children[i] = 0;
        if (status)
            return rd_fail(err, RINGD_E_SYSTEM, "one of the run's processes has failed");
        left += children[i] > 0;
    }
    return bench_interrupted() ? rd_fail(err, RINGD_E_CANCELLED, "interrupted") : left;
}

static void kill_children(pid_t *children, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        if (children[i] > 0 && kill(children[i], SIGKILL) == 0)
            waitpid(children[i], NULL, 0);
        children[i] = 0;
    }
}

/* ---- Descriptors and memory ---- */

static void sample_memory(bool second_half)
{
    static struct chaos_status status;
    struct rd_error ignored;

    /* Only when the last engine has gone, as the answer waits for whatever the daemon is at. */
    if (!bench_memory(status.engine, "RssAnon") && chaos_status(&status, &ignored))
        return;
    restarts = earlier.restarts + status.restarts;
    for (int i = 0; i < WATCHED; i++) {
        uint64_t bytes = bench_memory(i == BROKER ? daemon_.broker.pid : status.engine, "RssAnon");
        uint64_t *peak = &footprints[i].peak[second_half];

        *peak = bytes > *peak ? bytes : *peak;
    }
}

/* A kernel keeps one lane for socket callers once it has had any, and that is no leak. */
static int make_socket_lanes(struct rd_error *err)
{
    pid_t child = start_child();
    int busy;

    if (child == 0)
        end_child(chaos_call_each(ledger, daemon_.ipc, err), err);
    if (child < 0)
        return rd_fail_errno(err, "cannot start a process");
    while ((busy = reap(&child, 1, err)) > 0)
        bench_sleep(2 * RD_MS);
    return busy;
}

/* With no callers. After the run, waits until the daemon holds no more than it did before. */
static int check_leaks(bool before, struct rd_error *err)
{
    for (uint64_t give_up = rd_now_ns() + SETTLE_NS;; bench_sleep(SAMPLE_NS)) {
        struct chaos_status status;
        bool level = true;

        if (chaos_status(&status, err) || chaos_device_bytes(&device_after, err))
            return err->status;
        if (before)
            device_before = device_after;
        restarts = earlier.restarts + status.restarts;
        for (int i = 0; i < WATCHED; i++) {
            struct footprint *own = &footprints[i];

            own->descriptors_after =
                chaos_descriptors(i == BROKER ? daemon_.broker.pid : status.engine);
            if (before)
                own->descriptors_before = own->descriptors_after;
            level &= own->descriptors_after <= own->descriptors_before;
        }
        if (level && !status.lanes && device_after <= device_before + DEVICE_SLACK)
            return 0;
        if (rd_now_ns() > give_up || bench_interrupted())
            return rd_fail(err, RINGD_E_LIMIT,
                           "descriptors, lanes or device memory outlast the run");
    }
}

static int check_memory(struct rd_error *err)
{
#ifndef __SANITIZE_ADDRESS__ /* which holds on to what is freed, and finds leaks by itself */
    for (int i = 0; i < WATCHED; i++) {
        const uint64_t *peak = footprints[i].peak;

        if (peak[0] && peak[1] > peak[0] + peak[0] / 2 + (16 << 20))
            return rd_fail(err, RINGD_E_LIMIT, "memory does not level off");
    }
#endif
    (void)err;
    return 0;
}

/* ---- The run ---- */

static int cause_outage(struct rd_error *err)
{
    struct chaos_status last;
    bool failed;

    pthread_rwlock_wrlock(&ledger->outage_lock);
    if (!(failed = chaos_status(&last, err))) {
        earlier.restarts += last.restarts;
        earlier.evictions += last.evictions;
        ledger->outages++;
        failed = chaos_daemon_restart(&daemon_, err);
        ledger->outages++;
    }
    pthread_rwlock_unlock(&ledger->outage_lock);
    return failed ? err->status : 0;
}

static int run_callers(struct rd_error *err)
{
    const struct chaos_pace pace = {ledger, settings.messages, settings.kills};
    const struct chaos_pace outage_pace = {ledger, settings.messages, settings.outages};
    uint64_t killed = 0, sampled_at = 0;
    int busy = 1;

    for (unsigned place = 0; place < settings.callers; place++)
        if (start_caller(place, err))
            return err->status;
    if (start_injector(&injectors[0], chaos_cause_faults, settings.faults, err) ||
        start_injector(&injectors[1], chaos_reload, settings.reloads, err))
        return err->status;

    while (busy || killed < settings.kills || ledger->outages / 2 < settings.outages ||
           ledger->messages < settings.messages) {
        bench_sleep(2 * RD_MS);
        if ((busy = reap(injectors, 2, err)) < 0 || reap(callers, settings.callers, err) < 0)
            return err->status;
        if (!chaos_is_clean(ledger))
            return rd_fail(err, RINGD_E_INVALID, "the ledger does not balance");
        if (killed < settings.kills && chaos_is_due(&pace, killed)) {
            unsigned place = (unsigned)(killed++ * 7 % settings.callers);

            kill_children(&callers[place], 1);
            if (start_caller(place, err))
                return err->status;
        }
        if (ledger->outages / 2 < settings.outages &&
            chaos_is_due(&outage_pace, ledger->outages / 2) && cause_outage(err))
            return err->status;
        if (rd_now_ns() > sampled_at + SAMPLE_NS) {
            sample_memory(ledger->messages > settings.messages / 2);
            sampled_at = rd_now_ns();
        }
    }
    ledger->closing = true;
    while ((busy = reap(callers, settings.callers, err)) > 0)
        bench_sleep(2 * RD_MS);
    return busy;
}

static int run(struct rd_error *err)
{
    struct chaos_status before, after;

    if (chaos_daemon_start(&daemon_, settings.backend, ledger, err) || make_socket_lanes(err) ||
        check_leaks(true, err) || chaos_status(&before, err) || run_callers(err) ||
        chaos_status(&after, err))
        return err->status;
    ledger->evictions = earlier.evictions + after.evictions - before.evictions;
    if (chaos_audit(ledger, accounts, earlier.restarts + after.restarts, err))
        return err->status;
    if (!chaos_is_clean(ledger))
        return rd_fail(err, RINGD_E_INVALID, "the ledger does not balance");
    if (!ledger->evictions)
        return rd_fail(
            err, RINGD_E_INVALID,
            "no kernel was evicted; raise --kernels above what the device holds at once");
    return check_leaks(false, err) ? err->status : check_memory(err);
}

static void report(double seconds)
{
    printf("%-40s %s\n%-40s %.1f\n", "engine", daemon_.engine_name, "seconds", seconds);
#define X(name, flag, value, min, max, words) printf("%-40s %" PRIu64 "\n", words, settings.name);
    SETTINGS(X)
#undef X
    printf("%-40s %" PRIu64 "\n\n", "engines restarted", restarts);
#define X(name, words) printf("%-40s %" PRIu64 "\n", words, (uint64_t)ledger->name);
    CHAOS_COUNTS(X)
#undef X
    for (int i = 0; i < WATCHED; i++)
        printf("%s: %u descriptors before and %u after; peaks of %.1f MiB, then %.1f MiB\n",
               i == BROKER ? "\nbroker" : "engine", footprints[i].descriptors_before,
               footprints[i].descriptors_after, (double)footprints[i].peak[0] / MIB,
               (double)footprints[i].peak[1] / MIB);
    printf("device: %.1f MiB in use before and %.1f MiB after\n", (double)device_before / MIB,
           (double)device_after / MIB);
}

/* ---- The command line ---- */

static _Noreturn void usage(int status)
{
    FILE *out = status ? stderr : stdout;

    fprintf(out, "Usage: ringd-chaos [OPTION]...\n\n  %-20s auto, cuda or cpu\n", "--backend NAME");
#define X(name, flag, value, min, max, words) \
    fprintf(out, "  %-20s %s; default %d\n", "--" flag " N", words, value);
    SETTINGS(X)
#undef X
    exit(status);
}

static uint64_t number(const char *flag, uint64_t min, uint64_t max)
{
    char *end;
    uint64_t value = strtoull(optarg, &end, 10);

    if (end != optarg && !*end && value >= min && value <= max)
        return value;
    fprintf(stderr, "ringd-chaos: --%s takes a number from %" PRIu64 " to %" PRIu64 "\n", flag, min,
            max);
    exit(2);
}

static void parse(int argc, char **argv)
{
    static const struct option options[] = {
        {"help", no_argument, NULL, 'h'},
        {"backend", required_argument, NULL, 'b'},
#define X(name, flag, ...) {flag, required_argument, NULL, 'n'},
        SETTINGS(X)
#undef X
            {0},
    };

    for (int kind, index = 0; (kind = getopt_long(argc, argv, "", options, &index)) != -1;) {
        if (kind == 'b')
            settings.backend = optarg;
        else if (kind != 'n')
            usage(kind == 'h' ? 0 : 2);
#define X(member, flag, value, min, max, words) \
    if (strcmp(options[index].name, flag) == 0) \
        settings.member = number(flag, min, max);
        SETTINGS(X)
#undef X
    }
    if (optind < argc)
        usage(2);
}

int main(int argc, char **argv)
{
    uint64_t began = rd_now_ns();
    struct rd_error err;
    int status;

    parse(argc, argv);
    bench_supervise();
    ledger = chaos_ledger_new((uint32_t)settings.kernels,
                              (uint32_t)(settings.callers + settings.kills), settings.messages);
    if (!ledger) {
        perror("ringd-chaos: cannot make the ledger");
        return 1;
    }
    status = run(&err);
    if (status)
        fprintf(stderr, "ringd-chaos: %s\n", err.text);
    kill_children(injectors, 2);
    kill_children(callers, settings.callers);
    if (chaos_daemon_stop(&daemon_, status, &err)) {
        fprintf(stderr, "ringd-chaos: %s\n", err.text);
        status = err.status;
    }
    report((double)(rd_now_ns() - began) / RD_SECOND);
    puts(status ? "FAILED" : "passed");
    return status != 0;
}
