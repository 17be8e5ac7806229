/* Convolution as a product whose input, a row of patches for each output pixel, is never stored. */
#ifndef OPS_CONVOLVE_H
#define OPS_CONVOLVE_H

#include "dense.h"

namespace ops
{

/* A pixel's channels in the channels-last copy, with the zeros that pad them to 16 bytes. */
template <class Shape, class T>
constexpr uint32_t padded_channels = round_up(Shape::channels, piece_of<T>);

/* Images of `Channels` planes, as a view with a row for each pixel of each image. */
template <uint32_t Channels, uint32_t Pixels, class T>
OPS_FN auto planes(T *images)
{
    return located<typename rd::without_const<T>::type, layout::by_column>([=](uint32_t pixel,
                                                                               uint32_t channel) {
        return images + ((size_t)(pixel / Pixels) * Channels + channel) * Pixels + pixel % Pixels;
    });
}

template <uint32_t Channels, uint32_t Pixels>
OPS_FN none planes(none)
{
    return {};
}

template <class Shape, class Team, class In, class T>
OPS_FN void put_channels_last(Team team, uint32_t images, const In *x, T *to)
{
    constexpr uint32_t pixels = Shape::height * Shape::width, channels = padded_channels<Shape, T>;
    constexpr uint32_t piece = piece_of<T>, pieces = channels / piece;
    auto from = planes<Shape::channels, pixels>(x);

    team.arrive();
    team.wait();
    OPS_FOR (team, i, images * pieces * pixels) {
        uint32_t pixel = i / (pieces * pixels) * pixels + i % pixels;
        uint32_t first = i / pixels % pieces * piece;
        run<T, piece> values;

        OPS_UNROLLED
        for (uint32_t c = 0; c < piece; c += 4)
            (run<T, 4> &)values.at[c] =
                narrow<T>(read_run<4, Shape::channels>(from, pixel, first + c));
        (run<T, piece> &)to[(size_t)pixel * channels + first] = values;
    }
}

/* The patch under each output pixel, from a channels-last copy. Padding reads as zeros. */
template <class Shape, class T>
OPS_FN auto patches(const T *copy)
{
    return located<T, layout::gapped>([=](uint32_t pixel, uint32_t column) {
        constexpr uint32_t channels = padded_channels<Shape, T>;
        uint32_t tap = column / channels, image = pixel / (Shape::out_h * Shape::out_w);
        uint32_t y = pixel / Shape::out_w % Shape::out_h * Shape::stride_h - Shape::pad_top +
                     tap / Shape::kernel_w * Shape::dilation_h;
        uint32_t x = pixel % Shape::out_w * Shape::stride_w - Shape::pad_left +
                     tap % Shape::kernel_w * Shape::dilation_w;
        size_t from = (image * Shape::height + y) * Shape::width + x;

        /* In the padding before the image, these have wrapped around. */
        return y < Shape::height && x < Shape::width ? copy + from * channels + column % channels
                                                     : nullptr;
    });
}

/*
 * `x`, `y` and `residual` are [image][channel][row][column]. A filter's weights are
 * [row][column][padded channel]. `work` takes a copy of `x` with its padded channels last. The rows
 * that `finish` is given count the output pixels of all images.
 */
template <class Shape, class Team, uint32_t Least, uint32_t Most, class In, class Weights, class T,
          class Out, class Finish = none, class Residual = none>
OPS_FN void convolve(Team team, rows<Least, Most> images, const In *x, Weights weights, T *work,
                     Out *y, Finish finish = {}, Residual residual = {})
{
    constexpr uint32_t pixels = Shape::out_h * Shape::out_w, filters = Shape::filters;
    constexpr uint32_t depth = Shape::kernel_h * Shape::kernel_w * padded_channels<Shape, T>;
    typedef rows<Least * pixels, min_of(Most, 0x7fffffff / pixels) * pixels> pixel_rows;

    put_channels_last<Shape>(team, images.count, x, work);
    dense<depth, filters>(team.synced(), pixel_rows{images.count * pixels}, patches<Shape>(work),
                          weights, planes<filters, pixels>(y), finish,
                          planes<filters, pixels>(residual));
}

} // namespace ops

#endif
