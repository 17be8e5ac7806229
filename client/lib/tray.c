/* Messages between a feed's thread and its subscriber. */
#include "client/lib/tray.h"

#include <stdlib.h>
#include <sys/eventfd.h>
#include <unistd.h>

struct rd_tray_entry {
    void *owner;
    const void *message;
    size_t len;
    STAILQ_ENTRY(rd_tray_entry) link;
};

static struct rd_tray_entry *dequeue(struct rd_tray *tray)
{
    struct rd_tray_entry *oldest = STAILQ_FIRST(&tray->queue);

    if (oldest) {
        STAILQ_REMOVE_HEAD(&tray->queue, link);
        tray->bytes -= oldest->len;
    }
    return oldest;
}

static void discard(const struct rd_tray *tray, struct rd_tray_entry *entry)
{
    if (entry)
        tray->dispose(entry->owner);
    free(entry);
}

int rd_tray_open(struct rd_tray *tray, void (*dispose)(void *owner), struct rd_error *err)
{
    *tray = (struct rd_tray){.fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK),
                             .dispose = dispose,
                             .lock = PTHREAD_MUTEX_INITIALIZER,
                             .queue = STAILQ_HEAD_INITIALIZER(tray->queue)};
    return tray->fd < 0 ? rd_fail_errno(err, "cannot make an eventfd") : RINGD_OK;
}

void rd_tray_close(struct rd_tray *tray)
{
    while (!STAILQ_EMPTY(&tray->queue))
        discard(tray, dequeue(tray));
    discard(tray, tray->taken);
    pthread_mutex_destroy(&tray->lock);
    if (tray->fd >= 0)
        close(tray->fd);
}

void rd_tray_put(struct rd_tray *tray, void *owner, const void *message, size_t len)
{
    struct rd_tray_entry *entry = malloc(sizeof *entry);

    if (!entry) {
        tray->dispose(owner);
        return;
    }
    *entry = (struct rd_tray_entry){owner, message, .len = len};
    pthread_mutex_lock(&tray->lock);
    while (tray->bytes && tray->bytes + len > RD_TRAY_BYTES)
        discard(tray, dequeue(tray));
    STAILQ_INSERT_TAIL(&tray->queue, entry, link);
    tray->bytes += len;
    if (!tray->signalled)
        eventfd_write(tray->fd, 1);
    tray->signalled = true;
    pthread_mutex_unlock(&tray->lock);
}

bool rd_tray_take(struct rd_tray *tray, const void **message, size_t *len)
{
    eventfd_t count;

    discard(tray, tray->taken);
    pthread_mutex_lock(&tray->lock);
    tray->taken = dequeue(tray);
    if (!tray->taken && tray->signalled) {
        eventfd_read(tray->fd, &count);
        tray->signalled = false;
    }
    pthread_mutex_unlock(&tray->lock);
    if (!tray->taken)
        return false;
    *message = tray->taken->message;
    *len = tray->taken->len;
    return true;
}
