/*
 * From a caller's message to its reply. Each message is a batch, which starts on the NNG thread
 * that read it.
 *
 * A message of NNG's REQ begins with a route: a 4-byte word for each device that it came through,
 * and then the request's id, whose top bit is set. The reply begins with the same route.
 */
#include "daemon/broker/net/callers.h"

#include <stdlib.h>
#include <unistd.h>

#define ROUTE_WORD_BYTES 4
#define MAX_ROUTE_BYTES (8 * ROUTE_WORD_BYTES) /* NNG's default limit on hops */

struct caller {
    struct rd_connection connection;
    struct rd_callers *callers;
    bool on_admin_socket;
    struct rd_peer *peer; /* NULL until it has greeted */
    struct rd_requester requester;
    atomic_uint refs; /* the connection, and each call */
};

struct call {
    struct rd_incoming message;
    struct caller *caller;
    size_t cost, route_len;
    bool accepted; /* a refusal never leaves its thread, so a stop need not wait for it */
    struct rd_call_batch batch;
    uint8_t body[];
};

struct reply {
    struct rd_outgoing outgoing;
    size_t cost; /* against the budget for replies */
    uint8_t wire[];
};

#define CALLER(at) RD_OWNER(at, struct caller, connection)

static void drop_caller(struct caller *caller)
{
    if (--caller->refs == 0)
        free(caller);
}

/* While the peer lives, as that holds the account. */
static void free_call(struct call *call)
{
    struct caller *caller = call->caller;
    size_t cost = call->cost;

    rd_buffer_free(&call->batch.replies);
    free(call);
    rd_request_budget_give_back(&caller->callers->budget, &caller->requester, cost);
}

/* ---- Replies ---- */

static void on_sent(struct rd_connection *connection, struct rd_outgoing *outgoing)
{
    struct reply *reply = RD_OWNER(outgoing, struct reply, outgoing);

    rd_peer_sent(CALLER(connection)->peer, reply->cost);
    CALLER(connection)->callers->unsent--;
    free(reply);
}

/* NULL if the replies are incomplete, or there is no memory. */
static struct reply *make_reply(const struct call *call)
{
    const struct rd_buffer *frames = &call->batch.replies;
    size_t len = call->route_len + frames->len, skip = call->caller->connection.head_skip;
    struct reply *reply =
        frames->len && !frames->failed ? malloc(sizeof *reply + RD_SP_HEAD_BYTES + len) : NULL;

    if (!reply)
        return NULL;
    reply->outgoing.parts[0] = (nng_iov){reply->wire + skip, RD_SP_HEAD_BYTES + len - skip};
    reply->outgoing.count = 1;
    reply->cost = frames->len;
    rd_sp_write_head(reply->wire, len);
    memcpy(mempcpy(reply->wire + RD_SP_HEAD_BYTES, call->body, call->route_len), frames->data,
           frames->len);
    return reply;
}

static void on_finished(struct rd_call_batch *batch)
{
    struct call *call = RD_OWNER(batch, struct call, batch);
    struct caller *caller = call->caller;
    struct rd_callers *callers = caller->callers;
    size_t request_bytes = call->message.len - call->route_len;
    size_t reply_bytes = batch->replies.len;
    struct reply *reply = make_reply(call);
    bool accepted = call->accepted;

    /* First, so that the caller's next small message finds its place free. */
    free_call(call);
    callers->unsent++;
    if (!rd_peer_reply(caller->peer, request_bytes, reply_bytes) || !reply ||
        !rd_connection_send(&caller->connection, &reply->outgoing)) {
        /* A hang-up says that outcomes are unknown. */
        rd_connection_close(&caller->connection);
        rd_peer_sent(caller->peer, reply_bytes);
        callers->unsent--;
        free(reply);
    }
    callers->running -= accepted;
    drop_caller(caller);
}

/* ---- Requests ---- */

static enum rd_reservation reserve(struct rd_connection *connection, uint64_t len,
                                   struct rd_incoming **room)
{
    struct caller *caller = CALLER(connection);
    struct rd_request_budget *budget = &caller->callers->budget;
    struct call *call;
    size_t cost;

    if (len > caller->callers->max_message_bytes)
        return RD_DENIED;
    if (!rd_request_budget_take(budget, &caller->requester, sizeof *call + len, &cost))
        return RD_DEFERRED;
    if (!(call = malloc(sizeof *call + len))) {
        rd_request_budget_give_back(budget, &caller->requester, cost);
        return RD_DENIED;
    }
    *call = (struct call){
        .message = {.data = call->body, .len = len},
        .caller = caller,
        .cost = cost,
        .batch = {.batches = caller->callers->batches,
                  .peer = caller->peer,
                  .finished = on_finished},
    };
    *room = &call->message;
    return RD_RESERVED;
}

static void on_room(struct rd_requester *requester)
{
    rd_connection_resume(&RD_OWNER(requester, struct caller, requester)->connection);
}

/* 0 if it has none. */
static size_t route_length(const struct rd_incoming *message)
{
    for (size_t end = ROUTE_WORD_BYTES; end <= message->len && end <= MAX_ROUTE_BYTES;
         end += ROUTE_WORD_BYTES)
        if (message->data[end - ROUTE_WORD_BYTES] & 0x80)
            return end;
    return 0;
}

bool rd_callers_receive(struct rd_callers *callers, struct rd_peer *peer, size_t len,
                        struct rd_error *refusal)
{
    struct rd_error ignored;
    bool was_refused = refusal->status;

    rd_peer_receive(peer, len, was_refused ? &ignored : refusal);

    /* Count, then look: a stop announces, then reads the count. */
    callers->running++;
    if (callers->refusing && !was_refused)
        rd_fail_stopping(refusal);
    callers->running -= refusal->status != 0;
    return !refusal->status;
}

static void on_received(struct rd_connection *connection, struct rd_incoming *message)
{
    struct call *call = RD_OWNER(message, struct call, message);
    struct caller *caller = CALLER(connection);
    struct rd_callers *callers = caller->callers;
    struct rd_error *refusal = &call->batch.refusal;
    size_t len;

    if (!(call->route_len = route_length(message))) {
        free_call(call);
        rd_connection_close(connection);
        return;
    }
    len = message->len - call->route_len;
    caller->refs++;
    if (caller->on_admin_socket && !rd_peer_is_admin(caller->peer))
        rd_fail(refusal, RINGD_E_DENIED, "the admin socket is only for root and the daemon's user");
    call->accepted = rd_callers_receive(callers, caller->peer, len, refusal);
    rd_call_batch_start(&call->batch, call->body + call->route_len, len);
}

/* ---- Connections ---- */

static bool on_greeted(struct rd_connection *connection)
{
    struct caller *caller = CALLER(connection);
    const struct rd_identity *who = &connection->who;

    caller->peer = rd_peer_open(caller->callers->peers, who,
                                caller->on_admin_socket && rd_identity_is_admin(who));
    if (!caller->peer)
        return false;
    caller->requester =
        (struct rd_requester){.account = rd_peer_account(caller->peer), .wake = on_room};
    caller->callers->count++;
    return true;
}

static void on_closed(struct rd_connection *connection, struct rd_incoming *partial)
{
    struct caller *caller = CALLER(connection);

    if (caller->peer) {
        rd_request_budget_leave(&caller->callers->budget, &caller->requester);
        if (partial)
            free_call(RD_OWNER(partial, struct call, message));
        caller->callers->count--;
        if (rd_peer_close(caller->peer))
            rd_call_batches_review(caller->callers->batches);
    }
    drop_caller(caller);
}

void rd_callers_accept(const struct rd_listener *listener, int socket)
{
    static const struct rd_protocol rep = {
        .own_role = RD_SP_REP,
        .peer_role = RD_SP_REQ,
        .greets_first = true,
        .greeted = on_greeted,
        .reserve = reserve,
        .received = on_received,
        .sent = on_sent,
        .closed = on_closed,
    };
    struct caller *caller = malloc(sizeof *caller);

    if (!caller) {
        close(socket);
        return;
    }
    *caller = (struct caller){
        .callers = listener->context, .on_admin_socket = listener->is_admin, .refs = 1};
    rd_connection_open(&caller->connection, caller->callers->connections, &rep, listener, socket);
}
