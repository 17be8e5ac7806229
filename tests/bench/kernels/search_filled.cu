/* See search_filled.yaml. */
#include "../../../daemon/kernels/search.cu"

RINGD_FN float value_at(uint64_t place)
{
    uint64_t bits = (place + RINGD_PARAM(seed)) * 0x1e3779b97f4a7c15ull;
    int sum = 0;

    bits = (bits ^ (uint64_t)((int64_t)bits >> 32)) * 0x3f58476d1ce4e5b9ull;
    bits = (bits ^ (uint64_t)((int64_t)bits >> 29)) * 0x14d049bb133111ebull;
    for (int byte = 0; byte < 8; byte++)
        sum += (int)(bits >> 8 * byte & 0xff);
    return (float)(sum - 1020) / 4096;
}

RINGD_HANDLER void fill(ringd_ctx *ctx)
{
    if (!ringd_state_is_new(ctx))
        return;
    RINGD_FOR (ctx, place, (uint64_t)search::capacity * search::dim)
        RINGD_STATE(ctx, vectors)[place] = value_at(place);
    RINGD_FOR (ctx, row, search::capacity) {
        RINGD_STATE(ctx, ids)[row] = row;
        RINGD_STATE(ctx, tags)[row] = row % 1000;
    }
    RINGD_ONCE (ctx)
        *RINGD_STATE(ctx, used) = search::capacity;
    ringd_sync(ctx);
    recover(ctx);
}
