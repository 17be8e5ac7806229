/*
 * Lays a kernel's entries over its snapshot, one state at a time.
 *
 * The *chain* is the entries that lead on from the snapshot's commit. When a state's stream begins,
 * the chain's items for it are sorted by page or key, and only the newest of each is kept. An array
 * is then the snapshot's bytes, cut or padded to its last size, with those pages on top. A per-key
 * state is the snapshot's keys that no item names, and then the keys that items have put.
 */
#include "daemon/storage/replay.h"

#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

struct change {
    uint64_t index;      /* of a page, or a key */
    uint64_t rank;       /* among the changes to it, the highest holds */
    uint64_t age_ns;     /* of a key at the end of the chain, or RD_DROPPED */
    const uint8_t *data; /* in the journal */
};

/* The stream of one state. */
struct stream {
    bool begun, changed;
    bool snapshot_ended;
    struct rd_buffer changes;
    size_t count, next;
    uint64_t at, bytes; /* of an array; of a per-key state, within `record` */
    uint64_t elapsed_ns, keys;
    uint8_t *record; /* a key's record and value */
};

struct rd_replay {
    struct rd_snapshot *snapshot;
    struct rd_snapshot_head head;
    struct rd_entries chain;
    struct rd_replay_outcome outcome;
    const struct rd_section *messages; /* the last; NULL: the snapshot's hold */
    uint32_t state;
    struct stream stream;
};

static int misfit(const struct rd_replay *replay, struct rd_error *err)
{
    return rd_fail(err, RINGD_E_INVALID,
                   "the journal is damaged: an entry for '%s' does not fit its snapshot",
                   replay->head.id);
}

/* ---- Opening ---- */

static struct rd_entries find_chain(struct rd_entries entries, struct rd_replay_outcome *outcome)
{
    uint64_t commit = outcome->snapshot.commit;
    size_t first = 0, end;

    while (first < entries.count && entries.of[first]->commit <= commit)
        first++;
    for (end = first; commit && end < entries.count && entries.of[end]->follows == commit; end++)
        commit = entries.of[end]->commit;
    outcome->applied = end - first;
    outcome->unlinked = entries.count - end;
    return (struct rd_entries){end > first ? entries.of + first : NULL, end - first};
}

static uint64_t item_bytes(const struct rd_state_plan *state)
{
    return state->per_key ? sizeof(struct rd_key_record) + rd_padded_item(state->bytes)
                          : sizeof(uint64_t) + rd_padded_item(MIN(state->bytes, RD_PAGE_BYTES));
}

static bool fits_its_state(const struct rd_snapshot_head *head, const struct rd_section *section)
{
    const struct rd_state_plan *state = &head->states[section->state % RD_MAX_STATES];

    if (section->state >= head->state_count || section->bytes % item_bytes(state) ||
        (section->kind == RD_SECTION_KEYS) != (state->per_key != 0))
        return false;
    if (state->per_key || section->value == state->bytes)
        return true;
    return state->growable && section->value < state->bytes &&
           section->value % (state->bytes / state->shape[0]) == 0;
}

/* Checks a section, and takes what it says of the kernel as a whole. */
static bool take_section(struct rd_replay *replay, const struct rd_section *section)
{
    struct rd_history *history = &replay->head.history;

    switch (section->kind) {
    case RD_SECTION_EPOCHS:
        if (!section->bytes || section->bytes > sizeof history->epochs ||
            section->bytes % sizeof *history->epochs)
            return false;
        *history = (struct rd_history){.count = section->bytes / sizeof *history->epochs};
        memcpy(history->epochs, section + 1, section->bytes);
        return true;
    case RD_SECTION_MESSAGES:
        replay->messages = section;
        replay->head.has_messages = section->bytes;
        return true;
    case RD_SECTION_PAGES:
    case RD_SECTION_KEYS:
        return fits_its_state(&replay->head, section);
    default:
        return true;
    }
}

static int take_chain(struct rd_replay *replay, struct rd_error *err)
{
    for (size_t i = 0; i < replay->chain.count; i++) {
        const struct rd_entry *entry = replay->chain.of[i];

        RD_EACH_SECTION (section, entry)
            if (!take_section(replay, section))
                return misfit(replay, err);
        replay->head.stamp = (struct rd_snapshot_stamp){
            rd_present_epoch(&replay->head.history), entry->writes, entry->taken_ms, entry->commit};
    }
    return 0;
}

struct rd_replay *rd_replay_open(const char *path, struct rd_entries entries,
                                 struct rd_snapshot_head *head, struct rd_error *err)
{
    struct rd_replay *replay = calloc(1, sizeof *replay);

    if (!replay) {
        rd_fail_errno(err, "cannot read %s", path);
        return NULL;
    }
    if ((replay->snapshot = rd_snapshot_open(path, &replay->head, err))) {
        replay->outcome.snapshot = replay->head.stamp;
        replay->chain = find_chain(entries, &replay->outcome);
        if (take_chain(replay, err) == 0) {
            *head = replay->head;
            return replay;
        }
    }
    rd_replay_close(replay);
    return NULL;
}

struct rd_replay_outcome rd_replay_outcome(const struct rd_replay *replay)
{
    return replay->outcome;
}

/* ---- A state's changes ---- */

static uint64_t older(uint64_t age_ns, uint64_t by_ns)
{
    return age_ns + MIN(by_ns, RD_DROPPED - 1 - MIN(age_ns, RD_DROPPED - 1));
}

/* A key that moves to another slot is dropped and put in one entry, where the put holds. */
static void add_items(struct stream *stream, const struct rd_state_plan *state,
                      const struct rd_section *section, size_t entry)
{
    const uint8_t *items = (const uint8_t *)(section + 1);
    size_t front = state->per_key ? sizeof(struct rd_key_record) : sizeof(uint64_t);

    for (uint64_t at = 0; at < section->bytes; at += item_bytes(state)) {
        struct rd_key_record record = {0};

        memcpy(&record, items + at, front);
        rd_buffer_append(&stream->changes,
                         &(struct change){record.key, 2 * entry + (record.age_ns != RD_DROPPED),
                                          older(record.age_ns, stream->elapsed_ns),
                                          items + at + front},
                         sizeof(struct change));
    }
}

static int compare_indexes(const void *left, const void *right)
{
    const struct change *a = left, *b = right;

    return (a->index > b->index) - (a->index < b->index);
}

static int compare_changes(const void *left, const void *right)
{
    const struct change *a = left, *b = right;

    return a->index != b->index ? compare_indexes(a, b) : (a->rank < b->rank) - (a->rank > b->rank);
}

static void keep_newest(struct stream *stream)
{
    struct change *changes = (void *)stream->changes.data;
    size_t all = stream->changes.len / sizeof *changes;

    if (all)
        qsort(changes, all, sizeof *changes, compare_changes);
    for (size_t i = 0; i < all; i++)
        if (!stream->count || changes[stream->count - 1].index != changes[i].index)
            changes[stream->count++] = changes[i];
}

/* The newest entry first, so that the time since each is known when it is reached. */
static int begin_stream(struct rd_replay *replay, struct rd_error *err)
{
    const struct rd_state_plan *state = &replay->head.states[replay->state];
    uint32_t kind = state->per_key ? RD_SECTION_KEYS : RD_SECTION_PAGES;
    struct stream *stream = &replay->stream;

    stream->begun = true;
    for (size_t i = replay->chain.count; i--;) {
        const struct rd_section *last = NULL;

        RD_EACH_SECTION (section, replay->chain.of[i])
            if (section->kind == kind && section->state == replay->state)
                add_items(stream, state, last = section, i);
        if (last && state->per_key)
            stream->elapsed_ns = older(stream->elapsed_ns, last->value);
        else if (last && !stream->changed)
            stream->bytes = last->value;
        stream->changed |= last != NULL;
    }
    keep_newest(stream);
    if (stream->changed && state->per_key && !(stream->record = malloc(item_bytes(state))))
        return rd_fail_errno(err, "cannot read the journal");
    return rd_buffer_check(&stream->changes, err);
}

static void end_stream(struct rd_replay *replay)
{
    rd_buffer_free(&replay->stream.changes);
    free(replay->stream.record);
    replay->stream = (struct stream){0};
    replay->state++;
}

/* ---- Reading ---- */

/* Gives nothing once the snapshot's stream of this state has ended. */
static ssize_t read_snapshot(struct rd_replay *replay, void *to, size_t len, struct rd_error *err)
{
    ssize_t got =
        replay->stream.snapshot_ended ? 0 : rd_snapshot_read(replay->snapshot, to, len, err);

    replay->stream.snapshot_ended |= got >= 0 && (size_t)got < len;
    return got;
}

static void lay_pages(struct stream *stream, uint8_t *to, size_t len)
{
    const struct change *pages = (const void *)stream->changes.data;
    uint64_t end = stream->at + len;

    while (stream->next < stream->count && pages[stream->next].index < stream->at / RD_PAGE_BYTES)
        stream->next++;
    for (size_t i = stream->next; i < stream->count && pages[i].index < howmany(end, RD_PAGE_BYTES);
         i++) {
        uint64_t page_at = pages[i].index * RD_PAGE_BYTES, from = MAX(page_at, stream->at);

        memcpy(to + (from - stream->at), pages[i].data + (from - page_at),
               MIN(page_at + RD_PAGE_BYTES, end) - from);
    }
}

static ssize_t read_array(struct rd_replay *replay, uint8_t *to, size_t len, struct rd_error *err)
{
    struct stream *stream = &replay->stream;
    size_t step = MIN(len, stream->bytes - stream->at);
    ssize_t got = read_snapshot(replay, to, step, err);

    if (got < 0 || (step < len && read_snapshot(replay, NULL, SSIZE_MAX, err) < 0))
        return err->status;
    if (to) {
        memset(to + got, 0, step - (size_t)got);
        lay_pages(stream, to, step);
    }
    stream->at += step;
    return (ssize_t)step;
}

/* Puts the next key in `record`. Returns 1, 0 after the last, or a status. */
static int next_key(struct rd_replay *replay, const struct rd_state_plan *state,
                    struct rd_error *err)
{
    struct stream *stream = &replay->stream;
    const struct change *changes = (const void *)stream->changes.data;
    struct rd_key_record *record = (void *)stream->record;
    ssize_t got;

    while ((got = read_snapshot(replay, record, sizeof *record + state->bytes, err)) > 0) {
        record->age_ns = older(record->age_ns, stream->elapsed_ns);
        if (!stream->count || !bsearch(&(struct change){.index = record->key}, changes,
                                       stream->count, sizeof *changes, compare_indexes))
            return 1;
    }
    while (got == 0 && stream->next < stream->count) {
        const struct change *change = &changes[stream->next++];

        if (change->age_ns != RD_DROPPED) {
            *record = (struct rd_key_record){change->index, change->age_ns};
            memcpy(record + 1, change->data, state->bytes);
            return 1;
        }
    }
    return (int)got;
}

static ssize_t read_keys(struct rd_replay *replay, uint8_t *to, size_t len, struct rd_error *err)
{
    const struct rd_state_plan *state = &replay->head.states[replay->state];
    struct stream *stream = &replay->stream;
    size_t done = 0;

    while (done < len) {
        size_t step;

        if (stream->at == stream->bytes) {
            int got = next_key(replay, state, err);

            if (got <= 0)
                return got ? got : (ssize_t)done;
            if (++stream->keys > state->per_key)
                return misfit(replay, err);
            stream->at = 0;
            stream->bytes = sizeof(struct rd_key_record) + state->bytes;
        }
        step = MIN(len - done, stream->bytes - stream->at);
        if (to)
            memcpy(to + done, stream->record + stream->at, step);
        stream->at += step;
        done += step;
    }
    return (ssize_t)done;
}

static ssize_t read_messages(struct rd_replay *replay, uint8_t *to, size_t len)
{
    struct stream *stream = &replay->stream;
    size_t step = MIN(len, replay->messages->bytes - stream->at);

    if (to)
        memcpy(to, (const uint8_t *)(replay->messages + 1) + stream->at, step);
    stream->at += step;
    return (ssize_t)step;
}

ssize_t rd_replay_read(struct rd_replay *replay, void *to, size_t len, struct rd_error *err)
{
    ssize_t got;

    if (replay->state >= replay->head.state_count)
        return replay->messages ? read_messages(replay, to, len)
                                : rd_snapshot_read(replay->snapshot, to, len, err);
    if (!replay->stream.begun && begin_stream(replay, err))
        return err->status;
    if (!replay->stream.changed)
        got = read_snapshot(replay, to, len, err);
    else if (replay->head.states[replay->state].per_key)
        got = read_keys(replay, to, len, err);
    else
        got = read_array(replay, to, len, err);
    if (got >= 0 && (size_t)got < len)
        end_stream(replay);
    return got;
}

void rd_replay_close(struct rd_replay *replay)
{
    if (!replay)
        return;
    end_stream(replay);
    rd_snapshot_close(replay->snapshot);
    free(replay);
}
