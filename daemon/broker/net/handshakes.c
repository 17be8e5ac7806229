/* The bounds on connections that have not finished their handshake. Any thread. */
#include "daemon/broker/net/handshakes.h"

#include <sys/socket.h>

#include "daemon/broker/base/lock.h"

void rd_handshakes_init(struct rd_handshakes *handshakes)
{
    pthread_mutex_init(&handshakes->lock, NULL);
    TAILQ_INIT(&handshakes->list);
}

void rd_handshakes_set_limits(struct rd_handshakes *handshakes, const struct rd_limits *limits)
{
    RD_LOCK_SCOPE(&handshakes->lock);
    handshakes->max_count = limits->handshakes;
    handshakes->max_ms = limits->handshake_ms;
}

static void unlist(struct rd_handshakes *handshakes, struct rd_handshake *handshake)
{
    TAILQ_REMOVE(&handshakes->list, handshake, link);
    rd_account_adjust(handshake->account, RD_HANDSHAKES, -1);
    rd_account_unref(handshake->account);
    handshake->account = NULL;
}

static void evict(struct rd_handshakes *handshakes, struct rd_handshake *handshake)
{
    shutdown(handshake->socket, SHUT_RDWR);
    unlist(handshakes, handshake);
}

static struct rd_handshake *oldest_of_largest_user(const struct rd_handshakes *handshakes)
{
    struct rd_handshake *each, *found = NULL;
    uint64_t most = 0;

    TAILQ_FOREACH (each, &handshakes->list, link) {
        uint64_t count = rd_account_used(each->account, RD_HANDSHAKES);

        if (count > most) {
            found = each;
            most = count;
        }
    }
    return found;
}

bool rd_handshake_begin(struct rd_handshakes *handshakes, struct rd_handshake *handshake,
                        int socket, const struct rd_identity *who)
{
    *handshake = (struct rd_handshake){.socket = socket,
                                       .age = rd_stopwatch_start(),
                                       .account = rd_account_of(handshakes->quotas, who)};
    if (!handshake->account)
        return false;
    RD_LOCK_SCOPE(&handshakes->lock);
    while (rd_quotas_used(handshakes->quotas, RD_HANDSHAKES) >= handshakes->max_count)
        evict(handshakes, oldest_of_largest_user(handshakes));
    TAILQ_INSERT_TAIL(&handshakes->list, handshake, link);
    rd_account_adjust(handshake->account, RD_HANDSHAKES, 1);
    return true;
}

void rd_handshake_end(struct rd_handshakes *handshakes, struct rd_handshake *handshake)
{
    RD_LOCK_SCOPE(&handshakes->lock);
    if (handshake->account)
        unlist(handshakes, handshake);
}

void rd_handshakes_expire(struct rd_handshakes *handshakes)
{
    RD_LOCK_SCOPE(&handshakes->lock);
    for (struct rd_handshake *each = TAILQ_FIRST(&handshakes->list), *next; each; each = next) {
        next = TAILQ_NEXT(each, link);
        if (!rd_stopwatch_within(&each->age, handshakes->max_ms * RD_MS))
            evict(handshakes, each);
    }
}
