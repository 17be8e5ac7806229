/* Finding and loading nats.c. */
#include "proto/nats/libnats.h"

#include <dlfcn.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>

/* Each release of nats.c 3 has a soname of its own, though what we call has not changed. */
#define OLDEST_MINOR 4
#define NEWEST_MINOR 30

struct rd_libnats rd_nats;

static struct rd_error failure;

static void *open_minor(int minor)
{
    char name[32];

    snprintf(name, sizeof name, "libnats.so.3.%d", minor);
    return dlopen(name, RTLD_NOW);
}

/* ISO C has no cast from an object's pointer to a function's. */
static void find(void *library, const char *name, void *function)
{
    void *symbol = dlsym(library, name);

    memcpy(function, &symbol, sizeof symbol);
    if (!symbol)
        rd_fail(&failure, RINGD_E_UNSUPPORTED, "the installed nats.c has no %s", name);
}

/*
 * Starts nats.c, but keeps it from ignoring SIGPIPE for the whole program, and its threads from
 * taking the program's signals.
 */
static void start(void)
{
    struct sigaction on_sigpipe;
    sigset_t all, before;

    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    sigaction(SIGPIPE, NULL, &on_sigpipe);
    if (rd_nats.nats_Open(-1))
        rd_fail(&failure, RINGD_E_SYSTEM, "cannot start nats.c's threads");
    sigaction(SIGPIPE, &on_sigpipe, NULL);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
}

static void load(void)
{
    void *library = open_minor(NATS_VERSION_MINOR);

    for (int minor = OLDEST_MINOR; !library && minor <= NEWEST_MINOR; minor++)
        library = open_minor(minor);
    if (!library) {
        rd_fail(&failure, RINGD_E_UNSUPPORTED,
                "NATS needs the library nats.c, 3.%d or later; on Debian or Ubuntu, apt-get "
                "install libnats-dev",
                OLDEST_MINOR);
        return;
    }
#define X(name) find(library, #name, (void *)&rd_nats.name);
    RD_NATS_FUNCTIONS(X)
#undef X
    if (!failure.status)
        start();
}

int rd_libnats_load(struct rd_error *err)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;

    pthread_once(&once, load);
    if (failure.status)
        *err = failure;
    return failure.status;
}

/*
 * If nats.c cannot write its PING, it waits for no PONG and reports success. Only the thread's last
 * error tells, and nothing clears that, so a flush that is refused at once first sets a known one.
 */
natsStatus rd_nats_flush(natsConnection *connection, int64_t timeout_ms)
{
    natsStatus known = rd_nats.natsConnection_FlushTimeout(connection, 0);
    natsStatus result = rd_nats.natsConnection_FlushTimeout(connection, timeout_ms), latest;

    rd_nats.nats_GetLastError(&latest);
    return result || latest == known ? result : latest;
}

const char *rd_nats_refusal(natsConnection *connection)
{
    const char *text = "";
    natsStatus latest = rd_nats.natsConnection_GetLastError(connection, &text);

    return latest == NATS_NOT_PERMITTED ? text : NULL;
}
