/* The manifest's `state`: arrays, and a value for each key. Its constants and workspace too. */
#ifndef RINGD_KERNEL_STATE_H
#define RINGD_KERNEL_STATE_H

#include <ringd/kernel/length.h>

/* A state's first element. Per-key state is this key's, and NULL unless the message is keyed. */
#define RINGD_STATE(ctx, name) RD_STATE_OF(ctx, (ctx)->message, name)

/* The same for message `i` of a batch. */
#define RINGD_STATE_OF(ctx, batch, i, name) RD_STATE_OF(ctx, &(batch).messages[i], name)

/* In the launch hook: the value that a key has. NULL if it has none, and in a handler. */
#define RINGD_STATE_FIND(ctx, name, key) \
    ((ringd_state_type_##name *)rd::find_value<rd::states::of_##name>(ctx, key))

/* Array `i` of a state with a `count`. */
#define RINGD_STATE_N(ctx, name, i) \
    ((ringd_state_type_##name##0 *)(ctx)->states[rd::states::of_##name##0 ::index + (i)])

/* The array `i` places after that of `name`, as void *: for those whose names come from a list. */
#define RINGD_STATE_AFTER(ctx, name, i) ((ctx)->states[rd::states::of_##name::index + (i)])

/* How many elements it has, as a constant. */
#define RINGD_STATE_LEN(name) (rd::states::of_##name::bytes / sizeof(ringd_state_type_##name))

/* Element `i`. With the debug preset, a bad index prints and gives RINGD_E_BOUNDS. */
#define RINGD_STATE_AT(ctx, name, i)                                                           \
    rd::at(ctx, RINGD_STATE(ctx, name), RINGD_STATE_LEN(name), (uint64_t)(i), #name, __FILE__, \
           __LINE__)

/*
 * Any thread, in a handler or the hook. Says that it writes `count` elements of an array from
 * `first` on. A state with `declared_writes` needs this for every write but to newly used rows.
 */
#define RINGD_WROTE(ctx, name, first, count)                                                   \
    rd::flag_bytes<rd::states::of_##name>(ctx,                                                 \
                                          (first) * (uint64_t)sizeof(ringd_state_type_##name), \
                                          (count) * (uint64_t)sizeof(ringd_state_type_##name))

/* Any thread. Frees this key's value when the handler returns; its next use starts from zero. */
#define RINGD_DROP(ctx, name) rd::drop<rd::states::of_##name>((ctx)->message)
#define RINGD_DROP_OF(batch, i, name) rd::drop<rd::states::of_##name>(&(batch).messages[i])

/*
 * In the launch hook: whether state may have changed other than by handlers that ran to their end.
 * True at the first launch after a load, a `state put` or an engine's death.
 */
RINGD_FN bool ringd_state_is_new(const ringd_ctx *ctx)
{
    return ctx->state_is_new;
}

/* The RINGD_CONSTANTS_BYTES of the manifest's `constants` file, aligned to 256. */
RINGD_FN const uint8_t *ringd_constants(const ringd_ctx *ctx);

/*
 * RINGD_WORKSPACE_BYTES, aligned to 256, which all of the kernel's blocks share. Other kernels have
 * the same memory between its messages, so a handler must write what it reads.
 */
RINGD_FN uint8_t *ringd_workspace(const ringd_ctx *ctx);

#define RD_STATE_OF(ctx, message, name) \
    ((ringd_state_type_##name *)rd::state<rd::states::of_##name>(ctx, message))

namespace rd
{

#define RD_STATE(index_, name, bytes_, per_key_, idle_ms_)                         \
    struct of_##name {                                                             \
        static constexpr uint32_t index = index_, per_key = per_key_;              \
        static constexpr uint64_t bytes = bytes_, idle_ns = idle_ms_ * 1000000ull; \
    };
namespace states
{
RINGD_STATES(RD_STATE)
}
#undef RD_STATE

template <class State>
RINGD_FN void *state(const ringd_ctx *ctx, const message *owner)
{
    uint8_t *base = (uint8_t *)ctx->states[State::index];

    if (!State::per_key)
        return base;
    if (!owner || owner->entry[State::index] == no_entry)
        return nullptr;
    return base + owner->entry[State::index] * State::bytes;
}

/* The dispatch loop defines these, in writes.h and keys.h. */
template <class State>
RINGD_FN void flag_bytes(const ringd_ctx *ctx, uint64_t at, uint64_t bytes);
template <class State>
RINGD_FN void *find_value(const ringd_ctx *ctx, uint64_t key);

template <class State>
RINGD_FN void drop(message *owner)
{
    static_assert(State::per_key, "only per-key state can be dropped");
    if (owner)
        ringd_atomic_or(&owner->dropped, 1u << State::index);
}

} // namespace rd

#endif
