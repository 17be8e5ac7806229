/* The snapshot format, against the files that each of its versions wrote. */
#include <criterion/criterion.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "daemon/storage/disk.h"
#include "daemon/storage/snapshot_format.h"

static struct rd_snapshot_head head;
static struct rd_error err;
static char golden[1000];
static int version = RD_SNAPSHOT_VERSION;

static const char *golden_path(void)
{
    static char path[PATH_MAX];
    const char *root = getenv("RINGD_SOURCE_DIR");

    snprintf(path, sizeof path, "%s/tests/golden/v%d/snapshots/store/latest",
             root ? root : RD_SOURCE_DIR, version);
    return path;
}

static size_t read_golden(void)
{
    FILE *file = fopen(golden_path(), "r");
    size_t len;

    cr_assert(file, "no %s", golden_path());
    len = fread(golden, 1, sizeof golden, file);
    fclose(file);
    return len;
}

static int verify(size_t len)
{
    int fd = memfd_create("snapshot", 0), status;
    char path[32];

    cr_assert_eq(rd_disk_write(fd, golden, len), 0);
    snprintf(path, sizeof path, "/proc/self/fd/%d", fd);
    status = rd_snapshot_verify(path, &head, &err);
    close(fd);
    return status;
}

Test(snapshot, what_is_read_is_written_again_byte_for_byte)
{
    struct rd_snapshot *snapshot = rd_snapshot_open(golden_path(), &head, &err);
    struct rd_snapshot_writer writer = {.fd = memfd_create("snapshot", 0)};
    size_t len = read_golden();
    char data[sizeof golden];

    cr_assert(snapshot, "%s", err.text);
    cr_assert_eq(rd_snapshot_write_head(&writer, &head), 0);
    for (uint32_t i = 0; i < head.state_count; i++) {
        ssize_t got = rd_snapshot_read(snapshot, data, sizeof data, &err);

        cr_assert_gt(got, 0);
        cr_assert(!rd_snapshot_write(&writer, data, got) && !rd_snapshot_write(&writer, data, 0));
    }
    cr_assert_eq(pread(writer.fd, data, sizeof data, 0), (ssize_t)len);
    cr_assert_arr_eq(data, golden, len);
    rd_snapshot_close(snapshot);
    close(writer.fd);
}

static void assert_all_damage_is_found(void)
{
    size_t len = read_golden();

    cr_assert_eq(verify(len), 0, "%s", err.text);
    cr_assert_eq(verify(len + 1), RINGD_E_INVALID);
    for (size_t at = 0; at < len; at++) {
        cr_assert_eq(verify(at), RINGD_E_INVALID, "cut at %zu", at);
        golden[at] ^= 1;
        cr_assert_eq(verify(len), RINGD_E_INVALID, "changed at %zu", at);
        golden[at] ^= 1;
    }
}

Test(snapshot, any_changed_missing_or_added_byte_is_damage)
{
    for (version = 1; version <= RD_SNAPSHOT_VERSION; version++)
        assert_all_damage_is_found();
}

Test(snapshot, the_second_format_has_sources_and_parameters)
{
    version = 2;
    cr_assert_eq(verify(read_golden()), 0, "%s", err.text);
    cr_assert(head.sources.filled == 1 && !head.sources.unknown);
    cr_assert_eq(head.sources.of[0].file, 0xfeff174f8d505ef9);
    cr_assert_str_eq(head.params.of[0].value, "2");
    cr_assert_eq(head.params.of[0].given_by, RD_GIVEN_BY_SET);
}

Test(snapshot, a_later_format_is_not_taken_for_damage)
{
    size_t len = read_golden();
    uint32_t head_bytes;
    uint64_t checksum;

    golden[8] = RD_SNAPSHOT_VERSION + 1;
    memcpy(&head_bytes, golden + 12, sizeof head_bytes);
    checksum = rd_checksum(golden + 16, head_bytes, rd_checksum(golden, 16, 0));
    memcpy(golden + 16 + head_bytes, &checksum, sizeof checksum);
    cr_assert_eq(verify(len), RINGD_E_UNSUPPORTED);
}

Test(snapshot, a_history_keeps_the_newest_epochs_and_no_past_one_without_writes)
{
    struct rd_history history = {0};

    for (uint64_t writes = 0; writes < RD_MAX_EPOCHS + 2; writes++) {
        rd_begin_epoch(&history, (struct rd_epoch){1000 + writes, writes});
        rd_begin_epoch(&history, (struct rd_epoch){2000 + writes, writes});
    }
    cr_assert_eq(history.count, RD_MAX_EPOCHS);
    for (uint32_t i = 0; i < RD_MAX_EPOCHS; i++) {
        cr_assert_eq(history.epochs[i].after_writes, RD_MAX_EPOCHS + 1 - i);
        cr_assert_eq(history.epochs[i].id, 2000 + history.epochs[i].after_writes);
    }
}
