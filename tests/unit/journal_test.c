/* The journal's files: what a power cut may leave is read, and any other damage is named. */
#include "tests/unit/support.h"

#include <stdio.h>
#include <unistd.h>

#include "daemon/storage/journal_dir.h"

static struct rd_journal_file file = {.fd = -1};
static struct rd_error err;

TestSuite(journal, .fini = remove_scratch_dir);

static const char *segment(int number)
{
    static char path[PATH_MAX];

    snprintf(path, sizeof path, "%s/journal/%016d", scratch_dir(), number);
    return path;
}

/* As a new engine does. */
static void resume(void)
{
    uint64_t bytes;

    rd_journal_close(&file);
    cr_assert_eq(rd_journal_resume(&file, scratch_dir(), &bytes, &err), 0, "%s", err.text);
}

/* A record of three sectors. */
static void append(uint64_t commit)
{
    struct rd_buffer record = {0};
    size_t entry, section;

    rd_begin_record(&record);
    entry = rd_begin_entry(&record, &(struct rd_entry){"k", commit, .follows = commit - 1});
    section = rd_begin_section(&record, RD_SECTION_PAGES, 0, RD_PAGE_BYTES);
    memset(rd_buffer_extend(&record, 8 + RD_PAGE_BYTES), 7, 8 + RD_PAGE_BYTES);
    rd_end_section(&record, section);
    rd_end_entry(&record, entry);
    cr_assert_eq(rd_journal_append(&file, &record, commit, &err), 0, "%s", err.text);
    rd_buffer_free(&record);
}

static long record_at(int index)
{
    return (1 + 3L * index) * RD_SECTOR_BYTES;
}

static void start_with(uint64_t records)
{
    resume();
    for (uint64_t commit = 1; commit <= records; commit++)
        append(commit);
}

static void flip(int number, long at)
{
    FILE *stream = fopen(segment(number), "r+");
    int byte;

    cr_assert(stream && !fseek(stream, at, SEEK_SET) && (byte = fgetc(stream)) != EOF &&
              !fseek(stream, at, SEEK_SET) && fputc(byte ^ 16, stream) != EOF && !fclose(stream));
}

/* Or a status. */
static int count_entries(void)
{
    struct rd_journal_view view;
    int count = rd_journal_view_open(&view, scratch_dir(), RD_ALL_SEGMENTS, &err);

    if (!count)
        count = (int)rd_entries_of(&view, "k").count;
    rd_journal_view_close(&view);
    return count;
}

Test(journal, a_torn_last_record_is_dropped_and_the_next_commit_takes_its_place)
{
    start_with(3);
    for (long at = record_at(2); at < record_at(2) + 1200; at += 7) {
        flip(1, at);
        cr_assert_eq(count_entries(), 2, "at %ld", at);
        flip(1, at);
    }
    for (long end = record_at(3) - RD_SECTOR_BYTES; end >= record_at(2); end -= 256) {
        cr_assert_eq(truncate(segment(1), end), 0);
        cr_assert_eq(count_entries(), 2, "ending at %ld", end);
    }
    resume();
    cr_assert_eq(file.commit, 2);
    append(3);
    cr_assert_eq(count_entries(), 3);
}

Test(journal, damage_before_the_last_record_is_named)
{
    start_with(3);
    for (long at = record_at(1); at < record_at(1) + 1200; at += 7) {
        flip(1, at);
        cr_assert_eq(count_entries(), RINGD_E_INVALID, "at %ld", at);
        expect_contains(err.text, segment(1));
        flip(1, at);
    }
    for (long at = 0; at < (long)sizeof(struct rd_segment_head); at++) {
        flip(1, at);
        cr_assert_lt(count_entries(), 0, "at %ld", at);
        flip(1, at);
    }
}

Test(journal, the_end_of_a_segment_cannot_be_torn_once_another_follows)
{
    start_with(2);
    resume();
    append(3);
    flip(1, record_at(1) + 100);
    cr_assert_eq(count_entries(), RINGD_E_INVALID);
}

Test(journal, a_missing_segment_is_named)
{
    for (uint64_t commit = 1; commit <= 3; commit++) {
        resume();
        append(commit);
    }
    cr_assert_eq(count_entries(), 3);
    cr_assert_eq(unlink(segment(2)), 0);
    cr_assert_eq(count_entries(), RINGD_E_INVALID);
}

Test(journal, a_record_whose_sync_failed_is_void_once_a_new_segment_has_begun)
{
    start_with(2);
    file.commit = 1; /* as a failed sync of the second leaves it */
    cr_assert_eq(rd_journal_begin_segment(&file, &err), 0);
    cr_assert_eq(count_entries(), 1);
}
