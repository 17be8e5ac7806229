/* A wave: the messages of a claim that run at the same time, and where their payloads lie. */
#ifndef RD_DISPATCH_WAVE_H
#define RD_DISPATCH_WAVE_H

#include "daemon/dispatch/base/block.h"

namespace rd
{

/* `j` counts from the wave's first request. */
struct wave {
    const block &b;
    type_plan plan;
    uint32_t first, count;

    /* Whether its messages run one after another (series.h). */
    RD_METHOD bool is_series() const
    {
        return has_series && plan.series && count > 1;
    }

    /* The bytes of a reply that are built in shared memory. */
    RD_METHOD uint32_t room() const
    {
        return is_series() ? min_u32(plan.room, small_room) : plan.room;
    }

    RD_METHOD bool on_grid() const
    {
        return has_grid && plan.scope == RINGD_SCOPE_GRID;
    }

    /* A group whose size the compiler knows needs no register for each address in flight. */
    RD_METHOD thread_group copiers() const
    {
        return group_for(widest_wave == 1 ? 1 : count);
    }

    RD_METHOD request &request_at(uint32_t j) const
    {
        return b.s.requests[first + j];
    }

    RD_METHOD message *messages() const
    {
        return on_grid() ? b.grid()->messages : b.s.messages;
    }

    RD_METHOD message &message_at(uint32_t j) const
    {
        return messages()[has_batch && plan.batch ? request_at(j).record : j];
    }

    RD_METHOD uint8_t *staged_request(uint32_t j) const
    {
        return b.staged_requests(on_grid()) + j * plan.in_stride;
    }

    /* The requests before this one left the request buffer for staging as the batch was gathered.
     */
    RD_METHOD uint32_t first_buffered() const
    {
        return has_wide_batches && plan.width > max_claim ? b.s.first : 0;
    }

    /* Collective. Puts the requests from `from` on that came in their slots where all blocks see
     * them. */
    RD_METHOD void stage_small_requests(uint32_t from) const
    {
        RD_EACH (i, (count - from) * RD_SLOT_CELLS) {
            uint32_t j = from + i / RD_SLOT_CELLS, c = i % RD_SLOT_CELLS,
                     len = request_at(j).header.len;

            if (len <= RD_INLINE_BYTES && c * 16 < len)
                ((rd_cell *)staged_request(j))[c] = ((rd_cell *)row_of(b.s, first + j))[c];
        }
    }

    RD_METHOD uint8_t *staged_reply(uint32_t j) const
    {
        uint32_t place = has_series && plan.series ? 0 : j; /* a series ends once it is used */

        return b.staged_replies(on_grid()) + place * plan.out_stride + sizeof(reply_head);
    }

    RD_METHOD uint8_t *reply(uint32_t j) const
    {
        return plan.room ? b.s.reply_buffer + j * reply_stride(plan) + sizeof(reply_head)
                         : staged_reply(j);
    }

    /* Whether a message must never start twice. A read that ran again would also send again. */
    RD_METHOD bool runs_once() const
    {
        return has_sends || plan.writes;
    }

    RD_METHOD uint32_t started_bits(const request &p) const
    {
        return p.old_mark | RD_MARK_STARTED | (runs_once() ? RD_MARK_WRITE : 0);
    }

    RD_METHOD int32_t outcome(uint32_t j) const
    {
        const message &own = message_at(j), &lead = plan.batch ? messages()[0] : own;
        int32_t refusal = request_at(j).refusal;
        int32_t status = RINGD_DEBUG && lead.trouble ? lead.trouble : own.status;

        return refusal ? refusal : status;
    }
};

} // namespace rd

#endif
