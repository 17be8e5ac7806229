/*
 * Journal segments, both as they come and with their checksums made right, laid over the golden
 * snapshots. What a replay gives always fits the states that it has announced.
 */
#include <fcntl.h>
#include <sys/stat.h>

#include "daemon/storage/disk.h"
#include "daemon/storage/replay.h"
#include "tests/fuzz/fuzz.h"

#define MOST_BYTES (1u << 20) /* an array's growth costs the input almost nothing */

static char state_dir[] = "/dev/shm/ringd-fuzz-XXXXXX", folder[64], segment[96];

static void remove_folders(void)
{
    unlink(segment);
    rmdir(folder);
    rmdir(state_dir);
}

static void write_segment(const void *data, size_t size)
{
    static int fd = -1;

    if (fd < 0) {
        REQUIRE(mkdtemp(state_dir) && atexit(remove_folders) == 0);
        snprintf(folder, sizeof folder, "%s/" RD_JOURNAL_DIR, state_dir);
        snprintf(segment, sizeof segment, "%s/%016d", folder, 1);
        REQUIRE(mkdir(folder, 0700) == 0);
        fd = open(segment, O_WRONLY | O_CREAT | O_CLOEXEC, 0600);
    }
    REQUIRE(ftruncate(fd, 0) == 0 && pwrite(fd, data, size, 0) == (ssize_t)size);
}

static void mend(struct rd_buffer *out, const uint8_t *data, size_t size)
{
    uint64_t follows = 0;
    struct rd_record_head head;

    rd_format_segment(rd_buffer_extend(out, RD_SECTOR_BYTES), 1, follows);
    while (out->len + sizeof head <= size) {
        struct rd_buffer record = {0};

        memcpy(&head, data + out->len, sizeof head);
        if (!head.bytes || head.bytes > size - out->len - sizeof head)
            return;
        rd_begin_record(&record);
        rd_buffer_append(&record, data + out->len + sizeof head, head.bytes);
        rd_end_record(&record, 1, follows, head.commit);
        rd_buffer_append(out, record.data, record.len);
        rd_buffer_free(&record);
        follows = head.commit;
    }
}

/* Returns whether to go on to the next state. With no `state`, reads the waiting messages. */
static bool read_state(struct rd_replay *replay, const struct rd_state_plan *state)
{
    static char chunk[4099];
    struct rd_error err;
    uint64_t total = 0;
    ssize_t len;

    do {
        if ((len = rd_replay_read(replay, chunk, sizeof chunk, &err)) < 0) {
            require_explained(&err);
            return false;
        }
        total += (uint64_t)len;
    } while (len == sizeof chunk && total < MOST_BYTES);
    if (!state || total >= MOST_BYTES)
        return false;
    if (state->per_key)
        REQUIRE(total % (sizeof(struct rd_key_record) + state->bytes) == 0);
    else
        REQUIRE(state->growable ? total <= state->bytes : total == state->bytes);
    return true;
}

static void replay_over(const struct rd_journal_view *view, const char *id)
{
    static struct rd_snapshot_head head;
    struct rd_replay *replay;
    struct rd_error err;
    char path[PATH_MAX];

    snprintf(path, sizeof path, RD_SOURCE_DIR "/tests/golden/v2/snapshots/%s/latest", id);
    if (!(replay = rd_replay_open(path, rd_entries_of(view, id), &head, &err)))
        require_explained(&err);
    for (uint32_t i = 0;
         replay && read_state(replay, i < head.state_count ? head.states + i : NULL);)
        i++;
    rd_replay_close(replay);
}

static void read_segment(const void *data, size_t size)
{
    struct rd_journal_view view;
    struct rd_error err;

    write_segment(data, size);
    if (rd_journal_view_open(&view, state_dir, RD_ALL_SEGMENTS, &err)) {
        require_explained(&err);
        return;
    }
    replay_over(&view, "shelf");
    replay_over(&view, "ledger");
    rd_journal_view_close(&view);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct rd_buffer mended = {0};

    read_segment(data, size);
    mend(&mended, data, size);
    read_segment(mended.data, mended.len);
    rd_buffer_free(&mended);
    return 0;
}
