/* The mlp kernel, with its output written into a query for the search kernel. */
#include <ringd/kernel.h>

typedef query_batch predict_batch;
#define MLP_OUTPUT(batch, i) RINGD_NEXT_OF(batch, i, nearest)->vector

#include "mlp.cu"

RINGD_HANDLER int query(ringd_ctx *ctx, query_batch batch)
{
    RINGD_FOR (ctx, i, batch.count) {
        nearest_message *next = RINGD_FORWARD_OF(batch, i, nearest, 0);

        next->k = RINGD_IN(batch, i)->k;
        next->tag = RINGD_IN(batch, i)->tag;
    }
    return predict(ctx, batch);
}
