/* The types of arrays' elements, and the three kinds of number in which they are computed. */
#ifndef RD_ONNX_ELEMENT_H
#define RD_ONNX_ELEMENT_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum rd_element {
    RD_BOOL,
    RD_I8,
    RD_U8,
    RD_I16,
    RD_U16,
    RD_I32,
    RD_U32,
    RD_I64,
    RD_F16,
    RD_F32,
    RD_F64,
    RD_ELEMENT_COUNT,
};

enum rd_kind_of_number {
    RD_WHOLE, /* 64 bits, signed, and wrapping */
    RD_SINGLE,
    RD_DOUBLE,
};

union rd_number {
    int64_t whole;
    double real;
};

struct rd_element_type {
    const char *name, *device_name;
    int onnx; /* its number in the format */
    unsigned bytes;
    enum rd_kind_of_number kind;
    int64_t low, high;
};

extern const struct rd_element_type rd_elements[RD_ELEMENT_COUNT];

static inline bool rd_is_real(enum rd_element element)
{
    return element >= RD_F16;
}

/* The element that holds every number of a kind. */
static inline enum rd_element rd_widest(enum rd_kind_of_number kind)
{
    return kind == RD_WHOLE ? RD_I64 : kind == RD_SINGLE ? RD_F32 : RD_F64;
}

/* `data` needs no alignment. */
union rd_number rd_element_get(enum rd_element element, const void *data, size_t index);
void rd_element_set(enum rd_element element, void *data, size_t index, union rd_number value);

/* As ONNX's Cast. A real that no integer holds, which that leaves open, saturates at 64 bits. */
union rd_number rd_convert(enum rd_element to, enum rd_kind_of_number from, union rd_number value);

#endif
