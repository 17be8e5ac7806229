/* A caller's connection to NATS. */
#include "client/lib/inbox.h"

#include <inttypes.h>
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

int rd_inbox_open(struct rd_inbox *inbox, const struct rd_target *target, uint64_t deadline,
                  struct rd_error *err)
{
    struct rd_nats_address address = {0};
    uint64_t random[3];
    natsStatus result;
    int status;

    *inbox = (struct rd_inbox){0};
    if ((status = rd_nats_parse(&address, target->url, err)) || (status = check_process(err)))
        return status;
    if (target->flags & RINGD_REQUIRE_GPU && !*address.daemon)
        return rd_fail(err, RINGD_E_UNSUPPORTED,
                       "a GPU is required, but any daemon may answer; name one, as "
                       "nats://HOST:PORT/NAME");
    if (getrandom(random, sizeof random, 0) != sizeof random)
        return rd_fail_errno(err, "cannot make up a NATS inbox");
    if ((status = dial(inbox, target, &address, random[0] >> 1, deadline, err)))
        return status;

    memcpy(inbox->daemon, address.daemon, sizeof inbox->daemon);
    snprintf(inbox->name, sizeof inbox->name, "_INBOX.%016" PRIx64 "%016" PRIx64, random[1],
             random[2]);
    inbox->max_payload = (size_t)rd_nats.natsConnection_GetMaxPayload(inbox->connection);
    result = rd_nats.natsConnection_SubscribeSync(&inbox->replies, inbox->connection, inbox->name);
    if (result)
        return rd_fail(err, RINGD_E_UNAVAILABLE, "cannot subscribe to a NATS inbox: %s",
                       rd_nats.natsStatus_GetText(result));
    return RINGD_OK;
}

void rd_inbox_hang_up(struct rd_inbox *inbox)
{
    if (inbox->connection)
        rd_nats.natsConnection_Close(inbox->connection);
}

void rd_inbox_close(struct rd_inbox *inbox)
{
    if (!inbox->connection)
        return;
    rd_nats.natsSubscription_Destroy(inbox->replies);
    rd_nats.natsConnection_Destroy(inbox->connection);
}

static int fail_as_lost(struct rd_error *err)
{
    return rd_fail(err, RINGD_E_DISCONNECTED,
                   "the connection to NATS was lost; the outcome is unknown");
}

int rd_inbox_send(struct rd_inbox *inbox, const char *kernel, const void *frames, size_t len,
                  struct rd_error *err)
{
    char subject[RD_NATS_SUBJECT_BYTES];

    if (rd_nats.natsConnection_IsClosed(inbox->connection))
        return rd_fail(err, RINGD_E_UNAVAILABLE,
                       "the connection to NATS was lost; the request never ran");
    rd_nats_subject(subject, kernel, inbox->daemon);
    if (rd_nats.natsConnection_PublishRequest(inbox->connection, subject, inbox->name, frames,
                                              (int)len))
        return fail_as_lost(err);
    return RINGD_OK;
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

/* The server's refusal of a subject does not come as a reply. */
static void fail_as_silent(const struct rd_inbox *inbox, struct rd_error *err)
{
    const char *text = "";

    if (rd_nats.natsConnection_GetLastError(inbox->connection, &text) == NATS_NOT_PERMITTED)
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
        result = rd_nats.natsSubscription_NextMsg(&message, inbox->replies, ms_until(deadline));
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
