/* Even reads update the counters here, with atomics, which a real kernel's must not. */
#include <ringd/kernel.h>

/* So that a gate which a failed test left shut does not keep the device. */
#define LONGEST_WAIT_NS 10000000000ull

/* A job with this status crashes instead of returning it. */
#define CRASH 666

RINGD_FN uint32_t current(uint32_t *word)
{
    return ringd_atomic_add(word, 0);
}

RINGD_FN void look_around(counters *counts, int access, seen *out)
{
    for (int kind = 0; kind < 3; kind++)
        out->beside[kind] =
            max(out->beside[kind], current(&counts->running[kind]) - (kind == access));
}

RINGD_FN int work(ringd_ctx *ctx, int access, const job &in, seen *out)
{
    counters *counts = RINGD_STATE(ctx, counters);

    RINGD_ONCE (ctx) {
        uint64_t start = ringd_clock_ns();

        /* Plain accesses: they count right only if the runtime excludes and publishes. */
        if (access == RINGD_ACCESS_WRITE)
            counts->writes++;
        if (access == RINGD_ACCESS_KEYED)
            out->visits = *RINGD_STATE(ctx, visits) + 1;
        out->writes = counts->writes;
        out->launches = counts->launches;

        out->ticket = ringd_atomic_add(&counts->started, 1);
        ringd_atomic_add(&counts->running[access], 1);
        look_around(counts, access, out);
        ringd_atomic_max(&counts->opened, in.open);
        for (uint64_t waited = 0; waited < LONGEST_WAIT_NS; waited = ringd_clock_ns() - start)
            if (current(&counts->opened) >= in.until && waited >= in.hold_us * 1000ull)
                break;
        look_around(counts, access, out);
        ringd_atomic_add(&counts->running[access], ~0u);

        /* Through null, which the compiler cannot know, and read back as in poke(). */
        if (in.status == CRASH)
            out->ticket = ringd_atomic_add((uint32_t *)(uint64_t)(in.hold_us >> 31), 1);
        if (access == RINGD_ACCESS_KEYED)
            *RINGD_STATE(ctx, visits) = out->visits;
    }
    return ringd_rank(ctx) == 0 ? in.status : 99; /* only rank 0's counts */
}

RINGD_HANDLER int look(ringd_ctx *ctx, const look_request *in, look_reply *out)
{
    return work(ctx, RINGD_ACCESS_READ, in->job, &out->seen);
}

RINGD_HANDLER int change(ringd_ctx *ctx, const change_request *in, change_reply *out)
{
    return work(ctx, RINGD_ACCESS_WRITE, in->job, &out->seen);
}

RINGD_HANDLER int visit(ringd_ctx *ctx, const visit_request *in, visit_reply *out)
{
    return work(ctx, RINGD_ACCESS_KEYED, in->job, &out->seen);
}

/* Reads the word back: a GPU does not wait for a store, so the reply could outrun the fault. */
RINGD_HANDLER int poke(ringd_ctx *ctx, const poke_request *in, poke_reply *out)
{
    volatile uint32_t *word = (volatile uint32_t *)in->address;

    RINGD_ONCE (ctx) {
        *word = 1;
        out->word = *word;
    }
    return RINGD_OK;
}

RINGD_HANDLER int stray(ringd_ctx *ctx, const stray_request *in, stray_reply *)
{
    RINGD_ONCE (ctx)
        *(volatile uint32_t *)in->address = 1;
    return RINGD_OK;
}

RINGD_HANDLER void count_launch(ringd_ctx *ctx)
{
    RINGD_ONCE (ctx)
        RINGD_STATE(ctx, counters)->launches++;
}
