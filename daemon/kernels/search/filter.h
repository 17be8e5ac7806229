/*
 * Which rows a request is about. Without attributes that is all, or those with one tag. With them,
 * each column has a set and a range, and a row must be in every one.
 */
#pragma once

#include "index.h"

namespace search
{

/* Each row is compared with each of a set's values. */
constexpr uint32_t max_set = 64;

/* Beyond this, whole numbers that differ become one double. */
constexpr double max_attribute = 0x1p53 - 1;

/* Stands for infinity, which JSON cannot say. */
constexpr double any_number = 1e308;

/* The tags, and then the attributes. */
struct columns {
    uint64_t *tags;
    double *attributes[max_of(attribute_count, 1)];
};

RINGD_FN columns columns_of(const ringd_ctx *ctx)
{
    columns all = {RINGD_STATE(ctx, tags)};

#pragma unroll
    for (uint32_t a = 0; a != attribute_count; a++)
        all.attributes[a] = attribute_column(ctx, a);
    return all;
}

/* What one column must hold. */
template <class T>
struct condition {
    const T *set; /* NULL for any value */
    uint32_t count;
    T min, max;
    bool is_open; /* every row meets it */
};

#if RINGD_PARAM_LEN(attributes)

/* The fields that search.yaml repeats for each attribute, which follow a request's `tag_max`. */
struct attribute_fields {
    double mins[attribute_count], maxes[attribute_count];
    struct {
        ringd_span_of<double> span;
        uint32_t shape;
    } sets[attribute_count];
};

template <class Request>
RINGD_FN const attribute_fields &fields_of(const Request *in)
{
    static_assert(sizeof(Request) >= sizeof(attribute_fields) + 24 && alignof(Request) == 8,
                  "search.yaml's layout");
    return *(const attribute_fields *)(&in->tag_max + 1);
}

/* A set whose one value is `any` is no condition. An empty one matches nothing. */
template <class T>
RINGD_FN condition<T> make_condition(const T *set, uint32_t count, T min, T max, T least, T any)
{
    const bool has_set = count != 1 || !(set[0] >= any);

    return {has_set ? set : nullptr, count, min, max, !has_set && min <= least && max >= any};
}

RINGD_FN uint64_t only_tag(const remove_request *)
{
    return any_tag;
}

template <class Request>
RINGD_FN uint64_t only_tag(const Request *in)
{
    return in->tag;
}

template <class Request>
RINGD_FN condition<uint64_t> tag_condition(const Request *in)
{
    const uint64_t only = only_tag(in);

    return make_condition<uint64_t>(RINGD_DATA(in, tags), in->tags.len,
                                    only == any_tag ? in->tag_min : max(only, in->tag_min),
                                    min(only, in->tag_max), 0, any_tag);
}

template <class Request>
RINGD_FN condition<double> attribute_condition(const Request *in, uint32_t a)
{
    const attribute_fields &f = fields_of(in);

    return make_condition<double>((const double *)((const uint8_t *)in + f.sets[a].span.offset),
                                  f.sets[a].span.len, f.mins[a], f.maxes[a], -any_number,
                                  any_number);
}

#else

RINGD_FN condition<uint64_t> tag_condition(const remove_request *in)
{
    return {RINGD_DATA(in, tags), in->tags.len, 0, any_tag, !in->tags.len};
}

template <class Request>
RINGD_FN condition<uint64_t> tag_condition(const Request *in)
{
    return {nullptr, 0, in->tag, in->tag, in->tag == any_tag};
}

template <class Request>
RINGD_FN condition<double> attribute_condition(const Request *, uint32_t)
{
    return {nullptr, 0, 0, 0, true};
}

#endif

template <class Request>
RINGD_FN bool has_filter(const Request *in)
{
    bool open = tag_condition(in).is_open;

#pragma unroll
    for (uint32_t a = 0; a != attribute_count; a++)
        open &= attribute_condition(in, a).is_open;
    return !open;
}

/* Returns a status. */
template <class Request>
RINGD_FN int check_filter(const Request *in)
{
    bool valid = true;

#pragma unroll 1
    for (uint32_t a = 0; a != attribute_count; a++) {
        const condition<double> c = attribute_condition(in, a);

        valid &= c.min == c.min && c.max == c.max;
        for (uint32_t i = 0; c.set && i < c.count; i++)
            valid &= fabs(c.set[i]) <= max_attribute;
    }
    return valid ? (int)RINGD_OK : bad_filter;
}

template <class T, uint32_t N>
RINGD_FN void apply(const condition<T> &c, const T *column, uint32_t (&rows)[N])
{
    T values[N];
    uint32_t in_set = c.set ? 0 : ~0u;

    if (c.is_open)
        return;
#pragma unroll
    for (uint32_t i = 0; i < N; i++)
        values[i] = rows[i] != no_row ? column[rows[i]] : 0;
#pragma unroll 1
    for (uint32_t n = 0; c.set && n < c.count; n++)
#pragma unroll
        for (uint32_t i = 0; i < N; i++)
            in_set |= (uint32_t)(values[i] == c.set[n]) << i;
#pragma unroll
    for (uint32_t i = 0; i < N; i++)
        rows[i] = in_set >> i & 1 && values[i] >= c.min && values[i] <= c.max ? rows[i] : no_row;
}

/* Replaces the rows that do not match by no_row. Their loads are in flight together. */
template <class Request, uint32_t N>
RINGD_FN void drop_mismatches(const columns &all, const Request *in, uint32_t (&rows)[N])
{
    apply(tag_condition(in), all.tags, rows);
#pragma unroll
    for (uint32_t a = 0; a != attribute_count; a++)
        apply(attribute_condition(in, a), all.attributes[a], rows);
}

template <class Request>
RINGD_FN bool matches(const columns &all, const Request *in, uint32_t row)
{
    uint32_t rows[] = {row};

    drop_mismatches(all, in, rows);
    return rows[0] != no_row;
}

} // namespace search
