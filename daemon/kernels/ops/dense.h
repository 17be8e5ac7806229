/* A dense layer: a matrix product, fused with what comes just before and after it. */
#ifndef OPS_DENSE_H
#define OPS_DENSE_H

#include "product.h"

#if RINGD_GPU
#include "product_gpu.h"
#else
#include "product_cpu.h"
#endif

namespace ops
{

/*
 * y[m][n] = finish(m, n, bias[n] + residual[m][n] + the sum over k < K of x[m][k] w[n][k]).
 * `x` is a view, or normalised(). `y` may be the residual, but must not overlap `x`.
 */
template <uint32_t K, uint32_t N, class Team, uint32_t Least, uint32_t Most, class In, class T,
          class View, class Bias, class Out, class Finish = none, class Residual = none>
OPS_FN void dense(Team team, rows<Least, Most> x_rows, In x, layer_weights<T, View, Bias> weights,
                  Out y, Finish finish = {}, Residual residual = {})
{
    const product<T, K, N, decltype(weights), Out, Finish, Residual> all = {x_rows.count, weights,
                                                                            y, finish, residual};

    multiply<Least, Most>(team, all, x);
}

} // namespace ops

#endif
