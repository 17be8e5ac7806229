/* Converts single numbers, f16 among them, which C11 does not have. */
#include "proto/schema/scalar.h"

#include <math.h>
#include <string.h>

#include "proto/base/msgpack_reader.h"

#define HALF_SIGN 0x8000u
#define HALF_INFINITY 0x7c00u
#define HALF_NAN 0x7e00u

static double half_to_double(uint16_t half)
{
    int exponent = half >> 10 & 0x1f;
    int fraction = half & 0x3ff;
    double magnitude;

    if (exponent == 0x1f)
        magnitude = fraction ? NAN : INFINITY;
    else if (exponent == 0)
        magnitude = fraction * 0x1p-24;
    else
        magnitude = (fraction + 0x400) * 0x1p-25 * (1 << exponent);
    return half & HALF_SIGN ? -magnitude : magnitude;
}

static bool store_float(uint32_t size, double number, void *out)
{
    if (size == 2) {
        uint16_t half =
            (signbit(number) ? HALF_SIGN : 0) | (isnan(number) ? HALF_NAN : HALF_INFINITY);

        if (fabs(number) < RD_HALF_OVERFLOW)
            half = rd_half_from_double(number);
        else if (isfinite(number))
            return false;
        memcpy(out, &half, sizeof half);
    } else if (size == 4) {
        float single = (float)number;

        if (isfinite(number) && !isfinite(single))
            return false;
        memcpy(out, &single, sizeof single);
    } else {
        memcpy(out, &number, sizeof number);
    }
    return true;
}

/* With a constant size, each of these is one instruction rather than a call. */
static void store_bits(void *out, uint64_t bits, uint32_t size)
{
    if (size == 1)
        memcpy(out, &bits, 1);
    else if (size == 2)
        memcpy(out, &bits, 2);
    else if (size == 4)
        memcpy(out, &bits, 4);
    else
        memcpy(out, &bits, 8);
}

static uint64_t load_bits(const void *in, uint32_t size)
{
    uint16_t two;
    uint32_t four;
    uint64_t eight;

    if (size == 1)
        return *(const uint8_t *)in;
    if (size == 2)
        return *(uint16_t *)memcpy(&two, in, sizeof two);
    if (size == 4)
        return *(uint32_t *)memcpy(&four, in, sizeof four);
    return *(uint64_t *)memcpy(&eight, in, sizeof eight);
}

bool rd_scalar_store(const struct rd_type *type, const msgpack_object *value, void *out)
{
    uint64_t max = UINT64_MAX >> (64 - 8 * type->size), bits = 0;
    int64_t whole = 0;
    double real;
    bool truth = false, fits;

    switch (type->kind) {
    case RD_KIND_FLOAT:
        return rd_value_double(value, &real) && store_float(type->size, real, out);
    case RD_KIND_BOOL:
        fits = rd_value_bool(value, &truth);
        bits = truth;
        break;
    case RD_KIND_SIGNED:
        fits = rd_value_signed(value, -(int64_t)(max / 2) - 1, (int64_t)(max / 2), &whole);
        bits = (uint64_t)whole;
        break;
    default:
        fits = rd_value_unsigned(value, max, &bits);
        break;
    }
    if (!fits || (bits >> 53 && rd_value_is_inexact(value)))
        return false;
    store_bits(out, bits, type->size);
    return true;
}

const char *rd_scalar_hint(const struct rd_type *type, const msgpack_object *value)
{
    bool is_signed = type->kind == RD_KIND_SIGNED;
    bool in_range = (is_signed || type->kind == RD_KIND_UNSIGNED) && type->size == 8 &&
                    rd_value_is_inexact(value) && value->via.f64 > (is_signed ? -0x1p63 : 0) &&
                    value->via.f64 < (is_signed ? 0x1p63 : 0x1p64);

    return in_range ? "; a float of 2^53 or more may have been rounded, so give an integer" : "";
}

msgpack_object rd_scalar_load(const struct rd_type *type, const void *in)
{
    uint64_t sign = UINT64_C(1) << (8 * type->size - 1);
    union {
        uint64_t bits;
        uint16_t half;
        float single;
        double real;
    } raw = {load_bits(in, type->size)};

    if (type->kind == RD_KIND_BOOL)
        return (msgpack_object){MSGPACK_OBJECT_BOOLEAN, {.boolean = raw.bits != 0}};
    if (type->kind == RD_KIND_FLOAT && type->size == 8)
        return (msgpack_object){MSGPACK_OBJECT_FLOAT64, {.f64 = raw.real}};
    if (type->kind == RD_KIND_FLOAT)
        return (msgpack_object){MSGPACK_OBJECT_FLOAT32,
                                {.f64 = type->size == 4 ? raw.single : half_to_double(raw.half)}};
    if (type->kind == RD_KIND_SIGNED && raw.bits & sign)
        return (msgpack_object){MSGPACK_OBJECT_NEGATIVE_INTEGER, {.u64 = raw.bits | ~(sign - 1)}};
    return (msgpack_object){MSGPACK_OBJECT_POSITIVE_INTEGER, {.u64 = raw.bits}};
}
