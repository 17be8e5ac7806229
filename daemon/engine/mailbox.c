/* A kernel's inboxes through its life: what a death, a reload, an unload and a stop do to them. */
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#include "daemon/engine/engine.h"
#include "proto/wire/lane_memory.h"

#define MOST_SHARDS 128u
#define MOST_HOMES 512u
#define BUDGET_BYTES (128u << 20) /* for all of a kernel's inboxes, unless letters are huge */
#define AMPLE_SLOTS 64u           /* a whole claim: with fewer, fewer inboxes are better */

static uint32_t power_of_two(uint32_t least)
{
    uint32_t power = 1;

    while (power < least)
        power *= 2;
    return power;
}

static uint64_t bytes_of(const struct rd_mailbox *box)
{
    return (uint64_t)RD_INBOXES_AT + (uint64_t)box->count * box->inboxes.stride;
}

/* From the plan alone, so that the next engine comes to the same. */
static void lay_out(struct rd_mailbox *box, const struct rd_kernel_plan *plan)
{
    const struct rd_messaging_plan *mail = &plan->mail;
    struct rd_inboxes *inboxes = &box->inboxes;
    uint32_t blocks = plan->grid[0] * plan->grid[1] * plan->grid[2];
    uint32_t homes = mail->has_local_inbox ? MIN(blocks, MOST_HOMES) : 0;

    *box = (struct rd_mailbox){.plan = *mail};
    memcpy(box->id, plan->id, sizeof box->id);
    if (!mail->port_count)
        return;
    for (uint32_t i = 0; i < mail->port_count; i++)
        if (mail->ports[i].max_request > RD_INLINE_BYTES)
            inboxes->page_bytes =
                MAX(inboxes->page_bytes, roundup(mail->ports[i].max_request, 128));
    box->shards = mail->single_poller ? 1 : MIN(power_of_two(blocks), MOST_SHARDS);
    inboxes->slots = MAX(power_of_two(mail->capacity), 2);
    while ((uint64_t)(box->shards + homes) * inboxes->slots *
                   (RD_SLOT_BYTES + inboxes->page_bytes) >
               BUDGET_BYTES &&
           inboxes->slots > 2) {
        if (inboxes->slots <= AMPLE_SLOTS && box->shards > 1)
            box->shards /= 2;
        else
            inboxes->slots /= 2;
    }
    box->count = box->shards + homes;
    inboxes->capacity = MIN(mail->capacity, inboxes->slots);
    inboxes->stride = rd_inbox_page_at(inboxes, inboxes->slots - 1) + inboxes->page_bytes;
}

static int create(struct rd_mailbox *box, struct rd_error *err)
{
    if (rd_device_create(&box->memory, bytes_of(box), true, err))
        return rd_error_prefix(err, "inboxes: ");
    box->inboxes.memory = box->memory.address;
    for (uint32_t i = 0; i < box->count; i++)
        rd_begin_inbox(box, i);
    box->unlent = true;
    return RINGD_OK;
}

static bool is_write(const struct rd_messaging_plan *plan, uint32_t type)
{
    for (uint32_t i = 0; i < plan->port_count; i++)
        if (plan->ports[i].type == type)
            return plan->ports[i].sharding != RD_SHARD_ANY;
    return false;
}

/*
 * A one-way letter runs once at most, so one that had begun is a dead letter. A forwarded call is
 * dropped here, as its first caller's mark says what is to become of it: if no kernel had begun a
 * write, it starts again from there. So is a letter that its sender had not finished writing.
 */
static void recover_inbox(struct rd_engine *engine, struct rd_mailbox *box, uint32_t index)
{
    struct rd_inbox_copy copy;
    struct rd_inbox_header letter;

    rd_copy_inbox(&copy, box, index);
    for (uint32_t seq = copy.first; seq != copy.end; seq++) {
        bool started, waits = rd_peek_letter(&copy, seq, &letter, &started);
        bool one_way = waits && !letter.serial;

        box->cut_short |= waits && started && is_write(&box->plan, letter.type);
        if (one_way && started)
            rd_report_letters(engine, box,
                              (struct rd_record){.kind = RD_RECORD_FAILED,
                                                 .index = letter.type,
                                                 .peer = rd_sender_of(letter.origin, letter.path),
                                                 .key = letter.key,
                                                 .status = RINGD_E_INTERRUPTED});
        if (!one_way || started)
            rd_void_letter(&copy, seq);
    }
    rd_store_inbox(&copy);
}

static int plan_mailbox(struct rd_engine *engine, struct rd_mailbox *box,
                        const struct rd_kernel_plan *plan, struct rd_error *err)
{
    lay_out(box, plan);
    return box->count || plan->mail.route_count ? rd_open_uplink(engine, err) : RINGD_OK;
}

int rd_open_mailbox(struct rd_engine *engine, struct rd_mailbox *box,
                    const struct rd_kernel_plan *plan, int kept, struct rd_error *err)
{
    if (plan_mailbox(engine, box, plan, err))
        return err->status;
    if (!box->count)
        return RINGD_OK;
    if (kept < 0)
        return create(box, err);
    if (rd_device_import(&box->memory, kept, bytes_of(box), err))
        return rd_error_prefix(err, "inboxes: ");
    box->inboxes.memory = box->memory.address;
    for (uint32_t i = 0; i < box->count; i++)
        recover_inbox(engine, box, i);
    return RINGD_OK;
}

void rd_free_mailbox(struct rd_mailbox *box)
{
    rd_device_free(&box->memory);
    rd_buffer_free(&box->saved);
}

static bool same_port(const struct rd_port_plan *a, const struct rd_port_plan *b)
{
    return strcmp(a->name, b->name) == 0 && a->type == b->type && a->sharding == b->sharding &&
           a->layout == b->layout && a->reply_layout == b->reply_layout &&
           a->max_request == b->max_request && a->max_reply == b->max_reply;
}

static bool same_inboxes(const struct rd_mailbox *a, const struct rd_mailbox *b)
{
    if (a->count != b->count || a->shards != b->shards || a->inboxes.stride != b->inboxes.stride ||
        a->inboxes.capacity != b->inboxes.capacity || a->plan.priority != b->plan.priority ||
        a->plan.port_count != b->plan.port_count)
        return false;
    for (uint32_t i = 0; i < a->plan.port_count; i++)
        if (!same_port(&a->plan.ports[i], &b->plan.ports[i]))
            return false;
    return true;
}

int rd_prepare_mailbox(struct rd_engine *engine, const struct rd_kernel *kernel,
                       struct rd_mailbox *next, const struct rd_kernel_plan *plan,
                       struct rd_error *err)
{
    if (plan_mailbox(engine, next, plan, err))
        return err->status;
    return !next->count || same_inboxes(&kernel->mailbox, next) ? RINGD_OK : create(next, err);
}

/* Answers a forwarded call in the last kernel's stead, unless its caller has left. */
static void end_call(struct rd_engine *engine, const struct rd_inbox_header *letter)
{
    struct rd_kernel *first = engine->kernels[letter->origin >> 1];
    struct rd_lane *lane = first ? first->lanes[letter->path % RD_MAX_LANES] : NULL;
    struct rd_lane_entry *entry;
    uint32_t finished, mark = rd_mark(letter->seq, RD_MARK_WRITE | RD_MARK_DONE | RD_MARK_FAILED);

    if (!lane || lane->serial != letter->serial)
        return;
    entry = &rd_control_of(first)->lanes[lane->index];
    rd_device_write(&rd_control_of(first)->marks[lane->index][letter->seq % RD_MAX_WINDOW], &mark,
                    sizeof mark);
    rd_write_refusal(engine, lane, letter->seq, RINGD_E_UNDELIVERED);
    rd_device_read(&finished, &entry->status.finished, sizeof finished);
    finished++;
    rd_device_write(&entry->status.finished, &finished, sizeof finished);
}

/* Ends the forwarded calls that wait, and unless `calls_only` the one-way letters too. */
static void end_letters(struct rd_engine *engine, const struct rd_mailbox *box, bool calls_only,
                        int status)
{
    uint32_t counts[UINT8_MAX + 1] = {0};
    struct rd_letter_walk walk = {.box = box, .leave = rd_store_inbox};

    while (rd_next_letter(&walk)) {
        if (walk.letter.serial)
            end_call(engine, &walk.letter);
        else if (calls_only)
            continue;
        counts[walk.letter.type]++;
        rd_void_letter(&walk.copy, walk.seq);
    }
    for (unsigned type = 0; type <= UINT8_MAX; type++)
        rd_report_letters(engine, box,
                          (struct rd_record){.kind = RD_RECORD_DROPPED_OF_TYPE,
                                             .index = (uint8_t)type,
                                             .key = counts[type],
                                             .status = status});
}

void rd_empty_mailbox(struct rd_engine *engine, struct rd_kernel *kernel, bool keeps, int status)
{
    end_letters(engine, &kernel->mailbox, keeps && kernel->code->plan.state_count, status);
}

void rd_cancel_letters(struct rd_engine *engine, const struct rd_mailbox *box)
{
    end_letters(engine, box, false, RINGD_E_CANCELLED);
}

void rd_change_mailbox(struct rd_engine *engine, struct rd_kernel *kernel, struct rd_mailbox *next,
                       bool reset)
{
    struct rd_mailbox *box = &kernel->mailbox;
    struct rd_mailbox old = *box;
    struct rd_buffer letters = {0};

    if (reset)
        rd_cancel_letters(engine, box);
    if (same_inboxes(box, next)) {
        box->plan = next->plan;
        return;
    }
    end_letters(engine, box, true, RINGD_E_SCHEMA);
    rd_save_letters(box, &letters);
    if (letters.failed)
        end_letters(engine, box, false, RINGD_E_SYSTEM);
    *box = *next;
    *next = old;
    rd_load_letters(engine, kernel, letters.data, letters.failed ? 0 : letters.len);
    rd_buffer_free(&letters);
}

void rd_restore_letters(struct rd_engine *engine, struct rd_kernel *kernel)
{
    struct rd_buffer *saved = &kernel->mailbox.saved;

    rd_load_letters(engine, kernel, saved->data, saved->len);
    rd_buffer_free(saved);
}

void rd_swap_inboxes(struct rd_engine *engine, struct rd_mailbox *a, struct rd_mailbox *b)
{
    struct rd_memory held = a->memory;

    a->memory = b->memory;
    b->memory = held;
    a->inboxes.memory = a->memory.address;
    b->inboxes.memory = b->memory.address;
    memset(engine->post.linked, 0xff, sizeof engine->post.linked);
}

void rd_abandon_calls(struct rd_engine *engine, struct rd_lane *lane)
{
    struct rd_control_block *control = rd_control_of(lane->kernel);
    uint32_t released = RD_LOAD(lane->head->bell.released, ACQUIRE);
    uint32_t marks[RD_MAX_WINDOW], nobody = 0;

    if (!engine->post.event_ring)
        return;
    rd_device_write(&control->lanes[lane->index].status.serial, &nobody, sizeof nobody);
    if (lane->detached)
        return;
    /* Nothing runs, so what has started and not finished is on its way through other kernels. */
    rd_device_read(marks, control->marks[lane->index], sizeof marks);
    for (uint32_t seq = released; seq != released + lane->shape.window; seq++)
        if ((rd_mark_bits(marks[seq % RD_MAX_WINDOW], seq) & (RD_MARK_STARTED | RD_MARK_DONE)) ==
            RD_MARK_STARTED)
            rd_write_refusal(engine, lane, seq, RINGD_E_DISCONNECTED);
}
