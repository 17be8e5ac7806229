#include <ringd/kernel.h>

#define POINTS (RINGD_THREADS_X * RINGD_THREADS_Y * RINGD_THREADS_Z)

/* Adds, so that a second visit shows: one more than the index of the corner of the point's tile. */
RINGD_FN void mark(uint32_t *marks, ringd_point at, uint32_t x, uint32_t y, uint32_t z)
{
    ringd_atomic_add(&marks[(at.z * RINGD_THREADS_Y + at.y) * RINGD_THREADS_X + at.x],
                     (z * RINGD_THREADS_Y + y) * RINGD_THREADS_X + x + 1);
}

RINGD_HANDLER int by_points(ringd_ctx *ctx, const by_points_request *, by_points_reply *out)
{
    uint32_t *marks = RINGD_RESERVE(ctx, out, marks, POINTS);

    RINGD_FOR_THREADS (ctx, at)
        mark(marks, at, at.x - at.tx, at.y - at.ty, at.z - at.tz);
    return RINGD_OK;
}

RINGD_HANDLER int by_tiles(ringd_ctx *ctx, const by_tiles_request *, by_tiles_reply *out)
{
    uint32_t *marks = RINGD_RESERVE(ctx, out, marks, POINTS);
    ringd_ctx block = ringd_block(ctx);

    RINGD_FOR_TILES (ctx, tile) {
        RINGD_FOR_TILE (ctx, tile, at)
            mark(marks, at, tile.x, tile.y, tile.z);
        ringd_sync(&block);
    }
    return RINGD_OK;
}
