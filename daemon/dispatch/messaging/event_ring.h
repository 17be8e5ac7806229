/* Writes to the event ring, which takes events and dead letters to the broker. */
#ifndef RD_DISPATCH_EVENT_RING_H
#define RD_DISPATCH_EVENT_RING_H

#include "daemon/dispatch/base/block.h"

namespace rd
{

constexpr uint64_t no_position = ~0ull;

/* One thread. The first of `cells` cells, or no_position if over `limit` would be unread. */
RINGD_FN uint64_t reserve_cells(const routing_state &routing, uint32_t cells, uint32_t limit)
{
    if (!routing.head.event_ring)
        return no_position;

    rd_event_ring_counts *counts = &routing.head.shared->counts;
    uint32_t needed = fetch_add(&counts->reserved, cells) + cells - limit;

    if (before(load(&counts->released), needed)) {
        uint32_t released = read_host((const rd_cell *)&routing.head.event_ring->released).word[0];

        store(&counts->released,
              released); /* if an older reading wins, the next writer reads again */
        if (before(released, needed)) {
            add(&counts->reserved, 0 - cells);
            return no_position;
        }
    }
    return fetch_add(&counts->tail, cells);
}

RINGD_FN void write_ring(const routing_state &routing, uint32_t first, uint32_t c, rd_cell cell)
{
    cell.stamp = rd_event_ring_stamp(first + c, c == 0);
    write_cell(&routing.head.event_ring->cells[(first + c) % RD_EVENT_RING_CELLS], cell);
}

/* Cell `c` of an rd_inbox_header or an rd_record. It selects, so that the header stays in
 * registers. */
template <class Header>
RINGD_FN rd_cell half_of(const Header &header, uint32_t c)
{
    struct halves {
        rd_cell first, second;
    };
    halves both = bit_cast<halves>(header);

    return c ? both.second : both.first;
}

/* One thread. Sends a dead letter to the broker, or counts it as lost if the ring is full. */
RINGD_FN void report_dead_letter(const routing_state &routing, rd_record record)
{
    uint64_t position = reserve_cells(routing, RD_HEADER_CELLS, RD_EVENT_RING_CELLS);

    record.tag = routing.head.tag;
    if (position != no_position) {
        write_ring(routing, (uint32_t)position, 0, half_of(record, 0));
        write_ring(routing, (uint32_t)position, 1, half_of(record, 1));
    } else if (routing.head.event_ring) {
        store_host(&routing.head.event_ring->lost,
                   fetch_add(&routing.head.shared->counts.lost, 1u) + 1);
    }
}

RINGD_FN rd_record record_of(rd_record_kind kind, uint32_t index, uint64_t key, int32_t status)
{
    rd_record record = {};

    record.kind = kind;
    record.index = index;
    record.key = key;
    record.status = status;
    return record;
}

} // namespace rd

#endif
