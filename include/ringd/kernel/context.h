/* What the dispatch loop hands to a handler. The fields are private: use the functions. */
#ifndef RINGD_KERNEL_CONTEXT_H
#define RINGD_KERNEL_CONTEXT_H

enum {
    RINGD_SCOPE_THREAD,
    RINGD_SCOPE_WARP,
    RINGD_SCOPE_BLOCK,
    RINGD_SCOPE_GRID,
};

enum {
    RINGD_ACCESS_READ,
    RINGD_ACCESS_WRITE,
    RINGD_ACCESS_KEYED,
};

namespace rd
{

#define RD_COUNT(...) +1
constexpr uint32_t state_count = 0 RINGD_STATES(RD_COUNT);
constexpr uint32_t message_count = 0 RINGD_MESSAGES(RD_COUNT);
#undef RD_COUNT

constexpr uint32_t no_entry = 0xffffffffu;

/* One message as its handler sees it. */
struct message {
    const uint8_t *in;
    uint8_t *out; /* a reply_head lies just before it */
    uint64_t key;
    int32_t status;
    int32_t trouble;                 /* from a bounds check; it overrides `status` */
    uint32_t dropped;                /* a bit for each per-key state */
    uint32_t entry[state_count + 1]; /* where its key's value is, in each per-key state */
#if RINGD_HAS_FORWARDS
    uint32_t route; /* the route that it is forwarded by, plus 1 */
    uint64_t next_key;
#endif
};

struct routing_state;

/*
 * A small reply is built in shared memory, and spans that outgrow it go on in device memory:
 * bytes from `split` on are at `spill` plus their offset. Both are zero until written.
 * A reply whose limit depends on its request is all in device memory, and `split` is that limit.
 */
struct alignas(16) reply_head {
    uint8_t *spill;
    uint32_t split;
    uint32_t used;
};

constexpr uint32_t max_blocks = 8192;

/* Device memory for the grid's barrier and reductions. */
struct grid_barrier {
    alignas(128) uint32_t arrivals;
    alignas(128) uint64_t partials[2][max_blocks];
};

} // namespace rd

/* Each thread has its own. Handlers are inlined, so the compiler knows `scope`. */
struct ringd_ctx {
    int scope;
    uint32_t rank, size;
    uint32_t thread; /* in its block */
    uint32_t block, blocks;
    uint8_t *scratch; /* the block's */
    void *const *states;
    bool state_is_new;
    rd::grid_barrier *barrier;
    uint32_t reductions; /* across the grid, so far */

    rd::message *message; /* NULL in the launch hook; the first one in a batch */
    bool may_reserve;     /* not in a batch or a subgroup */
    uint32_t used, split; /* every thread's copy of the reply_head, so reserving needs no barrier */
#if RINGD_HAS_ROUTES
    rd::routing_state *routing;
#else
    static constexpr rd::routing_state *routing = nullptr;
#endif
};

#endif
