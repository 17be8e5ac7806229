/* The operands of a matrix product, as dense.h hands them to an engine's own code. */
#ifndef OPS_PRODUCT_H
#define OPS_PRODUCT_H

#include "normalise.h"

namespace ops
{

/* A view with a row for each output and a column for each input, and a view of the biases. */
template <class T, class View, class Bias>
struct layer_weights {
    View view;
    Bias bias;
};

/* The product is in the precision of T. */
template <class T, class View, class Bias>
OPS_FN layer_weights<T, View, Bias> weights_in(View view, Bias bias)
{
    return {view, bias};
}

/* Weights as the importer packs them: each row is padded to 16 bytes. `bias` may be null. */
template <class T, uint32_t K>
OPS_FN auto weights(const T *data, const float *bias)
{
    return weights_in<T>(matrix<const T, round_up(K, piece_of<T>)>{data}, each_row(bias, 0));
}

template <class In, class Out>
struct normalised_view {
    In in;
    norm_parameters parameters;
    Out out;
};

/* A product's input, after layer normalisation. It is also written to `out`, for later steps. */
template <class In, class Out>
OPS_FN normalised_view<In, Out> normalised(In in, const float *gamma, const float *beta,
                                           float epsilon, Out out)
{
    return {in, {gamma, beta, epsilon}, out};
}

template <class View>
constexpr bool is_normalised = false;
template <class In, class Out>
constexpr bool is_normalised<normalised_view<In, Out>> = true;

/* All of a product but for its input: K is the input's width, and N the output's. */
template <class T, uint32_t K, uint32_t N, class Weights, class Out, class Finish, class Residual>
struct product {
    typedef T element;
    static constexpr uint32_t depth = K, width = N;
    static constexpr bool has_residual = !is_same<Residual, none>;
    static constexpr bool writes_by_column = traits<Out>::kind == layout::by_column;

    uint32_t count; /* of rows */
    Weights weights;
    Out out;
    Finish finish;
    Residual residual;

    typedef decltype(fetch_run<4, N>(residual, 0, 0)) residual_run;

    OPS_METHOD residual_run fetch_residual(uint32_t row, uint32_t column) const
    {
        return fetch_run<4, N>(residual, row, column);
    }

    /* Takes sums with their biases and residuals, from a column below N. */
    template <uint32_t Count>
    OPS_METHOD void emit(uint32_t row, uint32_t column, floats<Count> sums) const
    {
        if constexpr (!is_same<Finish, none>) {
            OPS_VECTORISED
            for (uint32_t i = 0; i < Count; i++)
                if (N % Count == 0 || column + i < N)
                    sums.at[i] = finish(row, column + i, sums.at[i]);
        }
        write_run<N>(out, row, column, sums);
    }
};

/* Collective. Normalises as a step of its own, which leaves the product to read `x.out`. */
template <uint32_t K, class Team, class In, class Out>
OPS_FN Team normalise_first(Team team, uint32_t count, const normalised_view<In, Out> &x)
{
    layer_norm<K>(team, count, x.in, x.parameters.gamma, x.parameters.beta, x.parameters.epsilon,
                  x.out);
    return team.synced();
}

} // namespace ops

#endif
