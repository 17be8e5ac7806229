/*
 * Snapshot files, both as they come and with their checksums made right, so that the fuzzer gets
 * past those. What the reader gives always fits the states that it has announced.
 */
#include "daemon/storage/disk.h"
#include "daemon/storage/snapshot_format.h"
#include "tests/fuzz/fuzz.h"

#define MOST_BYTES (1u << 20) /* a block of zeros costs the input almost nothing */

static void mend_checksums(uint8_t *data, size_t size)
{
    uint64_t checksum = 0;

    for (size_t at = 0, front = 16; at + front <= size; front = 8) {
        uint32_t word[2];
        size_t len;

        memcpy(word, data + at + front - sizeof word, sizeof word);
        len = at == 0 ? word[1] : word[1] ? 0 : word[0];
        if (at + front + len + sizeof checksum > size)
            return;
        checksum = rd_checksum(data + at + front, len, rd_checksum(data + at, front, checksum));
        at += front + len;
        memcpy(data + at, &checksum, sizeof checksum);
        at += sizeof checksum;
    }
}

/* Returns whether to go on to the next state. */
static bool read_state(struct rd_snapshot *snapshot, const struct rd_state_plan *state)
{
    static char chunk[4099];
    uint64_t total = 0, record = sizeof(struct rd_key_record) + state->bytes;
    struct rd_error err;
    ssize_t len;

    do {
        if ((len = rd_snapshot_read(snapshot, chunk, sizeof chunk, &err)) < 0) {
            require_explained(&err);
            return false;
        }
        total += (uint64_t)len;
        REQUIRE(state->per_key ? total / record <= state->per_key : total <= state->bytes);
    } while (len == sizeof chunk && total < MOST_BYTES);
    if (total >= MOST_BYTES)
        return false;
    REQUIRE(state->per_key ? total % record == 0 : state->growable || total == state->bytes);
    return true;
}

static void read_file(const uint8_t *data, size_t size)
{
    static struct rd_snapshot_head head;
    struct rd_error err;
    struct rd_snapshot *snapshot = rd_snapshot_open(as_file(data, size), &head, &err);

    if (!snapshot)
        require_explained(&err);
    for (uint32_t i = 0; snapshot && i < head.state_count; i++)
        if (!read_state(snapshot, &head.states[i]))
            break;
    rd_snapshot_close(snapshot);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    uint8_t *mended = malloc(size + 1);

    REQUIRE(mended);
    memcpy(mended, data, size);
    mend_checksums(mended, size);
    if (memcmp(mended, data, size) != 0)
        read_file(data, size);
    read_file(mended, size);
    free(mended);
    return 0;
}
