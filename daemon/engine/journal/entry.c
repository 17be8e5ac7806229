/* Makes a kernel's entry in the journal. */
#include "daemon/engine/journal/entry.h"

#include <string.h>
#include <sys/param.h>

#include "daemon/engine/journal/collector.h"
#include "daemon/engine/messaging/inbox_serialize.h"
#include "daemon/storage/disk.h"

/* What a snapshot costs however small it is, as bytes: its syncs. */
#define LEAST_WEIGHT (256u << 10)

void rd_begin_draft(struct rd_entry_draft *draft, struct rd_kernel *kernel, uint64_t commit,
                    struct rd_buffer *out)
{
    const struct rd_history *history = &kernel->lineage.history;
    struct rd_entry entry = {
        .commit = commit, .follows = kernel->commits.base, .taken_ms = rd_wall_ms()};
    size_t section;

    memcpy(entry.id, kernel->code->plan.id, strlen(kernel->code->plan.id));
    *draft = (struct rd_entry_draft){kernel, out, .start = out->len};
    draft->begun = rd_begin_entry(out, &entry);
    if (!history->count) /* it has no state */
        return;
    section = rd_begin_section(out, RD_SECTION_EPOCHS, 0, 0);
    rd_buffer_append(out, history->epochs, history->count * sizeof *history->epochs);
    rd_end_section(out, section);
}

/* The journal's items of a state all have one size, so a short one is padded. */
static void add_item(struct rd_buffer *out, const struct rd_state_plan *state,
                     const struct rd_item *item)
{
    size_t front = state->per_key ? sizeof(struct rd_key_record) : sizeof item->index;
    size_t size =
        rd_padded_item(state->per_key ? state->bytes : MIN(rd_saved_bytes(state), RD_PAGE_BYTES));
    size_t given = MIN(item->bytes - sizeof *item, size);
    uint8_t *room = rd_buffer_extend(out, front + size);

    if (!room)
        return;
    memcpy(room, &(struct rd_key_record){item->index, item->age_ns}, front);
    memcpy(room + front, item + 1, given);
    memset(room + front + given, 0, size - given);
}

void rd_add_collected(struct rd_entry_draft *draft, const struct rd_collection_result *result)
{
    const struct rd_kernel_plan *plan = &draft->kernel->code->plan;
    uint32_t changed = 0;

    RD_EACH_COLLECTED (item, result->items, result->filled)
        changed |= 1u << item->state;
    for (uint32_t i = 0; i < plan->state_count; i++) {
        const struct rd_state_plan *state = &plan->states[i];
        size_t section;

        if (state->growable && result->states[i].extent != result->states[i].old_extent)
            changed |= 1u << i;
        if (!(changed >> i & 1) && !state->idle_ms) /* whose keys have aged all the same */
            continue;
        section = rd_begin_section(
            draft->out, state->per_key ? RD_SECTION_KEYS : RD_SECTION_PAGES, i,
            state->per_key ? result->states[i].elapsed_ns : result->states[i].extent);
        RD_EACH_COLLECTED (item, result->items, result->filled)
            if (item->state == i)
                add_item(draft->out, state, item);
        rd_end_section(draft->out, section);
    }
    draft->changed |= changed != 0;
}

uint64_t rd_digest_messages(const void *data, size_t len)
{
    return rd_checksum(data, len, 1);
}

static void add_messages(struct rd_engine *engine, struct rd_entry_draft *draft)
{
    struct rd_kernel *kernel = draft->kernel;
    struct rd_buffer *out = draft->out;
    size_t section = rd_begin_section(out, RD_SECTION_MESSAGES, 0, 0), first = out->len;
    uint64_t digest;

    rd_serialize_owed_messages(engine, &kernel->inboxes, out);
    rd_end_section(out, section);
    digest = out->failed ? 0 : rd_digest_messages(out->data + first, out->len - first);
    draft->changed |= kernel->inboxes.count && digest != kernel->commits.messages_digest;
    kernel->commits.messages_digest = digest;
}

static void weigh(struct rd_journal *journal, struct rd_kernel *kernel,
                  const struct rd_collection_result *result)
{
    const struct rd_kernel_plan *plan = &kernel->code->plan;
    uint64_t weight = LEAST_WEIGHT;

    for (uint32_t i = 0; result && i < plan->state_count; i++)
        weight +=
            result->states[i].extent *
            (plan->states[i].per_key ? plan->states[i].bytes + sizeof(struct rd_key_record) : 1);
    if (kernel->commits.weighed_in == journal->generation)
        journal->weight -= kernel->commits.weight;
    journal->weight += kernel->commits.weight = weight;
    kernel->commits.weighed_in = journal->generation;
}

bool rd_end_draft(struct rd_engine *engine, struct rd_entry_draft *draft,
                  const struct rd_collection_result *result)
{
    uint64_t writes = (result ? result->writes : 0) + draft->kernel->lineage.writes_offset;
    struct rd_buffer *out = draft->out;

    add_messages(engine, draft);
    if (!draft->changed && (!result || result->writes == result->old_writes)) {
        out->len = draft->start;
        return false;
    }
    rd_end_entry(out, draft->begun);
    if (!out->failed)
        memcpy(out->data + draft->start + offsetof(struct rd_entry, writes), &writes,
               sizeof writes);
    weigh(engine->journal, draft->kernel, result);
    return true;
}
