/* An acknowledged write is on the disk, and one that is cut short is undone. */
#include "tests/system/harness/vault.h"

#include <glob.h>

static void write_some(struct vault *vault, unsigned count)
{
    while (count--)
        ASSERT_OK(try_any_write(vault, false));
}

/* NULL if the journal has none. */
static const char *first_segment(void)
{
    glob_t found;
    const char *path =
        glob(temp_path("state/journal/0*"), 0, NULL, &found) ? NULL : text("%s", found.gl_pathv[0]);

    globfree(&found);
    return path;
}

SYSTEM_TEST(durability, acknowledged_writes_of_every_kind_outlast_a_kill_of_both_processes)
{
    struct vault *vault = start_vault("");

    for (int round = 0; round < 3; round++) {
        write_some(vault, 50);
        crash_and_restart(vault);
        assert_vault_matches(vault);
    }
    ASSERT_EQ(status_of("vault", "/writes"), 150);
}

SYSTEM_TEST(durability, pipelined_writes_on_every_transport_outlast_a_kill_of_both_processes)
{
    const int64_t one = 1;

    daemon_start("counter");
    EACH_TRANSPORT (via) {
        ringd_queue *queue = open_queue(via, "counter");

        for (uint64_t id = 0; id < 200; id++)
            submit(queue, REQUEST(queue, "add", .key = 7, .id = id), &one, sizeof one);
        for (uint64_t id = 0; id < 200; id++)
            expect_reply(queue, id, RINGD_OK);
        ringd_close(queue);
    }
    kill_without_saving();
    start_again();
    ASSERT_EQ(add(0), 600);
}

SYSTEM_TEST(durability, a_write_larger_than_the_collectors_room_is_kept_or_undone_whole)
{
    struct vault *vault = start_vault("");

    ASSERT_OK(try_store(vault, (struct store){5, 30000, VAULT_ROWS, 7, false}));
    ASSERT_OK(try_store(vault, (struct store){100, 39000, VAULT_ROWS, 8, false}));
    ASSERT_STATUS(try_store(vault, (struct store){0, 35000, 36000, 9, true}), RINGD_E_UNDONE);
    assert_vault_matches(vault);
    crash_and_restart(vault);
    assert_vault_matches(vault);
    ringd_close(vault->queue);
}

SYSTEM_TEST(durability, a_write_that_crashes_halfway_is_undone_before_anyone_reads)
{
    struct vault *vault = start_vault("");

    for (int round = 0; round < (on_gpu() ? 4 : 12); round++) {
        write_some(vault, 8);
        ASSERT_STATUS(try_any_write(vault, true), RINGD_E_UNDONE);
        assert_vault_matches(vault);
    }
    ASSERT_JSON(json_at(kernel_status("vault"), "/interrupted_write"), "false");
    write_some(vault, 8);
    crash_and_restart(vault);
    assert_vault_matches(vault);
}

SYSTEM_TEST(durability, writes_that_were_undone_only_for_anothers_crash_run_once_all_the_same)
{
    struct vault *vault = start_vault("");
    ringd_queue *queue = vault->queue;

    write_some(vault, 1);
    ringctl("pause", "vault");
    for (uint32_t id = 0; id < 9; id++)
        submit(queue, REQUEST(queue, "keep", .key = 99, .id = id), &(struct keep){id + 1, id == 5},
               sizeof(struct keep));
    ringctl("resume", "vault");
    for (uint32_t id = 0; id < 9; id++) {
        const ringd_reply *reply = expect_reply(queue, id, id == 5 ? RINGD_E_UNDONE : RINGD_OK);

        if (id != 5)
            ASSERT_EQ(*(const uint32_t *)reply->data, id == 6 ? 5 : id);
    }
    ASSERT_EQ(status_of("vault", "/writes"), 9);
}

SYSTEM_TEST(durability, kills_of_the_engine_under_pipelined_adds_lose_none_and_repeat_none)
{
    const int64_t one = 1;
    int64_t sum = 0;

    daemon_start("counter");
    ringd_queue *queue = open_queue(LANE, "counter");

    for (uint64_t id = 0, taken = 0; id < (on_gpu() ? 2400 : 8000); id++) {
        submit(queue, REQUEST(queue, "add", .key = 7, .id = id), &one, sizeof one);
        if (id % 800 == 399)
            kill(engine_pid(), SIGKILL);
        for (; id % 100 == 99 && taken <= id; taken++) {
            const ringd_reply *reply = next_reply(queue);

            if (reply->status != RINGD_E_UNDONE)
                ASSERT_EQ(*(const int64_t *)reply->data, ++sum);
        }
    }
    ringd_close(queue);
    kill_without_saving();
    start_again();
    ASSERT_EQ(add(0), sum);
}

SYSTEM_TEST(durability, a_put_a_restore_and_a_reset_outlast_a_kill_of_both_processes)
{
    struct vault *vault = start_vault(""), *saved = allocate(sizeof *saved);

    write_some(vault, 10);
    ringctl("snapshot", "vault");
    *saved = *vault;
    fill_pattern(vault->odd, sizeof vault->odd, 3);
    ringctl("state", "put", "vault", "odd",
            write_npy("odd.npy", "|u1", "5001,", vault->odd, sizeof vault->odd));
    crash_and_restart(vault);
    assert_vault_matches(vault);

    write_some(vault, 10);
    ringctl("restore", "vault");
    saved->queue = vault->queue;
    write_some(saved, 10);
    crash_and_restart(saved);
    assert_vault_matches(saved);

    ringctl("load", manifest("vault"), "--reset-state");
    *vault = (struct vault){.queue = saved->queue};
    crash_and_restart(vault);
    assert_vault_matches(vault);
    ASSERT_JSON(json_at(kernel_status("vault"), "/snapshot_error"), "null");
}

SYSTEM_TEST(durability, compaction_empties_the_journal_into_the_snapshot_and_loses_nothing)
{
    setenv("RINGD_JOURNAL_BYTES", "20000", 1);
    struct vault *vault = start_vault("");

    write_some(vault, 1);
    const char *first = first_segment();

    write_some(vault, 100);
    EVENTUALLY(!exists(first), "the journal is not compacted");
    ASSERT_STATUS(try_any_write(vault, true), RINGD_E_UNDONE);
    write_some(vault, 20);
    crash_and_restart(vault);
    assert_vault_matches(vault);
    restart();
    cr_assert_null(first_segment());
}

SYSTEM_TEST(durability, a_full_disk_refuses_writes_by_name_while_reads_go_on_until_there_is_room)
{
    struct vault *vault = start_vault("");

    write_some(vault, 20);
    limit_files(1);
    for (int i = 0; i < 5; i++)
        ASSERT_STATUS(try_any_write(vault, false), RINGD_E_DISK);
    assert_vault_matches(vault);
    ASSERT_MENTIONS(run_ringctl("status").all, "writes are refused");
    ASSERT_EQ(status_of("vault", "/writes"), 20);

    limit_files(RLIM_INFINITY);
    EVENTUALLY(try_any_write(vault, false) == RINGD_OK, "writes are still refused");
    cr_assert(!strstr(run_ringctl("status").all, "writes are refused"));
    write_some(vault, 20);
    crash_and_restart(vault);
    assert_vault_matches(vault);
}

SYSTEM_TEST(durability, a_stop_on_a_full_disk_keeps_every_acknowledged_write)
{
    struct vault *vault = start_vault("");

    write_some(vault, 20);
    limit_files(1);
    ASSERT_STATUS(try_any_write(vault, false), RINGD_E_DISK);
    restart();
    assert_vault_matches(vault);
}

SYSTEM_TEST(durability, a_first_write_on_a_full_disk_is_refused_until_there_is_room)
{
    struct vault *vault = start_vault("");

    limit_files(1);
    ASSERT_STATUS(try_any_write(vault, false), RINGD_E_DISK);
    limit_files(RLIM_INFINITY);
    EVENTUALLY(try_any_write(vault, false) == RINGD_OK, "writes are still refused");
    crash_and_restart(vault);
    assert_vault_matches(vault);
}

SYSTEM_TEST(durability, a_write_whose_sync_fails_is_never_acknowledged)
{
    fail_every_fdatasync();
    struct vault *vault = start_vault("");

    for (int doubts = 0; doubts < 3; usleep(10000)) {
        int status = try_any_write(vault, false);

        ASSERT_STATUS(status, status == RINGD_E_DISK ? status : RINGD_E_INTERRUPTED);
        doubts += status == RINGD_E_INTERRUPTED;
    }
    ASSERT_MENTIONS(daemon_log(), "Input/output error");
}

SYSTEM_TEST(durability, damage_within_the_journal_stops_the_start_and_is_named)
{
    struct vault *vault = start_vault("");

    write_some(vault, 5);
    kill_without_saving();

    FILE *file = fopen(first_segment(), "r+");

    cr_assert(file && !fseek(file, 600, SEEK_SET) && fputc('?', file) != EOF && !fclose(file));
    for (int start = 0; start < 2; start++) {
        struct outcome refused = run_ringd("--config", temp_path("ringd.yaml"));

        ASSERT_EQ(refused.status, 1);
        ASSERT_MENTIONS(refused.err, text("%s is damaged", first_segment()));
    }
    ASSERT_EQ(check().status, 1);
}

SYSTEM_TEST(durability, under_memory_writes_are_committed_behind)
{
    struct vault *vault = start_vault("durability: memory");

    write_some(vault, 200);
    EVENTUALLY(exists(snapshot_path("vault", "latest")), "it has no base");
    ASSERT_OK(try_keep(vault, 0, (struct keep){0}));
    EVENTUALLY(int_at(ringctl("status"), "/journal/syncs"), "nothing is committed");
    crash_and_restart(vault);
    assert_vault_matches(vault);
}

SYSTEM_TEST(durability, under_memory_half_a_write_stays_flagged_across_restarts_until_accepted)
{
    struct vault *vault = start_vault("durability: memory");

    ASSERT_STATUS(try_any_write(vault, true), RINGD_E_INTERRUPTED);
    restart();
    ASSERT_JSON(json_at(kernel_status("vault"), "/interrupted_write"), "true");
    ringctl("resume", "vault");
    restart();
    ASSERT_JSON(json_at(kernel_status("vault"), "/interrupted_write"), "false");
}
