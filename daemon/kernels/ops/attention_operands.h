/* The operands of attention, as attention.h hands them to the code that works it out. */
#ifndef OPS_ATTENTION_OPERANDS_H
#define OPS_ATTENTION_OPERANDS_H

#include "functions.h"
#include "team.h"
#include "views.h"

namespace ops
{

struct sequence {
    uint32_t index, first, end; /* its rows */
};

/*
 * `start(i)` gives the first row of sequence i, and for i = count the end of the last. It is called
 * before the operator's own barrier, so what it reads must be older than the one before.
 */
template <class Start>
struct sequences {
    Start start;
    uint32_t count, longest;

    OPS_METHOD sequences(Start first_rows, uint32_t how_many, uint32_t most_rows)
        : start(first_rows), count(how_many), longest(most_rows)
    {
    }

    OPS_METHOD sequence at(uint32_t i) const
    {
        return {i, (uint32_t)start(i), (uint32_t)start(i + 1)};
    }
};

/* A query whose keys are all masked with minus infinity gives zeros. */
OPS_FN float inverse_of_total(float total)
{
    return total == 0 ? 0 : reciprocal(total);
}

template <uint32_t Heads, uint32_t Size, class Start, class Q, class K, class V, class Y,
          class Mask>
struct attention_operands {
    typedef typename Q::element element;
    static constexpr uint32_t heads = Heads, size = Size;
    static constexpr bool all_packed =
        is_packed<Q> && is_packed_as<K, element> && is_packed_as<V, element> && is_packed<Y>;

    sequences<Start> all;
    Q q;
    K k;
    V v;
    Y y;
    float scale;
    Mask mask;

    /* One head's columns of a matrix. */
    template <class View>
    OPS_FN auto in_head(View view, uint32_t head)
    {
        typedef typename View::element stored;
        constexpr layout kind = Size % piece_of<stored> ? layout::scattered : View::kind;

        return located<stored, kind>(
            [=](uint32_t row, uint32_t column) { return view.at(row, head * Size) + column; });
    }

    OPS_METHOD float mask_of([[maybe_unused]] sequence of, [[maybe_unused]] uint32_t head,
                             [[maybe_unused]] uint32_t query, [[maybe_unused]] uint32_t key) const
    {
        if constexpr (is_same<Mask, none>)
            return 0;
        else
            return mask(of.index, head, query, key);
    }
};

template <uint32_t Size, class A, class B>
OPS_FN float dot(const A &a, uint32_t a_row, const B &b, uint32_t b_row)
{
    floats<4> sums = {};

    OPS_UNROLLED
    for (uint32_t column = 0; column < Size; column += 4) {
        floats<4> x = read_run<4, Size>(a, a_row, column), y = read_run<4, Size>(b, b_row, column);

        OPS_VECTORISED
        for (uint32_t i = 0; i < 4; i++)
            sums.at[i] += x.at[i] * y.at[i];
    }
    return sums.at[0] + sums.at[1] + (sums.at[2] + sums.at[3]);
}

} // namespace ops

#endif
