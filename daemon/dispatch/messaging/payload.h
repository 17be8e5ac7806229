/* A message that a handler sends, as the words of its packed payload. */
#ifndef RD_DISPATCH_PAYLOAD_H
#define RD_DISPATCH_PAYLOAD_H

#include "daemon/dispatch/messaging/event_ring.h"

namespace rd
{

struct span_site {
    uint32_t at, element_bytes;
    bool is_tensor;
};

RINGD_FN constexpr span_site site_of([[maybe_unused]] uint32_t route, [[maybe_unused]] uint32_t k)
{
#define RD_SITE(index, number, at, size, is_tensor) \
    if (route == index && k == number)              \
        return {at, size, is_tensor};
    RINGD_ROUTE_SPANS(RD_SITE)
#undef RD_SITE
    return {};
}

/* The word at `from`, of which only `left` bytes need be there unless it is `aligned`. */
RINGD_FN uint32_t word_from(const uint8_t *from, uint32_t left, bool aligned)
{
    uint32_t word = 0;

    if (aligned) {
        memcpy(&word, __builtin_assume_aligned(from, 4), 4);
        return word;
    }
    RD_UNROLLED
    for (uint32_t k = 0; k < 4; k++)
        if (k < left)
            word |= (uint32_t)from[k] << 8 * k;
    return word;
}

template <class Route>
struct payload {
    typedef typename Route::message message;

    /* One thread writes a small payload by itself, from registers. */
    static constexpr bool is_small = !Route::spans && Route::size <= RD_INLINE_BYTES;

    struct span {
        const uint8_t *elements;
        uint32_t at, bytes;
        bool aligned;
    };

    const uint8_t *fixed;
    uint64_t len;
    span spans[Route::spans + 1];

    template <class... T>
    RD_METHOD payload(const message *head, const T *...elements)
        : fixed((const uint8_t *)head), len(Route::size)
    {
        static_assert(sizeof...(T) == Route::spans,
                      "after the message, give a pointer to the elements of each of its spans");
        if constexpr (Route::spans > 0)
            add<0>(elements...);
    }

    template <uint32_t K, class T, class... Rest>
    RD_METHOD void add(const T *elements, const Rest *...rest)
    {
        constexpr span_site site = site_of(Route::index, K);
        constexpr uint32_t align = site.is_tensor || sizeof(T) % 16 == 0 ? 16
                                   : sizeof(T) % 8 == 0                  ? 8
                                                                         : 4;
        uint64_t bytes = (uint64_t)word_from(fixed + site.at + 4, 4, true) * sizeof(T);

        static_assert(sizeof(T) == site.element_bytes, "these are not that span's elements");
        len = (len + align - 1) / align * align;
        spans[K] = {(const uint8_t *)elements, (uint32_t)len, (uint32_t)bytes, alignof(T) >= 4};
        len += bytes;
        if constexpr (sizeof...(Rest) > 0)
            add<K + 1>(rest...);
    }

    RD_METHOD uint32_t fixed_word(uint32_t at) const
    {
        constexpr bool aligned = alignof(message) >= 4;
        uint32_t word = 0;

        if constexpr (Route::size > RD_INLINE_BYTES) {
            word = word_from(fixed + at, Route::size - at, aligned);
        } else {
            /* An index would move a local struct out of its registers. */
            RD_UNROLLED
            for (uint32_t k = 0; k != (Route::size + 3) / 4 * 4; k += 4)
                if (k == at)
                    word = word_from(fixed + k, Route::size - k, aligned);
        }
        return word;
    }

    /* Only once `len` is known to be within a limit. Past it, words are zero. */
    RD_METHOD uint32_t word(uint32_t at) const
    {
        uint32_t word = at + 1 <= Route::size ? fixed_word(at) : 0;

        RD_UNROLLED
        for (uint32_t k = 0; k != Route::spans; k++) {
            uint32_t into = at - spans[k].at;

            if (at == site_of(Route::index, k).at)
                word = spans[k].at;
            if (into < spans[k].bytes)
                word = word_from(spans[k].elements + into, spans[k].bytes - into, spans[k].aligned);
        }
        return word;
    }

    /* Cell `c` of the payload under a header, without its stamp. */
    template <class Header>
    RD_METHOD rd_cell cell(const Header &header, uint32_t c) const
    {
        uint32_t at = (c - RD_HEADER_CELLS) * RD_CELL_BYTES;

        if (c < RD_HEADER_CELLS)
            return half_of(header, c);
        return {{word(at), word(at + 4), word(at + 8)}, 0};
    }

    /* Shares `count` cells among the group, which is one thread if the payload is small. */
    template <class Header, class Write>
    RD_METHOD void each_cell(const ringd_ctx *group, const Header &header, uint32_t count,
                             Write write) const
    {
        if constexpr (is_small) {
            RD_UNROLLED
            for (uint32_t c = 0; c < count; c++)
                write(c, cell(header, c));
        } else {
            RINGD_FOR (group, c, count)
                write(c, cell(header, c));
        }
    }
};

} // namespace rd

#endif
