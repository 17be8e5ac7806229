/* The manifest's `threads`: a logical extent, covered by tiles of the size of `block`. */
#ifndef RINGD_KERNEL_TILES_H
#define RINGD_KERNEL_TILES_H
#ifdef RINGD_THREADS_X

/* A tile's corner, or a point of the extent with its place (tx, ty, tz) in its tile. */
struct ringd_point {
    uint32_t x, y, z;
    uint32_t tx, ty, tz;
    uint64_t cursor; /* private */
};

/* Shares every point of the extent among the group, each block keeping to whole tiles. */
#define RINGD_FOR_THREADS(ctx, at)                                           \
    for (ringd_point at = {0, 0, 0, 0, 0, 0, (ctx)->rank};                   \
         rd::seek_point(&at, rd::tile_count * rd::tile_points, (ctx)->size); \
         at.cursor += (ctx)->size)

/* Shares the tiles among the group's blocks. A block's threads go round this loop together. */
#define RINGD_FOR_TILES(ctx, tile)                                                     \
    for (ringd_point tile = {0, 0, 0, 0, 0, 0, rd::tile_points * rd::first_tile(ctx)}; \
         rd::seek_point(&tile, rd::tile_count * rd::tile_points, 0);                   \
         tile.cursor += rd::tile_points * rd::tile_step(ctx))

/* Shares one tile's points, those inside the extent, among the group's threads in this block. */
#define RINGD_FOR_TILE(ctx, tile, at)                                                 \
    for (ringd_point at = {0, 0, 0, 0, 0, 0, (tile).cursor + ringd_block(ctx).rank};  \
         rd::seek_point(&at, (tile).cursor + rd::tile_points, ringd_block(ctx).size); \
         at.cursor += ringd_block(ctx).size)

namespace rd
{

constexpr uint64_t tiles_x = ((uint64_t)RINGD_THREADS_X + RINGD_BLOCK_X - 1) / RINGD_BLOCK_X;
constexpr uint64_t tiles_y = ((uint64_t)RINGD_THREADS_Y + RINGD_BLOCK_Y - 1) / RINGD_BLOCK_Y;
constexpr uint64_t tiles_z = ((uint64_t)RINGD_THREADS_Z + RINGD_BLOCK_Z - 1) / RINGD_BLOCK_Z;
constexpr uint64_t tile_count = tiles_x * tiles_y * tiles_z;
constexpr uint64_t tile_points = RINGD_BLOCK_X * RINGD_BLOCK_Y * RINGD_BLOCK_Z;

RINGD_FN uint32_t first_tile(const ringd_ctx *ctx)
{
    return ctx->scope == RINGD_SCOPE_GRID ? ctx->block : 0;
}

RINGD_FN uint32_t tile_step(const ringd_ctx *ctx)
{
    return ctx->scope == RINGD_SCOPE_GRID ? ctx->blocks : 1;
}

/* The cursor counts points tile by tile. Steps it over those that hang over the extent's edge. */
RINGD_FN bool seek_point(ringd_point *at, uint64_t end, uint32_t step)
{
    for (; at->cursor < end; at->cursor += step) {
        uint64_t tile = at->cursor / tile_points;
        uint32_t place = (uint32_t)(at->cursor % tile_points);

        at->tx = place % RINGD_BLOCK_X;
        at->ty = place / RINGD_BLOCK_X % RINGD_BLOCK_Y;
        at->tz = place / (RINGD_BLOCK_X * RINGD_BLOCK_Y);
        at->x = (uint32_t)(tile % tiles_x) * RINGD_BLOCK_X + at->tx;
        at->y = (uint32_t)(tile / tiles_x % tiles_y) * RINGD_BLOCK_Y + at->ty;
        at->z = (uint32_t)(tile / (tiles_x * tiles_y)) * RINGD_BLOCK_Z + at->tz;
        if (at->x < RINGD_THREADS_X && at->y < RINGD_THREADS_Y && at->z < RINGD_THREADS_Z)
            return true;
    }
    return false;
}

} // namespace rd

#endif
#endif
