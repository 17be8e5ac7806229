/*
 * Saving the state although a handler faults after the broker has gone.
 *
 * Such a fault would end the last process that holds the state, and a faulted device cannot be
 * read. So the engine lists its kernels' memory in a memfd before it stops them. If it must die, it
 * executes its own program again, which imports that memory, loads no code, and only saves.
 */
#include "daemon/engine/emergency_save.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "daemon/engine/commands.h"
#include "daemon/engine/core/memory.h"
#include "daemon/engine/journal/groups.h"
#include "daemon/engine/load.h"
#include "daemon/storage/disk.h"

/* One kernel, as the broker would have given it to a new engine, but for its image. */
struct record {
    struct rd_engine_command load;
    struct rd_fds memory;
    bool is_journaled; /* all that it has acknowledged is, and its memory may hold half a write */
};

static bool write_record(int list, const struct rd_kernel *kernel)
{
    struct record record = {
        .load = {.kernel = kernel->index,
                 .flags = RD_LOAD_KEPT,
                 .plan = kernel->code->plan,
                 .lineage = kernel->lineage,
                 .pack_at = kernel->states.pack_at},
        .memory = {1, {-1}},
        .is_journaled = rd_holds_replies(kernel) && kernel->commits.base,
    };

    rd_export_memory(kernel, &record.memory);
    for (unsigned i = 1; i < record.memory.count; i++)
        fcntl(record.memory.fd[i], F_SETFD, 0);
    return rd_disk_write(list, &record, sizeof record) == 0;
}

void rd_run_with_emergency_save(struct rd_engine *engine, void (*run)(struct rd_engine *))
{
    int list = memfd_create("ringd-emergency-save", 0);
    char list_text[16], *arguments[] = {"ringd-engine", (char *)engine->state_dir, list_text, NULL};
    bool any = false;

    RD_EACH_KERNEL (engine, kernel)
        if (rd_has_snapshots(kernel) && !rd_is_held(kernel, RD_HOLD_FINAL))
            any |= write_record(list, kernel);
    snprintf(list_text, sizeof list_text, "%d", list);
    rd_exec_on_fault(any ? arguments : NULL);
    run(engine);
    rd_exec_on_fault(NULL);
}

/* Once the journal has been merged into the snapshots. */
static void keep_epoch(const struct rd_engine *engine, const struct rd_engine_command *load)
{
    struct rd_snapshot_dir snapshots;
    struct rd_snapshot_head head;
    struct rd_error err;

    if (!rd_snapshot_dir_find(&snapshots, engine->state_dir, load->plan.id, &err) &&
        !rd_snapshot_verify(rd_snapshot_dir_path(&snapshots, RD_SNAPSHOT_LATEST).text, &head,
                            &err) &&
        head.stamp.epoch == rd_present_epoch(&load->lineage.history))
        rd_snapshot_dir_mark_final(&snapshots, &head.stamp, &err);
}

int rd_emergency_save(struct rd_engine *engine, const char *list_text, struct rd_error *err)
{
    int list = (int)strtol(list_text, NULL, 10);
    struct record record;
    struct rd_error failure;

    if (err->status) {
        fprintf(stderr, "ringd: engine: no state is saved: %s\n", err->text);
        return err->status;
    }
    for (off_t at = 0; pread(list, &record, sizeof record, at) == sizeof record;
         at += sizeof record)
        if (!record.is_journaled &&
            rd_import_kernel(engine, &record.load, &record.memory, &failure))
            fprintf(stderr, "ringd: engine: the state of '%s' is not saved: %s\n",
                    record.load.plan.id, failure.text);
    rd_save_all(engine, err);
    for (off_t at = 0; pread(list, &record, sizeof record, at) == sizeof record;
         at += sizeof record)
        if (record.is_journaled && !engine->journal->bytes)
            keep_epoch(engine, &record.load);
    return err->status;
}
