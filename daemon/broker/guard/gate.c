/*
 * Connections between accept() and the end of their handshake. Any thread.
 *
 * NNG accepts without bound, says nothing of a connection until its handshake is over, and cannot
 * adopt a listener's or an ipc connection's descriptor. So whoever connects and stays silent could
 * take every descriptor that the daemon may have. The one seam is accept() itself, which this file
 * defines for the whole program. libuv and attach.c use accept4(), and do not come through here.
 *
 * Nor does NNG say when it closes a descriptor. A visitor is forgotten when its number comes round
 * again, and is recognised by its inode before anything is done to it.
 */
#include "daemon/broker/guard/gate.h"

#include <arpa/inet.h>
#include <errno.h>
#include <fcntl.h>
#include <nng/nng.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/queue.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

#include "daemon/broker/guard/accounts.h"
#include "proto/clock.h"

#define GREETING_BYTES 8 /* all of a handshake, without TLS */

struct door {
    char place[sizeof(struct sockaddr_un)];
    uint16_t port;
    enum rd_transport transport;
    bool stale; /* NNG's next connection would get the TLS configuration before this one */
    SLIST_ENTRY(door) link;
};

struct visitor {
    int socket;
    ino_t inode;
    uint64_t came_ns;
    struct rd_identity who;
    struct rd_account *account; /* held until its handshake is over */
    TAILQ_ENTRY(visitor) link;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static SLIST_HEAD(, door) doors;
static TAILQ_HEAD(, visitor) greeting = TAILQ_HEAD_INITIALIZER(greeting); /* oldest first */
static struct visitor **visitors;                                         /* by descriptor */
static size_t visitor_room;
static uint32_t most_handshakes, patience_ms;
static nng_aio *timer;
static bool is_shut, is_timing;

/* ---- With the lock ---- */

static ino_t inode_of(int socket)
{
    struct stat facts;

    return fstat(socket, &facts) == 0 ? facts.st_ino : 0;
}

static void end_handshake(struct visitor *visitor)
{
    if (!visitor->account)
        return;
    TAILQ_REMOVE(&greeting, visitor, link);
    rd_account_adjust(visitor->account, RD_HANDSHAKES, -1);
    rd_account_drop(visitor->account);
    visitor->account = NULL;
}

static void forget(struct visitor *visitor)
{
    end_handshake(visitor);
    visitors[visitor->socket] = NULL;
    free(visitor);
}

/* Through a duplicate, which NNG cannot close and reuse between the check and the act. */
static void turn_out(struct visitor *visitor)
{
    int socket = fcntl(visitor->socket, F_DUPFD_CLOEXEC, 0);

    if (socket >= 0) {
        if (inode_of(socket) == visitor->inode)
            shutdown(socket, SHUT_RDWR);
        close(socket);
    }
    forget(visitor);
}

/* Room is made at the expense of whoever has most, so that a flood keeps nobody else out. */
static struct visitor *oldest_of_greediest(void)
{
    struct visitor *victim = NULL;
    uint64_t most = 0;

    for (struct visitor *each = TAILQ_FIRST(&greeting); each; each = TAILQ_NEXT(each, link)) {
        uint64_t count = rd_account_used(each->account, RD_HANDSHAKES);

        if (count > most) {
            victim = each;
            most = count;
        }
    }
    return victim;
}

static bool look_alike(const struct rd_identity *a, const struct rd_identity *b)
{
    return a->uid == b->uid && a->gid == b->gid && a->pid == b->pid && a->port == b->port &&
           strcmp(a->address, b->address) == 0;
}

static bool same_groups(const struct rd_identity *a, const struct rd_identity *b)
{
    return a->group_count == b->group_count &&
           memcmp(a->groups, b->groups, a->group_count * sizeof(gid_t)) == 0;
}

/*
 * NNG does not tell such connections apart, so neither may gain by being taken for the other. Over
 * TCP that takes one source port aimed at two listeners at once, and the older one goes.
 */
static void settle_likeness(struct rd_identity *who)
{
    struct visitor *next = TAILQ_FIRST(&greeting);

    while (next) {
        struct visitor *each = next;

        next = TAILQ_NEXT(each, link);
        if (!look_alike(&each->who, who))
            continue;
        if (!rd_identity_is_local(who))
            turn_out(each);
        else if (!same_groups(&each->who, who) && inode_of(each->socket) == each->inode)
            each->who.group_count = who->group_count = 0;
    }
}

/* Reads count a Unix socket's peek offset down, which shows whose greeting NNG has taken. */
static void await_greeting(int socket)
{
    setsockopt(socket, SOL_SOCKET, SO_PEEK_OFF, &(int){GREETING_BYTES}, sizeof(int));
}

static bool has_greeted(const struct visitor *visitor)
{
    socklen_t size = sizeof(int);
    int left = 0;

    getsockopt(visitor->socket, SOL_SOCKET, SO_PEEK_OFF, &left, &size);
    return left <= 0 && inode_of(visitor->socket) == visitor->inode;
}

static bool make_room_for(int socket)
{
    size_t room = 2 * (size_t)socket + 1;
    struct visitor **grown;

    if ((size_t)socket < visitor_room) {
        if (visitors[socket])
            forget(visitors[socket]);
        return true;
    }
    grown = reallocarray(visitors, room, sizeof(struct visitor *));
    if (!grown)
        return false;
    while (visitor_room < room)
        grown[visitor_room++] = NULL;
    visitors = grown;
    return true;
}

/* Local visitors can be taken for one another, so those are left to their listeners' own timers. */
static void turn_out_overdue(void)
{
    struct visitor *next = TAILQ_FIRST(&greeting);
    uint64_t now = rd_now_ns();

    while (next && timer && !is_timing) {
        struct visitor *each = next;
        uint64_t due = each->came_ns + patience_ms * RD_MS;

        next = TAILQ_NEXT(each, link);
        if (rd_identity_is_local(&each->who))
            continue;
        if ((is_timing = due > now))
            nng_sleep_aio((nng_duration)((due - now) / RD_MS + 1), timer);
        else
            turn_out(each);
    }
}

static bool welcome(int socket, const struct door *door)
{
    struct visitor *visitor = make_room_for(socket) ? calloc(1, sizeof *visitor) : NULL;

    if (!visitor || !rd_identity_of_socket(&visitor->who, socket, door->transport) ||
        !(visitor->account = rd_account_of(&visitor->who))) {
        free(visitor);
        return false;
    }
    visitor->socket = socket;
    visitor->inode = inode_of(socket);
    visitor->came_ns = rd_now_ns();
    visitors[socket] = visitor;
    while (rd_accounts_used(RD_HANDSHAKES) >= most_handshakes)
        turn_out(oldest_of_greediest());
    settle_likeness(&visitor->who);
    TAILQ_INSERT_TAIL(&greeting, visitor, link);
    rd_account_adjust(visitor->account, RD_HANDSHAKES, 1);
    if (rd_identity_is_local(&visitor->who))
        await_greeting(socket);
    else
        turn_out_overdue();
    return true;
}

static struct door *door_of(int listener)
{
    union {
        struct sockaddr any;
        struct sockaddr_un local;
        struct sockaddr_in v4; /* an IPv6 address has its port in the same place */
        struct sockaddr_in6 v6;
    } own = {.local = {0}};
    socklen_t size = sizeof own;
    struct door *door = getsockname(listener, &own.any, &size) == 0 ? SLIST_FIRST(&doors) : NULL;
    int family = own.any.sa_family;
    uint16_t port = family == AF_UNIX ? 0 : ntohs(own.v4.sin_port);
    char address[INET6_ADDRSTRLEN] = "";

    if (port)
        inet_ntop(family, family == AF_INET ? (void *)&own.v4.sin_addr : &own.v6.sin6_addr, address,
                  sizeof address);
    while (door && (door->port != port || strcmp(door->place, port ? address : own.local.sun_path)))
        door = SLIST_NEXT(door, link);
    return door;
}

/* Returns the connection, or an error number negated, chosen for what NNG does about it. */
static int let_in(int listener, __SOCKADDR_ARG address, socklen_t *size)
{
    struct door *door = door_of(listener);
    int socket;

    if (!door && is_shut)
        return -EAGAIN;
    /* NNG readies a TLS session before it accepts. This has it drop that one, and start anew. */
    if (door && door->stale) {
        door->stale = false;
        return -ETIMEDOUT;
    }
    socket = accept4(listener, address, size, SOCK_CLOEXEC);
    if (socket < 0)
        return -errno;
    if (!door || welcome(socket, door))
        return socket;
    close(socket);
    return -ECONNABORTED;
}

/* ---- Taking the lock ---- */

/* NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name) */
int accept(int listener, __SOCKADDR_ARG address, socklen_t *restrict size)
{
    int result;

    pthread_mutex_lock(&lock);
    result = let_in(listener, address, size);
    pthread_mutex_unlock(&lock);
    if (result >= 0)
        return result;
    errno = -result;
    return -1;
}

static void on_timer(void *unused)
{
    (void)unused;
    pthread_mutex_lock(&lock);
    is_timing = false;
    turn_out_overdue();
    pthread_mutex_unlock(&lock);
}

void rd_gate_set_limits(const struct rd_limits *limits)
{
    pthread_mutex_lock(&lock);
    most_handshakes = limits->handshakes;
    patience_ms = limits->handshake_ms;
    pthread_mutex_unlock(&lock);
}

void rd_gate_shut(bool shut)
{
    pthread_mutex_lock(&lock);
    is_shut = shut;
    pthread_mutex_unlock(&lock);
}

bool rd_gate_guard(const char *place, uint16_t port, enum rd_transport transport)
{
    struct door *door = calloc(1, sizeof *door);
    bool guarded;

    pthread_mutex_lock(&lock);
    guarded = door && (timer || nng_aio_alloc(&timer, on_timer, NULL) == 0);
    if (guarded) {
        snprintf(door->place, sizeof door->place, "%s", place);
        door->port = port;
        door->transport = transport;
        SLIST_INSERT_HEAD(&doors, door, link);
    } else {
        free(door);
    }
    pthread_mutex_unlock(&lock);
    return guarded;
}

bool rd_gate_pass(struct rd_identity *who)
{
    struct visitor *visitor;
    bool in_use;

    pthread_mutex_lock(&lock);
    in_use = visitor_room;
    visitor = TAILQ_FIRST(&greeting);
    while (visitor && !(look_alike(&visitor->who, who) && has_greeted(visitor)))
        visitor = TAILQ_NEXT(visitor, link);
    if (visitor) {
        who->group_count = visitor->who.group_count;
        memcpy(who->groups, visitor->who.groups, sizeof who->groups);
        end_handshake(visitor);
    }
    pthread_mutex_unlock(&lock);
    return in_use;
}

void rd_gate_renew_tls(bool hang_up)
{
    pthread_mutex_lock(&lock);
    for (struct door *door = SLIST_FIRST(&doors); door; door = SLIST_NEXT(door, link))
        door->stale = door->transport == RD_VIA_TLS;
    for (size_t i = 0; hang_up && i < visitor_room; i++)
        if (visitors[i] && visitors[i]->who.transport == RD_VIA_TLS)
            turn_out(visitors[i]);
    pthread_mutex_unlock(&lock);
}

void rd_gate_close(void)
{
    struct door *door;
    nng_aio *last;

    pthread_mutex_lock(&lock);
    last = timer;
    timer = NULL;
    for (size_t i = 0; i < visitor_room; i++)
        if (visitors[i])
            forget(visitors[i]);
    free(visitors);
    visitors = NULL;
    visitor_room = 0;
    while ((door = SLIST_FIRST(&doors))) {
        SLIST_REMOVE_HEAD(&doors, link);
        free(door);
    }
    pthread_mutex_unlock(&lock);
    nng_aio_stop(last);
    nng_aio_free(last);
}
