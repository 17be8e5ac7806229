/* The scalar operations of a model's code. ONNX defines each for all values, so none may fault. */
#ifndef MODEL_ARITHMETIC_H
#define MODEL_ARITHMETIC_H

#include "../ops/ops.h"

namespace model
{

template <class T>
constexpr bool is_real = ops::is_same<T, float> || ops::is_same<T, double>;

/* Integers wrap. */
template <class T>
OPS_FN T add(T a, T b)
{
    if constexpr (is_real<T>)
        return a + b;
    else
        return (T)((uint64_t)a + (uint64_t)b);
}

template <class T>
OPS_FN T multiply(T a, T b)
{
    if constexpr (is_real<T>)
        return a * b;
    else
        return (T)((uint64_t)a * (uint64_t)b);
}

/* A NaN wins. */
template <class T>
OPS_FN T least(T a, T b)
{
    return (a < b) | (a != a) ? a : b;
}

template <class T>
OPS_FN T most(T a, T b)
{
    return (a > b) | (a != a) ? a : b;
}

/* Of integers: towards zero, and downwards. Dividing by 0 gives 0. */
template <class T>
OPS_FN T divide(T a, T b)
{
    return b == 0 ? 0 : b == -1 ? multiply(a, b) : a / b;
}

template <class T>
OPS_FN T quotient(T a, T b)
{
    T whole = divide(a, b);

    return whole - (b != 0 && multiply(whole, b) != a && (a < 0) != (b < 0));
}

template <class T>
OPS_FN T modulo(T a, T b)
{
    return (T)fmod((double)a, (double)b);
}

template <class T>
OPS_FN T power(T base, T exponent)
{
    if constexpr (ops::is_same<T, float>) {
        return powf(base, exponent);
    } else if constexpr (is_real<T>) {
        return pow(base, exponent);
    } else {
        T result = exponent >= 0 || base == 1 || base == -1;

        for (uint64_t bits = (uint64_t)exponent; bits; bits >>= 1, base = multiply(base, base))
            result = bits & 1 ? multiply(result, base) : result;
        return result;
    }
}

template <class T>
OPS_FN T shift_left(T a, T bits)
{
    return (uint64_t)bits < 64 ? (T)((uint64_t)a << bits) : 0;
}

template <class T>
OPS_FN T shift_right(T a, T bits)
{
    return a >> ((uint64_t)bits < 64 ? bits : 63);
}

OPS_FN double sigmoid(double x)
{
    return 1 / (1 + exp(-x));
}

/* A number as an element of type T would hold it. A real saturates at 64 bits before it wraps. */
template <class T, class From>
OPS_FN auto convert(From x)
{
    if constexpr (ops::is_same<T, __half> && ops::is_same<From, float>)
        return ops::to_float(ops::from_float<__half>(x));
    else if constexpr (ops::is_same<T, __half>)
        return ops::to_float(__double2half((double)x));
    else if constexpr (is_real<From> && !is_real<T>)
        return (T)(x != x ? 0 : x >= 0x1p63f ? INT64_MAX : x <= -0x1p63f ? INT64_MIN : (int64_t)x);
    else
        return (T)x;
}

template <class T>
OPS_FN auto load(const T *from)
{
    if constexpr (ops::is_same<T, __half>)
        return ops::to_float(*from);
    else if constexpr (ops::is_same<T, bool>)
        return *(const uint8_t *)from != 0; /* a caller may send any byte */
    else
        return *from;
}

template <class T, class Value>
OPS_FN void store(T *to, Value value)
{
    if constexpr (ops::is_same<T, __half>)
        *to = ops::from_float<__half>(value);
    else
        *to = (T)value;
}

} // namespace model

#endif
