/* Writes and reads the journal's records, in memory. */
#include "daemon/storage/journal_format.h"

#include <string.h>
#include <sys/param.h>

#include "daemon/storage/disk.h"

#define MAGIC "RINGDJNL"

_Static_assert(sizeof(struct rd_segment_head) == 40 && sizeof(struct rd_record_head) == 40 &&
                   sizeof(struct rd_entry) == 104 && sizeof(struct rd_section) == 24,
               "the stored layout");

static uint64_t checksum_of_segment(const struct rd_segment_head *head)
{
    return rd_checksum(head, offsetof(struct rd_segment_head, checksum), 0);
}

static uint64_t checksum_of_record(const struct rd_record_head *head, uint64_t salt)
{
    return rd_checksum(head, offsetof(struct rd_record_head, checksum), salt);
}

/* ---- Writing ---- */

static void pad(struct rd_buffer *out, size_t unit)
{
    static const char zeros[RD_SECTOR_BYTES];

    if (out->len % unit)
        rd_buffer_append(out, zeros, unit - out->len % unit);
}

/* An entry's head and a section's both end with the count of the bytes that follow them. */
static void end_part(struct rd_buffer *out, size_t begun)
{
    uint64_t bytes;

    pad(out, sizeof bytes);
    bytes = out->len - begun;
    if (!out->failed)
        memcpy(out->data + begun - sizeof bytes, &bytes, sizeof bytes);
}

size_t rd_begin_entry(struct rd_buffer *out, const struct rd_entry *entry)
{
    rd_buffer_append(out, entry, sizeof *entry);
    return out->len;
}

void rd_end_entry(struct rd_buffer *out, size_t begun)
{
    end_part(out, begun);
}

size_t rd_begin_section(struct rd_buffer *out, enum rd_section_kind kind, uint32_t state,
                        uint64_t value)
{
    rd_buffer_append(out, &(struct rd_section){kind, state, value, 0}, sizeof(struct rd_section));
    return out->len;
}

void rd_end_section(struct rd_buffer *out, size_t begun)
{
    end_part(out, begun);
}

void rd_begin_record(struct rd_buffer *record)
{
    rd_buffer_append(record, &(struct rd_record_head){0}, sizeof(struct rd_record_head));
}

void rd_end_record(struct rd_buffer *record, uint64_t salt, uint64_t follows, uint64_t commit)
{
    struct rd_record_head head = {record->len - sizeof head, follows, commit, 0, 0};

    pad(record, RD_SECTOR_BYTES);
    if (record->failed)
        return;
    head.entries_checksum = rd_checksum(record->data + sizeof head, head.bytes, salt);
    head.checksum = checksum_of_record(&head, salt);
    memcpy(record->data, &head, sizeof head);
}

void rd_format_segment(uint8_t sector[RD_SECTOR_BYTES], uint64_t salt, uint64_t follows)
{
    struct rd_segment_head head = {MAGIC, RD_JOURNAL_VERSION, .salt = salt, .follows = follows};

    head.checksum = checksum_of_segment(&head);
    memset(sector, 0, RD_SECTOR_BYTES);
    memcpy(sector, &head, sizeof head);
}

/* ---- Reading ---- */

int rd_open_segment(struct rd_segment_reader *reader, const void *data, size_t len,
                    struct rd_error *err)
{
    const struct rd_segment_head *head = data;

    if (len < RD_SECTOR_BYTES || memcmp(head->magic, MAGIC, sizeof head->magic) != 0 ||
        head->checksum != checksum_of_segment(head))
        return rd_fail(err, RINGD_E_INVALID, "is damaged: it does not start as a journal does");
    if (head->version != RD_JOURNAL_VERSION)
        return rd_fail(err, RINGD_E_UNSUPPORTED,
                       "has format %u, and this release reads up to %d; use a later ringd",
                       head->version, RD_JOURNAL_VERSION);
    *reader = (struct rd_segment_reader){data, len, RD_SECTOR_BYTES, head->salt, head->follows};
    return 0;
}

/* NULL unless a record starts there whose head has the right checksum. */
static const struct rd_record_head *head_at(const struct rd_segment_reader *reader, size_t at)
{
    const struct rd_record_head *head = (const void *)(reader->data + at);

    if (reader->len - at < RD_SECTOR_BYTES || !head->commit)
        return NULL;
    return head->checksum == checksum_of_record(head, reader->salt) ? head : NULL;
}

static const struct rd_record_head *whole_record_at(const struct rd_segment_reader *reader,
                                                    size_t at)
{
    const struct rd_record_head *head = head_at(reader, at);
    size_t room = (reader->len - at) / RD_SECTOR_BYTES * RD_SECTOR_BYTES;

    if (!head || head->bytes > room - sizeof *head)
        return NULL;
    return head->entries_checksum == rd_checksum(head + 1, head->bytes, reader->salt) ? head : NULL;
}

/* Whether `bytes` are just filled by parts, each a head of that size that ends with a count. */
static bool is_filled(const void *parts, uint64_t bytes, size_t head_bytes)
{
    for (const char *at = parts; bytes;) {
        uint64_t rest;

        if (bytes < head_bytes)
            return false;
        memcpy(&rest, at + head_bytes - sizeof rest, sizeof rest);
        if (rest % sizeof rest || rest > bytes - head_bytes)
            return false;
        at += head_bytes + rest;
        bytes -= head_bytes + rest;
    }
    return true;
}

static bool makes_sense(const struct rd_record_head *record, uint64_t last_commit)
{
    if (record->follows != last_commit || record->commit <= last_commit ||
        !is_filled(record + 1, record->bytes, sizeof(struct rd_entry)))
        return false;
    RD_EACH_ENTRY (entry, record)
        if (entry->id[sizeof entry->id - 1] || entry->commit <= last_commit ||
            entry->commit > record->commit ||
            !is_filled(entry + 1, entry->bytes, sizeof(struct rd_section)))
            return false;
    return true;
}

/* A record is begun only once the one before is synced, so that one cannot have been torn. */
static bool has_later_record(const struct rd_segment_reader *reader)
{
    for (size_t at = reader->at + RD_SECTOR_BYTES; at < reader->len; at += RD_SECTOR_BYTES)
        if (head_at(reader, at))
            return true;
    return false;
}

int rd_read_record(struct rd_segment_reader *reader, const struct rd_record_head **record,
                   struct rd_error *err)
{
    const struct rd_record_head *head = whole_record_at(reader, reader->at);

    if (!head && !has_later_record(reader))
        return 0;
    if (!head) /* again, as a running daemon may have written both since the first look */
        head = whole_record_at(reader, reader->at);
    if (!head || !makes_sense(head, reader->commit))
        return rd_fail(err, RINGD_E_INVALID, "is damaged: the record at byte %zu %s", reader->at,
                       head ? "makes no sense" : "has a wrong checksum");
    reader->at += roundup(sizeof *head + head->bytes, RD_SECTOR_BYTES);
    reader->commit = head->commit;
    *record = head;
    return 1;
}
