/* Requests and replies: their spans and tensors, and batches of them. */
#ifndef RINGD_KERNEL_MESSAGE_H
#define RINGD_KERNEL_MESSAGE_H

/* `len` elements, `offset` bytes from the payload's start. A request's spans are checked. */
template <class T>
struct ringd_span_of {
    uint32_t offset;
    uint32_t len;
};

/* A span in row-major order, aligned to 16 bytes. A request's shapes are checked. */
template <class T, unsigned Rank>
struct ringd_tensor_of {
    uint32_t offset;
    uint32_t len; /* the product of the shape */
    uint32_t shape[Rank];
};

template <class T>
struct ringd_tensor_of<T, 0> {
    uint32_t offset;
    uint32_t len;
};

/* A span's elements: RINGD_DATA(in, x), or RINGD_DATA(out, y) once its reservation is visible. */
#define RINGD_DATA(payload, field) rd::data(payload, (payload)->field)

/*
 * Collective, but no barrier. Makes `out->field` a span of `n` zeroed elements and returns them,
 * or NULL if the reply would pass its limit. Rank 0 may lower the span's `len` later.
 */
#define RINGD_RESERVE(ctx, out, field, n) rd::reserve(ctx, out, (out)->field, (uint64_t)(n))

/*
 * The same from a single thread, as in a batch or when only one knows `n`. The others find the
 * span with RINGD_DATA after a barrier. No RINGD_RESERVE on that reply may follow.
 */
#define RINGD_RESERVE_ALONE(out, field, n) rd::reserve_alone(out, (out)->field, (uint64_t)(n))

/* The same two for a tensor, with the size of each axis: RINGD_RESERVE_TENSOR(ctx, out, y, n, 3).
 */
#define RINGD_RESERVE_TENSOR(ctx, out, field, ...) \
    rd::reserve(ctx, out, (out)->field, ##__VA_ARGS__)
#define RINGD_RESERVE_TENSOR_ALONE(out, field, ...) \
    rd::reserve_alone(out, (out)->field, ##__VA_ARGS__)

/* Element `i` of a span. With the debug preset, a bad index prints and gives RINGD_E_BOUNDS. */
#define RINGD_AT(ctx, payload, field, i)                                                           \
    rd::at(ctx, RINGD_DATA(payload, field), (payload)->field.len, (uint64_t)(i), #field, __FILE__, \
           __LINE__)

/* The request's `key`. */
RINGD_FN uint64_t ringd_key(const ringd_ctx *ctx)
{
    return ctx->message ? ctx->message->key : 0;
}

/*
 * What a `batch: true` handler takes in place of `in` and `out`: some waiting messages of its
 * type. A status that it returns goes to each of them that has none from RINGD_FAIL.
 */
template <class Request, class Reply>
struct ringd_batch_of {
    uint32_t count;
    rd::message *messages; /* private */
};

#define RINGD_IN(batch, i) rd::request_of(batch, i)
#define RINGD_OUT(batch, i) rd::reply_of(batch, i)
#define RINGD_KEY(batch, i) (+(batch).messages[i].key)
#define RINGD_FAIL(batch, i, why) ((void)((batch).messages[i].status = (why)))

namespace rd
{

template <class Payload>
struct reply_limit {
    static constexpr bool is_reply = false;
};

template <class Payload>
struct reply_limit<const Payload> : reply_limit<Payload> {
};

RINGD_FN reply_head *head_of(const void *out)
{
    return (reply_head *)out - 1;
}

/* What spans and tensors have in common. */
template <class Field>
struct field_traits;

template <class T>
struct field_traits<ringd_span_of<T>> {
    typedef T element;
    static constexpr bool has_shape = false;
    static constexpr uint32_t sizes = 1, align = alignof(T);
};

template <class T, unsigned Rank>
struct field_traits<ringd_tensor_of<T, Rank>> {
    typedef T element;
    static constexpr bool has_shape = Rank > 0;
    static constexpr uint32_t sizes = Rank, align = 16;
};

template <class Field>
using element_of = typename field_traits<Field>::element;

template <class Payload, class Field>
RINGD_FN auto data(Payload *payload, const Field &span)
{
    typedef element_of<Field> T;

    if constexpr (reply_limit<Payload>::is_reply) {
        const reply_head *head = head_of(payload);

        return (T *)((span.offset >= head->split ? head->spill : (uint8_t *)payload) + span.offset);
    } else {
        return (const T *)((const uint8_t *)payload + span.offset);
    }
}

/* A product that stops at 2^32, which is more than any reply holds. */
RINGD_FN constexpr uint64_t capped_product(uint64_t a, uint64_t b)
{
    return !a || !b ? 0 : (a | b | a * b) >> 32 ? 1ull << 32 : a * b;
}

/* Moves `used` and `split` past more elements, and has one thread publish them. */
template <class Reply, class Field, class... Size>
RINGD_FN element_of<Field> *grow(Reply *out, Field &span, uint32_t &used, uint32_t &split,
                                 bool publish, Size... sizes)
{
    typedef element_of<Field> T;
    typedef field_traits<Field> traits;
    static_assert(sizeof...(sizes) == traits::sizes, "give one size for each axis");

    constexpr bool limit_varies = reply_limit<Reply>::small_bytes < reply_limit<Reply>::bytes;
    reply_head *head = head_of(out);
    const uint32_t limit = limit_varies ? head->split : reply_limit<Reply>::bytes;
    uint32_t at = (used + traits::align - 1) / traits::align * traits::align;
    uint64_t n = 1;

    if constexpr (sizeof...(sizes) == 1)
        n = (sizes * ...);
    else
        ((n = capped_product(n, sizes)), ...);
    if (at > limit || n > (limit - at) / sizeof(T))
        return nullptr;
    used = at + (uint32_t)(n * sizeof(T));
    if (used > split && at < split)
        split = at;
    if (publish) {
        if constexpr (traits::has_shape)
            span = {at, (uint32_t)n, {(uint32_t)sizes...}};
        else
            span = {at, (uint32_t)n};
        head->used = used;
        if (!limit_varies)
            head->split = split;
    }
    return (T *)((at >= split ? head->spill : (uint8_t *)out) + at);
}

template <class Reply, class Field, class... Size>
RINGD_FN element_of<Field> *reserve(ringd_ctx *ctx, Reply *out, Field &span, Size... sizes)
{
    if (!ctx->may_reserve)
        return nullptr;
    return grow(out, span, ctx->used, ctx->split, ctx->rank == 0, (uint64_t)sizes...);
}

template <class Reply, class Field, class... Size>
RINGD_FN element_of<Field> *reserve_alone(Reply *out, Field &span, Size... sizes)
{
    uint32_t used = head_of(out)->used, split = head_of(out)->split;

    return grow(out, span, used, split, true, (uint64_t)sizes...);
}

/* What a bad index refers to, so that it damages nothing. */
template <class T>
__device__ T dummy_element;

template <class T>
struct without_const : identity<T> {
};
template <class T>
struct without_const<const T> : identity<T> {
};

template <class T>
RINGD_FN T &at(const ringd_ctx *ctx, T *elements, uint64_t len, uint64_t i, const char *name,
               const char *file, int line)
{
    if constexpr (RINGD_DEBUG) {
        if (i >= len) {
            if (!ctx->message || !ringd_atomic_exchange(&ctx->message->trouble, RINGD_E_BOUNDS))
                printf("%s:%d: index %lld is outside %s, which has %llu elements\n", file, line,
                       (long long)i, name, (unsigned long long)len);
            return dummy_element<typename without_const<T>::type>;
        }
    }
    return elements[i];
}

template <class Request, class Reply>
RINGD_FN const Request *request_of(ringd_batch_of<Request, Reply> batch, uint32_t i)
{
    return (const Request *)batch.messages[i].in;
}

template <class Request, class Reply>
RINGD_FN Reply *reply_of(ringd_batch_of<Request, Reply> batch, uint32_t i)
{
    return (Reply *)batch.messages[i].out;
}

} // namespace rd

#endif
