/* A kernel's inboxes through its life: what a death, a reload, an unload and a stop do to them. */
#include "daemon/engine/messaging/inboxes.h"

#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#include "daemon/engine/core/lane.h"
#include "daemon/engine/messaging/inbox_serialize.h"
#include "daemon/engine/messaging/routing.h"

#define MAX_SHARDS 128u
#define MAX_LOCAL_INBOXES 512u
#define BUDGET_BYTES (128u << 20) /* for all of a kernel's inboxes, unless messages are huge */
#define AMPLE_SLOTS 64u           /* one claim's worth; below this, halve the inboxes instead */

static uint32_t power_of_two(uint32_t least)
{
    uint32_t power = 1;

    while (power < least)
        power *= 2;
    return power;
}

static uint64_t bytes_of(const struct rd_inbox_set *set)
{
    return (uint64_t)RD_INBOXES_AT + (uint64_t)set->count * set->shape.stride;
}

/* From the plan alone, so that the next engine computes the same layout. */
static void lay_out(struct rd_inbox_set *set, const struct rd_kernel_plan *plan)
{
    const struct rd_messaging_plan *messaging = &plan->messaging;
    struct rd_inboxes *inboxes = &set->shape;
    uint32_t blocks = plan->grid[0] * plan->grid[1] * plan->grid[2];
    uint32_t locals = messaging->has_local_inbox ? MIN(blocks, MAX_LOCAL_INBOXES) : 0;

    *set = (struct rd_inbox_set){.plan = *messaging, .changed = true};
    memcpy(set->id, plan->id, sizeof set->id);
    if (!messaging->input_count)
        return;
    for (uint32_t i = 0; i < messaging->input_count; i++)
        if (messaging->inputs[i].max_request > RD_INLINE_BYTES)
            inboxes->page_bytes =
                MAX(inboxes->page_bytes, roundup(messaging->inputs[i].max_request, 128));
    set->shards = messaging->single_poller ? 1 : MIN(power_of_two(blocks), MAX_SHARDS);
    inboxes->slots = MAX(power_of_two(messaging->capacity), 2);
    while ((uint64_t)(set->shards + locals) * inboxes->slots *
                   (RD_SLOT_BYTES + inboxes->page_bytes) >
               BUDGET_BYTES &&
           inboxes->slots > 2) {
        if (inboxes->slots <= AMPLE_SLOTS && set->shards > 1)
            set->shards /= 2;
        else
            inboxes->slots /= 2;
    }
    set->count = set->shards + locals;
    inboxes->capacity = MIN(messaging->capacity, inboxes->slots);
    inboxes->stride = rd_inbox_page_at(inboxes, inboxes->slots - 1) + inboxes->page_bytes;
}

static int create(struct rd_inbox_set *set, struct rd_error *err)
{
    if (rd_device_create(set->device, &set->memory, bytes_of(set), true, err))
        return rd_error_prefix(err, "inboxes: ");
    set->shape.memory = set->memory.address;
    for (uint32_t i = 0; i < set->count; i++)
        rd_begin_inbox(set, i);
    set->unexported = true;
    return RINGD_OK;
}

static bool is_write(const struct rd_messaging_plan *plan, uint32_t type)
{
    for (uint32_t i = 0; i < plan->input_count; i++)
        if (plan->inputs[i].type == type)
            return plan->inputs[i].sharding != RD_SHARD_ANY;
    return false;
}

/*
 * A one-way message runs once at most, so one that had begun is a dead letter. A forwarded call is
 * dropped here, as its first caller's mark says what is to become of it: if no kernel had begun a
 * write, it starts again from there. So is a message that its sender had not finished writing.
 */
static void recover_inbox(struct rd_engine *engine, struct rd_inbox_set *set, uint32_t index,
                          bool undoes)
{
    struct rd_inbox_copy copy;
    struct rd_inbox_header message;

    rd_copy_inbox(&copy, set, index);
    for (uint32_t seq = copy.first; seq != copy.end; seq++) {
        bool started, waits = rd_inbox_peek(&copy, seq, &message, &started);
        bool one_way = waits && !message.serial;

        set->cut_short |= waits && started && is_write(&set->plan, message.type);
        if (one_way && started && undoes)
            rd_serialize_message(&copy, seq, &message, &set->started);
        else if (one_way && started)
            rd_report_dead_letters(engine, set,
                                   (struct rd_record){.kind = RD_RECORD_FAILED,
                                                      .index = message.type,
                                                      .peer = message.kernel,
                                                      .key = message.key,
                                                      .status = RINGD_E_INTERRUPTED});
        if (!one_way || started)
            rd_inbox_skip(&copy, seq);
    }
    rd_store_inbox(&copy);
}

static int plan_inboxes(struct rd_engine *engine, struct rd_inbox_set *set,
                        const struct rd_kernel_plan *plan, struct rd_error *err)
{
    lay_out(set, plan);
    set->device = engine->device;
    return set->count || plan->messaging.route_count ? rd_open_event_ring(engine, err) : RINGD_OK;
}

int rd_open_inboxes(struct rd_engine *engine, struct rd_inbox_set *set,
                    const struct rd_kernel_plan *plan, int kept, struct rd_error *err)
{
    if (plan_inboxes(engine, set, plan, err))
        return err->status;
    if (!set->count)
        return RINGD_OK;
    if (kept < 0)
        return create(set, err);
    if (rd_device_import(engine->device, &set->memory, kept, bytes_of(set), err))
        return rd_error_prefix(err, "inboxes: ");
    set->shape.memory = set->memory.address;
    return RINGD_OK;
}

void rd_recover_inboxes(struct rd_engine *engine, struct rd_inbox_set *set, bool undoes)
{
    for (uint32_t i = 0; i < set->count; i++)
        recover_inbox(engine, set, i, undoes);
}

void rd_free_inboxes(struct rd_inbox_set *set)
{
    rd_device_free(&set->memory);
    rd_buffer_free(&set->saved);
    rd_buffer_free(&set->started);
}

static bool same_input(const struct rd_input_plan *a, const struct rd_input_plan *b)
{
    return strcmp(a->name, b->name) == 0 && a->type == b->type && a->sharding == b->sharding &&
           a->layout == b->layout && a->reply_layout == b->reply_layout &&
           a->max_request == b->max_request && a->max_reply == b->max_reply;
}

static bool same_inboxes(const struct rd_inbox_set *a, const struct rd_inbox_set *b)
{
    if (a->count != b->count || a->shards != b->shards || a->shape.stride != b->shape.stride ||
        a->shape.capacity != b->shape.capacity || a->plan.priority != b->plan.priority ||
        a->plan.input_count != b->plan.input_count)
        return false;
    for (uint32_t i = 0; i < a->plan.input_count; i++)
        if (!same_input(&a->plan.inputs[i], &b->plan.inputs[i]))
            return false;
    return true;
}

int rd_prepare_inboxes(struct rd_engine *engine, const struct rd_kernel *kernel,
                       struct rd_inbox_set *next, const struct rd_kernel_plan *plan,
                       struct rd_error *err)
{
    if (plan_inboxes(engine, next, plan, err))
        return err->status;
    return !next->count || same_inboxes(&kernel->inboxes, next) ? RINGD_OK : create(next, err);
}

/* Answers a forwarded call, unless its caller has left. */
static void end_call(struct rd_engine *engine, const struct rd_inbox_header *message, int status)
{
    struct rd_lane *lane = rd_lane_of_call(engine, message);
    uint32_t *finished;

    if (!lane)
        return;
    finished = &lane->entry->status.finished;
    rd_set_mark(lane, message->seq, RD_MARK_WRITE | RD_MARK_DONE | RD_MARK_FAILED);
    rd_write_refusal(engine, lane, message->seq, status);
    rd_write_u32(engine->device, finished, rd_read_u32(engine->device, finished) + 1);
}

static void report_by_type(struct rd_engine *engine, const struct rd_inbox_set *set,
                           const uint32_t counts[UINT8_MAX + 1], int status)
{
    for (unsigned type = 0; type <= UINT8_MAX; type++)
        rd_report_dead_letters(engine, set,
                               (struct rd_record){.kind = RD_RECORD_DROPPED_OF_TYPE,
                                                  .index = (uint8_t)type,
                                                  .key = counts[type],
                                                  .status = status});
}

/* Ends the forwarded calls that wait, and unless `calls_only` the one-way messages too. */
static void end_messages(struct rd_engine *engine, const struct rd_inbox_set *set, bool calls_only,
                         int status)
{
    uint32_t counts[UINT8_MAX + 1] = {0};
    struct rd_inbox_walk walk = {.set = set, .leave = rd_store_inbox};

    while (rd_inbox_next(&walk)) {
        if (walk.message.serial)
            end_call(engine, &walk.message, RINGD_E_UNDELIVERED);
        else if (calls_only)
            continue;
        counts[walk.message.type]++;
        rd_inbox_skip(&walk.copy, walk.seq);
    }
    report_by_type(engine, set, counts, status);
}

void rd_empty_inboxes(struct rd_engine *engine, struct rd_kernel *kernel, bool keeps, int status)
{
    rd_retire_sender(engine, kernel, true);
    end_messages(engine, &kernel->inboxes, keeps, status);
}

void rd_cancel_messages(struct rd_engine *engine, const struct rd_inbox_set *set)
{
    end_messages(engine, set, false, RINGD_E_CANCELLED);
}

void rd_change_inboxes(struct rd_engine *engine, struct rd_kernel *kernel,
                       struct rd_inbox_set *next, bool reset)
{
    struct rd_inbox_set *set = &kernel->inboxes;
    struct rd_inbox_set old = *set;
    struct rd_buffer messages = {0};

    rd_retire_sender(engine, kernel, false);
    if (reset)
        rd_cancel_messages(engine, set);
    if (same_inboxes(set, next)) {
        set->plan = next->plan;
        set->changed = true;
        return;
    }
    end_messages(engine, set, true, RINGD_E_SCHEMA);
    rd_serialize_inboxes(set, &messages);
    if (messages.failed)
        end_messages(engine, set, false, RINGD_E_SYSTEM);
    *set = *next;
    *next = old;
    rd_deserialize_inboxes(engine, kernel, messages.data, messages.failed ? 0 : messages.len);
    rd_buffer_free(&messages);
}

void rd_restore_inboxes(struct rd_engine *engine, struct rd_kernel *kernel)
{
    struct rd_buffer *saved = &kernel->inboxes.saved;

    rd_deserialize_inboxes(engine, kernel, saved->data, saved->len);
    rd_buffer_free(saved);
}

void rd_take_back_messages(struct rd_engine *engine, struct rd_kernel *kernel)
{
    struct rd_inbox_set *set = &kernel->inboxes;
    struct rd_inbox_walk walk = {.set = set, .leave = rd_store_inbox};
    uint32_t counts[UINT8_MAX + 1] = {0};

    while (rd_inbox_next(&walk)) {
        if (walk.message.serial)
            end_call(engine, &walk.message, RINGD_E_INTERRUPTED);
        rd_inbox_skip(&walk.copy, walk.seq);
    }
    rd_remove_messages(&set->saved, &set->started);
    rd_count_messages(&set->plan, &set->started, counts);
    report_by_type(engine, set, counts, RINGD_E_FAULT);
}

void rd_swap_inboxes(struct rd_inbox_set *a, struct rd_inbox_set *b)
{
    struct rd_memory held = a->memory;

    a->memory = b->memory;
    b->memory = held;
    a->shape.memory = a->memory.address;
    b->shape.memory = b->memory.address;
    a->changed = true;
}
