/*
 * Passing floats between the blocks of a grid-scope handler. The two exchanges have the same
 * methods. In both, a call puts each slot at most once, and the next call may use it again,
 * because it starts only when every block has finished this one.
 */
#ifndef OPS_EXCHANGE_H
#define OPS_EXCHANGE_H

#include "base.h"

namespace ops::few
{

/* The memory, in u64s for each slot: a float for each request of a batch, then a stamped value. */
constexpr uint32_t max_batch = 64, batch_words = max_batch / 2, exchange_rows = batch_words + 1;

/* What a slot held when it was read. The value counts only if the exchange says it is fresh. */
struct alignas(8) stamped_value {
    float value;
    uint32_t stamp;
};

#if RINGD_GPU

/* One 64-bit access each, so a value never arrives apart from its stamp. */
RINGD_FN stamped_value load_word(const stamped_value *at)
{
    stamped_value seen;

    asm volatile("{ .reg .b64 both; ld.relaxed.gpu.global.b64 both, [%2]; mov.b64 {%0, %1}, both; }"
                 : "=f"(seen.value), "=r"(seen.stamp)
                 : "l"(at)
                 : "memory");
    return seen;
}

RINGD_FN void store_word(stamped_value *at, stamped_value stamped)
{
    asm volatile("{ .reg .b64 both; mov.b64 both, {%1, %2}; st.relaxed.gpu.global.b64 [%0], both; }"
                 :
                 : "l"(at), "f"(stamped.value), "r"(stamped.stamp)
                 : "memory");
}

#else

RINGD_FN stamped_value load_word(const stamped_value *at)
{
    stamped_value seen;

    __atomic_load(at, &seen, __ATOMIC_ACQUIRE); /* pairs with store_word() */
    return seen;
}

RINGD_FN void store_word(stamped_value *at, stamped_value stamped)
{
    __atomic_store(at, &stamped, __ATOMIC_RELEASE); /* pairs with load_word() */
}

#endif

/*
 * For one request. Each value travels with the number of its call, and readers poll the values
 * themselves, which takes less than half the time of a barrier and a load.
 *
 * Every block counts the calls in its own scratch. A launch zeroes the counts and the slots
 * together, and every call puts all the slots that any call polls, so a stale stamp is always the
 * one before: neither a death nor the count's wrapping can make it look fresh.
 */
struct stamped_exchange {
    stamped_value *slots;
    uint32_t stamp;

    /* Collective, in the launch hook. */
    RINGD_FN void clear(const ringd_ctx *ctx, uint64_t *memory, size_t slot_count, uint32_t *calls)
    {
        ringd_ctx block = ringd_block(ctx);

        RINGD_FOR (ctx, i, slot_count)
            memory[batch_words * slot_count + i] = 0;
        RINGD_ONCE (&block)
            *calls = 0;
    }

    RINGD_FN stamped_exchange open(uint64_t *memory, size_t slot_count, const uint32_t *calls)
    {
        return {(stamped_value *)memory + batch_words * slot_count, *calls + 1};
    }

    /* Collective. */
    OPS_METHOD void close(const ringd_ctx *ctx, uint32_t *calls) const
    {
        ringd_ctx block = ringd_block(ctx);

        ringd_sync(&block);
        RINGD_ONCE (&block)
            *calls = stamp;
    }

    OPS_METHOD void put(uint32_t, size_t slot, float value) const
    {
        store_word(slots + slot, {value, stamp});
    }

    /* Collective. Comes between the put() of some slots and their get(). */
    OPS_METHOD void sync(const ringd_ctx *) const
    {
    }

    OPS_METHOD stamped_value get(uint32_t, size_t slot) const
    {
        return load_word(slots + slot);
    }

    /* Wraps a value that did not come through the exchange, so that it counts as fresh. */
    OPS_METHOD stamped_value ready(float value) const
    {
        return {value, stamp};
    }

    OPS_METHOD bool is_fresh(stamped_value seen) const
    {
        return seen.stamp == stamp;
    }
};

/* For a batch, which shares the cost of a barrier, and then has plain loads that may be cached. */
template <uint32_t SlotsEach>
struct barrier_exchange {
    float *slots;

    RINGD_FN barrier_exchange open(uint64_t *memory)
    {
        return {(float *)memory};
    }

    OPS_METHOD void put(uint32_t request, size_t slot, float value) const
    {
        (slots + request * SlotsEach)[slot] = value;
    }

    OPS_METHOD void sync(const ringd_ctx *ctx) const
    {
        ringd_sync(ctx);
    }

    OPS_METHOD stamped_value get(uint32_t request, size_t slot) const
    {
        return ready((slots + request * SlotsEach)[slot]);
    }

    OPS_METHOD stamped_value ready(float value) const
    {
        return {value, 0};
    }

    OPS_METHOD bool is_fresh(stamped_value) const
    {
        return true;
    }
};

} // namespace ops::few

#endif
