/* Waiting letters as a stream, which takes them to new inboxes or into a snapshot. */
#include <stdlib.h>
#include <string.h>

#include "daemon/engine/engine.h"

static_assert(sizeof(struct rd_saved_letter) == 56, "a stored format");

static bool enter_next_inbox(struct rd_letter_walk *walk)
{
    if (walk->copy.box)
        walk->leave(&walk->copy);
    else
        walk->busy = rd_busy_inboxes(walk->box);
    while (walk->next_inbox < walk->box->count && !walk->busy[walk->next_inbox])
        walk->next_inbox++;
    if (walk->next_inbox == walk->box->count)
        return false;
    rd_copy_inbox(&walk->copy, walk->box, walk->next_inbox++);
    walk->next_seq = walk->copy.first;
    return true;
}

bool rd_next_letter(struct rd_letter_walk *walk)
{
    bool started;

    do {
        while (walk->next_seq == walk->copy.end)
            if (!enter_next_inbox(walk))
                return false;
        walk->seq = walk->next_seq++;
    } while (!rd_peek_letter(&walk->copy, walk->seq, &walk->letter, &started));
    return true;
}

static size_t padded(uint32_t len)
{
    return ((size_t)len + 7) / 8 * 8;
}

static void save_letter(const struct rd_inbox_copy *copy, uint32_t seq,
                        const struct rd_inbox_header *letter, struct rd_buffer *out)
{
    const struct rd_messaging_plan *plan = &copy->box->plan;
    struct rd_saved_letter head = {.key = letter->key, .len = letter->len, .inbox = copy->index};
    uint8_t *room = rd_buffer_extend(out, sizeof head + padded(head.len));

    if (!room)
        return;
    for (const struct rd_port_plan *port = plan->ports; port < plan->ports + plan->port_count;
         port++) {
        if (port->type == letter->type) {
            memcpy(head.message, port->name, sizeof head.message);
            head.layout = port->layout;
        }
    }
    memset(room, 0, sizeof head + padded(head.len));
    memcpy(room, &head, sizeof head);
    rd_read_letter(copy, seq, room + sizeof head, head.len);
}

void rd_save_letters(const struct rd_mailbox *box, struct rd_buffer *out)
{
    struct rd_letter_walk walk = {.box = box, .leave = rd_drop_inbox_copy};

    while (rd_next_letter(&walk))
        if (!walk.letter.serial)
            save_letter(&walk.copy, walk.seq, &walk.letter, out);
}

static const struct rd_port_plan *port_for(const struct rd_messaging_plan *plan,
                                           const struct rd_saved_letter *head)
{
    for (const struct rd_port_plan *port = plan->ports; port < plan->ports + plan->port_count;
         port++)
        if (strncmp(port->name, head->message, sizeof head->message) == 0 &&
            port->layout == head->layout && head->len <= port->max_request)
            return port;
    return NULL;
}

static bool load_letter(const struct rd_mailbox *box, struct rd_inbox_copy *copies,
                        const struct rd_port_plan *port, const struct rd_saved_letter *head,
                        const void *payload)
{
    const struct rd_destination to = {.shards = box->shards, .sharding = (uint8_t)port->sharding};
    const struct rd_inbox_header letter = {
        .len = head->len, .type = (uint8_t)port->type, .path = RD_NO_PATH, .key = head->key};
    bool was_kept = head->inbox >= box->shards && head->inbox < box->count;
    uint32_t index = was_kept ? head->inbox : rd_shard_of(&to, head->key, head->inbox, 0);

    if (!copies[index].box)
        rd_copy_inbox(&copies[index], box, index);
    return rd_append_letter(&copies[index], &letter, payload);
}

void rd_load_letters(struct rd_engine *engine, struct rd_kernel *kernel, const void *data,
                     size_t len)
{
    static struct rd_inbox_copy copies[RD_MAX_INBOXES];
    const struct rd_mailbox *box = &kernel->mailbox;
    struct rd_record retyped = {.kind = RD_RECORD_DROPPED_ANY};
    struct rd_record crowded = retyped;
    struct rd_saved_letter head;

    for (size_t at = 0; len - at >= sizeof head; at += padded(head.len)) {
        const struct rd_port_plan *port;

        memcpy(&head, (const uint8_t *)data + at, sizeof head);
        at += sizeof head;
        if (padded(head.len) > len - at)
            break;
        port = port_for(&box->plan, &head);
        if (!port)
            retyped.key++;
        else if (!load_letter(box, copies, port, &head, (const uint8_t *)data + at))
            crowded.key++;
    }
    for (uint32_t i = 0; i < box->count; i++) {
        if (copies[i].box)
            rd_store_inbox(&copies[i]);
        copies[i].box = NULL;
    }
    retyped.status = RINGD_E_SCHEMA;
    crowded.status = RINGD_E_FULL;
    rd_report_letters(engine, box, retyped);
    rd_report_letters(engine, box, crowded);
}
