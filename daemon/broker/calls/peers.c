/* Connections' places and windows. Any thread. */
#include "daemon/broker/calls/peers.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/queue.h>

#include "proto/base/text.h"

/* Beyond the limits on connections, so many more are kept to be told of them. */
#define TOLD_CONNECTIONS 256

/* The hard caps on unsent replies, in windows. */
#define MESSAGE_WINDOWS 4
#define BYTE_WINDOWS 8

/* Once replies are this far past their budget, which refusals alone can do, */
#define OVERDRAFT_BYTES (64u << 20)
/* a connection may have only so many bytes unsent: about one reply of the default size. */
#define OVERDRAWN_CAP_BYTES (68u << 10)

struct load {
    size_t messages, bytes;
};

struct rd_peer {
    struct rd_peer_facts facts;
    struct rd_account *account; /* held */
    struct load running, unsent;
    size_t gathered_bytes;
    bool admitted, closed;
    TAILQ_ENTRY(rd_peer) link;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER; /* guards every peer too */
static struct rd_limits limit;
static TAILQ_HEAD(, rd_peer) peers = TAILQ_HEAD_INITIALIZER(peers);
static unsigned admitted, placeless;
static uint64_t last_serial;

void rd_peers_set_limits(const struct rd_limits *limits)
{
    rd_accounts_set_limits(limits);
    pthread_mutex_lock(&lock);
    limit = *limits;
    pthread_mutex_unlock(&lock);
}

unsigned rd_peers_count(void)
{
    unsigned count;

    pthread_mutex_lock(&lock);
    count = admitted;
    pthread_mutex_unlock(&lock);
    return count;
}

static int admit(struct rd_peer *peer, struct rd_error *err)
{
    if (peer->facts.admin || peer->admitted)
        return 0;
    if (rd_account_take(peer->account, RD_CONNECTIONS, 1, err))
        return err->status;
    peer->admitted = true;
    admitted++;
    placeless--;
    return 0;
}

static void destroy(struct rd_peer *peer)
{
    rd_account_drop(peer->account);
    free(peer);
}

struct rd_peer *rd_peer_open(const struct rd_identity *who, bool admin)
{
    struct rd_peer *peer = calloc(1, sizeof *peer);
    struct rd_error ignored;
    bool kept;

    if (!peer || !(peer->account = rd_account_of(who))) {
        free(peer);
        return NULL;
    }
    peer->facts.who = *who;
    peer->facts.admin = admin;
    pthread_mutex_lock(&lock);
    placeless += !admin;
    kept = !admit(peer, &ignored) || placeless <= TOLD_CONNECTIONS;
    if (kept) {
        peer->facts.serial = ++last_serial;
        TAILQ_INSERT_TAIL(&peers, peer, link);
    } else {
        placeless--;
    }
    pthread_mutex_unlock(&lock);
    if (kept)
        return peer;
    destroy(peer);
    return NULL;
}

struct rd_account *rd_peer_account(const struct rd_peer *peer)
{
    return peer->account;
}

const struct rd_identity *rd_peer_identity(const struct rd_peer *peer)
{
    return &peer->facts.who;
}

bool rd_peer_is_admin(const struct rd_peer *peer)
{
    return peer->facts.admin;
}

void rd_peer_count_frames(struct rd_peer *peer, uint32_t frames, uint32_t failed, uint64_t took_ns,
                          const char *kernel)
{
    pthread_mutex_lock(&lock);
    peer->facts.messages += frames;
    peer->facts.errors += failed;
    peer->facts.took_ns += frames * took_ns;
    if (kernel)
        memcpy(peer->facts.kernel, kernel, sizeof peer->facts.kernel);
    pthread_mutex_unlock(&lock);
}

void rd_peer_note_fallback(struct rd_peer *peer, const char *kernel, const char *reason)
{
    struct rd_peer_facts *facts = &peer->facts;
    struct rd_fallback note;
    unsigned at = 0;

    rd_printable(note.kernel, sizeof note.kernel, kernel, strlen(kernel));
    rd_printable(note.reason, sizeof note.reason, reason, strlen(reason));
    pthread_mutex_lock(&lock);
    while (at < facts->fallback_count && strcmp(facts->fallbacks[at].kernel, note.kernel) != 0)
        at++;
    if (at == RD_MAX_FALLBACKS)
        memmove(facts->fallbacks, facts->fallbacks + 1, --at * sizeof note);
    else if (at == facts->fallback_count)
        facts->fallback_count++;
    facts->fallbacks[at] = note;
    pthread_mutex_unlock(&lock);
}

void rd_peers_each(void (*visit)(const struct rd_peer_facts *facts, void *arg), void *arg)
{
    pthread_mutex_lock(&lock);
    for (struct rd_peer *each = TAILQ_FIRST(&peers); each; each = TAILQ_NEXT(each, link)) {
        each->facts.running = each->running.messages;
        visit(&each->facts, arg);
    }
    pthread_mutex_unlock(&lock);
}

static bool is_quiet(const struct rd_peer *peer)
{
    return !peer->running.messages && !peer->unsent.messages;
}

bool rd_peer_close(struct rd_peer *peer)
{
    bool quiet;

    pthread_mutex_lock(&lock);
    peer->closed = true;
    TAILQ_REMOVE(&peers, peer, link);
    placeless -= !peer->facts.admin && !peer->admitted;
    rd_account_adjust(peer->account, RD_CONNECTIONS, -(int64_t)peer->admitted);
    admitted -= peer->admitted;
    quiet = is_quiet(peer);
    pthread_mutex_unlock(&lock);
    if (quiet)
        destroy(peer);
    return !quiet;
}

bool rd_peer_is_closed(const struct rd_peer *peer)
{
    bool closed;

    pthread_mutex_lock(&lock);
    closed = peer->closed;
    pthread_mutex_unlock(&lock);
    return closed;
}

int rd_peer_admit(struct rd_peer *peer, struct rd_error *err)
{
    int status;

    pthread_mutex_lock(&lock);
    status = admit(peer, err);
    pthread_mutex_unlock(&lock);
    return status;
}

static int check_window(const struct rd_peer *peer, struct rd_error *err)
{
    struct load load = peer->running;

    /* A caller can have read one reply, and be back, before NNG has told us that it went. */
    if (peer->unsent.messages > 1) {
        load.messages += peer->unsent.messages - 1;
        load.bytes += peer->unsent.bytes;
    }
    if (load.messages >= limit.connection_messages)
        return rd_fail(err, RINGD_E_BUSY,
                       "the connection has %u messages in flight (limits.connection_messages); "
                       "read replies, then send it again",
                       limit.connection_messages);
    if (load.bytes >= limit.connection_bytes)
        return rd_fail(err, RINGD_E_BUSY,
                       "the connection has %u bytes in flight (limits.connection_bytes); "
                       "read replies, then send it again",
                       limit.connection_bytes);
    return 0;
}

int rd_peer_receive(struct rd_peer *peer, size_t request_bytes, struct rd_error *err)
{
    int status;

    pthread_mutex_lock(&lock);
    status = admit(peer, err);
    if (!status)
        status = check_window(peer, err);
    peer->running.messages++;
    peer->running.bytes += request_bytes;
    pthread_mutex_unlock(&lock);
    return status;
}

/* However small the window, a caller that reads gets its `busy` rather than a closed connection. */
static bool is_piling_up(const struct rd_peer *peer, size_t reply_bytes)
{
    const struct load least = {256, 16 << 20}, *unsent = &peer->unsent;

    if (unsent->bytes + reply_bytes > OVERDRAWN_CAP_BYTES &&
        rd_account_is_overdrawn(peer->account, RD_REPLY_BYTES, OVERDRAFT_BYTES))
        return true;
    return (unsent->messages > least.messages &&
            unsent->messages > (size_t)MESSAGE_WINDOWS * limit.connection_messages) ||
           (unsent->messages > 1 && unsent->bytes > least.bytes &&
            unsent->bytes > (size_t)BYTE_WINDOWS * limit.connection_bytes);
}

bool rd_peer_reply(struct rd_peer *peer, size_t request_bytes, size_t reply_bytes)
{
    bool piling_up;

    pthread_mutex_lock(&lock);
    piling_up = is_piling_up(peer, reply_bytes);
    peer->running.messages--;
    peer->running.bytes -= request_bytes;
    peer->unsent.messages++;
    peer->unsent.bytes += reply_bytes;
    rd_account_adjust(peer->account, RD_REPLY_BYTES, (int64_t)reply_bytes);
    pthread_mutex_unlock(&lock);
    return !piling_up;
}

void rd_peer_sent(struct rd_peer *peer, size_t reply_bytes)
{
    bool last;

    pthread_mutex_lock(&lock);
    peer->unsent.messages--;
    peer->unsent.bytes -= reply_bytes;
    rd_account_adjust(peer->account, RD_REPLY_BYTES, -(int64_t)reply_bytes);
    last = peer->closed && is_quiet(peer);
    pthread_mutex_unlock(&lock);
    if (last)
        destroy(peer);
}

size_t rd_peer_hold_replies(struct rd_peer *peer, int64_t change)
{
    size_t held;

    pthread_mutex_lock(&lock);
    peer->gathered_bytes += (size_t)change;
    rd_account_adjust(peer->account, RD_REPLY_BYTES, change);
    held = peer->gathered_bytes + (peer->unsent.messages > 1 ? peer->unsent.bytes : 0);
    pthread_mutex_unlock(&lock);
    return held;
}
