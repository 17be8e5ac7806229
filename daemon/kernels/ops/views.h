/*
 * Views: how an operator reaches an operand by its row and column. A view is one of these:
 *
 *   a matrix, or located()    elements in memory, of f16 or f32
 *   a function                (row, column) -> float to read, or (row, column, float) to write
 *   by_rows()                 the same, with the work that depends only on the row done once
 *   gates()                   an output that takes four columns at a time
 */
#ifndef OPS_VIEWS_H
#define OPS_VIEWS_H

#include "base.h"

namespace ops
{

enum class layout {
    computed,  /* not in memory */
    scattered, /* each element anywhere */
    by_column, /* the same, but a column's elements tend to be adjacent */
    packed,    /* a row is made of aligned pieces of 16 bytes */
    gapped,    /* the same, but a piece whose address is null reads as zeros */
};

/* The elements in such a piece. */
template <class T>
constexpr uint32_t piece_of = 16 / sizeof(T);

/* Row-major. `data` must be aligned to 16 bytes. */
template <class T, uint32_t Stride>
struct matrix {
    typedef typename rd::without_const<T>::type element;
    static constexpr layout kind = Stride % piece_of<T> ? layout::scattered : layout::packed;
    static constexpr size_t stride = Stride;

    T *data;

    OPS_METHOD T *at(uint32_t row, uint32_t column) const
    {
        return data + (size_t)row * Stride + column;
    }
};

template <class View>
constexpr bool is_matrix = false;
template <class T, uint32_t Stride>
constexpr bool is_matrix<matrix<T, Stride>> = true;

template <class T, layout Kind, class Locate>
struct located_view {
    typedef T element;
    static constexpr layout kind = Kind;

    Locate at;
};

/* Elements in memory, whose addresses come from `locate(row, column)`. */
template <class T, layout Kind, class Locate>
OPS_FN located_view<T, Kind, Locate> located(Locate locate)
{
    return {locate};
}

template <class Take>
struct gates_view {
    Take take;
};

/* An output that calls `take(row, unit, sums)` with columns 4 x unit to 4 x unit + 3. */
template <class Take>
OPS_FN gates_view<Take> gates(Take take)
{
    return {take};
}

template <class Open>
struct by_rows_view {
    Open open;
};

/* `open(row)` gives a function of the column to read, or of the column and a float to write. */
template <class Open>
OPS_FN by_rows_view<Open> by_rows(Open open)
{
    return {open};
}

/* A view that need be right only for that row. */
template <class View>
OPS_FN View in_row(const View &view, uint32_t)
{
    return view;
}

template <class Open>
OPS_FN auto in_row(const by_rows_view<Open> &view, uint32_t row)
{
    return [own = view.open(row)](uint32_t, uint32_t column, auto... value) {
        return own(column, value...);
    };
}

template <class View, class = void>
struct traits {
    typedef none element;
    static constexpr layout kind = layout::computed;
};

template <class View>
struct traits<View, decltype((void)View::kind)> {
    typedef typename View::element element;
    static constexpr layout kind = View::kind;
};

template <class View>
constexpr bool is_packed = traits<View>::kind >= layout::packed;

/* Whether pieces of it can be copied as they are, to where elements of T are wanted. */
template <class View, class T>
constexpr bool is_packed_as = is_packed<View> &&is_same<typename traits<View>::element, T>;

template <class View>
OPS_FN float read(const View &view, uint32_t row, uint32_t column)
{
    if constexpr (traits<View>::kind == layout::computed) {
        return in_row(view, row)(row, column);
    } else {
        auto *at = view.at(row, column);

        return View::kind == layout::gapped && !at ? 0 : to_float(*at);
    }
}

/* From a column that is a multiple of Count. Columns from Width on read as zeros. */
template <uint32_t Count, uint32_t Width, class View>
OPS_FN floats<Count> read_run(const View &view, uint32_t row, uint32_t column)
{
    typedef run<typename traits<View>::element, Count> stored;
    constexpr bool whole = is_packed<View> && sizeof(stored) <= 16;
    floats<Count> values = {};

    if constexpr (whole) {
        if (column + Count <= Width) {
            auto *at = (const stored *)view.at(row, column);

            return View::kind == layout::gapped && !at ? values : widen(*at);
        }
    }
    if constexpr (!is_same<View, none> && (!whole || Width % Count)) {
        auto own = in_row(view, row);
        OPS_UNROLLED
        for (uint32_t i = 0; i < Count; i++)
            if (column + i < Width)
                values.at[i] = read(own, row, column + i);
    }
    return values;
}

/*
 * The same from a column below Width, but left as it is stored where possible, for widen(). Nothing
 * then waits for the load until its value is needed.
 */
template <uint32_t Count, uint32_t Width, class View>
OPS_FN auto fetch_run(const View &view, uint32_t row, uint32_t column)
{
    if constexpr (traits<View>::kind == layout::packed && Width % Count == 0)
        return *(const run<typename View::element, Count> *)view.at(row, column);
    else
        return read_run<Count, Width>(view, row, column);
}

template <class View>
OPS_FN void write(const View &view, uint32_t row, uint32_t column, float value)
{
    if constexpr (traits<View>::kind == layout::computed)
        in_row(view, row)(row, column, value);
    else
        *view.at(row, column) = from_float<typename View::element>(value);
}

/* To a column below Width that is a multiple of Count. Values from Width on are left out. */
template <uint32_t Width, uint32_t Count, class View>
OPS_FN void write_run(const View &view, uint32_t row, uint32_t column, floats<Count> values)
{
    typedef typename traits<View>::element element;

    if constexpr (is_packed<View>) {
        if (Width % Count == 0 || column + Count <= Width) {
            *(run<element, Count> *)view.at(row, column) = narrow<element>(values);
            return;
        }
    }
    if constexpr (!is_packed<View> || Width % Count) {
        auto own = in_row(view, row);
        OPS_UNROLLED
        for (uint32_t i = 0; i < Count; i++)
            if (Width % Count == 0 || column + i < Width)
                write(own, row, column + i, values.at[i]);
    }
}

template <uint32_t Width, uint32_t Count, class Take>
OPS_FN void write_run(const gates_view<Take> &view, uint32_t row, uint32_t column,
                      floats<Count> values)
{
    static_assert(Width % 4 == 0 && Count % 4 == 0, "a unit has four gates");
    OPS_UNROLLED
    for (uint32_t i = 0; i < Count; i += 4) {
        const float sums[4] = {values.at[i], values.at[i + 1], values.at[i + 2], values.at[i + 3]};

        if (Width % Count == 0 || column + i < Width)
            view.take(row, (column + i) / 4, sums);
    }
}

/* Two views side by side, to be read. The first has `Width` columns. */
template <uint32_t Width, class Left, class Right>
OPS_FN auto joined(Left left, Right right)
{
    typedef typename traits<Left>::element element;

    if constexpr (traits<Left>::kind == layout::packed && traits<Right>::kind == layout::packed &&
                  is_packed_as<Right, element> && Width % piece_of<element> == 0)
        return located<element, layout::packed>([=](uint32_t row, uint32_t column) {
            return column < Width ? (const element *)left.at(row, column)
                                  : right.at(row, column - Width);
        });
    else
        return [=](uint32_t row, uint32_t column) {
            return column < Width ? read(left, row, column) : read(right, row, column - Width);
        };
}

/* Floats that every row shares, as a view. `values` may be null, and is then `otherwise`. */
OPS_FN auto each_row(const float *values, float otherwise)
{
    return [=](uint32_t, uint32_t column) { return values ? values[column] : otherwise; };
}

/* A number of rows, of at most `Most`. No code is compiled to be quick with fewer than `Least`. */
template <uint32_t Least = 1, uint32_t Most = 0x7fffffff>
struct rows {
    uint32_t count;
};

} // namespace ops

#endif
