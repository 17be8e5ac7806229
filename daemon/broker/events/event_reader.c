/* Kernels' events and dead letters, from the event ring to the router. The loop's thread only. */
#include "daemon/broker/events/event_reader.h"

#include <fcntl.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <unistd.h>

#include "proto/schema/codec.h"
#include "proto/wire/lane_memory.h"

#define BATCH_BYTES (256u << 10)
#define TURN_CELLS (1u << 16) /* after these the loop gets on with its other work */

static void flush(struct rd_event_ring_reader *reader)
{
    const uint8_t *at = reader->batch.bytes.data;

    for (size_t i = 0; i < reader->batch.count; at += reader->batch.event[i++].len)
        reader->batch.event[i].data = at;
    if (reader->batch.count)
        rd_topics_emit(reader->topics, &(struct rd_events){.topic = reader->batch.route->topic,
                                                           .source = RD_FROM_KERNEL,
                                                           .event = reader->batch.event,
                                                           .count = reader->batch.count});
    reader->batch.count = 0;
    reader->batch.route = NULL;
    rd_buffer_clear(&reader->batch.bytes);
}

static int convert(struct rd_event_ring_reader *reader, const struct rd_type *type,
                   struct rd_error *err)
{
    static const uint8_t empty_map = 0x80;
    size_t start = reader->batch.bytes.len;

    if (!type)
        rd_buffer_append(&reader->batch.bytes, &empty_map, 1);
    else if (rd_buffer_check(&reader->packed, err) ||
             rd_codec_to_msgpack(type, reader->packed.data, reader->packed.len,
                                 &reader->batch.bytes, err))
        return err->status;
    if (reader->batch.bytes.len - start > RD_EVENT_MAX_BYTES)
        return rd_fail(err, RINGD_E_TOO_BIG, "as MessagePack it is over %u bytes",
                       RD_EVENT_MAX_BYTES);
    return rd_buffer_check(&reader->batch.bytes, err);
}

static void add_event(struct rd_event_ring_reader *reader, const struct rd_version *version,
                      uint32_t index)
{
    const struct rd_route_plan *route = &version->plan.messaging.routes[index];
    struct rd_error err;
    size_t start;

    if (reader->batch.route != route || reader->batch.count == RD_READER_EVENTS ||
        reader->batch.bytes.len >= BATCH_BYTES)
        flush(reader);
    reader->batch.route = route;
    start = reader->batch.bytes.len;
    if (convert(reader, version->description.routes[index].type, &err) == RINGD_OK) {
        reader->batch.event[reader->batch.count++].len =
            (uint32_t)(reader->batch.bytes.len - start);
        return;
    }
    flush(reader);
    rd_topics_skip(reader->topics, route->topic, 1);
    rd_topics_dead_letter(reader->topics, &(struct rd_dead_letter){.status = err.status,
                                                                   .message = err.text,
                                                                   .from = version->plan.id,
                                                                   .topic = route->topic});
}

static void name_target(struct rd_dead_letter *letter, const struct rd_version *to, uint32_t type)
{
    if (!to)
        return;
    letter->kernel = to->plan.id;
    if (type < to->description.schema->message_count)
        letter->type = to->description.schema->messages[type].name;
}

static const char *reason_for(const struct rd_version *version, const struct rd_record *record)
{
    bool heap = record->kind == RD_RECORD_DROPPED_OF_TYPE || record->kind == RD_RECORD_DROPPED_ANY;

    for (unsigned i = 0; i < version->description.statuses.count; i++)
        if (version->description.statuses.each[i].status == record->status)
            return version->description.statuses.each[i].text;
    if (heap && record->status == RINGD_E_UNKNOWN_KERNEL)
        return "the kernel was unloaded while they waited";
    if (heap && record->status == RINGD_E_CANCELLED)
        return "the kernel's state was reset or restored while they waited";
    if (heap && record->status == RINGD_E_SCHEMA)
        return "the kernel's inboxes changed while they waited";
    if (heap && record->status == RINGD_E_UNAVAILABLE)
        return "the daemon stopped while they waited";
    return record->status == RINGD_E_FULL ? "the inbox had no room" : NULL;
}

static void add_dead_letter(struct rd_event_ring_reader *reader, const struct rd_version *version,
                            const struct rd_record *record)
{
    const struct rd_route_plan *route =
        &version->plan.messaging.routes[record->index % RD_MAX_ROUTES];
    const struct rd_version *peer =
        record->peer < RD_MAX_KERNELS ? reader->registry->table[record->peer].version : NULL;
    struct rd_dead_letter letter = {
        .status = record->status, .message = reason_for(version, record), .key = record->key};

    if (record->kind == RD_RECORD_UNSENT) {
        letter.from = version->plan.id;
        letter.has_key = true;
        if (route->kind == RD_ROUTE_PUBLISH) {
            letter.topic = route->topic;
            name_target(&letter, peer, record->peer_type);
        } else {
            letter.kernel = route->kernel;
            letter.type = route->message;
        }
    } else {
        name_target(&letter, version,
                    record->kind == RD_RECORD_DROPPED_ANY ? RD_MAX_MESSAGES : record->index);
        letter.has_key = record->kind == RD_RECORD_FAILED;
        letter.from = letter.has_key && peer ? peer->plan.id : NULL;
        letter.count = letter.has_key ? 1 : record->key;
    }
    flush(reader);
    rd_topics_dead_letter(reader->topics, &letter);
}

/* The words of cell `c` of the record at the cursor, or NULL if they are not there yet. */
static const uint32_t *cell_at(struct rd_event_ring_reader *reader, uint32_t c)
{
    const struct rd_cell *cell = &reader->ring->cells[(reader->cursor + c) % RD_EVENT_RING_CELLS];

    /* acquire: pairs with write_ring() in the dispatch loop */
    return RD_LOAD(cell->stamp, ACQUIRE) == rd_event_ring_stamp(reader->cursor + c, c == 0)
               ? cell->word
               : NULL;
}

/* Copies the record at the cursor, with its payload in `packed`, if all of it is there. */
static bool read_record(struct rd_event_ring_reader *reader, struct rd_record *record)
{
    const uint32_t *first = cell_at(reader, 0), *second = cell_at(reader, 1);
    uint32_t cells;
    uint8_t *to;

    if (!first || !second)
        return false;
    memcpy(record, first, RD_CELL_BYTES);
    memcpy((struct rd_cell *)record + 1, second, RD_CELL_BYTES);
    cells = rd_record_cells(record->len);
    if (record->len > RD_EVENT_MAX_BYTES || !cell_at(reader, cells - 1))
        return false;
    rd_buffer_clear(&reader->packed);
    to = rd_buffer_extend(&reader->packed, (size_t)cells * RD_CELL_BYTES);
    for (uint32_t c = RD_HEADER_CELLS; c < cells; c++) {
        const uint32_t *words = cell_at(reader, c);

        if (!words)
            return false;
        if (to)
            memcpy(to + (size_t)(c - RD_HEADER_CELLS) * RD_CELL_BYTES, words, RD_CELL_BYTES);
    }
    reader->packed.len = to ? record->len : 0;
    return true;
}

static void report_lost(struct rd_event_ring_reader *reader, uint32_t count, const char *why)
{
    if (count)
        rd_topics_dead_letter(reader->topics,
                              &(struct rd_dead_letter){
                                  .status = RINGD_E_UNDELIVERED, .message = why, .count = count});
}

/*
 * Returns whether it took all of `most` cells. While an engine lives, what is not whole will be,
 * and a version that is not known is one whose load is about to be answered.
 */
static bool take(struct rd_event_ring_reader *reader, uint32_t most, bool engine_lives)
{
    uint32_t start = reader->cursor, now_lost = RD_LOAD(reader->ring->lost, RELAXED), torn = 0;
    struct rd_record record;

    while (reader->cursor - start < most) {
        const struct rd_version *version =
            read_record(reader, &record) ? rd_registry_by_tag(reader->registry, record.tag) : NULL;

        if (!version && engine_lives)
            break;
        if (!version) {
            torn += cell_at(reader, 0) != NULL;
            reader->cursor++;
            continue;
        }
        if (record.kind == RD_RECORD_EVENT)
            add_event(reader, version, record.index % RD_MAX_ROUTES);
        else
            add_dead_letter(reader, version, &record);
        reader->cursor += rd_record_cells(record.len);
    }
    flush(reader);
    /* release: pairs with the read in the dispatch loop's reserve_cells() */
    RD_STORE(reader->ring->released, reader->cursor, RELEASE);
    report_lost(reader, torn, "the engine died while these events were being published");
    if ((int32_t)(now_lost - reader->lost) > 0) {
        report_lost(reader, now_lost - reader->lost,
                    "dead letters came too fast to be told one by one");
        reader->lost = now_lost;
    }
    return reader->cursor - start >= most;
}

static void on_wakeup(uv_poll_t *poll, int status, int events)
{
    struct rd_event_ring_reader *reader = RD_OWNER(poll, struct rd_event_ring_reader, watch);
    eventfd_t rings;

    (void)status;
    (void)events;
    eventfd_read(reader->wakeup, &rings);
    if (take(reader, TURN_CELLS, true))
        eventfd_write(reader->wakeup, 1);
}

/* Until an engine has used it, reading it would only take memory. */
static bool is_in_use(struct rd_event_ring_reader *reader)
{
    return reader->ring && lseek(reader->memfd, 0, SEEK_DATA) >= 0;
}

void rd_event_ring_reader_drain(struct rd_event_ring_reader *reader)
{
    if (is_in_use(reader))
        take(reader, RD_EVENT_RING_CELLS, true);
}

void rd_event_ring_reader_reset(struct rd_event_ring_reader *reader)
{
    uint32_t filled;
    size_t hole;

    if (!is_in_use(reader))
        return;
    /* It fills from its start, so on a first lap nothing lies past the first hole. */
    hole = (size_t)lseek(reader->memfd, offsetof(struct rd_event_ring, cells), SEEK_HOLE);
    filled =
        (uint32_t)((hole - offsetof(struct rd_event_ring, cells)) / sizeof *reader->ring->cells);
    take(reader, filled < RD_EVENT_RING_CELLS ? filled - reader->cursor : RD_EVENT_RING_CELLS,
         false);
    fallocate(reader->memfd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, 0, sizeof *reader->ring);
    reader->cursor = reader->lost = 0;
}

int rd_event_ring_reader_open(struct rd_event_ring_reader *reader, struct rd_loop *loop,
                              struct rd_registry *registry, struct rd_topics *topics,
                              struct rd_error *err)
{
    void *memory = MAP_FAILED;
    int error;

    reader->registry = registry;
    reader->topics = topics;
    reader->memfd = memfd_create("ringd-events", MFD_CLOEXEC);
    reader->wakeup = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    if (reader->memfd >= 0 && reader->wakeup >= 0 &&
        ftruncate(reader->memfd, sizeof *reader->ring) == 0)
        memory =
            mmap(NULL, sizeof *reader->ring, PROT_READ | PROT_WRITE, MAP_SHARED, reader->memfd, 0);
    if (memory == MAP_FAILED)
        return rd_fail_errno(err, "cannot make the ring for kernels' events");
    error = uv_poll_init(&loop->uv, &reader->watch, reader->wakeup);
    if (error)
        return rd_fail_uv(err, error, "watch the ring for kernels' events");
    reader->ring = memory;
    uv_poll_start(&reader->watch, UV_READABLE, on_wakeup);
    return 0;
}

void rd_event_ring_reader_close(struct rd_event_ring_reader *reader)
{
    if (!reader->ring)
        return;
    uv_close((uv_handle_t *)&reader->watch, NULL);
    munmap(reader->ring, sizeof *reader->ring);
    reader->ring = NULL;
    rd_buffer_free(&reader->packed);
    rd_buffer_free(&reader->batch.bytes);
}
