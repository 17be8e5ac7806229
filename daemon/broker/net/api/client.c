/* The guards on HTTP and gRPC connections. Each function's thread is in the header. */
#include "daemon/broker/net/api/client.h"

#include <stdlib.h>
#include <sys/socket.h>

#include "daemon/broker/base/lock.h"
#include "proto/base/text.h"

/* ---- All clients. One that is shut down sees a hang-up, and its thread closes it. ---- */

void rd_clients_init(struct rd_clients *clients)
{
    pthread_mutex_init(&clients->lock, NULL);
    pthread_cond_init(&clients->emptied, NULL);
}

void rd_clients_configure(struct rd_clients *clients, const struct rd_limits *limits,
                          struct rd_credentials *credentials)
{
    struct rd_client *each;

    RD_LOCK_SCOPE(&clients->lock);
    clients->message_ms = limits->message_ms;
    clients->max_streams = limits->connection_messages;
    if (!credentials)
        return;
    if (clients->credentials && !rd_credentials_trust_alike(clients->credentials, credentials))
        LIST_FOREACH (each, &clients->list, link)
            if (each->guard.credentials)
                shutdown(each->socket, SHUT_RDWR);
    rd_credentials_unref(clients->credentials);
    clients->credentials = rd_credentials_ref(credentials);
}

void rd_clients_expire(struct rd_clients *clients)
{
    struct rd_client *each;

    RD_LOCK_SCOPE(&clients->lock);
    LIST_FOREACH (each, &clients->list, link) {
        uint64_t arriving = each->arriving;

        if (arriving != each->timed)
            each->arrival = rd_stopwatch_start();
        else if (arriving && !rd_stopwatch_within(&each->arrival, clients->message_ms * RD_MS))
            shutdown(each->socket, SHUT_RDWR);
        each->timed = arriving;
    }
}

static void wait_until_empty(uv_work_t *work)
{
    struct rd_clients *clients = RD_OWNER(work, struct rd_clients, wait);

    RD_LOCK_SCOPE(&clients->lock);
    while (!LIST_EMPTY(&clients->list))
        pthread_cond_wait(&clients->emptied, &clients->lock);
}

void rd_clients_close(struct rd_clients *clients)
{
    struct rd_client *each;

    RD_LOCK_SCOPE(&clients->lock);
    clients->closed = true;
    rd_credentials_unref(clients->credentials);
    clients->credentials = NULL;
    LIST_FOREACH (each, &clients->list, link)
        shutdown(each->socket, SHUT_RDWR);
    if (!LIST_EMPTY(&clients->list))
        uv_queue_work(&clients->admin->registry->loop->uv, &clients->wait, wait_until_empty, NULL);
}

/* ---- One client ---- */

static void dispose(struct rd_task *task)
{
    struct rd_client *client = RD_OWNER(task, struct rd_client, dispose);

    if (client->requester.account) {
        rd_request_budget_leave(&client->clients->callers->budget, &client->requester);
        rd_account_unref(client->requester.account);
        client->clients->callers->count--;
    }
    rd_credentials_unref(client->guard.credentials);
    free(client);
}

void *rd_client_open(struct rd_clients *clients, size_t size, int socket,
                     enum rd_transport transport)
{
    struct rd_client *client = calloc(1, size);

    RD_LOCK_SCOPE(&clients->lock);
    if (!client || clients->closed || (transport == RD_VIA_TLS && !clients->credentials) ||
        !rd_identity_of_socket(&client->who, socket, transport) ||
        !rd_handshake_begin(clients->handshakes, &client->handshake, socket, &client->who)) {
        free(client);
        return NULL;
    }
    client->clients = clients;
    client->socket = socket;
    client->dispose.run = dispose;
    if (transport == RD_VIA_TLS)
        client->guard =
            (struct rd_tls_guard){rd_credentials_ref(clients->credentials), &client->who};
    LIST_INSERT_HEAD(&clients->list, client, link);
    return client;
}

bool rd_client_admit(struct rd_client *client)
{
    struct rd_callers *callers = client->clients->callers;

    if (client->requester.account)
        return client->peer;
    rd_handshake_end(client->clients->handshakes, &client->handshake);
    if (!(client->peer = rd_peer_open(callers->peers, &client->who, false)))
        return false;
    client->requester.account = rd_account_ref(rd_peer_account(client->peer));
    callers->count++;
    return true;
}

void rd_client_hang_up(struct rd_client *client)
{
    if (client->peer && rd_peer_close(client->peer))
        rd_call_batches_review(client->clients->callers->batches);
    client->peer = NULL;
}

void rd_client_close(struct rd_client *client)
{
    struct rd_clients *clients = client->clients;

    rd_handshake_end(clients->handshakes, &client->handshake);
    rd_client_hang_up(client);
    RD_LOCK_SCOPE(&clients->lock);
    LIST_REMOVE(client, link);
    rd_post(clients->admin->registry->loop, &client->dispose);
    if (LIST_EMPTY(&clients->list))
        pthread_cond_signal(&clients->emptied);
}

int rd_refuse_web_page(struct rd_error *err)
{
    return rd_fail(err, RINGD_E_DENIED,
                   "web pages may not call ringd, and this request has a browser's Origin or "
                   "Sec-Fetch-Site header; call it from a server");
}

int rd_check_encoding(const char *name, bool *is_compressed, struct rd_error *err)
{
    char shown[32];

    *is_compressed = strcasecmp(name, "gzip") == 0 || strcasecmp(name, "deflate") == 0;
    if (*is_compressed || strcasecmp(name, "identity") == 0)
        return 0;
    return rd_fail(err, RINGD_E_UNSUPPORTED, "the encoding '%s' is neither gzip nor deflate",
                   rd_printable(shown, sizeof shown, name, strlen(name)));
}
