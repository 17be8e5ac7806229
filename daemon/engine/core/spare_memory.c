/*
 * The pinned memory of lanes.
 *
 * The driver unpins memory only while no kernel is resident, so a closed lane's memory stays pinned
 * as a *spare*. The broker holds its descriptor too, and decides which later lane may have it (its
 * spare_lanes.c). Spares are unpinned oldest first: a few at each stop of all kernels, and at once
 * if the broker needs their room for a new lane.
 *
 * The broker reads in the shared stats how far that has got, and lets go in its turn. It does no
 * harm if it names a spare that has just been unpinned, or that a dead engine had: that is pinned
 * afresh.
 */
#include "daemon/engine/core/spare_memory.h"

#include <limits.h>
#include <stdlib.h>
#include <sys/mman.h>

#define UNPINS_PER_STOP 8 /* each takes about 240 microseconds */

struct rd_lane_pages *rd_pin_lane(struct rd_engine *engine, const struct rd_engine_command *command,
                                  int memfd, struct rd_error *err)
{
    struct rd_lane_pages *pages;

    for (pages = TAILQ_FIRST(&engine->spares); pages; pages = TAILQ_NEXT(pages, link)) {
        if (pages->id == command->memory_id) {
            TAILQ_REMOVE(&engine->spares, pages, link);
            return pages;
        }
    }
    pages = calloc(1, sizeof *pages);
    if (!pages) {
        rd_fail_errno(err, "cannot attach a lane");
        return NULL;
    }
    pages->id = command->memory_id;
    pages->bytes = rd_lane_bytes(&command->shape);
    pages->host = rd_lane_map(memfd, &command->shape, err);
    if (pages->host &&
        (pages->device_address = rd_device_pin(engine->device, pages->host, pages->bytes, err)))
        return pages;
    if (pages->host)
        munmap(pages->host, pages->bytes);
    free(pages);
    return NULL;
}

uint64_t rd_keep_spare(struct rd_engine *engine, struct rd_lane_pages *pages)
{
    TAILQ_INSERT_TAIL(&engine->spares, pages, link);
    return pages->spare_since = rd_now_ns();
}

bool rd_has_old_spares(const struct rd_engine *engine, uint64_t now)
{
    const struct rd_lane_pages *oldest = TAILQ_FIRST(&engine->spares);

    return oldest && oldest->spare_since + RD_SPARE_NS <= now;
}

void rd_unpin_lane(struct rd_lane_pages *pages)
{
    rd_device_unpin(pages->host);
    munmap(pages->host, pages->bytes);
    free(pages);
}

static void unpin_oldest(struct rd_engine *engine, unsigned most, uint64_t until)
{
    for (struct rd_lane_pages *pages = TAILQ_FIRST(&engine->spares), *next;
         pages && most && pages->spare_since <= until; pages = next, most--) {
        uint64_t since = pages->spare_since;

        next = TAILQ_NEXT(pages, link);
        TAILQ_REMOVE(&engine->spares, pages, link);
        rd_unpin_lane(pages);
        RD_STORE(engine->stats->unpinned_until, since, RELAXED);
    }
}

void rd_unpin_old_spares(struct rd_engine *engine)
{
    unpin_oldest(engine, UNPINS_PER_STOP, rd_now_ns() - RD_SPARE_NS);
}

void rd_unpin_spares(struct rd_engine *engine, uint64_t until)
{
    unpin_oldest(engine, UINT_MAX, until);
}
