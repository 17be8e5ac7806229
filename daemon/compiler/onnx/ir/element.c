/* Elements, to and from their bytes. */
#include "daemon/compiler/onnx/ir/element.h"

#include <string.h>

#include "proto/schema/scalar.h"

const struct rd_element_type rd_elements[] = {
    [RD_BOOL] = {"bool", "bool", 9, 1, RD_WHOLE, 0, 1},
    [RD_I8] = {"i8", "int8_t", 3, 1, RD_WHOLE, INT8_MIN, INT8_MAX},
    [RD_U8] = {"u8", "uint8_t", 2, 1, RD_WHOLE, 0, UINT8_MAX},
    [RD_I16] = {"i16", "int16_t", 5, 2, RD_WHOLE, INT16_MIN, INT16_MAX},
    [RD_U16] = {"u16", "uint16_t", 4, 2, RD_WHOLE, 0, UINT16_MAX},
    [RD_I32] = {"i32", "int32_t", 6, 4, RD_WHOLE, INT32_MIN, INT32_MAX},
    [RD_U32] = {"u32", "uint32_t", 12, 4, RD_WHOLE, 0, UINT32_MAX},
    [RD_I64] = {"i64", "int64_t", 7, 8, RD_WHOLE, INT64_MIN, INT64_MAX},
    [RD_F16] = {"f16", "__half", 10, 2, RD_SINGLE, 0, 0},
    [RD_F32] = {"f32", "float", 1, 4, RD_SINGLE, 0, 0},
    [RD_F64] = {"f64", "double", 11, 8, RD_DOUBLE, 0, 0},
};

static double half_value(uint16_t bits)
{
    int exponent = bits >> 10 & 31, fraction = bits & 1023;
    double size = exponent == 31  ? (fraction ? NAN : INFINITY)
                  : exponent == 0 ? fraction * 0x1p-24
                                  : (1024 + fraction) * 0x1p-25 * (1 << exponent);
    return bits >> 15 ? -size : size;
}

static uint16_t half_bits(double value)
{
    if (fabs(value) < RD_HALF_OVERFLOW)
        return rd_half_from_double(value);
    return isnan(value) ? 0x7e00 : value < 0 ? 0xfc00 : 0x7c00;
}

union bytes {
    int8_t i8;
    uint8_t u8;
    int16_t i16;
    uint16_t u16;
    int32_t i32;
    uint32_t u32;
    int64_t i64;
    float f32;
    double f64;
};

#define GET(member) \
    (memcpy(&raw, (const char *)data + index * sizeof raw.member, sizeof raw.member), raw.member)

union rd_number rd_element_get(enum rd_element element, const void *data, size_t index)
{
    union bytes raw;
    switch (element) {
    case RD_BOOL:
        return (union rd_number){.whole = GET(u8) != 0};
    case RD_I8:
        return (union rd_number){.whole = (int64_t)GET(i8)};
    case RD_U8:
        return (union rd_number){.whole = GET(u8)};
    case RD_I16:
        return (union rd_number){.whole = GET(i16)};
    case RD_U16:
        return (union rd_number){.whole = GET(u16)};
    case RD_I32:
        return (union rd_number){.whole = GET(i32)};
    case RD_U32:
        return (union rd_number){.whole = GET(u32)};
    case RD_F16:
        return (union rd_number){.real = half_value(GET(u16))};
    case RD_F32:
        return (union rd_number){.real = GET(f32)};
    default:
        return (union rd_number){.whole = GET(i64)};
    }
}

void rd_element_set(enum rd_element element, void *data, size_t index, union rd_number value)
{
    union bytes raw = {.i64 = value.whole}; /* an integer's low bytes come first */
    size_t bytes = rd_elements[element].bytes;
    if (element == RD_F32) {
        raw.f32 = (float)value.real;
        memcpy((float *)data + index, &raw, sizeof raw.f32);
        return;
    }
    if (element == RD_F16)
        raw.u16 = half_bits(value.real);
    memcpy((char *)data + index * bytes, &raw, bytes);
}

static int64_t to_whole(double real)
{
    return isnan(real)       ? 0
           : real >= 0x1p63  ? INT64_MAX
           : real <= -0x1p63 ? INT64_MIN
                             : (int64_t)real;
}

union rd_number rd_convert(enum rd_element to, enum rd_kind_of_number from, union rd_number value)
{
    union bytes raw;
    if (to == RD_BOOL)
        return (union rd_number){.whole = from == RD_WHOLE ? value.whole != 0 : value.real != 0};
    if (from == RD_WHOLE && rd_is_real(to))
        value.real = to == RD_F32 ? (double)(float)value.whole : (double)value.whole;
    else if (from != RD_WHOLE && !rd_is_real(to))
        value.whole = to_whole(value.real);
    rd_element_set(to, &raw, 0, value);
    return rd_element_get(to, &raw, 0);
}
