/*
 * Where lanes get their memory. The loop's thread only.
 *
 * To unpin memory the engine must stop every kernel. So a closed lane's memory is kept as a *spare*
 * until the engine has had a chance to (its spare_memory.c), and meanwhile a new lane of the same
 * size may have it, zeroed. Spares count towards no user, but keep within what lanes leave of
 * `limits.pinned_bytes`.
 *
 * Nothing can take a lane's pages from a caller that has had them. Hence two rules:
 *
 *   - A spare goes only to the same user with the same groups, who has the same rights.
 *   - It goes to nobody while its last caller has it open or mapped, as a process that closed the
 *     connection by mistake would. Each caller gets an open file description of its own, with a
 *     flock() on it, which Linux releases with the last descriptor and mapping. A caller can undo
 *     that lock, so this rule is against accidents only.
 */
#include "daemon/broker/calls/spare_lanes.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <unistd.h>

#include "proto/wire/lane_memory.h"

#define MAX_SPARES 1024 /* each holds a descriptor */
#define FREED_AT_ONCE 8 /* beyond those that must go, so that the next lanes need no stop */
#define POLL_MS 100

void rd_lane_file_close(struct rd_lane_file *file)
{
    close(file->memfd);
    free(file);
}

static void discard(struct rd_lane_file *file)
{
    if (!file->revoked)
        rd_lane_punch(file->memfd, &file->shape);
    rd_lane_file_close(file);
}

static struct rd_lane_file *unlist(struct rd_spare_lanes *spares, struct rd_lane_file *file)
{
    TAILQ_REMOVE(&spares->files, file, link);
    spares->bytes -= rd_lane_bytes(&file->shape);
    if (!--spares->count)
        uv_timer_stop(&spares->timer);
    return file;
}

static void discard_until(struct rd_spare_lanes *spares, uint64_t until)
{
    while (spares->count && TAILQ_FIRST(&spares->files)->spare_since <= until)
        discard(unlist(spares, TAILQ_FIRST(&spares->files)));
}

static void discard_unpinned(uv_timer_t *timer)
{
    struct rd_spare_lanes *spares = RD_OWNER(timer, struct rd_spare_lanes, timer);

    discard_until(spares, RD_LOAD(spares->sampler->stats->unpinned_until, RELAXED));
}

void rd_lane_file_return(struct rd_spare_lanes *spares, struct rd_lane_file *file,
                         uint64_t spare_since)
{
    if (!spare_since) {
        discard(file);
        return;
    }
    file->spare_since = spare_since;
    TAILQ_INSERT_TAIL(&spares->files, file, link);
    spares->bytes += rd_lane_bytes(&file->shape);
    if (!spares->count++)
        uv_timer_start(&spares->timer, discard_unpinned, POLL_MS, POLL_MS);
}

uint64_t rd_spare_lanes_fit(struct rd_spare_lanes *spares, uint64_t room)
{
    unsigned more = spares->bytes > room || spares->count > MAX_SPARES ? FREED_AT_ONCE : 0;
    uint64_t until = 0;

    while (more && spares->count) {
        more -= spares->bytes <= room && spares->count <= MAX_SPARES;
        until = TAILQ_FIRST(&spares->files)->spare_since;
        discard_until(spares, until);
    }
    return until;
}

/* Returns a locked description of the file, or -1, as when an earlier one is still about. */
static int lend(const struct rd_lane_file *file)
{
    char path[32];
    int fd;

    snprintf(path, sizeof path, "/proc/self/fd/%d", file->memfd);
    fd = open(path, O_RDWR | O_CLOEXEC);
    if (fd < 0 || flock(fd, LOCK_EX | LOCK_NB) == 0)
        return fd;
    close(fd);
    return -1;
}

/* Linux gives a process's groups in order. */
static bool is_for(const struct rd_lane_file *file, const struct rd_identity *caller)
{
    const struct rd_identity *last = &file->caller;

    if (file->pooled || !caller)
        return file->pooled && !caller;
    return last->uid == caller->uid && last->gid == caller->gid &&
           last->group_count == caller->group_count &&
           memcmp(last->groups, caller->groups, last->group_count * sizeof *last->groups) == 0;
}

/* The newest goes first, so that those that are not needed grow old. */
static struct rd_lane_file *take_spare(struct rd_spare_lanes *spares,
                                       const struct rd_identity *caller, uint32_t bytes, int *lent)
{
    for (struct rd_lane_file *file = TAILQ_LAST(&spares->files, rd_lane_files); file;
         file = TAILQ_PREV(file, rd_lane_files, link))
        if (rd_lane_bytes(&file->shape) == bytes && is_for(file, caller) &&
            (*lent = lend(file)) >= 0)
            return unlist(spares, file);
    return NULL;
}

struct rd_lane_file *rd_lane_file_take(struct rd_spare_lanes *spares,
                                       const struct rd_identity *caller,
                                       const struct rd_lane_shape *shape, uint32_t capacity,
                                       int *lent, struct rd_error *err)
{
    struct rd_lane_file *file = take_spare(spares, caller, rd_lane_bytes(shape), lent);

    if (file) {
        file->shape = *shape;
        file->revoked = false;
        if (!rd_lane_reset(file->memfd, shape, capacity, err))
            return file;
        close(*lent);
    } else if ((file = malloc(sizeof *file))) {
        *file = (struct rd_lane_file){
            .id = ++spares->last_id,
            .memfd = rd_lane_create(shape, capacity, err),
            .shape = *shape,
            .pooled = !caller,
            .caller = caller ? *caller : (struct rd_identity){0},
        };
        if (file->memfd >= 0 && (*lent = lend(file)) >= 0)
            return file;
    }
    if (!err->status)
        rd_fail_errno(err, "cannot make a lane");
    if (file)
        rd_lane_file_close(file);
    return NULL;
}

void rd_spare_lanes_init(struct rd_spare_lanes *spares, struct rd_loop *loop,
                         const struct rd_sampler *sampler)
{
    spares->sampler = sampler;
    TAILQ_INIT(&spares->files);
    rd_background_timer_init(loop, &spares->timer);
}

void rd_spare_lanes_close(struct rd_spare_lanes *spares)
{
    discard_until(spares, UINT64_MAX);
}
