/*
 * The feed from NATS: the events that any daemon there mirrors. A thread of its own reads them into
 * a tray, as PUB messages, and finds another server when it must.
 */
#include <stdlib.h>
#include <unistd.h>

#include "client/lib/api.h"
#include "client/lib/feed.h"
#include "client/lib/inbox.h"
#include "client/lib/tray.h"

#define REDIAL_NS (100 * RD_MS)
#define LONGEST_REDIAL_NS (2 * RD_SECOND) /* which closing may have to wait for */

struct nats_feed {
    struct rd_feed base;
    struct rd_tray tray;
    struct rd_target *target; /* held */
    char url[PATH_MAX];
    char subject[RD_NATS_SUBJECT_BYTES];
    pthread_t reader;
    atomic_bool connected;

    pthread_mutex_t lock; /* guards these; the reader alone changes the inbox */
    pthread_cond_t leave;
    struct rd_inbox inbox;
    bool leaving;
};

static struct nats_feed *nats_of(struct rd_feed *feed)
{
    return (struct nats_feed *)feed;
}

static void put(struct nats_feed *feed, const natsMsg *events)
{
    const char *topic = rd_nats.natsMsg_GetSubject(events) + strlen(RD_NATS_EVENTS);
    size_t head = strlen(topic) + 1, len = (size_t)rd_nats.natsMsg_GetDataLength(events);
    char *message = len ? malloc(head + len) : NULL;

    if (!message)
        return;
    memcpy(mempcpy(message, topic, head), rd_nats.natsMsg_GetData(events), len);
    rd_tray_put(&feed->tray, message, message, head + len);
}

static void read_until_lost(struct nats_feed *feed)
{
    natsMsg *message;
    natsStatus result;

    /* What nats.c drops for a slow reader is a gap like any other. */
    do {
        result = rd_nats.natsSubscription_NextMsg(&message, feed->inbox.subscription, INT32_MAX);
        if (!result) {
            put(feed, message);
            rd_nats.natsMsg_Destroy(message);
        }
    } while (!result || result == NATS_TIMEOUT || result == NATS_SLOW_CONSUMER);
}

/* Closes the inbox that it had. Returns whether the feed goes on. */
static bool replace_inbox(struct nats_feed *feed, struct rd_inbox next)
{
    struct rd_inbox last = feed->inbox;
    bool goes_on;

    pthread_mutex_lock(&feed->lock);
    feed->inbox = next;
    feed->connected = next.subscription;
    if (!next.subscription && !feed->leaving) {
        struct timespec until = rd_timespec(rd_now_ns() + REDIAL_NS);

        pthread_cond_clockwait(&feed->leave, &feed->lock, CLOCK_MONOTONIC, &until);
    }
    goes_on = !feed->leaving;
    pthread_mutex_unlock(&feed->lock);
    rd_inbox_close(&last);
    return goes_on;
}

static void *read_ahead(void *arg)
{
    struct nats_feed *feed = arg;
    struct rd_error ignored;
    struct rd_inbox next;

    do {
        next = (struct rd_inbox){0};
        if (feed->inbox.subscription)
            read_until_lost(feed);
        else
            rd_inbox_listen(&next, feed->target, feed->url, feed->subject,
                            rd_now_ns() + LONGEST_REDIAL_NS, &ignored);
    } while (replace_inbox(feed, next));
    return NULL;
}

static bool take(struct rd_feed *base, const void **message, size_t *len)
{
    return rd_tray_take(&nats_of(base)->tray, message, len);
}

static bool is_connected(struct rd_feed *base)
{
    return nats_of(base)->connected;
}

static void destroy(struct nats_feed *feed)
{
    rd_inbox_close(&feed->inbox);
    rd_tray_close(&feed->tray);
    rd_target_drop(feed->target);
    pthread_cond_destroy(&feed->leave);
    pthread_mutex_destroy(&feed->lock);
    free(feed);
}

static void close_feed(struct rd_feed *base, bool inherited)
{
    struct nats_feed *feed = nats_of(base);

    /* The fork may have caught the reader halfway, so the memory is left as it is. */
    if (inherited) {
        close(base->fd);
        return;
    }
    pthread_mutex_lock(&feed->lock);
    feed->leaving = true;
    rd_inbox_hang_up(&feed->inbox);
    pthread_cond_signal(&feed->leave);
    pthread_mutex_unlock(&feed->lock);
    pthread_join(feed->reader, NULL);
    destroy(feed);
}

int rd_open_nats_feed(struct rd_target *target, const char *url, const struct rd_buffer *prefixes,
                      uint64_t deadline, struct rd_feed **opened, struct rd_error *err)
{
    struct nats_feed *feed = malloc(sizeof *feed);

    if (!feed)
        return rd_fail(err, RINGD_E_SYSTEM, "out of memory");
    *feed = (struct nats_feed){.base = {take, is_connected, close_feed, .mixes_epochs = true},
                               .target = rd_target_hold(target),
                               .connected = true,
                               .lock = PTHREAD_MUTEX_INITIALIZER,
                               .leave = PTHREAD_COND_INITIALIZER};
    snprintf(feed->url, sizeof feed->url, "%s", url);
    rd_nats_events_subject(feed->subject, (const char *)prefixes->data, prefixes->len);
    if (rd_tray_open(&feed->tray, free, err) ||
        rd_inbox_listen(&feed->inbox, target, url, feed->subject, deadline, err) ||
        rd_start_thread(&feed->reader, read_ahead, feed, err)) {
        destroy(feed);
        return err->status;
    }
    feed->base.fd = feed->tray.fd;
    *opened = &feed->base;
    return RINGD_OK;
}
