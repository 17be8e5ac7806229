/*
 * The heat equation by explicit steps. A block copies a tile and the halo around it into shared
 * memory. Each step there spoils one ring of the halo, so a halo of n cells is good for n steps
 * with one trip to device memory and one meeting of the grid.
 */
#include <ringd/kernel.h>

constexpr int UNSTABLE = 1, TOO_MANY_STEPS = 2;

constexpr uint32_t most_steps = 10000;
constexpr uint32_t width = RINGD_PARAM(width), height = RINGD_PARAM(height);
constexpr uint32_t halo = RINGD_PARAM(halo), side = RINGD_PARAM(tile) + 2 * halo;

/* Cell `i` of the patch: a tile with its halo. */
struct cell {
    uint32_t x, y;  /* on the plate; before its start they wrap, and so are beyond its end */
    uint32_t depth; /* how many rings of the patch lie outside it */
};

RINGD_FN cell locate(ringd_point tile, uint32_t i)
{
    uint32_t column = i % side, row = i / side;

    return {tile.x + column - halo, tile.y + row - halo,
            min(min(column, side - 1 - column), min(row, side - 1 - row))};
}

RINGD_FN bool on_plate(cell at)
{
    return at.x < width && at.y < height;
}

/* No heat crosses the plate's edge, so cells of the patch that hang over it are never read. */
RINGD_FN float diffuse(const float *here, cell at, float rate)
{
    float flow = (at.x > 0 ? *(here - 1) - *here : 0) + (at.x + 1 < width ? here[1] - *here : 0) +
                 (at.y > 0 ? *(here - side) - *here : 0) +
                 (at.y + 1 < height ? here[side] - *here : 0);

    return *here + rate * flow;
}

/* Collective. Takes the whole plate up to `halo` steps on, from one array to the other. */
RINGD_FN void sweep(const ringd_ctx *ctx, const float *from, float *to, uint32_t steps, float rate)
{
    ringd_ctx block = ringd_block(ctx);

    RINGD_FOR_TILES (ctx, tile) {
        float *patch = (float *)ringd_scratch(&block), *next = patch + side * side;

        RINGD_FOR (&block, i, side * side) {
            cell at = locate(tile, i);

            if (on_plate(at))
                patch[i] = from[at.y * width + at.x];
        }
        ringd_sync(&block);

        for (uint32_t left = steps; left > 0; left--) {
            float *done = patch;

            /* Only what the steps that are left can still carry into the tile. */
            RINGD_FOR (&block, i, side * side) {
                cell at = locate(tile, i);

                if (on_plate(at) && at.depth + left > halo)
                    next[i] = diffuse(&patch[i], at, rate);
            }
            ringd_sync(&block); /* `next` is whole, and nobody reads `patch` any more */
            patch = next;
            next = done;
        }

        RINGD_FOR_TILE (ctx, tile, at)
            to[at.y * width + at.x] = patch[(at.ty + halo) * side + at.tx + halo];
        ringd_sync(&block); /* before the next tile overwrites the patch */
    }
    ringd_sync(ctx); /* the next sweep's halos come from other blocks' tiles */
}

RINGD_HANDLER int step(ringd_ctx *ctx, const step_request *in, step_reply *out)
{
    float *plate = RINGD_STATE(ctx, plate), *spare = RINGD_STATE(ctx, spare);
    uint64_t *taken = RINGD_STATE(ctx, steps_taken);
    frame_message frame = {*taken + in->steps, width, height, {0, width * height}};

    if (!(in->rate >= 0 && in->rate <= 0.25f))
        return UNSTABLE;
    if (in->steps > most_steps)
        return TOO_MANY_STEPS;
    if (ringd_scratch_bytes(ctx) < 2 * side * side * sizeof(float))
        return RINGD_E_UNSUPPORTED;

    /* Sweeps go in pairs, so that snapshots and `state get` always find the result in `plate`. */
    for (uint32_t left = in->steps; left > 0;) {
        uint32_t pair = min(left, 2 * halo);

        sweep(ctx, plate, spare, pair / 2, in->rate);
        sweep(ctx, spare, plate, pair - pair / 2, in->rate);
        left -= pair;
    }

    bool published = in->publish && RINGD_PUBLISH(ctx, frame, 0, &frame, plate) == RINGD_OK;

    /* Every thread read the count before a sweep's barrier, or else it does not change. */
    RINGD_ONCE (ctx) {
        if (in->steps)
            *taken = frame.step;
        out->step = frame.step;
        out->published = published;
    }
    return RINGD_OK;
}
