/*
 * A matrix product on the CPU engine. Each thread takes tiles of the output. It copies a tile's
 * inputs as floats to where the L1 cache holds them, and passes over the weights once for all of
 * the tile's rows. Both operands run along K, so each sum is a vector until its end.
 */
#ifndef OPS_PRODUCT_CPU_H
#define OPS_PRODUCT_CPU_H

#include "product.h"

namespace ops
{

#if defined(__AVX512F__)
constexpr uint32_t vector_floats = 16, register_rows = 4;
#elif defined(__AVX2__)
constexpr uint32_t vector_floats = 8, register_rows = 3;
#else
constexpr uint32_t vector_floats = 4, register_rows = 3;
#endif

constexpr uint32_t tile_rows = round_up(16, register_rows), tile_columns = 256, tile_depth = 512;

typedef float vector __attribute__((vector_size(4 * vector_floats)));
typedef float quad __attribute__((vector_size(16)));

/* Kernels are compiled not to fuse these on their own, so that their results suit any host. */
OPS_FN void multiply_add(vector &sum, vector a, vector b)
{
#ifdef __FMA__
    asm("vfmadd231ps %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b));
#else
    sum += a * b;
#endif
}

/* The totals of four vectors. */
OPS_FN quad totals(const vector (&sums)[4])
{
    quad parts[4] = {};

    OPS_UNROLLED
    for (uint32_t i = 0; i < vector_floats; i++) {
        const vector &v = sums[i % 4];
        uint32_t at = i / 4 * 4;

        parts[i % 4] += quad{v[at], v[at + 1], v[at + 2], v[at + 3]};
    }

    const quad &a = parts[0], &b = parts[1], &c = parts[2], &d = parts[3];
    quad ab = quad{a[0], b[0], a[1], b[1]} + quad{a[2], b[2], a[3], b[3]};
    quad cd = quad{c[0], d[0], c[1], d[1]} + quad{c[2], d[2], c[3], d[3]};

    return quad{ab[0], ab[1], cd[0], cd[1]} + quad{ab[2], ab[3], cd[2], cd[3]};
}

OPS_FN vector load_vector(const float *from)
{
    vector values;

    memcpy(&values, from, sizeof values);
    return values;
}

OPS_FN vector load_vector(const __half *from)
{
    vector values;

#if defined(__F16C__)
    asm("vcvtph2ps %1, %0" : "=v"(values) : "m"(*(const __half(*)[vector_floats])from));
#else
    for (uint32_t i = 0; i < vector_floats; i++)
        values[i] = to_float(from[i]);
#endif
    return values;
}

struct alignas(vector) cpu_tile {
    float inputs[tile_rows]
                [tile_depth + vector_floats]; /* padded, to spread over the cache's sets */
    float weights[4][tile_depth];
    quad sums[tile_rows][tile_columns / 4];
};

/* Adds to the sums of `Rows` rows from `row` on, for the four columns whose weights are given. */
template <uint32_t Rows, class T>
OPS_FN void add_products(cpu_tile &tile, uint32_t row, uint32_t place, const T *const (&weights)[4],
                         uint32_t depth)
{
    vector sums[Rows][4] = {};

    for (uint32_t k = 0; k < depth; k += vector_floats) {
        vector inputs[Rows];

        OPS_UNROLLED
        for (uint32_t r = 0; r < Rows; r++)
            inputs[r] = load_vector(&tile.inputs[row + r][k]);
        OPS_UNROLLED
        for (uint32_t c = 0; c < 4; c++) {
            vector column = load_vector(weights[c] + k);

            OPS_UNROLLED
            for (uint32_t r = 0; r < Rows; r++)
                multiply_add(sums[r][c], inputs[r], column);
        }
    }
    OPS_UNROLLED
    for (uint32_t r = 0; r < Rows; r++)
        tile.sums[row + r][place] += totals(sums[r]);
}

/* The same for all of a tile's rows. Every product of a kernel shares this. */
template <class T>
OPS_STEP void add_columns(cpu_tile &tile, uint32_t count, uint32_t place,
                          const T *const (&weights)[4], uint32_t depth)
{
    uint32_t row = 0;

    for (; row + register_rows <= count; row += register_rows)
        add_products<register_rows>(tile, row, place, weights, depth);
    for (; row < count; row++)
        add_products<1>(tile, row, place, weights, depth);
}

template <uint32_t K, class View>
OPS_FN void copy_row(float *to, const View &view, uint32_t row, uint32_t first, uint32_t depth)
{
    for (uint32_t k = 0; k < depth; k += 4)
        *(floats<4> *)(to + k) = read_run<4, K>(view, row, first + k);
}

/* Adds the products of up to `tile_depth` inputs, from `first` on, for four columns. */
template <uint32_t K, uint32_t N, class View>
OPS_FN void add_weights(cpu_tile &tile, uint32_t count, uint32_t place, const View &view,
                        uint32_t column, uint32_t first, uint32_t depth)
{
    if constexpr (is_matrix<View>) {
        if (first + depth <= K) {
            const typename View::element *weights[4];

            for (uint32_t c = 0; c < 4; c++)
                weights[c] = view.at(min_of(column + c, N - 1), first);
            return add_columns(tile, count, place, weights, depth);
        }
    }

    const float *copies[4];

    for (uint32_t c = 0; c < 4; c++) {
        copy_row<K>(tile.weights[c], view, min_of(column + c, N - 1), first, depth);
        copies[c] = tile.weights[c];
    }
    add_columns(tile, count, place, copies, depth);
}

template <class Product, class In>
OPS_FN void multiply_tile(const Product &p, const In &x, uint32_t row, uint32_t column,
                          uint32_t columns)
{
    constexpr uint32_t K = Product::depth, N = Product::width;
    uint32_t count = min_of(tile_rows, p.count - row), places = divide_up(columns, 4);
    cpu_tile tile;

    for (uint32_t place = 0; place < places; place++) {
        quad bias = bit_cast<quad>(read_run<4, N>(p.weights.bias, 0, column + 4 * place));

        for (uint32_t r = 0; r < count; r++)
            tile.sums[r][place] =
                bias + bit_cast<quad>(read_run<4, N>(p.residual, row + r, column + 4 * place));
    }
    for (uint32_t first = 0; first < K; first += tile_depth) {
        uint32_t depth = min_of(tile_depth, round_up(K - first, vector_floats));

        for (uint32_t r = 0; r < count; r++)
            copy_row<K>(tile.inputs[r], x, row + r, first, depth);
        for (uint32_t place = 0; place < places; place++)
            add_weights<K, N>(tile, count, place, p.weights.view, column + 4 * place, first, depth);
    }
    for (uint32_t r = 0; r < count; r++)
        for (uint32_t place = 0; place < places; place++)
            p.emit(row + r, column + 4 * place, bit_cast<floats<4>>(tile.sums[r][place]));
}

template <uint32_t Least, uint32_t Most, class Team, class Product, class In>
OPS_FN void multiply(Team team, const Product &p, const In &x)
{
    if constexpr (is_normalised<In>) {
        multiply<Least, Most>(normalise_first<Product::depth>(team, p.count, x), p, x.out);
    } else {
        /* A thread keeps to its own columns, whose weights then stay in its cache. */
        uint32_t each = round_up(divide_up(Product::width, team.blocks()), 4);
        uint32_t end = min_of((team.block() + 1) * each, Product::width);

        team.arrive();
        team.wait();
        for (uint32_t column = team.block() * each; column < end; column += tile_columns)
            for (uint32_t row = 0; row < p.count; row += tile_rows)
                multiply_tile(p, x, row, column, min_of(tile_columns, end - column));
    }
}

} // namespace ops

#endif
