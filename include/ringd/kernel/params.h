/*
 * The manifest's `params`, as constants. A misspelt name or choice does not compile. All but
 * floats, a list's items and words without `choices` work in #if too.
 *
 * RINGD_GRID_BLOCKS is the number of blocks in the manifest's grid. The CPU engine runs fewer, so
 * it is a bound for sizing things: ringd_block_count() tells how many there are.
 */
#ifndef RINGD_KERNEL_PARAMS_H
#define RINGD_KERNEL_PARAMS_H

/* An int is a long long, a float a double, and a word its RINGD_CHOICE. A null number is zero. */
#define RINGD_PARAM(name) RINGD_PARAM_##name##_VALUE()

/* Whether it is not null. Of a path, this is all that a handler learns. */
#define RINGD_PARAM_SET(name) RINGD_PARAM_##name##_SET()

/* A word as a number: its place among the parameter's `choices`, or a hash if there are none. */
#define RINGD_CHOICE(name, word) RINGD_PARAM_##name##_CHOICE(RINGD_PARAM_##name##_IS_##word, #word)

/* Spelled out, so that a name which is also a macro stays as it is. */
#define RINGD_PARAM_IS(name, word)   \
    (RINGD_PARAM_##name##_VALUE() == \
     RINGD_PARAM_##name##_CHOICE(RINGD_PARAM_##name##_IS_##word, #word))

/* A list's length, and an item: constant if `i` is, and zero beyond the end. */
#define RINGD_PARAM_LEN(name) RINGD_PARAM_##name##_LEN()
#define RINGD_PARAM_AT(name, i) RINGD_PARAM_##name##_AT((i))

namespace rd
{

/* Device code cannot index a constexpr array at run time, but it can select. */
template <class... Items>
RINGD_FN constexpr long long item([[maybe_unused]] uint64_t index, Items... items)
{
    long long found = 0;

    ((found = index == 0 ? items : found, index -= 1), ...);
    return found;
}

/* FNV-1a, never negative: -1 stands for null. */
[[maybe_unused]] RINGD_FN constexpr long long word(const char *text)
{
    uint64_t hash = 0xcbf29ce484222325u;

    for (; *text; text++)
        hash = (hash ^ (uint8_t)*text) * 0x100000001b3u;
    return (long long)(hash >> 1);
}

} // namespace rd

#endif
