/*
 * PageRank by power iteration, all of it in one message. Each node pulls from the nodes that link
 * to it, so an iteration needs no atomics, and the blocks meet only to take its two sums.
 */
#include <ringd/kernel.h>

constexpr int NO_GRAPH = 1, BAD_OFFSETS = 2, BAD_SOURCE = 3, BAD_REQUEST = 4, NO_SCORE = 5;

constexpr uint32_t most_iterations = 1000;

/* A node with more links than this to it is a hub. One thread would keep the grid waiting. */
constexpr uint32_t hub_links = 32;

/* What one thread adds up in an iteration. */
struct totals {
    double change;
    double dangling; /* the score of nodes that link nowhere, which goes to all nodes alike */
};

/* Collective. Checks the graph, since anything may have been put, counts links and lists hubs. */
RINGD_FN int survey(ringd_ctx *ctx, uint32_t nodes)
{
    const uint32_t *offsets = RINGD_STATE(ctx, offsets), *sources = RINGD_STATE(ctx, sources);
    uint32_t *out_links = RINGD_STATE(ctx, out_links), *hub_count = RINGD_STATE(ctx, hub_count);
    uint32_t links = (uint32_t)*RINGD_STATE(ctx, link_count);
    int status = offsets[0] != 0 || offsets[nodes] != links ? BAD_OFFSETS : RINGD_OK;

    RINGD_FOR (ctx, v, nodes)
        out_links[v] = 0;
    RINGD_ONCE (ctx)
        *hub_count = 0;
    ringd_sync(ctx); /* all are zero before any is added to */

    RINGD_FOR (ctx, v, nodes) {
        if (offsets[v + 1] < offsets[v])
            status = BAD_OFFSETS;
        else if (offsets[v + 1] - offsets[v] > hub_links)
            RINGD_STATE(ctx, hubs)[ringd_atomic_add(hub_count, 1)] = v;
    }
    RINGD_FOR (ctx, link, links) {
        if (sources[link] < nodes)
            ringd_atomic_add(&out_links[sources[link]], 1);
        else
            status = BAD_SOURCE;
    }
    return ringd_max(ctx, status); /* its barrier completes the counts and the list */
}

/* Gives node v its score, and works out the share of it that each of its links carries next. */
RINGD_FN void settle(const ringd_ctx *ctx, uint32_t v, double value, float *share, totals *mine)
{
    float *score = RINGD_STATE(ctx, score), rounded = (float)value;
    uint32_t out_links = RINGD_STATE(ctx, out_links)[v];

    mine->change += fabsf(rounded - score[v]);
    score[v] = rounded;
    if (out_links)
        share[v] = rounded / (float)out_links;
    else
        mine->dangling += rounded;
}

/* Adds up every `step`th link's share. Four loads at a time hide the memory's latency. */
RINGD_FN double pull(const ringd_ctx *ctx, const float *share, uint32_t link, uint32_t end,
                     uint32_t step)
{
    const uint32_t *sources = RINGD_STATE(ctx, sources);
    double sum = 0;

    for (; link + 3 * step < end; link += 4 * step)
        sum += (share[sources[link]] + share[sources[link + step]]) +
               (share[sources[link + 2 * step]] + share[sources[link + 3 * step]]);
    for (; link < end; link += step)
        sum += share[sources[link]];
    return sum;
}

/* One iteration, from `share` to `next`: a thread for each ordinary node, a warp for each hub. */
RINGD_FN totals iterate(const ringd_ctx *ctx, uint32_t nodes, double base, double damping,
                        const float *share, float *next)
{
    const uint32_t *offsets = RINGD_STATE(ctx, offsets);
    ringd_ctx warp = ringd_warp(ctx);
    uint32_t width = ringd_size(&warp), hubs = *RINGD_STATE(ctx, hub_count);
    totals mine = {};

    RINGD_FOR (ctx, v, nodes) {
        uint32_t first = offsets[v], end = offsets[v + 1];

        if (end - first <= hub_links)
            settle(ctx, v, base + damping * pull(ctx, share, first, end, 1), next, &mine);
    }
    /* With blocks of whole warps, a warp's threads have one `i`, and reach the sum together. */
    for (uint32_t i = ringd_rank(ctx) / width; i < hubs; i += ringd_size(ctx) / width) {
        uint32_t v = RINGD_STATE(ctx, hubs)[i];
        double part = pull(ctx, share, offsets[v] + ringd_rank(&warp), offsets[v + 1], width);
        double sum = ringd_sum(&warp, part);

        RINGD_ONCE (&warp)
            settle(ctx, v, base + damping * sum, next, &mine);
    }
    return mine;
}

/* Every branch around a collective call depends only on what all threads see alike. */
RINGD_HANDLER int rank_nodes(ringd_ctx *ctx, const rank_request *in, rank_reply *out)
{
    uint64_t offset_count = *RINGD_STATE(ctx, offset_count);
    uint32_t nodes = (uint32_t)offset_count - 1;

    if (!(in->damping >= 0 && in->damping <= 1) || in->max_iterations > most_iterations)
        return BAD_REQUEST;
    if (offset_count < 2)
        return NO_GRAPH;
    if (int status = survey(ctx, nodes))
        return status;

    float *even = RINGD_STATE(ctx, share), *odd = even + RINGD_PARAM(max_nodes);
    rank_reply result = {};
    totals mine = {};

    RINGD_FOR (ctx, v, nodes)
        settle(ctx, v, 1.0 / nodes, even, &mine);
    while (result.iterations < in->max_iterations && !result.converged) {
        /* After this barrier, one half of `share` is written and nobody reads the other. */
        double dangling = ringd_sum(ctx, mine.dangling);
        double base = (1 - in->damping + in->damping * dangling) / nodes;
        bool is_odd = result.iterations++ % 2;

        mine = iterate(ctx, nodes, base, in->damping, is_odd ? odd : even, is_odd ? even : odd);
        result.change = ringd_sum(ctx, mine.change);
        result.converged = result.change < in->tolerance;
    }
    RINGD_ONCE (ctx) {
        *RINGD_STATE(ctx, score_count) = nodes;
        *out = result;
    }
    return RINGD_OK;
}

RINGD_HANDLER int scores(ringd_ctx *ctx, const scores_request *in, scores_reply *out)
{
    const uint32_t *nodes = RINGD_DATA(in, nodes);
    float *found = RINGD_RESERVE(ctx, out, scores, in->nodes.len);
    bool unknown = false;

    if (!found)
        return RINGD_E_TOO_BIG;
    RINGD_FOR (ctx, i, in->nodes.len) {
        if (nodes[i] < *RINGD_STATE(ctx, score_count))
            found[i] = RINGD_STATE(ctx, score)[nodes[i]];
        else
            unknown = true;
    }
    return ringd_any(ctx, unknown) ? NO_SCORE : RINGD_OK;
}
