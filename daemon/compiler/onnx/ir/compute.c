/* The operations on two numbers, as the device does them. */
#include <math.h>

#include "daemon/compiler/onnx/ir/term.h"

static uint64_t whole_power(int64_t base, int64_t exponent)
{
    uint64_t result = 1, square = (uint64_t)base;
    if (exponent < 0 && base != 1 && base != -1)
        return 0;
    for (uint64_t bits = (uint64_t)exponent; bits; bits >>= 1, square *= square)
        result *= bits & 1 ? square : 1;
    return result;
}

static uint64_t compute_whole(enum rd_op op, int64_t a, int64_t b)
{
    uint64_t x = (uint64_t)a, y = (uint64_t)b;
    switch (op) {
    case RD_OP_ADD:
        return x + y;
    case RD_OP_SUB:
        return x - y;
    case RD_OP_MUL:
        return x * y;
    case RD_OP_DIV:
        return b == 0 ? 0 : b == -1 ? -x : (uint64_t)(a / b);
    case RD_OP_QUOTIENT:
        return b == 0 ? 0 : b == -1 ? -x : (uint64_t)(a / b - (a % b && (a < 0) != (b < 0)));
    case RD_OP_FMOD:
        return x - y * compute_whole(RD_OP_DIV, a, b);
    case RD_OP_POW:
        return whole_power(a, b);
    case RD_OP_MIN:
        return a < b ? x : y;
    case RD_OP_MAX:
        return a > b ? x : y;
    case RD_OP_LESS:
        return a < b;
    case RD_OP_EQUAL:
        return a == b;
    case RD_OP_AND:
        return x & y;
    case RD_OP_OR:
        return x | y;
    case RD_OP_XOR:
        return x ^ y;
    case RD_OP_SHIFT_LEFT:
        return y < 64 ? x << y : 0;
    default:
        return (uint64_t)(a >> (y < 64 ? y : 63));
    }
}

static double compute_real(enum rd_op op, double a, double b)
{
    switch (op) {
    case RD_OP_ADD:
        return a + b;
    case RD_OP_SUB:
        return a - b;
    case RD_OP_MUL:
        return a * b;
    case RD_OP_DIV:
        return a / b;
    case RD_OP_FMOD:
        return fmod(a, b);
    case RD_OP_POW:
        return pow(a, b);
    case RD_OP_MIN:
        return a < b || isnan(a) ? a : b;
    default:
        return a > b || isnan(a) ? a : b;
    }
}

union rd_number rd_compute(enum rd_op op, enum rd_kind_of_number type, union rd_number a,
                           union rd_number b)
{
    if (type == RD_WHOLE)
        return (union rd_number){(int64_t)compute_whole(op, a.whole, b.whole)};
    if (op == RD_OP_LESS || op == RD_OP_EQUAL)
        return (union rd_number){op == RD_OP_LESS ? a.real < b.real : a.real == b.real};
    double real = compute_real(op, a.real, b.real);
    return (union rd_number){.real = type == RD_SINGLE ? (float)real : real};
}

union rd_number rd_identity(enum rd_op op, enum rd_kind_of_number type)
{
    double real = op == RD_OP_MIN ? INFINITY : op == RD_OP_MAX ? -INFINITY : op == RD_OP_MUL;
    return rd_convert(rd_widest(type), RD_DOUBLE, (union rd_number){.real = real});
}
