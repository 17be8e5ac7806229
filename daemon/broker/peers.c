/* Connections' places and windows. Any thread. */
#include "daemon/broker/peers.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/queue.h>

#include "proto/text.h"

/* Beyond the limit on connections, so many more are kept to be told of it. */
#define TOLD_CONNECTIONS 256

/* The hard caps on unsent replies, in windows. */
#define MESSAGE_WINDOWS 4
#define BYTE_WINDOWS 8

struct load {
    size_t messages, bytes;
};

struct rd_peer {
    struct rd_peer_facts facts;
    struct load running, unsent;
    bool admitted, closed;
    TAILQ_ENTRY(rd_peer) link;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER; /* guards every peer too */
static struct rd_limits limit;
static TAILQ_HEAD(, rd_peer) peers = TAILQ_HEAD_INITIALIZER(peers);
static unsigned connected, admitted;
static uint64_t last_serial;

void rd_peers_set_limits(const struct rd_limits *limits)
{
    limit = *limits;
}

unsigned rd_peers_count(void)
{
    unsigned count;

    pthread_mutex_lock(&lock);
    count = admitted;
    pthread_mutex_unlock(&lock);
    return count;
}

static bool find_place(struct rd_peer *peer)
{
    if (!peer->facts.admin && !peer->admitted && admitted < limit.connections) {
        peer->admitted = true;
        admitted++;
    }
    return peer->facts.admin || peer->admitted;
}

static int admit(struct rd_peer *peer, struct rd_error *err)
{
    if (find_place(peer))
        return 0;
    return rd_fail(err, RINGD_E_LIMIT,
                   "the daemon has its %u connections (limits.connections); try again later",
                   limit.connections);
}

struct rd_peer *rd_peer_open(const struct rd_identity *who, bool admin)
{
    struct rd_peer *peer = NULL;

    pthread_mutex_lock(&lock);
    if (admin || connected < limit.connections + TOLD_CONNECTIONS)
        peer = calloc(1, sizeof *peer);
    if (peer) {
        peer->facts.who = *who;
        peer->facts.serial = ++last_serial;
        peer->facts.admin = admin;
        TAILQ_INSERT_TAIL(&peers, peer, link);
        connected += !admin;
        find_place(peer);
    }
    pthread_mutex_unlock(&lock);
    return peer;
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
    connected -= !peer->facts.admin;
    admitted -= peer->admitted;
    quiet = is_quiet(peer);
    pthread_mutex_unlock(&lock);
    if (quiet)
        free(peer);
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
static bool is_piling_up(const struct load *unsent)
{
    const struct load least = {256, 16 << 20};

    return (unsent->messages > least.messages &&
            unsent->messages > (size_t)MESSAGE_WINDOWS * limit.connection_messages) ||
           (unsent->messages > 1 && unsent->bytes > least.bytes &&
            unsent->bytes > (size_t)BYTE_WINDOWS * limit.connection_bytes);
}

bool rd_peer_reply(struct rd_peer *peer, size_t request_bytes, size_t reply_bytes)
{
    bool piling_up;

    pthread_mutex_lock(&lock);
    piling_up = is_piling_up(&peer->unsent);
    peer->running.messages--;
    peer->running.bytes -= request_bytes;
    peer->unsent.messages++;
    peer->unsent.bytes += reply_bytes;
    pthread_mutex_unlock(&lock);
    return !piling_up;
}

void rd_peer_sent(struct rd_peer *peer, size_t reply_bytes)
{
    bool last;

    pthread_mutex_lock(&lock);
    peer->unsent.messages--;
    peer->unsent.bytes -= reply_bytes;
    last = peer->closed && is_quiet(peer);
    pthread_mutex_unlock(&lock);
    if (last)
        free(peer);
}
