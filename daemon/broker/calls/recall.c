/* Reads an earlier daemon's receipts, and finds them. */
#include "daemon/broker/calls/recall.h"

#include <stdlib.h>
#include <string.h>

#include "daemon/broker/base/log.h"
#include "daemon/storage/receipts.h"

typedef const struct rd_receipt *receipt_pointer;

static int compare_requests(const void *a, const void *b)
{
    return memcmp(&(*(const receipt_pointer *)a)->tag, &(*(const receipt_pointer *)b)->tag,
                  offsetof(struct rd_receipt_tag, fingerprint));
}

/* Of one request's, the last comes first. */
static int compare_receipts(const void *a, const void *b)
{
    receipt_pointer left = *(const receipt_pointer *)a, right = *(const receipt_pointer *)b;
    int order = compare_requests(a, b);

    return order ? order : (left < right) - (left > right);
}

static void make_index(struct rd_recall *recall, uint64_t window_ms)
{
    uint64_t last_ms = 0;
    receipt_pointer *index;
    size_t count, kept = 0;

    RD_EACH_RECEIPT (receipt, &recall->receipts)
        last_ms = receipt->taken_ms;
    RD_EACH_RECEIPT (receipt, &recall->receipts)
        if (receipt->taken_ms + window_ms > last_ms)
            rd_buffer_append(&recall->index, &receipt, sizeof(receipt_pointer));
    index = (void *)recall->index.data;
    count = recall->index.len / sizeof(receipt_pointer);
    if (count)
        qsort(index, count, sizeof(receipt_pointer), compare_receipts);
    for (size_t i = 0; i < count; i++)
        if (!kept || compare_requests(&index[kept - 1], &index[i]))
            index[kept++] = index[i];
    recall->index.len = kept * sizeof(receipt_pointer);
}

void rd_recall_load(struct rd_recall *recall, const char *state_dir, uint64_t window_ms)
{
    struct rd_journal_view view;
    struct rd_error err;

    /* Damage to the journal is reported by the loads that it stops. */
    rd_journal_view_open(&view, state_dir, RD_ALL_SEGMENTS, &err);
    if (rd_read_receipts(state_dir, &view, &recall->receipts, &err))
        rd_log_warning("%s, so a write that is sent again from before this start may run twice",
                       err.text);
    rd_journal_view_close(&view);
    make_index(recall, window_ms);
}

void rd_recall_free(struct rd_recall *recall)
{
    rd_buffer_free(&recall->receipts);
    rd_buffer_free(&recall->index);
}

const struct rd_receipt *rd_recall_find(const struct rd_recall *recall,
                                        const struct rd_receipt_tag *tag)
{
    receipt_pointer wanted = &(struct rd_receipt){.tag = *tag};
    const receipt_pointer *found =
        recall->index.len
            ? bsearch(&wanted, recall->index.data, recall->index.len / sizeof(receipt_pointer),
                      sizeof(receipt_pointer), compare_requests)
            : NULL;

    return found ? *found : NULL;
}
