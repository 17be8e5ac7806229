/* Serialises waiting inbox messages, to move them to new inboxes or into a snapshot. */
#include "daemon/engine/messaging/inbox_serialize.h"

#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#include "daemon/engine/core/lane.h"
#include "daemon/engine/messaging/routing.h"

/* One message in a snapshot. Its payload follows, padded with zeros to a multiple of 8 bytes. */
struct saved_message {
    char message[32];
    uint64_t layout; /* the hash of its request's type */
    uint64_t key;
    uint32_t len;
    uint32_t inbox; /* messages of one inbox are in order */
};

static_assert(sizeof(struct saved_message) == 56, "a stored format");

#define PADDED(len) roundup((size_t)(len), 8)

struct rd_lane *rd_lane_of_call(const struct rd_engine *engine, const struct rd_inbox_header *call)
{
    struct rd_kernel *first = engine->kernels[call->kernel % RD_MAX_KERNELS];
    struct rd_lane *lane = first ? first->lanes[call->lane] : NULL;

    return lane && lane->serial == call->serial ? lane : NULL;
}

static bool enter_next_inbox(struct rd_inbox_walk *walk)
{
    if (walk->copy.set)
        walk->leave(&walk->copy);
    else
        rd_inbox_depth(walk->set, walk->busy);
    while (walk->next_inbox < walk->set->count && !walk->busy[walk->next_inbox])
        walk->next_inbox++;
    if (walk->next_inbox == walk->set->count)
        return false;
    rd_copy_inbox(&walk->copy, walk->set, walk->next_inbox++);
    walk->next_seq = walk->copy.first;
    return true;
}

bool rd_inbox_next(struct rd_inbox_walk *walk)
{
    bool started;

    do {
        while (walk->next_seq == walk->copy.end)
            if (!enter_next_inbox(walk))
                return false;
        walk->seq = walk->next_seq++;
    } while (!rd_inbox_peek(&walk->copy, walk->seq, &walk->message, &started));
    return true;
}

void rd_serialize_message(const struct rd_inbox_copy *copy, uint32_t seq,
                          const struct rd_inbox_header *message, struct rd_buffer *out)
{
    const struct rd_messaging_plan *plan = &copy->set->plan;
    struct saved_message head = {.key = message->key, .len = message->len, .inbox = copy->index};
    uint8_t *room = rd_buffer_extend(out, sizeof head + PADDED(head.len));

    if (!room)
        return;
    for (const struct rd_input_plan *input = plan->inputs; input < plan->inputs + plan->input_count;
         input++) {
        if (input->type == message->type) {
            memcpy(head.message, input->name, sizeof head.message);
            head.layout = input->layout;
        }
    }
    memset(room, 0, sizeof head + PADDED(head.len));
    memcpy(room, &head, sizeof head);
    rd_inbox_read(copy, seq, room + sizeof head, head.len);
}

void rd_serialize_inboxes(const struct rd_inbox_set *set, struct rd_buffer *out)
{
    struct rd_inbox_walk walk = {.set = set, .leave = rd_drop_inbox_copy};

    while (rd_inbox_next(&walk))
        if (!walk.message.serial)
            rd_serialize_message(&walk.copy, walk.seq, &walk.message, out);
}

/* If its caller has left, it runs to its end all the same. */
static bool may_have_written(const struct rd_engine *engine, const struct rd_inbox_header *call)
{
    const struct rd_lane *lane = rd_lane_of_call(engine, call);

    return !lane || rd_read_u32(engine->device, rd_mark_of(lane, call->seq)) & RD_MARK_WRITE;
}

void rd_serialize_owed_messages(const struct rd_engine *engine, const struct rd_inbox_set *set,
                                struct rd_buffer *out)
{
    struct rd_inbox_walk walk = {.set = set, .leave = rd_drop_inbox_copy};

    while (rd_inbox_next(&walk))
        if (!walk.message.serial || may_have_written(engine, &walk.message))
            rd_serialize_message(&walk.copy, walk.seq, &walk.message, out);
}

/* The message at `at`, and how many bytes it has in all; 0 if no whole one is there. */
static size_t message_at(const void *data, size_t len, size_t at, struct saved_message *head)
{
    if (len - at < sizeof *head)
        return 0;
    memcpy(head, (const uint8_t *)data + at, sizeof *head);
    return PADDED(head->len) > len - at - sizeof *head ? 0 : sizeof *head + PADDED(head->len);
}

void rd_remove_messages(struct rd_buffer *from, const struct rd_buffer *unwanted)
{
    struct saved_message head;

    for (size_t at = 0, size; (size = message_at(unwanted->data, unwanted->len, at, &head));
         at += size) {
        for (size_t to = 0, other; (other = message_at(from->data, from->len, to, &head));
             to += other) {
            if (other == size && memcmp(from->data + to, unwanted->data + at, size) == 0) {
                memmove(from->data + to, from->data + to + size, (from->len -= size) - to);
                break;
            }
        }
    }
}

static const struct rd_input_plan *input_for(const struct rd_messaging_plan *plan,
                                             const struct saved_message *head)
{
    for (const struct rd_input_plan *input = plan->inputs; input < plan->inputs + plan->input_count;
         input++)
        if (strncmp(input->name, head->message, sizeof head->message) == 0 &&
            input->layout == head->layout && head->len <= input->max_request)
            return input;
    return NULL;
}

void rd_count_messages(const struct rd_messaging_plan *plan, const struct rd_buffer *messages,
                       uint32_t counts[UINT8_MAX + 1])
{
    const struct rd_input_plan *input;
    struct saved_message head;

    for (size_t at = 0, size; (size = message_at(messages->data, messages->len, at, &head));
         at += size)
        if ((input = input_for(plan, &head)))
            counts[input->type]++;
}

static bool load_message(const struct rd_inbox_set *set, struct rd_inbox_copy *copies,
                         const struct rd_input_plan *input, const struct saved_message *head,
                         const void *payload)
{
    const struct rd_destination to = {.shards = set->shards, .sharding = (uint8_t)input->sharding};
    const struct rd_inbox_header message = {
        .len = head->len, .type = (uint8_t)input->type, .kernel = RD_NO_KERNEL, .key = head->key};
    bool was_kept = head->inbox >= set->shards && head->inbox < set->count;
    uint32_t index = was_kept ? head->inbox : rd_shard_of(&to, head->key, head->inbox, 0);

    if (!copies[index].set)
        rd_copy_inbox(&copies[index], set, index);
    return rd_inbox_append(&copies[index], &message, payload);
}

void rd_deserialize_inboxes(struct rd_engine *engine, struct rd_kernel *kernel, const void *data,
                            size_t len)
{
    struct rd_inbox_copy copies[RD_MAX_INBOXES];
    const struct rd_inbox_set *set = &kernel->inboxes;
    struct rd_record retyped = {.kind = RD_RECORD_DROPPED_ANY, .status = RINGD_E_SCHEMA};
    struct rd_record overflowed = {.kind = RD_RECORD_DROPPED_ANY, .status = RINGD_E_FULL};
    struct saved_message head;

    for (uint32_t i = 0; i < set->count; i++)
        copies[i].set = NULL;
    for (size_t at = 0, size; (size = message_at(data, len, at, &head)); at += size) {
        const struct rd_input_plan *input = input_for(&set->plan, &head);

        if (!input)
            retyped.key++;
        else if (!load_message(set, copies, input, &head, (const uint8_t *)data + at + sizeof head))
            overflowed.key++;
    }
    for (uint32_t i = 0; i < set->count; i++)
        if (copies[i].set)
            rd_store_inbox(&copies[i]);
    rd_report_dead_letters(engine, set, retyped);
    rd_report_dead_letters(engine, set, overflowed);
}
