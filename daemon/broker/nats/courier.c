/* The daemon's connection to NATS. */
#include "daemon/broker/nats/courier.h"

#include <errno.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/queue.h>

#include "daemon/broker/log.h"
#include "proto/base/clock.h"

#define DIAL_MS 2000
#define DRAIN_MS 1000
#define STOP_MS 3000
#define FIRST_PAUSE_MS 50
#define LONGEST_PAUSE_MS 2000
#define MAX_UNSENT_BYTES (64u << 20)
#define USUAL_MAX_PAYLOAD (1u << 20)

struct rd_inbox_header {
    STAILQ_ENTRY(rd_inbox_header) link;
    size_t len;
    char *subject; /* after the body */
    char body[];
};

struct subscription {
    LIST_ENTRY(subscription) link;
    natsSubscription *handle;
    bool leaving;
    char subject[];
};

static pthread_t thread;
static natsMsgHandler call_handler, event_handler;
static atomic_size_t max_payload = USUAL_MAX_PAYLOAD, unsent_bytes;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER; /* guards these */
static pthread_cond_t bell = PTHREAD_COND_INITIALIZER;
static struct rd_nats_config *next_config;
static struct rd_buffer next_subjects;
static bool instructed, disturbed, stopping;
static STAILQ_HEAD(, rd_inbox_header) letters = STAILQ_HEAD_INITIALIZER(letters);
static struct rd_courier_facts known;

/* The courier's own. */
static struct rd_nats_config *config;
static struct rd_buffer subjects;
static natsConnection *connection;
static LIST_HEAD(, subscription) subscriptions;
static unsigned turn; /* of the servers */
static uint64_t dial_ns, pause_ms = FIRST_PAUSE_MS;

/* ---- Subscriptions ---- */

static void count_subscriptions(int change)
{
    pthread_mutex_lock(&lock);
    known.subscriptions += change;
    pthread_mutex_unlock(&lock);
}

/* Messages that the server had sent by then are still served. */
static void unsubscribe_but(const struct rd_buffer *wanted)
{
    struct subscription *each, *next;

    LIST_FOREACH (each, &subscriptions, link)
        if ((each->leaving = !rd_strings_have(wanted, each->subject)))
            rd_nats.natsSubscription_DrainTimeout(each->handle, DRAIN_MS);

    for (each = LIST_FIRST(&subscriptions); each; each = next) {
        next = LIST_NEXT(each, link);
        if (!each->leaving)
            continue;
        rd_nats.natsSubscription_WaitForDrainCompletion(each->handle, DRAIN_MS);
        rd_nats.natsSubscription_Destroy(each->handle);
        LIST_REMOVE(each, link);
        free(each);
        count_subscriptions(-1);
    }
}

/* A daemon's own subjects have the group too: should two share a name, a write still runs once. */
static bool subscribe(const char *subject)
{
    struct subscription *each;
    natsStatus result;

    LIST_FOREACH (each, &subscriptions, link)
        if (!strcmp(each->subject, subject))
            return true;
    if (!(each = calloc(1, sizeof *each + strlen(subject) + 1)))
        return false;
    memcpy(each->subject, subject, strlen(subject));
    if (!strncmp(subject, RD_NATS_CALLS, strlen(RD_NATS_CALLS)))
        result = rd_nats.natsConnection_QueueSubscribe(&each->handle, connection, subject,
                                                       RD_NATS_GROUP, call_handler, NULL);
    else
        result = rd_nats.natsConnection_Subscribe(&each->handle, connection, subject, event_handler,
                                                  NULL);
    if (result) {
        free(each);
        return false;
    }
    LIST_INSERT_HEAD(&subscriptions, each, link);
    count_subscriptions(1);
    return true;
}

/* After a failure it starts over, on the next connection. */
static void follow_subjects(void)
{
    RD_EACH_STRING (subject, &subjects)
        if (!subscribe(subject))
            rd_nats.natsConnection_Close(connection);
    unsubscribe_but(&subjects);
    if (rd_nats_flush(connection, DIAL_MS))
        rd_nats.natsConnection_Close(connection);
}

/* ---- The connection ---- */

static void on_close(natsConnection *closed, void *arg)
{
    (void)closed;
    (void)arg;
    pthread_mutex_lock(&lock);
    disturbed = true;
    pthread_cond_signal(&bell);
    pthread_mutex_unlock(&lock);
}

static void on_error(natsConnection *from, natsSubscription *subscription, natsStatus result,
                     void *arg)
{
    const char *text = NULL;

    (void)subscription;
    (void)arg;
    if (result != NATS_NOT_PERMITTED || !rd_nats.natsConnection_GetLastError(from, &text))
        text = rd_nats.natsStatus_GetText(result);
    rd_log_warning("nats: %s", text);
}

static void note_state(const struct rd_nats_server *server, const struct rd_error *trouble)
{
    pthread_mutex_lock(&lock);
    known.server[0] = '\0';
    if (server)
        snprintf(known.server, sizeof known.server, "%s:%u", server->host, server->port);
    known.trouble = *trouble;
    pthread_mutex_unlock(&lock);
}

static void hang_up(const char *why)
{
    struct rd_error trouble;

    unsubscribe_but(&(struct rd_buffer){0});
    rd_nats_flush(connection, DRAIN_MS);
    rd_nats.natsConnection_Destroy(connection);
    connection = NULL;
    rd_fail(&trouble, RINGD_E_UNAVAILABLE, "%s", why);
    note_state(NULL, &trouble);
}

/* Tries the next server. It pauses after each round, and logs only the first round's failures. */
static void dial(void)
{
    const struct rd_nats_address *address = &config->address;
    const struct rd_nats_server *server = &address->servers[turn++ % address->count];
    char name[sizeof "ringd " + RD_NATS_NAME_MAX];
    struct rd_error err = {0};

    snprintf(name, sizeof name, "ringd %s", address->daemon);
    if (rd_nats_connect(&(struct rd_nats_dialing){address, server, &config->files, name, DIAL_MS,
                                                  on_close, on_error},
                        &connection, &err)) {
        if (pause_ms == FIRST_PAUSE_MS || err.status != known.trouble.status)
            rd_log_warning("nats: %s; still trying", err.text);
        note_state(NULL, &err);
    } else {
        max_payload = (size_t)rd_nats.natsConnection_GetMaxPayload(connection);
        follow_subjects();
        note_state(server, &err);
        rd_log("nats: serving as %s through %s:%u", address->daemon, server->host, server->port);
        pause_ms = FIRST_PAUSE_MS;
    }
    if (connection || turn % address->count == 0) {
        dial_ns = rd_now_ns() + pause_ms * RD_MS;
        if (!connection)
            pause_ms = pause_ms * 2 < LONGEST_PAUSE_MS ? pause_ms * 2 : LONGEST_PAUSE_MS;
    }
}

/* ---- The thread ---- */

static void discard(struct rd_inbox_header *letter)
{
    unsent_bytes -= letter->len;
    free(letter);
}

/* With the lock, which it lets go of meanwhile. */
static void take_instructions(void)
{
    struct rd_nats_config *before = config;

    rd_buffer_free(&subjects);
    subjects = next_subjects;
    config = next_config;
    next_subjects = (struct rd_buffer){0};
    next_config = NULL;
    instructed = false;
    pthread_mutex_unlock(&lock);

    if (!config || !before || !rd_nats_config_same_login(before, config)) {
        if (connection)
            hang_up("the configuration changed");
        turn = 0;
        dial_ns = 0;
        pause_ms = FIRST_PAUSE_MS;
    } else if (connection) {
        follow_subjects();
    }
    rd_nats_config_drop(before);
    pthread_mutex_lock(&lock);
}

/* The same. */
static void send_first(void)
{
    struct rd_inbox_header *letter = STAILQ_FIRST(&letters);

    STAILQ_REMOVE_HEAD(&letters, link);
    pthread_mutex_unlock(&lock);
    rd_nats.natsConnection_Publish(connection, letter->subject, letter->body, (int)letter->len);
    discard(letter);
    pthread_mutex_lock(&lock);
}

/* The same. */
static void mend(void)
{
    disturbed = false;
    pthread_mutex_unlock(&lock);
    if (connection && rd_nats.natsConnection_IsClosed(connection)) {
        rd_log_warning("nats: lost the connection to %s", known.server);
        hang_up("the connection was lost");
    } else if (!connection && config && rd_now_ns() >= dial_ns) {
        dial();
    }
    pthread_mutex_lock(&lock);
}

static void *run(void *arg)
{
    (void)arg;
    pthread_mutex_lock(&lock);
    while (!stopping) {
        struct timespec until = rd_timespec(dial_ns);

        if (instructed)
            take_instructions();
        else if (disturbed || (!connection && config && rd_now_ns() >= dial_ns))
            mend();
        else if (connection && !STAILQ_EMPTY(&letters))
            send_first();
        else if (connection || !config)
            pthread_cond_wait(&bell, &lock);
        else
            pthread_cond_clockwait(&bell, &lock, CLOCK_MONOTONIC, &until);
    }
    pthread_mutex_unlock(&lock);
    if (connection)
        hang_up("the daemon is stopping");
    rd_nats_config_drop(config);
    rd_buffer_free(&subjects);
    return NULL;
}

/* nats.c's threads start from this one, and so take no signal either. */
int rd_courier_start(natsMsgHandler on_call, natsMsgHandler on_event, struct rd_error *err)
{
    sigset_t all, before;
    int result;

    call_handler = on_call;
    event_handler = on_event;
    rd_fail(&known.trouble, RINGD_E_UNAVAILABLE, "no server has answered yet");
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    result = pthread_create(&thread, NULL, run, NULL);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    errno = result;
    return result ? rd_fail_errno(err, "cannot start a thread for NATS") : 0;
}

void rd_courier_instruct(struct rd_nats_config *wanted, struct rd_buffer *wanted_subjects)
{
    pthread_mutex_lock(&lock);
    rd_nats_config_drop(next_config);
    rd_buffer_free(&next_subjects);
    next_config = rd_nats_config_hold(wanted);
    next_subjects = *wanted_subjects;
    instructed = true;
    pthread_cond_signal(&bell);
    pthread_mutex_unlock(&lock);
}

bool rd_courier_stop(void)
{
    struct timespec until;

    pthread_mutex_lock(&lock);
    stopping = true;
    pthread_cond_signal(&bell);
    pthread_mutex_unlock(&lock);

    /* nats.c waits for a TLS handshake without limit. */
    clock_gettime(CLOCK_REALTIME, &until);
    until.tv_sec += STOP_MS / 1000;
    if (pthread_timedjoin_np(thread, NULL, &until) || rd_nats.nats_CloseAndWait(STOP_MS))
        return false;
    rd_courier_instruct(NULL, &(struct rd_buffer){0});
    for (struct rd_inbox_header *letter; (letter = STAILQ_FIRST(&letters)); discard(letter))
        STAILQ_REMOVE_HEAD(&letters, link);
    return true;
}

void rd_courier_facts(struct rd_courier_facts *facts)
{
    pthread_mutex_lock(&lock);
    *facts = known;
    pthread_mutex_unlock(&lock);
    facts->unsent_bytes = unsent_bytes;
}

size_t rd_courier_max_payload(void)
{
    return max_payload;
}

struct rd_inbox_header *rd_letter_new(const char *subject, size_t len, void **body)
{
    size_t subject_bytes = strlen(subject) + 1;
    struct rd_inbox_header *letter =
        unsent_bytes < MAX_UNSENT_BYTES ? malloc(sizeof *letter + len + subject_bytes) : NULL;

    if (!letter)
        return NULL;
    unsent_bytes += len;
    letter->len = len;
    letter->subject = memcpy(letter->body + len, subject, subject_bytes);
    *body = letter->body;
    return letter;
}

void rd_courier_post(struct rd_inbox_header *letter)
{
    pthread_mutex_lock(&lock);
    STAILQ_INSERT_TAIL(&letters, letter, link);
    pthread_cond_signal(&bell);
    pthread_mutex_unlock(&lock);
}
