/* The loops by which a team shares a step that is no operator of ops/. None ends with a barrier. */
#ifndef MODEL_LOOPS_H
#define MODEL_LOOPS_H

#include "arithmetic.h"

/* MODEL_OVERLAPPED goes before a reduction's loop, so that several of its loads are in flight. */
#if RINGD_GPU
#define MODEL_STEP OPS_FN
#define MODEL_TABLE static __constant__ const
#define MODEL_OVERLAPPED _Pragma("unroll 4")
#else
#define MODEL_STEP static __attribute__((noinline))
#define MODEL_TABLE static const
#define MODEL_OVERLAPPED
#endif

/* A term that is worked out ahead may turn out to cancel, and so be declared and never used. */
#if RINGD_GPU
#pragma nv_diag_suppress 177
#endif

namespace model
{

OPS_FN int32_t lane()
{
    return (int32_t)(ops::thread_in_block() % ops::lanes);
}

/* Collective, for a warp. */
template <class T, class Combine>
OPS_FN T across_lanes(T value, Combine combine)
{
    OPS_UNROLLED
    for (uint32_t step = ops::lanes / 2; step > 0; step /= 2)
        value = combine(value, rd::warp_read(value, (uint32_t)lane() ^ step));
    return rd::warp_read(value, 0); /* the sign of a zero may depend on the order */
}

/* Calls `row` with a whole warp. Warp number `turn` takes the first. */
template <class Team, class Row>
OPS_FN void each_row(Team team, uint32_t turn, uint32_t count, Row row)
{
    uint32_t warps = team.all_warps();

    OPS_ROLLED
    for (uint32_t i = (team.warp() + warps - turn % warps) % warps; i < count; i += warps)
        row((int32_t)i);
}

/* A warp takes adjacent elements, and so does a thread of the CPU engine. */
template <class Team, class Element>
OPS_FN void each_element(Team team, uint32_t turn, uint32_t count, Element element)
{
    constexpr uint32_t run = RINGD_GPU ? 32 : 256;

    each_row(team, turn, ops::divide_up(count, run), [=](uint32_t first) {
        OPS_ROLLED
        for (uint32_t i = first * run + lane(); i < ops::min_of(count, (first + 1) * run);
             i += ops::lanes)
            element((int32_t)i);
    });
}

/* Shares a row among a warp. A lane has several values before it stores any, so loads overlap. */
template <class Value, class Store>
OPS_FN void each_column(int32_t count, Value value, Store store)
{
    constexpr int32_t lanes = ops::lanes, held = RINGD_GPU ? 4 : 1;

    OPS_ROLLED
    for (int32_t first = lane(); first < count; first += held * lanes) {
        decltype(value(0)) values[held] = {};

        OPS_UNROLLED
        for (int32_t i = 0; i < held; i++)
            if (i * lanes < count)
                values[i] = value(least(first + i * lanes, count - 1));
        OPS_UNROLLED
        for (int32_t i = 0; i < held; i++)
            if (first + i * lanes < count)
                store(first + i * lanes, values[i]);
    }
}

/* The sizes that ops::convolve() takes. */
template <uint32_t Channels, uint32_t Filters, uint32_t Height, uint32_t Width, uint32_t KernelH,
          uint32_t KernelW, uint32_t StrideH, uint32_t StrideW, uint32_t DilationH,
          uint32_t DilationW, uint32_t PadTop, uint32_t PadLeft, uint32_t OutH, uint32_t OutW>
struct convolution {
    static constexpr uint32_t channels = Channels, filters = Filters, height = Height,
                              width = Width, kernel_h = KernelH, kernel_w = KernelW,
                              stride_h = StrideH, stride_w = StrideW, dilation_h = DilationH,
                              dilation_w = DilationW, pad_top = PadTop, pad_left = PadLeft,
                              out_h = OutH, out_w = OutW;
};

} // namespace model

#endif
