/*
 * Atomics on state, scratch and replies, for 32- and 64-bit integers, float and double. Each
 * returns the old value. They order nothing else: that is what ringd_sync() and ringd_fence()
 * are for.
 */
#ifndef RINGD_KERNEL_ATOMIC_H
#define RINGD_KERNEL_ATOMIC_H

namespace rd
{

template <size_t Bytes>
struct unsigned_of;
template <>
struct unsigned_of<4> {
    typedef uint32_t type;
};
template <>
struct unsigned_of<8> {
    typedef uint64_t type;
};
template <class T>
using bits_of = typename unsigned_of<sizeof(T)>::type;

/* Keeps an argument out of deduction, so that ringd_atomic_add(&a_u64, 1) compiles. */
template <class T>
struct identity {
    typedef T type;
};
template <class T>
using non_deduced = typename identity<T>::type;

template <class To, class From>
RINGD_FN To bit_cast(From value)
{
    To result;

    static_assert(sizeof result == sizeof value, "sizes");
    memcpy(&result, &value, sizeof result);
    return result;
}

template <class T>
constexpr bool is_float = (T)0.5 != (T)0;

} // namespace rd

template <class T>
RINGD_FN T ringd_atomic_add(T *word, rd::non_deduced<T> value)
{
    if constexpr (rd::is_float<T>)
        return rd::fetch_add(word, value);
    else
        return (T)rd::fetch_add((rd::bits_of<T> *)word, (rd::bits_of<T>)value);
}

template <class T>
RINGD_FN T ringd_atomic_or(T *word, rd::non_deduced<T> value)
{
    static_assert(!rd::is_float<T>, "ringd_atomic_or takes integers");
    return (T)rd::fetch_or((rd::bits_of<T> *)word, (rd::bits_of<T>)value);
}

template <class T>
RINGD_FN T ringd_atomic_and(T *word, rd::non_deduced<T> value)
{
    static_assert(!rd::is_float<T>, "ringd_atomic_and takes integers");
    return (T)rd::fetch_and((rd::bits_of<T> *)word, (rd::bits_of<T>)value);
}

template <class T>
RINGD_FN T ringd_atomic_exchange(T *word, rd::non_deduced<T> value)
{
    typedef rd::bits_of<T> bits;

    return rd::bit_cast<T>(rd::exchange((bits *)word, rd::bit_cast<bits>(value)));
}

/* Stores `value` if the word has the bits of `expected`. */
template <class T>
RINGD_FN T ringd_atomic_cas(T *word, rd::non_deduced<T> expected, rd::non_deduced<T> value)
{
    typedef rd::bits_of<T> bits;

    return rd::bit_cast<T>(
        rd::compare_swap((bits *)word, rd::bit_cast<bits>(expected), rd::bit_cast<bits>(value)));
}

/*
 * Acquire and release, for one thread. Whoever sees a later write or message of this thread, and
 * then fences, sees its earlier writes too. So does the next engine, if this one dies.
 */
RINGD_FN void ringd_fence()
{
    rd::fence();
}

namespace rd
{

/* Stores `value` for as long as it is `better` than the word. */
template <class T, class Better>
RINGD_FN T replace_if_better(T *word, T value, Better better)
{
    T old = peek(word);

    while (better(value, old)) {
        T seen = ringd_atomic_cas(word, old, value);

        if (bit_cast<bits_of<T>>(seen) == bit_cast<bits_of<T>>(old))
            break;
        old = seen;
    }
    return old;
}

} // namespace rd

template <class T>
RINGD_FN T ringd_atomic_min(T *word, rd::non_deduced<T> value)
{
    return rd::replace_if_better(word, value, [](T a, T b) { return a < b; });
}

template <class T>
RINGD_FN T ringd_atomic_max(T *word, rd::non_deduced<T> value)
{
    return rd::replace_if_better(word, value, [](T a, T b) { return a > b; });
}

#endif
