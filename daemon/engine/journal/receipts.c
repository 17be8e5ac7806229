/* Makes receipts from the tags in the broker's lanes and the replies that a commit covers. */
#include "daemon/engine/journal/receipts.h"

#include <string.h>

#include "daemon/engine/core/lane.h"
#include "daemon/engine/journal/held.h"
#include "daemon/storage/receipts.h"
#include "proto/wire/lane_client.h"

static void add_receipt(struct rd_buffer *out, const struct rd_receipt_tag *tag,
                        const struct rd_lane_reply *reply)
{
    const bool has_reply = reply->len <= RD_RECEIPT_REPLY_BYTES;
    const struct rd_receipt receipt = {
        .tag = *tag,
        .taken_ms = rd_wall_ms(),
        .epoch = reply->epoch,
        .writes = reply->writes,
        .status = reply->status,
        .has_reply = has_reply,
        .len = has_reply ? (uint16_t)reply->len : 0,
    };
    struct rd_receipt *room = rd_buffer_extend(out, rd_receipt_bytes(&receipt));

    if (!room)
        return;
    memset(room, 0, rd_receipt_bytes(&receipt));
    *room = receipt;
    if (receipt.len)
        memcpy(room + 1, reply->data, receipt.len);
}

/*
 * A call that has written and has no reply at a cut is on its way between kernels. The commit's
 * messages would finish it after a restart, with nobody to hear the outcome.
 */
static void add_lane(const struct rd_lane *lane, struct rd_buffer *out)
{
    alignas(16) uint8_t payload[RD_SPREAD_BYTES];
    uint32_t marks[RD_MAX_WINDOW];
    bool forwards = rd_status_of_undone(lane->kernel, RINGD_OK) == RINGD_E_INTERRUPTED;
    bool has_marks = false;

    EACH_MESSAGE (lane, at) {
        const struct rd_receipt_tag *tag = rd_tag_of(lane->head, at.seq);
        struct rd_lane_reply reply;

        if (!RD_LOAD(tag->client, RELAXED))
            continue;
        if (rd_lane_peek_reply(lane->head, &lane->shape, at.seq, payload, &reply)) {
            if (rd_lane_reply_flags(lane->head, &lane->shape, at.seq) & RD_REPLY_CUT &&
                !rd_denies_running(reply.status))
                add_receipt(out, tag, &reply);
        } else if (forwards) {
            if (!has_marks)
                rd_read_marks(lane, marks);
            has_marks = true;
            if (rd_mark_bits(marks[at.seq % RD_MAX_WINDOW], at.seq) & RD_MARK_WRITE)
                add_receipt(out, tag, &(struct rd_lane_reply){.status = RINGD_E_INTERRUPTED});
        }
    }
}

void rd_add_receipts(const struct rd_kernel *kernel, uint64_t commit, struct rd_buffer *out)
{
    const size_t start = out->len;
    size_t entry, section;

    if (!(kernel->commits.write_mode & RD_WRITES_HELD))
        return;
    entry = rd_begin_entry(out, &(struct rd_entry){RD_RECEIPTS_ID, .commit = commit});
    section = rd_begin_section(out, RD_SECTION_RECEIPTS, 0, 0);
    RD_EACH_LANE (kernel, lane)
        if (lane->pooled)
            add_lane(lane, out);
    if (out->len == section) {
        out->len = start;
        return;
    }
    rd_end_section(out, section);
    rd_end_entry(out, entry);
}
