/* Reading the .npy file of a state, and finding files beside it that nothing reads. */
#include "daemon/engine/state/state_file.h"

#include <dirent.h>
#include <fnmatch.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "daemon/engine/core/poller.h"
#include "daemon/storage/disk.h"
#include "proto/npy/npy.h"
#include "proto/npy/safetensors.h"

static int read_blocks(struct rd_engine *engine, struct rd_npy *file, char *to, uint64_t *digest,
                       struct rd_error *err)
{
    void *block = malloc(RD_DIGEST_BLOCK_BYTES);
    ssize_t len = block ? 1 : rd_fail_errno(err, "cannot read its file");

    *digest = RD_DIGEST_SEED;
    for (size_t at = 0; len > 0 && (len = rd_npy_read(file, block, RD_DIGEST_BLOCK_BYTES, err)) > 0;
         at += (size_t)len) {
        *digest = rd_checksum(block, (size_t)len, *digest);
        if (to)
            rd_device_write(engine->device, to + at, block, (size_t)len);
        rd_service_events(engine);
    }
    free(block);
    return (int)len;
}

int rd_read_state_file(struct rd_engine *engine, const struct rd_kernel_plan *plan,
                       const struct rd_state_plan *state, char *to, struct rd_lengths *lengths,
                       uint64_t *digest, struct rd_error *err)
{
    uint64_t rows = 0, filled;
    struct rd_npy *file = rd_npy_open(state->file, state->scalar, state->shape, state->rank,
                                      state->growable ? &rows : NULL, err);
    bool failed;

    if (file && to) /* a file that fills nothing must not keep a snapshot from opening */
        rd_npy_limit_rows(file, state->row_range);
    failed = !file || rd_agree_on_rows(lengths, plan, state, rows, err) ||
             read_blocks(engine, file, to, digest, err);
    rd_npy_close(file);
    if (failed)
        return err->status;
    filled = rd_bytes_of_rows(state, rows);
    if (to)
        rd_device_zero(engine->device, to + filled, state->bytes - filled);
    return RINGD_OK;
}

static int is_npy(const struct dirent *entry)
{
    return fnmatch("*.npy", entry->d_name, FNM_PERIOD) == 0;
}

static bool is_read(const struct rd_kernel_plan *plan, const char *path)
{
    for (uint32_t i = 0; i < plan->state_count; i++)
        if (strcmp(plan->states[i].file, path) == 0)
            return true;
    return false;
}

/* `file` is absolute. A folder that cannot be listed is left for the reading of it to report. */
static int check_folder(const struct rd_kernel_plan *plan, const char *file, struct rd_error *err)
{
    char path[PATH_MAX];
    int folder = snprintf(path, sizeof path, "%.*s", (int)(strrchr(file, '/') + 1 - file), file);
    struct dirent **entries = NULL;
    int count = scandir(path, &entries, is_npy, alphasort), status = RINGD_OK;

    for (int i = 0; i < count; i++) {
        snprintf(path + folder, sizeof path - (size_t)folder, "%s", entries[i]->d_name);
        if (!status && !is_read(plan, path))
            status = rd_fail(err, RINGD_E_BAD_MANIFEST,
                             "'%s' does not use %s, so it would serve a part of what that folder "
                             "holds; give parameters that fit the files, or move this one away",
                             plan->id, path);
        free(entries[i]);
    }
    free(entries);
    return status;
}

static int check_tensors(const struct rd_kernel_plan *plan, const char *file, struct rd_error *err)
{
    char names[RD_MAX_STATES][NAME_MAX + 1], unused[NAME_MAX + 1];
    const char *used[RD_MAX_STATES];
    size_t count = 0;

    for (uint32_t i = 0; i < plan->state_count; i++) {
        struct rd_array_path path = rd_array_path(plan->states[i].file);

        if (strcmp(path.file, file) == 0)
            used[count++] = memcpy(names[i], path.name, sizeof names[i]);
    }
    rd_safetensors_find_unused(file, used, count, unused);
    if (!*unused)
        return RINGD_OK;
    return rd_fail(err, RINGD_E_BAD_MANIFEST,
                   "'%s' does not use the tensor '%s', so it would serve a part of what %s holds; "
                   "give parameters that fit the file, or save it without that tensor",
                   plan->id, unused, file);
}

int rd_check_folders(const struct rd_kernel_plan *plan, struct rd_error *err)
{
    for (const struct rd_state_plan *s = plan->states; s < plan->states + plan->state_count; s++) {
        if (!s->whole_folder || !*s->file)
            continue;

        struct rd_array_path path = rd_array_path(s->file);

        if ((*path.name ? check_tensors : check_folder)(plan, path.file, err))
            return err->status;
    }
    return RINGD_OK;
}
