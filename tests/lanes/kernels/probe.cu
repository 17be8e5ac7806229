/*
 * For the CPU only. Its counts are plain words, which are right only if access is granted rightly.
 */
#include <ringd/kernel.h>

#include <stdlib.h>

/* A program that defines this is shown each request, and where its last span ends. */
extern "C" __attribute__((weak, visibility("default"))) void
probe_inspect(const void *request, uint64_t end, uint64_t key);

template <class T>
RINGD_FN uint64_t end_of(ringd_span_of<T> span)
{
    return span.len ? span.offset + (uint64_t)span.len * sizeof(T) : 0;
}

/* One thread. */
template <class Request, class Reply>
RINGD_FN int echo(const Request *in, Reply *out, uint64_t key, uint64_t count)
{
    if (probe_inspect)
        probe_inspect(in, max(sizeof *in, max(end_of(in->bytes), end_of(in->words))), key);
    if (out->count || (in->words.len && in->words.offset % sizeof(uint64_t)))
        abort();

    uint8_t *bytes = RINGD_RESERVE_ALONE(out, bytes, in->bytes.len), stale = 0;

    if (!bytes)
        return RINGD_E_TOO_BIG;
    for (uint32_t i = 0; i < in->bytes.len; i++) {
        stale |= bytes[i];
        bytes[i] = RINGD_DATA(in, bytes)[i];
    }
    if (stale)
        abort();
    out->count = count;
    return in->words.len ? (int)(RINGD_DATA(in, words)[in->words.len - 1] % 4) : RINGD_OK;
}

RINGD_FN uint64_t count_for(ringd_ctx *ctx, uint64_t *visits)
{
    return visits ? ++*visits : *RINGD_STATE(ctx, writes);
}

template <class Request, class Reply>
RINGD_HANDLER int one(ringd_ctx *ctx, const Request *in, Reply *out)
{
    return echo(in, out, ringd_key(ctx), count_for(ctx, RINGD_STATE(ctx, visits)));
}

template <class Batch>
RINGD_HANDLER int many(ringd_ctx *ctx, Batch batch)
{
    RINGD_FOR (ctx, m, batch.count)
        RINGD_FAIL(batch, m,
                   echo(RINGD_IN(batch, m), RINGD_OUT(batch, m), RINGD_KEY(batch, m),
                        count_for(ctx, RINGD_STATE_OF(ctx, batch, m, visits))));
    return RINGD_OK;
}

RINGD_HANDLER int change(ringd_ctx *ctx, const change_request *in, change_reply *out)
{
    return echo(in, out, ringd_key(ctx), ++*RINGD_STATE(ctx, writes));
}
