/* A caller's connection to NATS. */
#include "client/lib/inbox.h"

#include <inttypes.h>
#include <signal.h>
#include <sys/random.h>

#include "client/lib/api.h"

/* Even with all the time in the world, the next server gets its turn. */
#define LONGEST_DIAL_MS 5000

/* nats.c's threads do not come along into a child. */
static int check_process(struct rd_error *err)
{
    static atomic_uint owner;

    if (rd_claim_threads(&owner))
        return RINGD_OK;
    return rd_fail(err, RINGD_E_FORKED,
                   "NATS does not work in a process forked after its first use; connect only "
                   "after forking");
}

static int64_t ms_until(uint64_t deadline)
{
    uint64_t ms = rd_time_left(deadline) / RD_MS + 1;

    return ms < INT32_MAX ? (int64_t)ms : INT32_MAX;
}

/*
 * OpenSSL writes without MSG_NOSIGNAL, and a server can insist on TLS whatever the address says. So
 * SIGPIPE is blocked around all that may write, and the threads that nats.c starts meanwhile keep
 * it so. Returns whether there is a block to lift.
 */
static bool block_sigpipe(sigset_t *sigpipe)
{
    sigset_t before;

    sigemptyset(sigpipe);
    sigaddset(sigpipe, SIGPIPE);
    pthread_sigmask(SIG_BLOCK, sigpipe, &before);
    return !sigismember(&before, SIGPIPE);
}

#define WITHOUT_SIGPIPE(call)                                    \
    do {                                                         \
        sigset_t sigpipe;                                        \
        bool blocked = block_sigpipe(&sigpipe);                  \
        call;                                                    \
        if (blocked) {                                           \
            sigtimedwait(&sigpipe, NULL, &(struct timespec){0}); \
            pthread_sigmask(SIG_UNBLOCK, &sigpipe, NULL);        \
        }                                                        \
    } while (0)

static int dial(struct rd_inbox *inbox, const struct rd_target *target,
                const struct rd_nats_address *address, uint64_t first, uint64_t deadline,
                struct rd_error *err)
{
    const struct rd_nats_files files = {target->nats_credentials, target->tls_ca, target->tls_cert,
                                        target->tls_key, target->tls_server_name};
    struct rd_nats_dialing dialing = {address, .files = &files, .name = "libringd"};
    struct rd_error latest;

    for (unsigned i = 0; i < address->count; i++) {
        int64_t share = ms_until(deadline) / (address->count - i) + 1;

        dialing.server = &address->servers[(first + i) % address->count];
        dialing.timeout_ms = share < LONGEST_DIAL_MS ? share : LONGEST_DIAL_MS;
        if (!rd_nats_connect(&dialing, &inbox->connection, &latest))
            return RINGD_OK;
        /* A server that said why is more to the point than one that is down. */
        if (i == 0 || latest.status != RINGD_E_UNAVAILABLE)
            *err = latest;
    }
    return err->status;
}

/* Daemons know a caller by all but the last part. A server can keep each user to its own. */
static void name_inbox(struct rd_inbox *inbox, const char *user, uint64_t process, uint64_t own)
{
    static _Atomic uint64_t first;
    uint64_t none = 0;
    struct rd_error ignored;
    bool plain = !rd_nats_check_name(user, &ignored);

    atomic_compare_exchange_strong(&first, &none, process);
    snprintf(inbox->name, sizeof inbox->name, "_INBOX.%.*s%s%016" PRIx64 ".%016" PRIx64,
             plain ? RD_NATS_NAME_MAX : 0, user, plain ? "." : "", first, own);
}

int rd_inbox_dial(struct rd_inbox *inbox, const struct rd_target *target, const char *url,
                  uint64_t deadline, struct rd_error *err)
{
    struct rd_nats_address address = {0};
    uint64_t random[3];
    int status;

    *inbox = (struct rd_inbox){0};
    if ((status = rd_nats_parse(&address, url, err)) || (status = check_process(err)))
        return status;
    if (target->flags & RINGD_REQUIRE_GPU && !*address.daemon)
        return rd_fail(err, RINGD_E_UNSUPPORTED,
                       "a GPU is required, but any daemon may answer; name one, as "
                       "nats://HOST:PORT/NAME");
    if (getrandom(random, sizeof random, 0) != sizeof random)
        return rd_fail_errno(err, "cannot make up a NATS inbox");
    WITHOUT_SIGPIPE(status = dial(inbox, target, &address, random[0] >> 1, deadline, err));
    if (status)
        return status;

    memcpy(inbox->daemon, address.daemon, sizeof inbox->daemon);
    name_inbox(inbox, address.user, random[1], random[2]);
    inbox->max_payload = (size_t)rd_nats.natsConnection_GetMaxPayload(inbox->connection);
    return RINGD_OK;
}

static int subscribe(struct rd_inbox *inbox, const char *subject, struct rd_error *err)
{
    natsStatus result;

    WITHOUT_SIGPIPE(result = rd_nats.natsConnection_SubscribeSync(&inbox->subscription,
                                                                  inbox->connection, subject));
    if (!result)
        return RINGD_OK;
    rd_inbox_close(inbox);
    return rd_fail(err, RINGD_E_UNAVAILABLE, "cannot subscribe in NATS: %s",
                   rd_nats.natsStatus_GetText(result));
}

int rd_inbox_open(struct rd_inbox *inbox, const struct rd_target *target, uint64_t deadline,
                  struct rd_error *err)
{
    int status = rd_inbox_dial(inbox, target, target->url, deadline, err);

    return status ? status : subscribe(inbox, inbox->name, err);
}

int rd_inbox_listen(struct rd_inbox *inbox, const struct rd_target *target, const char *url,
                    const char *subject, uint64_t deadline, struct rd_error *err)
{
    int status;

    if ((status = rd_inbox_dial(inbox, target, url, deadline, err)) ||
        (status = subscribe(inbox, subject, err)) ||
        (status = rd_inbox_flush(inbox, deadline, err)))
        rd_inbox_close(inbox);
    return status;
}

void rd_inbox_hang_up(struct rd_inbox *inbox)
{
    if (inbox->connection)
        WITHOUT_SIGPIPE(rd_nats.natsConnection_Close(inbox->connection));
}

void rd_inbox_close(struct rd_inbox *inbox)
{
    if (!inbox->connection)
        return;
    rd_inbox_hang_up(inbox);
    rd_nats.natsSubscription_Destroy(inbox->subscription);
    rd_nats.natsConnection_Destroy(inbox->connection);
    *inbox = (struct rd_inbox){0};
}

static int fail_as_lost(struct rd_error *err)
{
    return rd_fail(err, RINGD_E_DISCONNECTED,
                   "the connection to NATS was lost; the outcome is unknown");
}

/* The server's refusal of a subject does not come as a reply. NULL if there has been none. */
static const char *refusal_of(const struct rd_inbox *inbox)
{
    const char *text = "";
    natsStatus latest = rd_nats.natsConnection_GetLastError(inbox->connection, &text);

    return latest == NATS_NOT_PERMITTED ? text : NULL;
}

int rd_inbox_flush(struct rd_inbox *inbox, uint64_t deadline, struct rd_error *err)
{
    const char *refusal;
    natsStatus result;

    WITHOUT_SIGPIPE(result = rd_nats_flush(inbox->connection, ms_until(deadline)));
    if (result == NATS_TIMEOUT)
        return rd_fail(err, RINGD_E_TIMEOUT, "NATS did not answer in time; the outcome is unknown");
    if (result)
        return fail_as_lost(err);
    refusal = refusal_of(inbox);
    return refusal ? rd_fail(err, RINGD_E_DENIED, "NATS says: %s", refusal) : RINGD_OK;
}

int rd_inbox_publish(struct rd_inbox *inbox, const char *subject, const char *reply_to,
                     const void *frames, size_t len, struct rd_error *err)
{
    natsConnection *to = inbox->connection;
    natsStatus result;

    WITHOUT_SIGPIPE(result = reply_to
                                 ? rd_nats.natsConnection_PublishRequest(to, subject, reply_to,
                                                                         frames, (int)len)
                                 : rd_nats.natsConnection_Publish(to, subject, frames, (int)len));
    return result ? fail_as_lost(err) : RINGD_OK;
}

int rd_inbox_send(struct rd_inbox *inbox, const char *kernel, const void *frames, size_t len,
                  struct rd_error *err)
{
    char subject[RD_NATS_SUBJECT_BYTES];

    if (rd_nats.natsConnection_IsClosed(inbox->connection))
        return rd_fail(err, RINGD_E_UNAVAILABLE,
                       "the connection to NATS was lost; the request never ran");
    rd_nats_subject(subject, kernel, inbox->daemon);
    return rd_inbox_publish(inbox, subject, inbox->name, frames, len, err);
}

static void fail_as_unserved(const struct rd_inbox *inbox, const char *kernel, struct rd_error *err)
{
    bool any_kernel = !strcmp(kernel, RD_BROKER_KERNEL);
    char subject[RD_NATS_SUBJECT_BYTES];

    rd_nats_subject(subject, kernel, inbox->daemon);
    rd_fail(err, RINGD_E_UNAVAILABLE, "NATS has no responders on %s: %s%s", subject,
            any_kernel ? "no such daemon is connected"
                       : "no such daemon has the kernel loaded, serving and in nats.kernels",
            any_kernel || *inbox->daemon
                ? ""
                : "; one with state needs its daemon's name, as nats://HOST:PORT/NAME");
}

static void fail_as_silent(const struct rd_inbox *inbox, struct rd_error *err)
{
    const char *text = refusal_of(inbox);

    if (text)
        rd_fail(err, RINGD_E_TIMEOUT, "no reply came through NATS, which says: %s", text);
    else
        rd_fail(err, RINGD_E_TIMEOUT, "no reply came through NATS in time; the outcome is unknown");
}

natsMsg *rd_inbox_receive(struct rd_inbox *inbox, const char *kernel, uint64_t deadline,
                          struct rd_error *err)
{
    natsMsg *message = NULL;
    natsStatus result;

    do
        result =
            rd_nats.natsSubscription_NextMsg(&message, inbox->subscription, ms_until(deadline));
    while (result == NATS_TIMEOUT && rd_now_ns() < deadline);
    if (!result && !rd_nats.natsMsg_IsNoResponders(message))
        return message;

    if (!result)
        rd_nats.natsMsg_Destroy(message);
    if (!result || result == NATS_NO_RESPONDERS)
        fail_as_unserved(inbox, kernel, err);
    else if (result == NATS_TIMEOUT)
        fail_as_silent(inbox, err);
    else
        fail_as_lost(err);
    return NULL;
}

int rd_inbox_ask(struct rd_inbox *inbox, const char *type, json_object *payload, uint64_t deadline,
                 json_object **reply, struct rd_error *err)
{
    const char *kernel = rd_json_string(payload, "kernel", RD_BROKER_KERNEL);
    struct rd_buffer frame = {0};
    natsMsg *message;
    int status;

    *reply = NULL;
    if (!rd_name_is_valid(kernel, strlen(kernel), RD_KERNEL_NAME_MAX))
        return rd_fail(err, RINGD_E_UNKNOWN_KERNEL, "no kernel can have the id '%s'", kernel);
    rd_json_append_request(&frame, type, payload);
    if (!(status = rd_buffer_check(&frame, err)))
        status = rd_inbox_send(inbox, kernel, frame.data, frame.len, err);
    rd_buffer_free(&frame);
    if (status || !(message = rd_inbox_receive(inbox, kernel, deadline, err)))
        return err->status;
    status = rd_json_read_reply(rd_nats.natsMsg_GetData(message),
                                (size_t)rd_nats.natsMsg_GetDataLength(message), reply, err);
    rd_nats.natsMsg_Destroy(message);
    return status;
}

int rd_nats_ask(const struct rd_target *target, const char *type, json_object *payload,
                uint64_t deadline, json_object **reply, struct rd_error *err)
{
    struct rd_inbox inbox;
    int status = rd_inbox_open(&inbox, target, deadline, err);

    *reply = NULL;
    if (!status)
        status = rd_inbox_ask(&inbox, type, payload, deadline, reply, err);
    rd_inbox_close(&inbox);
    return status;
}
