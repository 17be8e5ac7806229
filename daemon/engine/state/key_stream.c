/* Joins keys with their values for a get, and parts them for a put. The keys wait on the host. */
#include "daemon/engine/state/key_stream.h"

#include <string.h>
#include <sys/param.h>

#include "daemon/engine/core/poller.h"

#define ENTRIES_AT_ONCE 8192u
#define VALUE_BYTES_AT_ONCE (256u << 10)
#define KEY_BYTES sizeof(uint64_t)
#define CLOCK_START_NS (UINT64_C(1) << 62)

struct rd_key_place {
    uint64_t key;
    uint64_t value_at; /* from the start of the state */
};

/* A run of the stream that lies within one key, or within one value. */
struct piece {
    struct rd_key_place *place;
    bool of_key;
    uint64_t at; /* within the key, or the value */
    size_t len;
};

static struct piece piece_at(const struct rd_key_stream *stream, uint64_t at, size_t most)
{
    const uint64_t record = KEY_BYTES + stream->state->bytes, offset = at % record;
    struct rd_key_place *place = (struct rd_key_place *)stream->keys.data + at / record;

    if (offset < KEY_BYTES)
        return (struct piece){place, true, offset, MIN(most, KEY_BYTES - offset)};
    return (struct piece){place, false, offset - KEY_BYTES, MIN(most, record - offset)};
}

/* ---- Get ---- */

int rd_list_keys(struct rd_engine *engine, struct rd_key_stream *stream, const char *base,
                 struct rd_error *err)
{
    const struct rd_state_plan *state = stream->state;
    const char *on_device = base + rd_key_entries_at(state->per_key, state->bytes);
    struct rd_key_entry entries[ENTRIES_AT_ONCE];
    struct rd_key_table table;
    uint64_t now;

    rd_device_read(stream->device, &table, base + rd_key_table_at(state->per_key, state->bytes),
                   sizeof table);
    now = rd_key_time(rd_now_ns(), table.clock.offset_ns, table.clock.limit_ns);
    for (uint64_t i = 0, used = MIN(table.fresh, state->per_key); i < used; i++) {
        const struct rd_key_entry *entry = &entries[i % ENTRIES_AT_ONCE];

        if (entry == entries) {
            rd_device_read(stream->device, entries, on_device + i * sizeof *entry,
                           MIN(used - i, ENTRIES_AT_ONCE) * sizeof *entry);
            rd_service_events(engine);
        }
        if (!entry->used_ns || (state->idle_ms && entry->used_ns + state->idle_ms * RD_MS < now))
            continue;
        rd_buffer_append(&stream->keys, &(struct rd_key_place){entry->key, i * state->bytes},
                         sizeof(struct rd_key_place));
        stream->count++;
        stream->value_bytes = (i + 1) * state->bytes;
    }
    return rd_buffer_check(&stream->keys, err);
}

void rd_read_key_stream(const struct rd_key_stream *stream, const char *values, uint64_t at,
                        char *out, size_t len)
{
    char held[VALUE_BYTES_AT_ONCE];
    uint64_t held_at = 0, held_end = 0;

    for (uint64_t end = at + len; at < end;) {
        struct piece piece = piece_at(stream, at, MIN(end - at, sizeof held));
        uint64_t from = piece.place->value_at + piece.at;

        if (!piece.of_key && from + piece.len > held_end) {
            held_at = from;
            held_end = MIN(from + sizeof held, stream->value_bytes);
            rd_device_read(stream->device, held, values + held_at, held_end - held_at);
        }
        out = mempcpy(out,
                      piece.of_key ? (char *)&piece.place->key + piece.at : held + (from - held_at),
                      piece.len);
        at += piece.len;
    }
}

/* ---- Put ---- */

int rd_expect_keys(struct rd_key_stream *stream, uint64_t count, struct rd_error *err)
{
    stream->count = count;
    stream->value_bytes = count * stream->state->bytes;
    rd_buffer_extend(&stream->keys, count * sizeof(struct rd_key_place));
    return rd_buffer_check(&stream->keys, err);
}

/* Only the entries and the table's head: the next launch derives the chains. */
static void write_entries(const struct rd_key_stream *stream, char *base, uint64_t first,
                          uint64_t end)
{
    const struct rd_state_plan *state = stream->state;
    const struct rd_key_place *places = (const struct rd_key_place *)stream->keys.data;
    const struct rd_key_table table = {
        .clock = {.offset_ns = CLOCK_START_NS - rd_now_ns(), .limit_ns = CLOCK_START_NS},
        .fresh = (uint32_t)end};
    char *on_device = base + rd_key_entries_at(state->per_key, state->bytes);
    struct rd_key_entry entries[ENTRIES_AT_ONCE];

    for (uint64_t count; (count = MIN(end - first, ENTRIES_AT_ONCE)); first += count) {
        for (uint64_t i = 0; i < count; i++)
            entries[i] = (struct rd_key_entry){places[first + i].key, .used_ns = CLOCK_START_NS};
        rd_device_write(stream->device, on_device + first * sizeof *entries, entries,
                        count * sizeof *entries);
    }
    rd_device_write(stream->device, base + rd_key_table_at(state->per_key, state->bytes), &table,
                    sizeof table);
}

void rd_write_key_stream(struct rd_key_stream *stream, char *base, uint64_t at, char *in,
                         size_t len)
{
    const uint64_t each = stream->state->bytes, record = KEY_BYTES + each;
    const uint64_t values_at = at / record * each + MAX(at % record, KEY_BYTES) - KEY_BYTES;
    char *values_end = in;

    for (size_t done = 0; done < len;) {
        struct piece piece = piece_at(stream, at + done, len - done);

        if (piece.of_key)
            memcpy((char *)&piece.place->key + piece.at, in + done, piece.len);
        else
            values_end = (char *)memmove(values_end, in + done, piece.len) + piece.len;
        done += piece.len;
    }
    rd_device_write(stream->device, base + values_at, in, (size_t)(values_end - in));
    write_entries(stream, base, at / record, (at + len) / record);
}
