/* Writing to the uplink, which takes events and dead letters to the broker. */
#ifndef RD_UPLINK_H
#define RD_UPLINK_H

namespace rd
{

constexpr uint64_t no_ticket = ~0ull;

/* One thread. Returns the first of `cells` cells, or no_ticket if over `limit` would be unread. */
RINGD_FN uint64_t take_cells(const mail_state &mail, uint32_t cells, uint32_t limit)
{
    rd_uplink_counts *counts = mail.head.counts;

    if (!mail.head.uplink)
        return no_ticket;

    uint32_t needed = fetch_add(&counts->reserved, cells) + cells - limit;

    if (before(load(&counts->released), needed)) {
        uint32_t released = read_host_line((const rd_cell *)&mail.head.uplink->released).word[0];

        store(&counts->released, released); /* an older reading that wins costs only another */
        if (before(released, needed)) {
            add(&counts->reserved, 0 - cells);
            return no_ticket;
        }
    }
    return fetch_add(&counts->tail, cells);
}

RINGD_FN void write_uplink(const mail_state &mail, uint32_t first, uint32_t c, rd_cell cell)
{
    cell.stamp = rd_uplink_stamp(first + c, c == 0);
    write_cell(&mail.head.uplink->cells[(first + c) % RD_UPLINK_CELLS], cell);
}

/* Cell `c` of an rd_letter or an rd_record. It selects, so that the header stays in registers. */
template <class Header>
RINGD_FN rd_cell half_of(const Header &header, uint32_t c)
{
    struct halves {
        rd_cell first, second;
    };
    halves both = bit_cast<halves>(header);

    return c ? both.second : both.first;
}

/* One thread. Makes a dead letter, or at least counts it. */
RINGD_FN void report(const mail_state &mail, rd_record record)
{
    uint64_t ticket = take_cells(mail, RD_HEADER_CELLS, RD_UPLINK_CELLS);

    record.tag = mail.head.tag;
    if (ticket != no_ticket) {
        write_uplink(mail, (uint32_t)ticket, 0, half_of(record, 0));
        write_uplink(mail, (uint32_t)ticket, 1, half_of(record, 1));
    } else if (mail.head.uplink) {
        nudge_host(&mail.head.uplink->lost, fetch_add(&mail.head.counts->lost, 1u) + 1);
    }
}

RINGD_FN rd_record record_of(rd_record_kind kind, uint32_t index, uint64_t key, int32_t status)
{
    rd_record record = {};

    record.kind = (uint8_t)kind;
    record.index = (uint8_t)index;
    record.key = key;
    record.status = status;
    return record;
}

} // namespace rd

#endif
