/*
 * The journal's format, which docs/durability.md specifies and every later release must read. This
 * file works on bytes in memory, and journal_dir.h has the files. Any thread.
 *
 *   segment  one file: a head, and then records.
 *   record   what one write and one sync added, and so what a power cut keeps whole or not at all.
 *            It holds entries, and is padded to whole sectors.
 *   entry    one kernel's part of a commit: a head, and then sections. It names the commit that it
 *            follows, so a kernel's entries form a chain that starts at its snapshot.
 *   section  changed pages of an array, changed keys, the waiting messages, or the epochs.
 */
#ifndef RD_JOURNAL_FORMAT_H
#define RD_JOURNAL_FORMAT_H

#include "daemon/abi/changes.h"
#include "proto/base/buffer.h"

#define RD_JOURNAL_VERSION 1
#define RD_SECTOR_BYTES 512u

/* The structs are stored as they lie in memory. They have no padding, and never change. */
struct rd_segment_head {
    char magic[8];
    uint32_t version, unused;
    uint64_t salt;    /* seeds its records' checksums, so that no state can pass for a record */
    uint64_t follows; /* the last commit of the segments before it, or 0 */
    uint64_t checksum;
};

struct rd_record_head {
    uint64_t bytes;   /* of its entries */
    uint64_t follows; /* the last commit before it, */
    uint64_t commit;  /* and the last in it */
    uint64_t entries_checksum, checksum;
};

struct rd_entry {
    char id[64];
    uint64_t commit;
    uint64_t follows; /* the kernel's last commit, in an entry or a snapshot */
    uint64_t writes, taken_ms;
    uint64_t bytes; /* of its sections */
};

/* A reader passes over kinds that it does not know. */
enum rd_section_kind {
    RD_SECTION_EPOCHS = 1, /* items: struct rd_epoch */
    RD_SECTION_PAGES,      /* items: a u64 index and that page; value: the array's bytes in use */
    RD_SECTION_KEYS,     /* items: an rd_key_record and a value; value: ns since the last commit */
    RD_SECTION_MESSAGES, /* all that wait, as in a snapshot */
    RD_SECTION_RECEIPTS, /* in an entry of no kernel's; see receipts.h */
};

struct rd_section {
    uint32_t kind;
    uint32_t state; /* its index in the snapshot that the chain starts at */
    uint64_t value;
    uint64_t bytes; /* of its items, a multiple of 8 */
};

/* What a key's item, or a page's, has after its front: so many bytes, padded with zeros. */
static inline uint64_t rd_padded_item(uint64_t bytes)
{
    return (bytes + 7) / 8 * 8;
}

/* ---- Writing. A failure shows in the buffer. ---- */

/* Each returns a place in the buffer, for the function that ends it. */
size_t rd_begin_entry(struct rd_buffer *out, const struct rd_entry *entry);
void rd_end_entry(struct rd_buffer *out, size_t begun);
size_t rd_begin_section(struct rd_buffer *out, enum rd_section_kind kind, uint32_t state,
                        uint64_t value);
void rd_end_section(struct rd_buffer *out, size_t begun);

/* A record takes a buffer of its own: begin it, append entries, and end it. */
void rd_begin_record(struct rd_buffer *record);
void rd_end_record(struct rd_buffer *record, uint64_t salt, uint64_t follows, uint64_t commit);

/* Fills the first sector of a segment. */
void rd_format_segment(uint8_t sector[RD_SECTOR_BYTES], uint64_t salt, uint64_t follows);

/* ---- Reading. The bytes must be aligned to 8. ---- */

struct rd_segment_reader {
    const uint8_t *data;
    size_t len;
    size_t at; /* the end of the last good record */
    uint64_t salt;
    uint64_t commit; /* the last up to there */
};

/* RINGD_E_INVALID if it is damaged, and RINGD_E_UNSUPPORTED if it is a later release's. */
int rd_open_segment(struct rd_segment_reader *reader, const void *data, size_t len,
                    struct rd_error *err);

/*
 * Returns 1 and the next record, whose entries and sections all lie within it. At the end, which
 * may be a torn record, returns 0. A bad record with a good one after it is RINGD_E_INVALID.
 */
int rd_read_record(struct rd_segment_reader *reader, const struct rd_record_head **record,
                   struct rd_error *err);

/* Goes through the parts of a record or an entry. Each is a head and then `bytes` more. */
#define RD_EACH_PART(type, part, whole)                                       \
    for (const type *part = (const void *)((whole) + 1);                      \
         (const char *)(part) < (const char *)((whole) + 1) + (whole)->bytes; \
         (part) = (const void *)((const char *)((part) + 1) + (part)->bytes))

#define RD_EACH_ENTRY(entry, record) RD_EACH_PART (struct rd_entry, entry, record)
#define RD_EACH_SECTION(section, entry) RD_EACH_PART (struct rd_section, section, entry)

#endif
