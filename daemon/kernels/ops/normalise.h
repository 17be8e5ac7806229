/* Layer normalisation and softmax. A warp takes whole rows. */
#ifndef OPS_NORMALISE_H
#define OPS_NORMALISE_H

#include "functions.h"
#include "team.h"
#include "views.h"

namespace ops
{

struct norm_parameters {
    const float *gamma, *beta; /* either may be null */
    float epsilon;
};

/*
 * Normalises rows of N columns, of which each lane takes every `lanes`-th run of four. Where they
 * are few, it holds them in registers, with their gamma and beta, which can thus be fetched before
 * a barrier. Otherwise it reads the row three times.
 */
template <uint32_t N>
class normaliser
{
  public:
    static constexpr uint32_t runs = divide_up(N, 4 * lanes);
    static constexpr bool holds = RINGD_GPU && runs <= 8;

    OPS_METHOD explicit normaliser(norm_parameters given)
        : parameters(given), lane(thread_in_block() % lanes)
    {
        if constexpr (holds)
            each_run([&](uint32_t i, uint32_t column) { fetch_factors(i, column); });
    }

    /* Collective, for a warp. Calls `take(r, column, values)` for the rows `row_of(r)`, r < Rows.
     */
    template <uint32_t Rows, class In, class RowOf, class Take>
    OPS_METHOD void apply(const In &in, RowOf row_of, Take take)
    {
        floats<4> held[Rows][holds ? runs : 1] = {};
        float mean[Rows], scale[Rows];
        auto values = [&](uint32_t r, uint32_t i, uint32_t column) {
            return holds ? held[r][holds ? i : 0] : read_run<4, N>(in, row_of(r), column);
        };
        auto average = [&](uint32_t r, auto term) {
            floats<4> sums = {};

            each_run([&](uint32_t i, uint32_t column) {
                floats<4> x = values(r, i, column);

                OPS_UNROLLED
                for (uint32_t j = 0; j < 4; j++)
                    sums.at[j] += N % 4 == 0 || column + j < N ? term(x.at[j]) : 0;
            });
            return sum_of_lanes(sums.at[0] + sums.at[1] + (sums.at[2] + sums.at[3])) * (1.0f / N);
        };

        if constexpr (holds) {
            OPS_UNROLLED
            for (uint32_t r = 0; r < Rows; r++) {
                auto own = in_row(in, row_of(r));

                each_run([&](uint32_t i, uint32_t column) {
                    held[r][i] = read_run<4, N>(own, row_of(r), column);
                });
            }
        }
        OPS_UNROLLED
        for (uint32_t r = 0; r < Rows; r++)
            mean[r] = average(r, [](float x) { return x; });
        OPS_UNROLLED
        for (uint32_t r = 0; r < Rows; r++)
            scale[r] = rsqrtf(parameters.epsilon +
                              average(r, [&](float x) { return (x - mean[r]) * (x - mean[r]); }));
        each_run([&](uint32_t i, uint32_t column) {
            uint32_t place = holds ? i : 0;

            if constexpr (!holds)
                fetch_factors(place, column);
            OPS_UNROLLED
            for (uint32_t r = 0; r < Rows; r++) {
                floats<4> y = values(r, i, column);

                OPS_UNROLLED
                for (uint32_t j = 0; j < 4; j++)
                    y.at[j] =
                        (y.at[j] - mean[r]) * scale[r] * gamma[place].at[j] + beta[place].at[j];
                take(r, column, y);
            }
        });
    }

  private:
    norm_parameters parameters;
    uint32_t lane;
    floats<4> gamma[holds ? runs : 1], beta[holds ? runs : 1];

    OPS_METHOD void fetch_factors(uint32_t place, uint32_t column)
    {
        typedef matrix<const float, 0> shared_row;

        gamma[place] = parameters.gamma ? read_run<4, N>(shared_row{parameters.gamma}, 0, column)
                                        : floats<4>{{1, 1, 1, 1}};
        beta[place] =
            parameters.beta ? read_run<4, N>(shared_row{parameters.beta}, 0, column) : floats<4>{};
    }

    template <class Visit>
    OPS_METHOD void each_run(Visit visit) const
    {
        if constexpr (holds) {
            OPS_UNROLLED
            for (uint32_t i = 0; i < runs; i++)
                if ((i + 1) * lanes * 4 <= N || (i * lanes + lane) * 4 < N)
                    visit(i, (i * lanes + lane) * 4);
        } else {
            for (uint32_t column = lane * 4; column < N; column += lanes * 4)
                visit(0, column);
        }
    }
};

/* Gamma and beta must be aligned to 16 bytes. `y` may be `x`. */
template <uint32_t N, class Team, class In, class Out>
OPS_FN void layer_norm(Team team, uint32_t count, In x, const float *gamma, const float *beta,
                       float epsilon, Out y)
{
    team.arrive();

    uint32_t first = team.warp();
    normaliser<N> norm({first < count ? gamma : nullptr, first < count ? beta : nullptr, epsilon});

    team.wait();
    OPS_ROLLED
    for (uint32_t row = first; row < count; row += team.all_warps()) {
        auto out = in_row(y, row);

        norm.template apply<1>(
            in_row(x, row), [=](uint32_t) { return row; },
            [&](uint32_t, uint32_t column, floats<4> values) {
                write_run<N>(out, row, column, values);
            });
    }
}

/* `y` may be `x`. With Log, it gives the logarithms. */
template <bool Log = false, class Team, class In, class Out>
OPS_FN void softmax(Team team, uint32_t count, uint32_t width, In x, Out y)
{
    uint32_t lane = thread_in_block() % lanes;

    team.arrive();
    team.wait();
    for (uint32_t row = team.warp(); row < count; row += team.all_warps()) {
        float top = -FLT_MAX, sum = 0;

        for (uint32_t column = lane; column < width; column += lanes)
            top = larger(top, read(x, row, column));
        top = max_of_lanes(top);
        for (uint32_t column = lane; column < width; column += lanes)
            sum += exp(read(x, row, column) - top);
        sum = sum_of_lanes(sum);

        float factor = Log ? logf(sum) : 1 / sum;

        for (uint32_t column = lane; column < width; column += lanes) {
            float shifted = read(x, row, column) - top;

            write(y, row, column, Log ? shifted - factor : exp(shifted) * factor);
        }
    }
}

} // namespace ops

#endif
