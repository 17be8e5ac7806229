/* Kernels' events and dead letters, from the uplink to the hub. The loop's thread only. */
#include "daemon/broker/events/uplink.h"

#include <fcntl.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <unistd.h>

#include "daemon/broker/events/topics.h"
#include "daemon/broker/kernels/kernels.h"
#include "proto/schema/codec.h"
#include "proto/wire/lane_memory.h"

#define BATCH_EVENTS 1024u
#define BATCH_BYTES (256u << 10)
#define TURN_CELLS (1u << 16) /* after these the loop gets on with its other work */

static struct rd_event_ring *event_ring;
static int memfd = -1, bell = -1;
static uv_poll_t watch;
static uint32_t cursor, lost;
static struct rd_buffer packed;

/* Events of one route in a row. */
static struct {
    const struct rd_version *version;
    uint32_t route;
    const struct rd_type *type;
    struct rd_buffer bytes;
    size_t count;
    struct rd_event event[BATCH_EVENTS];
} batch;

static void flush(void)
{
    const uint8_t *at = batch.bytes.data;

    for (size_t i = 0; i < batch.count; at += batch.event[i++].len)
        batch.event[i].data = at;
    if (batch.count)
        rd_topics_emit(
            &(struct rd_events){.topic = batch.version->plan.mail.routes[batch.route].topic,
                                .source = RD_FROM_KERNEL,
                                .event = batch.event,
                                .count = batch.count});
    batch.count = 0;
    batch.version = NULL;
    rd_buffer_clear(&batch.bytes);
}

static int convert(struct rd_error *err)
{
    static const uint8_t empty_map = 0x80;
    size_t start = batch.bytes.len;

    if (!batch.type)
        rd_buffer_append(&batch.bytes, &empty_map, 1);
    else if (rd_buffer_check(&packed, err) ||
             rd_codec_to_msgpack(batch.type, packed.data, packed.len, &batch.bytes, err))
        return err->status;
    if (batch.bytes.len - start > RD_EVENT_MAX_BYTES)
        return rd_fail(err, RINGD_E_TOO_BIG, "as MessagePack it is over %u bytes",
                       RD_EVENT_MAX_BYTES);
    return rd_buffer_check(&batch.bytes, err);
}

static void add_event(const struct rd_version *version, uint32_t route)
{
    const char *topic = version->plan.mail.routes[route].topic;
    struct rd_error err;
    size_t start;

    if (batch.version != version || batch.route != route || batch.count == BATCH_EVENTS ||
        batch.bytes.len >= BATCH_BYTES) {
        flush();
        batch.version = version;
        batch.route = route;
        batch.type = version->description.routes[route].type;
    }
    start = batch.bytes.len;
    if (convert(&err) == RINGD_OK) {
        batch.event[batch.count++].len = (uint32_t)(batch.bytes.len - start);
        return;
    }
    flush();
    rd_topics_skip(topic, 1);
    rd_topics_dead_letter(&(struct rd_dead_letter){
        .status = err.status, .message = err.text, .from = version->plan.id, .topic = topic});
}

static const struct rd_version *version_at(uint32_t index)
{
    const struct rd_kernel *kernel = rd_kernels_from(index);

    return kernel && kernel->index == index ? kernel->version : NULL;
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

static void add_dead_letter(const struct rd_version *version, const struct rd_record *record)
{
    const struct rd_route_plan *route = &version->plan.mail.routes[record->index % RD_MAX_ROUTES];
    const struct rd_version *peer = version_at(record->peer);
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
    flush();
    rd_topics_dead_letter(&letter);
}

static const struct rd_version *version_of(uint32_t tag)
{
    if (batch.version && batch.version->plan.mail.tag == tag)
        return batch.version;
    RD_EACH_LOADED (each)
        if (each->version->plan.mail.tag == tag)
            return each->version;
    return NULL;
}

/* The words of cell `c` of the record at the cursor, or NULL if they are not there yet. */
static const uint32_t *cell_at(uint32_t c)
{
    const struct rd_cell *cell = &event_ring->cells[(cursor + c) % RD_EVENT_RING_CELLS];

    /* acquire: pairs with write_uplink() in the dispatch loop */
    return RD_LOAD(cell->stamp, ACQUIRE) == rd_event_ring_stamp(cursor + c, c == 0) ? cell->word
                                                                                    : NULL;
}

/* Copies the record at the cursor, with its payload in `packed`, if all of it is there. */
static bool read_record(struct rd_record *record)
{
    const uint32_t *first = cell_at(0), *second = cell_at(1);
    uint32_t cells;
    uint8_t *to;

    if (!first || !second)
        return false;
    memcpy(record, first, RD_CELL_BYTES);
    memcpy((struct rd_cell *)record + 1, second, RD_CELL_BYTES);
    cells = rd_record_cells(record->len);
    if (record->len > RD_EVENT_MAX_BYTES || !cell_at(cells - 1))
        return false;
    rd_buffer_clear(&packed);
    to = rd_buffer_extend(&packed, (size_t)cells * RD_CELL_BYTES);
    for (uint32_t c = RD_HEADER_CELLS; c < cells; c++) {
        const uint32_t *words = cell_at(c);

        if (!words)
            return false;
        if (to)
            memcpy(to + (size_t)(c - RD_HEADER_CELLS) * RD_CELL_BYTES, words, RD_CELL_BYTES);
    }
    packed.len = to ? record->len : 0;
    return true;
}

static void report_lost(uint32_t count, const char *why)
{
    if (count)
        rd_topics_dead_letter(&(struct rd_dead_letter){
            .status = RINGD_E_UNDELIVERED, .message = why, .count = count});
}

/*
 * Returns whether it took all of `most` cells. While an engine lives, what is not whole will be,
 * and a version that is not known is one whose load is about to be answered.
 */
static bool take(uint32_t most, bool engine_lives)
{
    uint32_t start = cursor, now_lost = RD_LOAD(event_ring->lost, RELAXED), torn = 0;
    struct rd_record record;

    while (cursor - start < most) {
        const struct rd_version *version = read_record(&record) ? version_of(record.tag) : NULL;

        if (!version && engine_lives)
            break;
        if (!version) {
            torn += cell_at(0) != NULL;
            cursor++;
            continue;
        }
        if (record.kind == RD_RECORD_EVENT)
            add_event(version, record.index % RD_MAX_ROUTES);
        else
            add_dead_letter(version, &record);
        cursor += rd_record_cells(record.len);
    }
    flush();
    /* release: pairs with the read in the dispatch loop's take_cells() */
    RD_STORE(event_ring->released, cursor, RELEASE);
    report_lost(torn, "the engine died while these events were being published");
    if ((int32_t)(now_lost - lost) > 0) {
        report_lost(now_lost - lost, "dead letters came too fast to be told one by one");
        lost = now_lost;
    }
    return cursor - start >= most;
}

static void on_bell(uv_poll_t *poll, int status, int events)
{
    eventfd_t rings;

    (void)poll;
    (void)status;
    (void)events;
    eventfd_read(bell, &rings);
    if (take(TURN_CELLS, true))
        eventfd_write(bell, 1);
}

/* Until an engine has used it, reading it would only take memory. */
static bool is_in_use(void)
{
    return event_ring && lseek(memfd, 0, SEEK_DATA) >= 0;
}

void rd_event_ring_drain(void)
{
    if (is_in_use())
        take(RD_EVENT_RING_CELLS, true);
}

void rd_event_ring_reset(void)
{
    uint32_t filled;
    size_t hole;

    if (!is_in_use())
        return;
    /* It fills from its start, so on a first lap nothing lies past the first hole. */
    hole = (size_t)lseek(memfd, offsetof(struct rd_event_ring, cells), SEEK_HOLE);
    filled = (uint32_t)((hole - offsetof(struct rd_event_ring, cells)) / sizeof *event_ring->cells);
    take(filled < RD_EVENT_RING_CELLS ? filled - cursor : RD_EVENT_RING_CELLS, false);
    fallocate(memfd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, 0, sizeof *event_ring);
    cursor = lost = 0;
}

int rd_event_ring_open(struct rd_error *err)
{
    void *memory = MAP_FAILED;
    int error;

    memfd = memfd_create("ringd-uplink", MFD_CLOEXEC);
    bell = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    if (memfd >= 0 && bell >= 0 && ftruncate(memfd, sizeof *event_ring) == 0)
        memory = mmap(NULL, sizeof *event_ring, PROT_READ | PROT_WRITE, MAP_SHARED, memfd, 0);
    if (memory == MAP_FAILED)
        return rd_fail_errno(err, "cannot make the ring for kernels' events");
    error = uv_poll_init(uv_default_loop(), &watch, bell);
    if (error)
        return rd_fail_uv(err, error, "watch the ring for kernels' events");
    event_ring = memory;
    uv_poll_start(&watch, UV_READABLE, on_bell);
    return 0;
}

void rd_event_ring_close(void)
{
    if (!event_ring)
        return;
    uv_close((uv_handle_t *)&watch, NULL);
    munmap(event_ring, sizeof *event_ring);
    event_ring = NULL;
    rd_buffer_free(&packed);
    rd_buffer_free(&batch.bytes);
}

int rd_event_ring_fd(void)
{
    return memfd;
}

int rd_event_ring_bell_fd(void)
{
    return bell;
}
