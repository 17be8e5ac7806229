/* The threads that run an operator, and a barrier in two halves, between which it can do work. */
#ifndef OPS_TEAM_H
#define OPS_TEAM_H

#include "base.h"

/* As RINGD_FOR, for a team. */
#define OPS_FOR(team, i, n)                                                         \
    for (auto i##_end_ = +(n), i = (decltype(i##_end_))(team).rank(); i < i##_end_; \
         i += (team).size())

namespace ops
{

/* Small enough to be passed in registers. */
template <bool Grid>
class team
{
  public:
    /* What the work is laid out for. The CPU engine runs fewer blocks than the manifest's grid. */
    static constexpr uint32_t planned_blocks = Grid && RINGD_GPU ? RINGD_GRID_BLOCKS : 1;

    OPS_METHOD explicit team(const ringd_ctx *ctx)
        : barrier(ctx->barrier), index(ringd_block_index(ctx)), count(ringd_block_count(ctx))
    {
    }

    OPS_METHOD uint32_t block() const
    {
        return Grid ? index : 0;
    }

    OPS_METHOD uint32_t blocks() const
    {
        return Grid && !RINGD_GPU ? count : planned_blocks;
    }

    OPS_METHOD uint32_t rank() const
    {
        return block() * threads + thread_in_block();
    }

    OPS_METHOD uint32_t size() const
    {
        return blocks() * threads;
    }

    /* This warp's place, counted so that a little work is spread over many blocks. */
    OPS_METHOD uint32_t warp() const
    {
        return thread_in_block() / lanes * blocks() + block();
    }

    OPS_METHOD uint32_t all_warps() const
    {
        return blocks() * warps;
    }

    /* The same team, for an operator that reads what the team has written since its last barrier.
     */
    OPS_METHOD team synced() const
    {
        team copy = *this;

        copy.needs_barrier = true;
        return copy;
    }

    OPS_METHOD void sync() const
    {
        team copy = synced();

        copy.arrive();
        copy.wait();
    }

    /* An operator starts with this, after which scratch is its own. */
    OPS_METHOD void arrive()
    {
        rd::block_sync();
        if (Grid && needs_barrier && rd::thread_index() == threads - 1)
            arrival = rd::grid_arrive(barrier, index, blocks());
    }

    /* It calls this before it reads its inputs, or has no work. Only the first call waits. */
    OPS_METHOD void wait()
    {
        if (Grid && needs_barrier) {
            if (rd::thread_index() == threads - 1)
                rd::grid_await(barrier, arrival);
            rd::block_sync();
        }
        needs_barrier = false;
    }

  private:
    rd::grid_barrier *barrier;
    uint32_t index, count, arrival = 0;
    bool needs_barrier = false;
};

typedef team<true> grid;
typedef team<false> block;

#if RINGD_GPU

/* What ringd_scratch() gives. By this name the compiler knows its address in any function. */
extern __shared__ __align__(16) uint8_t scratch[];

#endif

} // namespace ops

#endif
