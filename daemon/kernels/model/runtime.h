/*
 * What the code that is compiled from an ONNX model runs on: how a batch of requests with different
 * shapes becomes one piece of work.
 *
 * TERMS
 *
 *   axis    The size of one of a request's dynamic axes.
 *   class   The arrays whose sizes are multiples of the same product of axes, which is its unit.
 *           Class 0 has the unit 1. An array holds the parts of all requests end to end.
 *   region  A class's part of the workspace. An array's offset there is for each unit of the pass.
 *   pass    The consecutive requests that fit in the workspace together; nearly always all.
 *
 * Each block makes its own table of the requests, with a running total of each class's units. So a
 * step can count through all requests at once, and find the request of any element by a search.
 * One that is refused has no units.
 *
 * A plan is a type that the compiler writes, with these static members:
 *   axes, classes, room, bytes(class)   constants; bytes are for each unit
 *   reply, session                      types
 *   admit(), reserve(), session_of()    see take_request()
 */
#ifndef MODEL_RUNTIME_H
#define MODEL_RUNTIME_H

#include "loops.h"
#include "trees.h"

namespace model
{

constexpr uint32_t max_batch = RINGD_MAX_BATCH, region_alignment = 128;

/* The bytes that a pass may take. Indices have 32 bits, so it is at most 1 GiB. */
OPS_FN constexpr int32_t room_in_workspace(uint64_t slack)
{
    uint64_t bytes = RINGD_WORKSPACE_BYTES;

    return (int32_t)(bytes < slack ? 0 : bytes - slack < 1 << 30 ? bytes - slack : 1 << 30);
}

template <class Plan>
struct table {
    infer_batch batch;
    const uint8_t *weights;
    uint8_t *workspace;
    const infer_request *in[max_batch];
    typename Plan::reply *out[max_batch];
    typename Plan::session *sessions[ops::is_same<typename Plan::session, void> ? 1 : max_batch];
    uint32_t before[Plan::classes][max_batch + 1]; /* units; differences are right if these wrap */
    int32_t axes[max_batch][Plan::axes ? Plan::axes : 1];
};

/* Through a pointer that it has loaded, a GPU's compiler does not know which memory it reaches. */
template <class T>
OPS_FN T *in_device_memory(T *pointer)
{
#if RINGD_GPU
    __builtin_assume(__isGlobal(pointer));
#endif
    return pointer;
}

#if RINGD_GPU
/* Reached by name: told that a pointer to it __isShared(), NVRTC 13.0 drops code that uses it. */
template <class Plan>
OPS_FN table<Plan> &shared_table()
{
    __shared__ table<Plan> all;

    return all;
}
#endif

/* The requests of a pass. `r` is a place in the batch. */
template <class Plan>
struct requests {
    const table<Plan> *shared;
    uint32_t first, end;

    OPS_METHOD const table<Plan> &all() const
    {
#if RINGD_GPU
        return shared_table<Plan>();
#else
        return *shared;
#endif
    }

    OPS_METHOD int32_t start(uint32_t of_class, uint32_t r) const
    {
        return (int32_t)(all().before[of_class][r] - all().before[of_class][first]);
    }

    OPS_METHOD uint32_t total(uint32_t of_class) const
    {
        return (uint32_t)start(of_class, end);
    }

    /* The last request that starts at or before that unit. */
    OPS_METHOD uint32_t find(uint32_t of_class, uint32_t unit) const
    {
        uint32_t r = first;

        OPS_ROLLED
        for (uint32_t count = end - first; count > 1; count -= count / 2)
            r += (uint32_t)start(of_class, r + count / 2) <= unit ? count / 2 : 0;
        return r;
    }

    OPS_METHOD int32_t axis(uint32_t r, uint32_t which) const
    {
        return all().axes[r][which];
    }

    template <class Size>
    OPS_METHOD int32_t largest(Size size) const
    {
        int32_t found = 0;

        OPS_ROLLED
        for (uint32_t r = first + (uint32_t)lane(); r < end; r += ops::lanes)
            if (start(0, r) != start(0, r + 1))
                found = most(found, (int32_t)size(r));
        return end - first == 1
                   ? rd::warp_read(found, 0)
                   : across_lanes(found, [](int32_t a, int32_t b) { return most(a, b); });
    }

    OPS_METHOD const infer_request *in(uint32_t r) const
    {
        return all().in[r];
    }

    OPS_METHOD typename Plan::reply *out(uint32_t r) const
    {
        return all().out[r];
    }

    OPS_METHOD typename Plan::session *session(uint32_t r) const
    {
        return all().sessions[r];
    }

    /* As of the last barrier. */
    OPS_METHOD bool succeeds(uint32_t r) const
    {
        return rd::peek(&all().batch.messages[r].status) == RINGD_OK;
    }

    /* An index from -size on, as one from 0. Any other fails its request, and reads element 0. */
    OPS_METHOD int32_t checked(uint32_t r, int64_t index, int64_t size, int status) const
    {
        if (index >= -size && index < size)
            return (int32_t)(index < 0 ? index + size : index);
        ringd_atomic_cas(&all().batch.messages[r].status, (int32_t)RINGD_OK, status);
        return 0;
    }

    /* Offsets are in units of 16 bytes. */
    template <class T>
    OPS_METHOD const T *weights(uint32_t offset) const
    {
        return in_device_memory((const T *)(all().weights + (size_t)offset * 16));
    }

    template <class T, uint32_t Class>
    OPS_METHOD T *work(uint32_t offset) const
    {
        uint32_t bytes = offset * 16 * total(Class);

        OPS_UNROLLED
        for (uint32_t c = Class + 1; c < Plan::classes; c++)
            bytes += ops::round_up(Plan::bytes(c) * total(c), region_alignment);
        return in_device_memory((T *)(all().workspace + bytes));
    }

    /* Only the CPU engine takes long enough to need it. */
    OPS_METHOD void progress([[maybe_unused]] const ringd_ctx *ctx) const
    {
#if !RINGD_GPU
        RINGD_ONCE (ctx)
            ringd_progress(ctx);
#endif
    }
};

/* A function (index, value) that stores into a reply's tensor. One that had no room has no
 * elements. */
template <class Reply, class T, unsigned Rank>
OPS_FN auto output_of(Reply *out, ringd_tensor_of<T, Rank> &tensor)
{
    return [data = rd::data(out, tensor), len = tensor.len](int64_t index, auto value) {
        if (index < len)
            store(in_device_memory(data) + index, value);
    };
}

/* The same for an array in a message that is forwarded. */
template <class Reply, class T, size_t Count>
OPS_FN auto output_of(Reply *, T (&array)[Count])
{
    return [data = +array](int64_t index, auto value) { store(data + index, value); };
}

/* Enters a request in the table. One block also answers for it, or makes room for its reply. */
template <class Plan>
OPS_FN void take_request(const ringd_ctx *ctx, infer_batch batch, uint32_t r, table<Plan> *all)
{
    uint32_t units[Plan::classes];
    int status = Plan::admit(RINGD_IN(batch, r), all->axes[r], units);

    all->in[r] = RINGD_IN(batch, r);
    all->out[r] = (typename Plan::reply *)RINGD_OUT(batch, r);
    if constexpr (!ops::is_same<typename Plan::session, void>)
        all->sessions[r] = Plan::session_of(ctx, batch, r);
    OPS_UNROLLED
    for (uint32_t c = 0; c < Plan::classes; c++)
        all->before[c][r + 1] = status ? 0 : units[c];
    if (ringd_block_index(ctx) == ringd_block_count(ctx) - 1) {
        status = status ? status : Plan::reserve(batch, r, all->axes[r]);
        if (status)
            RINGD_FAIL(batch, r, status);
    }
}

/* Collective, for a warp. Replaces each value by the running total. */
OPS_FN void accumulate(uint32_t *values, uint32_t count)
{
    uint32_t own = (uint32_t)lane(), carried = 0;

    OPS_ROLLED
    for (uint32_t i = own; i - own < count; i += ops::lanes) {
        uint32_t sum = i < count ? values[i] : 0;

        OPS_UNROLLED
        for (uint32_t step = 1; step < ops::lanes; step *= 2) {
            uint32_t earlier = rd::warp_read(sum, own - step);

            sum += own >= step ? earlier : 0;
        }
        if (i < count)
            values[i] = carried + sum;
        carried += rd::warp_read(sum, ops::lanes - 1);
    }
}

/* Collective, for a block. */
template <class Plan>
OPS_FN void fill_table(const ringd_ctx *ctx, infer_batch batch, table<Plan> *all)
{
    ringd_ctx block = ringd_block(ctx);

    RINGD_ONCE (&block) {
        all->batch = batch;
        all->weights = ringd_constants(ctx);
        all->workspace = ringd_workspace(ctx);
        for (uint32_t c = 0; c < Plan::classes; c++)
            all->before[c][0] = 0;
    }
    RINGD_FOR (&block, r, batch.count)
        take_request(ctx, batch, r, all);
    ringd_sync(&block);
    if (batch.count == 1)
        return;
    for (uint32_t c = ops::thread_in_block() / ops::lanes; c < Plan::classes; c += ops::warps)
        accumulate(all->before[c] + 1, batch.count);
    ringd_sync(&block);
}

template <class Plan>
OPS_FN bool fits(requests<Plan> pass)
{
    uint64_t bytes = 0;

    OPS_UNROLLED
    for (uint32_t c = 0; c < Plan::classes; c++)
        bytes += (uint64_t)Plan::bytes(c) * pass.total(c);
    return bytes <= Plan::room;
}

/* Collective, for a warp. Where a pass from `first` on must end. */
template <class Plan>
OPS_FN uint32_t end_of_pass(const table<Plan> *all, uint32_t first, uint32_t count)
{
    uint32_t end = first + 1 + (uint32_t)lane();

    if (first + 1 == count)
        return count;
    while (end < count && fits(requests<Plan>{all, first, end + 1}))
        end += ops::lanes;
    return across_lanes(least(end, count), [](uint32_t a, uint32_t b) { return least(a, b); });
}

/* Collective. Calls `run(team, requests)` for each pass. */
template <class Plan, class Team, class Run>
OPS_FN void serve(const ringd_ctx *ctx, infer_batch batch, Run run)
{
#if RINGD_GPU
    table<Plan> &all = shared_table<Plan>();
#else
    table<Plan> all;
#endif
    Team team(ctx);

    if (Team::planned_blocks == 1 && ringd_block_count(ctx) > team.blocks() &&
        ringd_block_index(ctx) + 1 < ringd_block_count(ctx))
        return; /* a manifest has given more blocks to a model that was planned for one */
    fill_table(ctx, batch, &all);
    OPS_ROLLED
    for (uint32_t first = 0, end; first < batch.count; first = end) {
        end = end_of_pass(&all, first, batch.count);
        if (first)
            team.sync();
        if (requests<Plan>{&all, first, end}.total(0))
            run(team, requests<Plan>{&all, first, end});
    }
}

} // namespace model

#endif
