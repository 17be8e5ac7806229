/*
 * Copies a tile's operands to shared memory, a stage at a time. tiling.h defines the terms.
 *
 * A *line* is a row of a panel: first those of the inputs, then those of the weights. Its 16-byte
 * piece p lies at place p ^ (line % 8), so that any piece of eight lines can be read at once.
 */
#ifndef OPS_STAGING_H
#define OPS_STAGING_H

#include "product.h"
#include "tiling.h"

namespace ops
{

/* Writes a piece of shared memory from a view of K columns, or with zeros unless `inside`. */
template <class T, uint32_t K, class View>
OPS_FN void copy_piece(uint32_t to, const View &view, uint32_t row, uint32_t column, bool inside)
{
    constexpr uint32_t piece = piece_of<T>;

    if constexpr (is_packed_as<View, T> && (has_async_copies || K % piece == 0)) {
        const T *from = view.at(row, column);
        uint32_t bytes = K % piece ? min_of(K - column, piece) * sizeof(T) : 16;

        inside &= column < K && (View::kind != layout::gapped || from);
        if constexpr (has_async_copies)
            start_copy(to, from, inside ? bytes : 0);
        else
            in_shared<uint4>(to) = inside ? *(const uint4 *)from : uint4{};
    } else {
        OPS_UNROLLED
        for (uint32_t i = 0; i < piece; i += 4)
            in_shared<run<T, 4>>(to + i * sizeof(T)) =
                narrow<T>(inside ? read_run<4, K>(view, row, column + i) : floats<4>{});
    }
}

/* One of several equal shares of a thread's copies for a stage. */
struct portion {
    uint32_t index = 0, count = 1;
};

/* `Plan::value()` is the tiling. */
template <class Plan, class Product>
struct staging {
    typedef typename Product::element T;

    static constexpr uint32_t K = Product::depth, N = Product::width;
    static constexpr uint32_t rows = Plan::value().rows, columns = Plan::value().columns;
    static constexpr uint32_t panels = Plan::value().panels, slots = Plan::value().slots;
    static constexpr uint32_t stage_bytes = Plan::value().stage_bytes();
    static constexpr bool by_warpgroups = Plan::value().by_warpgroups;

    static constexpr uint32_t panel_stride = (rows + columns) * panel_bytes;
    static constexpr uint32_t stage_depth = panels * panel_bytes / sizeof(T);
    static constexpr uint32_t stages = divide_up(K, stage_depth),
                              tiles_across = divide_up(N, columns);

    /* The stages that are on their way at once. */
    static constexpr uint32_t ahead = slots == stages ? stages : slots - 1;

    const Product &p;
    const uint32_t first_row, first_column;
    const uint32_t base = round_up(shared_address(scratch), Plan::value().alignment());

    OPS_METHOD staging(const Product &product, uint32_t tile)
        : p(product), first_row(tile / tiles_across * rows),
          first_column(tile % tiles_across * columns)
    {
    }

    OPS_FN uint32_t count_tiles(const Product &product)
    {
        return divide_up(product.count, rows) * tiles_across;
    }

    /* `piece` counts on through the stage's panels. */
    OPS_METHOD uint32_t place(uint32_t slot, uint32_t line, uint32_t piece) const
    {
        return base + slot * stage_bytes + piece / 8 * panel_stride + line * panel_bytes +
               (piece ^ line) % 8 * 16;
    }

    /* A stage past the last one is zeros. */
    OPS_METHOD void copy_weights(uint32_t thread, uint32_t stage, uint32_t slot,
                                 portion part = {}) const
    {
        copy_lines<columns, rows>(p.weights.view, first_column, N % columns ? N : 0xffffffffu,
                                  thread, stage, slot, part);
    }

    template <class In>
    OPS_METHOD void copy_inputs(const In &x, uint32_t thread, uint32_t stage, uint32_t slot,
                                portion part = {}) const
    {
        copy_lines<rows, 0>(x, first_row, p.count, thread, stage, slot, part);
    }

    /* The first warp also does the last one's share, as that one has the team's barrier to see to.
     */
    OPS_METHOD void copy_first_weights(uint32_t own) const
    {
        constexpr uint32_t others = max_of(threads - lanes, lanes);

        OPS_ROLLED
        for (uint32_t thread = own; own < others && thread < threads; thread += others) {
            OPS_UNROLLED
            for (uint32_t stage = 0; stage < ahead; stage++)
                copy_weights(thread, stage, stage);
        }
    }

  private:
    /*
     * A warpgroup's weights are in another order, which gives each lane runs of eight sums: within
     * each 32, line 8j + 2t + e has row 8t + 2j + e.
     */
    template <uint32_t FirstLine>
    OPS_FN uint32_t row_of(uint32_t line)
    {
        return FirstLine && by_warpgroups ? (line & ~30u) | (line & 6) << 2 | (line >> 2 & 6)
                                          : line;
    }

    /* Rows from `end` on are zeros, and are not looked up unless that is mere arithmetic. */
    template <uint32_t Lines, uint32_t FirstLine, class View>
    OPS_METHOD void copy_lines(const View &view, uint32_t first, uint32_t end, uint32_t thread,
                               uint32_t stage, uint32_t slot, portion part) const
    {
        constexpr uint32_t pieces = 8 * panels, step = threads / pieces;
        uint32_t piece = thread % pieces, line = thread / pieces,
                 row = first + row_of<FirstLine>(line);
        uint32_t column = stage * stage_depth + piece * piece_of<T>;

        OPS_UNROLLED
        for (uint32_t i = 0; i < Lines; i += step) {
            /* The same as place(slot, FirstLine + line + i, piece), in fewer instructions. */
            uint32_t to = place(slot, line + i % 8, piece) + (FirstLine + i / 8 * 8) * panel_bytes;
            uint32_t below = row_of<FirstLine>(i);

            if ((FirstLine + i) / step % part.count != part.index ||
                (i + step > Lines && line + i >= Lines))
                continue;
            if constexpr (is_matrix<View>) {
                auto *start = view.at(row, piece * piece_of<T>);

                asm("" : "+l"(start)); /* so that the other rows are constant offsets from it */
                copy_piece<T, K>(to,
                                 View{start + stage * stage_depth + below * View::stride - column},
                                 0, column, row + below < end);
            } else {
                copy_piece<T, K>(to, view, min_of(row + below, end - 1), column, row + below < end);
            }
        }
    }
};

} // namespace ops

#endif
