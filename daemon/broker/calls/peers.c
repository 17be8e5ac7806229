/* Connections' places and windows. Any thread. */
#include "daemon/broker/calls/peers.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/queue.h>

#include "daemon/broker/base/lock.h"

/* Beyond the limits on connections, so many more are kept to be told of them. */
#define REFUSED_CONNECTIONS 256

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
    struct rd_peers *peers;
    struct rd_peer_info info;
    struct rd_account *account; /* a reference */
    struct load running, unsent;
    size_t gathered_bytes;
    bool admitted, closed;
    TAILQ_ENTRY(rd_peer) link;
};

void rd_peers_set_limits(struct rd_peers *peers, const struct rd_limits *limits)
{
    RD_LOCK_SCOPE(&peers->lock);
    peers->limit = *limits;
}

unsigned rd_peers_count(struct rd_peers *peers)
{
    RD_LOCK_SCOPE(&peers->lock);
    return peers->admitted;
}

static int admit(struct rd_peer *peer, struct rd_error *err)
{
    if (peer->info.admin || peer->admitted)
        return 0;
    if (rd_account_take(peer->account, RD_CONNECTIONS, 1, err))
        return err->status;
    peer->admitted = true;
    peer->peers->admitted++;
    peer->peers->over_limit--;
    return 0;
}

static void destroy(struct rd_peer *peer)
{
    rd_account_unref(peer->account);
    free(peer);
}

struct rd_peer *rd_peer_open(struct rd_peers *peers, const struct rd_identity *who, bool admin)
{
    struct rd_peer *peer = calloc(1, sizeof *peer);
    struct rd_error ignored;
    bool kept;

    if (!peer || !(peer->account = rd_account_of(peers->quotas, who))) {
        free(peer);
        return NULL;
    }
    peer->peers = peers;
    peer->info.who = *who;
    peer->info.admin = admin;
    pthread_mutex_lock(&peers->lock);
    peers->over_limit += !admin;
    kept = !admit(peer, &ignored) || peers->over_limit <= REFUSED_CONNECTIONS;
    if (kept) {
        peer->info.serial = ++peers->last_serial;
        TAILQ_INSERT_TAIL(&peers->list, peer, link);
    } else {
        peers->over_limit--;
    }
    pthread_mutex_unlock(&peers->lock);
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
    return &peer->info.who;
}

bool rd_peer_is_admin(const struct rd_peer *peer)
{
    return peer->info.admin;
}

void rd_peer_count_frames(struct rd_peer *peer, uint32_t frames, uint32_t failed, uint64_t took_ns,
                          const char *kernel)
{
    RD_LOCK_SCOPE(&peer->peers->lock);
    peer->info.messages += frames;
    peer->info.errors += failed;
    peer->info.took_ns += frames * took_ns;
    if (kernel)
        memcpy(peer->info.kernel, kernel, sizeof peer->info.kernel);
}

void rd_peer_note_fallback(struct rd_peer *peer, const char *kernel, const char *reason)
{
    struct rd_peer_info *info = &peer->info;
    struct rd_fallback note;
    unsigned at = 0;

    rd_printable(note.kernel, sizeof note.kernel, kernel, strlen(kernel));
    rd_printable(note.reason, sizeof note.reason, reason, strlen(reason));
    RD_LOCK_SCOPE(&peer->peers->lock);
    while (at < info->fallback_count && strcmp(info->fallbacks[at].kernel, note.kernel) != 0)
        at++;
    if (at == RD_MAX_FALLBACKS)
        memmove(info->fallbacks, info->fallbacks + 1, --at * sizeof note);
    else if (at == info->fallback_count)
        info->fallback_count++;
    info->fallbacks[at] = note;
}

void rd_peers_each(struct rd_peers *peers,
                   void (*visit)(const struct rd_peer_info *info, void *arg), void *arg)
{
    RD_LOCK_SCOPE(&peers->lock);
    for (struct rd_peer *each = TAILQ_FIRST(&peers->list); each; each = TAILQ_NEXT(each, link)) {
        each->info.running = each->running.messages;
        visit(&each->info, arg);
    }
}

static bool is_quiet(const struct rd_peer *peer)
{
    return !peer->running.messages && !peer->unsent.messages;
}

bool rd_peer_close(struct rd_peer *peer)
{
    struct rd_peers *peers = peer->peers;
    bool quiet;

    pthread_mutex_lock(&peers->lock);
    peer->closed = true;
    TAILQ_REMOVE(&peers->list, peer, link);
    peers->over_limit -= !peer->info.admin && !peer->admitted;
    rd_account_adjust(peer->account, RD_CONNECTIONS, -(int64_t)peer->admitted);
    peers->admitted -= peer->admitted;
    quiet = is_quiet(peer);
    pthread_mutex_unlock(&peers->lock);
    if (quiet)
        destroy(peer);
    return !quiet;
}

bool rd_peer_is_closed(const struct rd_peer *peer)
{
    RD_LOCK_SCOPE(&peer->peers->lock);
    return peer->closed;
}

int rd_peer_admit(struct rd_peer *peer, struct rd_error *err)
{
    RD_LOCK_SCOPE(&peer->peers->lock);
    return admit(peer, err);
}

static int check_window(const struct rd_peer *peer, struct load more, struct rd_error *err)
{
    struct rd_peers *peers = peer->peers;
    struct load load = {peer->running.messages + more.messages, peer->running.bytes + more.bytes};

    /* A caller can have read one reply, and be back, before NNG has told us that it went. */
    if (peer->unsent.messages > 1) {
        load.messages += peer->unsent.messages - 1;
        load.bytes += peer->unsent.bytes;
    }
    if (load.messages >= peers->limit.connection_messages)
        return rd_fail(err, RINGD_E_BUSY,
                       "the connection has %u messages in flight (limits.connection_messages); "
                       "read replies, then send it again",
                       peers->limit.connection_messages);
    if (load.bytes >= peers->limit.connection_bytes)
        return rd_fail(err, RINGD_E_BUSY,
                       "the connection has %u bytes in flight (limits.connection_bytes); "
                       "read replies, then send it again",
                       peers->limit.connection_bytes);
    return 0;
}

bool rd_peer_has_room(const struct rd_peer *peer, size_t more_messages, size_t more_bytes)
{
    struct rd_error ignored;

    RD_LOCK_SCOPE(&peer->peers->lock);
    return !check_window(peer, (struct load){more_messages, more_bytes}, &ignored);
}

int rd_peer_receive(struct rd_peer *peer, size_t request_bytes, struct rd_error *err)
{
    int status;

    RD_LOCK_SCOPE(&peer->peers->lock);
    status = admit(peer, err);
    if (!status)
        status = check_window(peer, (struct load){0}, err);
    peer->running.messages++;
    peer->running.bytes += request_bytes;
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
            unsent->messages > (size_t)MESSAGE_WINDOWS * peer->peers->limit.connection_messages) ||
           (unsent->messages > 1 && unsent->bytes > least.bytes &&
            unsent->bytes > (size_t)BYTE_WINDOWS * peer->peers->limit.connection_bytes);
}

bool rd_peer_reply(struct rd_peer *peer, size_t request_bytes, size_t reply_bytes)
{
    bool piling_up;

    RD_LOCK_SCOPE(&peer->peers->lock);
    piling_up = is_piling_up(peer, reply_bytes);
    peer->running.messages--;
    peer->running.bytes -= request_bytes;
    peer->unsent.messages++;
    peer->unsent.bytes += reply_bytes;
    rd_account_adjust(peer->account, RD_REPLY_BYTES, (int64_t)reply_bytes);
    return !piling_up;
}

void rd_peer_sent(struct rd_peer *peer, size_t reply_bytes)
{
    bool last;

    pthread_mutex_lock(&peer->peers->lock);
    peer->unsent.messages--;
    peer->unsent.bytes -= reply_bytes;
    rd_account_adjust(peer->account, RD_REPLY_BYTES, -(int64_t)reply_bytes);
    last = peer->closed && is_quiet(peer);
    pthread_mutex_unlock(&peer->peers->lock);
    if (last)
        destroy(peer);
}

size_t rd_peer_hold_replies(struct rd_peer *peer, int64_t change)
{
    RD_LOCK_SCOPE(&peer->peers->lock);
    peer->gathered_bytes += (size_t)change;
    rd_account_adjust(peer->account, RD_REPLY_BYTES, change);
    return peer->gathered_bytes + (peer->unsent.messages > 1 ? peer->unsent.bytes : 0);
}

void rd_peers_init(struct rd_peers *peers, struct rd_quotas *quotas)
{
    peers->quotas = quotas;
    pthread_mutex_init(&peers->lock, NULL);
    TAILQ_INIT(&peers->list);
}
