/* The daemon's connection to NATS. It has a thread of its own. */
#include "daemon/broker/net/nats/client.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#include "daemon/broker/base/lock.h"
#include "daemon/broker/base/log.h"
#include "daemon/broker/base/string_list.h"
#include "proto/base/clock.h"
#include "proto/base/process.h"

#define DIAL_MS 2000
#define DRAIN_MS 1000
#define STOP_MS 3000
#define FIRST_PAUSE_MS 50
#define LONGEST_PAUSE_MS 2000
#define MAX_UNSENT_BYTES (64u << 20)
#define USUAL_MAX_PAYLOAD (1u << 20)

struct rd_nats_outgoing {
    STAILQ_ENTRY(rd_nats_outgoing) link;
    size_t len;
    char *subject; /* after the body */
    char body[];
};

struct rd_nats_subscription {
    LIST_ENTRY(rd_nats_subscription) link;
    natsSubscription *handle;
    bool leaving;
    char subject[];
};

/* ---- Subscriptions ---- */

/* Messages that the server had sent by then are still served. */
static void unsubscribe_but(struct rd_nats_client *client, const struct rd_buffer *wanted)
{
    struct rd_nats_subscription *each, *next;

    LIST_FOREACH (each, &client->subscriptions, link)
        if ((each->leaving = !rd_strings_have(wanted, each->subject)))
            rd_nats.natsSubscription_DrainTimeout(each->handle, DRAIN_MS);

    for (each = LIST_FIRST(&client->subscriptions); each; each = next) {
        next = LIST_NEXT(each, link);
        if (!each->leaving)
            continue;
        rd_nats.natsSubscription_WaitForDrainCompletion(each->handle, DRAIN_MS);
        rd_nats.natsSubscription_Destroy(each->handle);
        LIST_REMOVE(each, link);
        free(each);
        client->subscription_count--;
    }
}

/* A daemon's own subjects have the group too: should two share a name, a write still runs once. */
static bool subscribe(struct rd_nats_client *client, const char *subject)
{
    struct rd_nats_subscription *each;
    natsStatus result;

    LIST_FOREACH (each, &client->subscriptions, link)
        if (!strcmp(each->subject, subject))
            return true;
    if (!(each = calloc(1, sizeof *each + strlen(subject) + 1)))
        return false;
    memcpy(each->subject, subject, strlen(subject));
    if (!strncmp(subject, RD_NATS_CALLS, strlen(RD_NATS_CALLS)))
        result = rd_nats.natsConnection_QueueSubscribe(&each->handle, client->connection, subject,
                                                       RD_NATS_GROUP, client->call_handler,
                                                       client->call_arg);
    else
        result = rd_nats.natsConnection_Subscribe(&each->handle, client->connection, subject,
                                                  client->event_handler, client->event_arg);
    if (result) {
        free(each);
        return false;
    }
    LIST_INSERT_HEAD(&client->subscriptions, each, link);
    client->subscription_count++;
    return true;
}

/* After a failure it starts over, on the next connection. */
static void follow_subjects(struct rd_nats_client *client)
{
    RD_EACH_STRING (subject, &client->subjects)
        if (!subscribe(client, subject))
            rd_nats.natsConnection_Close(client->connection);
    unsubscribe_but(client, &client->subjects);
    if (rd_nats_flush(client->connection, DIAL_MS))
        rd_nats.natsConnection_Close(client->connection);
}

/* ---- The connection ---- */

static void on_close(natsConnection *closed, void *arg)
{
    struct rd_nats_client *client = arg;

    (void)closed;
    RD_LOCK_SCOPE(&client->lock);
    client->connection_closed = true;
    pthread_cond_signal(&client->wakeup);
}

static void on_error(natsConnection *from, natsSubscription *subscription, natsStatus result,
                     void *arg)
{
    const char *refusal = result == NATS_NOT_PERMITTED ? rd_nats_refusal(from) : NULL;

    (void)subscription;
    (void)arg;
    rd_log_warning("nats: %s", refusal ? refusal : rd_nats.natsStatus_GetText(result));
}

static void note_state(struct rd_nats_client *client, const struct rd_nats_server *server,
                       const struct rd_error *trouble)
{
    RD_LOCK_SCOPE(&client->lock);
    client->known.server[0] = '\0';
    if (server)
        snprintf(client->known.server, sizeof client->known.server, "%s:%u", server->host,
                 server->port);
    client->known.trouble = *trouble;
}

static void hang_up(struct rd_nats_client *client, const char *why)
{
    struct rd_error trouble;

    unsubscribe_but(client, &(struct rd_buffer){0});
    rd_nats_flush(client->connection, DRAIN_MS);
    rd_nats.natsConnection_Destroy(client->connection);
    client->connection = NULL;
    rd_fail(&trouble, RINGD_E_UNAVAILABLE, "%s", why);
    note_state(client, NULL, &trouble);
}

/* Tries the next server. It pauses after each round, and logs only the first round's failures. */
static void dial(struct rd_nats_client *client)
{
    const struct rd_nats_address *address = &client->login.address;
    const struct rd_nats_files files = rd_nats_login_files(&client->login);
    const struct rd_nats_server *server = &address->servers[client->turn++ % address->count];
    char name[sizeof "ringd " + RD_NATS_NAME_MAX];
    struct rd_error err = {0};

    snprintf(name, sizeof name, "ringd %s", address->daemon);
    if (rd_nats_connect(&(struct rd_nats_dialing){address, server, &files, name, DIAL_MS, on_close,
                                                  on_error, client},
                        &client->connection, &err)) {
        if (client->pause_ms == FIRST_PAUSE_MS || err.status != client->known.trouble.status)
            rd_log_warning("nats: %s; still trying", err.text);
        note_state(client, NULL, &err);
    } else {
        client->max_payload = (size_t)rd_nats.natsConnection_GetMaxPayload(client->connection);
        follow_subjects(client);
        note_state(client, server, &err);
        rd_log("nats: serving as %s through %s:%u", address->daemon, server->host, server->port);
        client->pause_ms = FIRST_PAUSE_MS;
    }
    if (client->connection || client->turn % address->count == 0) {
        client->dial_ns = rd_now_ns() + client->pause_ms * RD_MS;
        if (!client->connection)
            client->pause_ms = MIN(client->pause_ms * 2, LONGEST_PAUSE_MS);
    }
}

/* ---- The thread ---- */

static void discard(struct rd_nats_client *client, struct rd_nats_outgoing *outgoing)
{
    client->unsent_bytes -= outgoing->len;
    free(outgoing);
}

/* With the lock, which it lets go of meanwhile. */
static void take_config(struct rd_nats_client *client)
{
    /* NOLINTNEXTLINE(*-memory-comparison,cert-*): all of it starts zeroed, and is copied whole */
    bool same_login = memcmp(&client->login, &client->next_login, sizeof client->login) == 0;

    memcpy(&client->login, &client->next_login, sizeof client->login);
    rd_buffer_free(&client->subjects);
    client->subjects = client->next_subjects;
    client->next_subjects = (struct rd_buffer){0};
    client->reconfigured = false;
    pthread_mutex_unlock(&client->lock);

    if (!same_login) {
        if (client->connection)
            hang_up(client, "the configuration changed");
        client->turn = 0;
        client->dial_ns = 0;
        client->pause_ms = FIRST_PAUSE_MS;
    } else if (client->connection) {
        follow_subjects(client);
    }
    pthread_mutex_lock(&client->lock);
}

/* The same. */
static void send_first(struct rd_nats_client *client)
{
    struct rd_nats_outgoing *outgoing = STAILQ_FIRST(&client->outgoing);

    STAILQ_REMOVE_HEAD(&client->outgoing, link);
    pthread_mutex_unlock(&client->lock);
    rd_nats.natsConnection_Publish(client->connection, outgoing->subject, outgoing->body,
                                   (int)outgoing->len);
    discard(client, outgoing);
    pthread_mutex_lock(&client->lock);
}

static bool is_time_to_dial(const struct rd_nats_client *client)
{
    return !client->connection && client->login.address.count && rd_now_ns() >= client->dial_ns;
}

/* With the lock, which it lets go of meanwhile. */
static void reconnect(struct rd_nats_client *client)
{
    client->connection_closed = false;
    pthread_mutex_unlock(&client->lock);
    if (client->connection && rd_nats.natsConnection_IsClosed(client->connection)) {
        rd_log_warning("nats: lost the connection to %s", client->known.server);
        hang_up(client, "the connection was lost");
    } else if (is_time_to_dial(client)) {
        dial(client);
    }
    pthread_mutex_lock(&client->lock);
}

static void *run(void *arg)
{
    struct rd_nats_client *client = arg;

    pthread_mutex_lock(&client->lock);
    while (!client->stopping) {
        struct timespec until = rd_timespec(client->dial_ns);

        if (client->reconfigured)
            take_config(client);
        else if (client->connection_closed || is_time_to_dial(client))
            reconnect(client);
        else if (client->connection && !STAILQ_EMPTY(&client->outgoing))
            send_first(client);
        else if (client->connection || !client->login.address.count)
            pthread_cond_wait(&client->wakeup, &client->lock);
        else
            pthread_cond_clockwait(&client->wakeup, &client->lock, CLOCK_MONOTONIC, &until);
    }
    pthread_mutex_unlock(&client->lock);
    if (client->connection)
        hang_up(client, "the daemon is stopping");
    rd_buffer_free(&client->subjects);
    return NULL;
}

/* nats.c's threads start from this one, and so take no signal either. */
int rd_nats_client_start(struct rd_nats_client *client, struct rd_error *err)
{
    rd_fail(&client->known.trouble, RINGD_E_UNAVAILABLE, "no server has answered yet");
    return rd_start_thread(&client->thread, run, client, err);
}

void rd_nats_client_configure(struct rd_nats_client *client, const struct rd_nats_login *login,
                              struct rd_buffer *subjects)
{
    RD_LOCK_SCOPE(&client->lock);
    memcpy(&client->next_login, login ? login : &(struct rd_nats_login){0}, sizeof *login);
    rd_buffer_free(&client->next_subjects);
    client->next_subjects = *subjects;
    client->reconfigured = true;
    pthread_cond_signal(&client->wakeup);
}

bool rd_nats_client_stop(struct rd_nats_client *client)
{
    struct timespec until;

    pthread_mutex_lock(&client->lock);
    client->stopping = true;
    pthread_cond_signal(&client->wakeup);
    pthread_mutex_unlock(&client->lock);

    /* nats.c waits for a TLS handshake without limit. */
    clock_gettime(CLOCK_REALTIME, &until);
    until.tv_sec += STOP_MS / 1000;
    if (pthread_timedjoin_np(client->thread, NULL, &until) || rd_nats.nats_CloseAndWait(STOP_MS))
        return false;
    rd_buffer_free(&client->next_subjects);
    for (struct rd_nats_outgoing *outgoing; (outgoing = STAILQ_FIRST(&client->outgoing));
         discard(client, outgoing))
        STAILQ_REMOVE_HEAD(&client->outgoing, link);
    return true;
}

struct rd_nats_client_info rd_nats_client_info(struct rd_nats_client *client)
{
    RD_LOCK_SCOPE(&client->lock);
    return client->known;
}

struct rd_nats_outgoing *rd_nats_outgoing_new(struct rd_nats_client *client, const char *subject,
                                              size_t len, void **body)
{
    size_t subject_bytes = strlen(subject) + 1;
    struct rd_nats_outgoing *outgoing = client->unsent_bytes < MAX_UNSENT_BYTES
                                            ? malloc(sizeof *outgoing + len + subject_bytes)
                                            : NULL;

    if (!outgoing)
        return NULL;
    client->unsent_bytes += len;
    outgoing->len = len;
    outgoing->subject = memcpy(outgoing->body + len, subject, subject_bytes);
    *body = outgoing->body;
    return outgoing;
}

void rd_nats_client_send(struct rd_nats_client *client, struct rd_nats_outgoing *outgoing)
{
    RD_LOCK_SCOPE(&client->lock);
    STAILQ_INSERT_TAIL(&client->outgoing, outgoing, link);
    pthread_cond_signal(&client->wakeup);
}

void rd_nats_client_init(struct rd_nats_client *client)
{
    client->max_payload = USUAL_MAX_PAYLOAD;
    pthread_mutex_init(&client->lock, NULL);
    pthread_cond_init(&client->wakeup, NULL);
    STAILQ_INIT(&client->outgoing);
}
