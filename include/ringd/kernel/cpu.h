/* What cuda.h gives, for the CPU engine, where a warp and a block are one thread. */
#ifndef RINGD_KERNEL_CPU_H
#define RINGD_KERNEL_CPU_H

#include <sched.h>
#include <string.h>
#include <time.h>

#define RINGD_GPU 0
#define RINGD_FN static inline
#define RD_METHOD inline
#define RD_ROLLED
#define RD_UNROLLED

/* The parts of CUDA's dialect that mean the same on a CPU. */
#define __device__
#define __host__
#define __forceinline__ inline

#define RD_VECTOR(name, scalar, align, ...)        \
    struct alignas(align) name {                   \
        scalar __VA_ARGS__;                        \
    };                                             \
    template <class... Parts>                      \
    static inline name make_##name(Parts... parts) \
    {                                              \
        return {(scalar)parts...};                 \
    }
RD_VECTOR(float2, float, 8, x, y)
RD_VECTOR(float3, float, 4, x, y, z)
RD_VECTOR(float4, float, 16, x, y, z, w)
RD_VECTOR(double2, double, 16, x, y)
RD_VECTOR(double3, double, 8, x, y, z)
RD_VECTOR(double4, double, 16, x, y, z, w)
#undef RD_VECTOR
typedef double4 ringd_double4;

template <class A, class B>
static inline auto min(A a, B b) -> decltype(a + b)
{
    return b < a ? b : a;
}

template <class A, class B>
static inline auto max(A a, B b) -> decltype(a + b)
{
    return a < b ? b : a;
}

/* Newer C libraries declare a function of this name. */
#define rsqrtf(x) (1.0f / sqrtf(x))

namespace rd
{

constexpr uint32_t block_threads = 1;
constexpr uint32_t warp_threads = 1;

RINGD_FN uint32_t thread_index()
{
    return 0;
}

RINGD_FN uint32_t warp_size()
{
    return 1;
}

RINGD_FN void warp_sync()
{
}

template <class T>
RINGD_FN T warp_read(T value, uint32_t)
{
    return value;
}

RINGD_FN void block_sync()
{
}

RINGD_FN uint64_t *block_partials()
{
    static thread_local uint64_t partials[1];

    return partials;
}

RINGD_FN uint64_t now_ns()
{
    timespec now;

    clock_gettime(CLOCK_MONOTONIC, &now);
    return (uint64_t)now.tv_sec * 1000000000 + (uint64_t)now.tv_nsec;
}

/* The thread that this one waits for may need its core. */
RINGD_FN void relax()
{
    sched_yield();
}

/* These order more than those of cuda.h: it is nearly free, and sanitizers can follow it. */
template <class T>
RINGD_FN T load(const T *word)
{
    return __atomic_load_n(word, __ATOMIC_ACQUIRE);
}

RINGD_FN void store(uint32_t *word, uint32_t value)
{
    __atomic_store_n(word, value, __ATOMIC_RELEASE);
}

RINGD_FN void store(uint64_t *word, uint64_t value)
{
    __atomic_store_n(word, value, __ATOMIC_RELEASE);
}

RINGD_FN void fence()
{
    __atomic_thread_fence(__ATOMIC_ACQ_REL);
}

RINGD_FN void acquire()
{
    __atomic_thread_fence(__ATOMIC_ACQUIRE);
}

#define RD_FETCH(type, name, builtin)                  \
    RINGD_FN type name(type *word, type value)         \
    {                                                  \
        return builtin(word, value, __ATOMIC_ACQ_REL); \
    }
#define RD_INTEGER(type)                                                             \
    RD_FETCH(type, fetch_add, __atomic_fetch_add)                                    \
    RD_FETCH(type, fetch_or, __atomic_fetch_or)                                      \
    RD_FETCH(type, fetch_and, __atomic_fetch_and)                                    \
    RD_FETCH(type, exchange, __atomic_exchange_n)                                    \
    RINGD_FN type compare_swap(type *word, type expected, type value)                \
    {                                                                                \
        __atomic_compare_exchange_n(word, &expected, value, false, __ATOMIC_ACQ_REL, \
                                    __ATOMIC_ACQUIRE);                               \
        return expected;                                                             \
    }
RD_INTEGER(uint32_t)
RD_INTEGER(uint64_t)
#undef RD_INTEGER
#undef RD_FETCH

template <class T>
RINGD_FN T peek(const T *word)
{
    T value;

    __atomic_load(word, &value, __ATOMIC_RELAXED);
    return value;
}

/* Atomically replaces the word with what `change` makes of it, and returns what it was. */
template <class T, class Change>
RINGD_FN T update(T *word, Change change)
{
    T old = peek(word), next;

    do
        next = change(old);
    while (!__atomic_compare_exchange(word, &old, &next, true, __ATOMIC_ACQ_REL, __ATOMIC_RELAXED));
    return old;
}

/* For float and double. */
template <class T>
RINGD_FN T fetch_add(T *word, T value)
{
    return update(word, [=](T old) { return old + value; });
}

} // namespace rd

#endif
