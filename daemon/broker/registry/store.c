/* The kernels that `ringctl load` has left in the state directory. The loop's thread only. */
#include "daemon/broker/registry/store.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include "daemon/storage/disk.h"
#include "proto/base/json.h"
#include "proto/base/names.h"

#define KERNEL ".kernel"
#define PAUSED ".paused"
#define DRAFT ".draft"
#define SOURCES ".sources"

#define SPARE_BYTES (64u << 20) /* as other kernels are unpacked at the same time */

static struct rd_stored_path path_of(struct rd_kernel_store *store, const char *name,
                                     const char *suffix)
{
    struct rd_stored_path path;

    snprintf(path.text, sizeof path.text, "%s/kernels%s%.64s%s", store->state_dir->path,
             *name ? "/" : "", name, suffix);
    return path;
}

/* The names that have this suffix, without it. */
static struct rd_buffer list(struct rd_kernel_store *store, const char *suffix)
{
    struct rd_buffer names = {0};
    struct dirent **files = NULL;
    int count = scandir(path_of(store, "", "").text, &files, NULL, alphasort);

    for (int i = 0; i < count; i++) {
        char *name = files[i]->d_name, *dot = strchrnul(name, '.');

        if (dot != name && strcmp(dot, suffix) == 0) {
            *dot = '\0';
            rd_strings_append(&names, name);
        }
        free(files[i]);
    }
    free(files);
    return names;
}

int rd_stored_open(struct rd_kernel_store *store, struct rd_error *err)
{
    struct rd_buffer drafts = list(store, DRAFT);

    RD_EACH_STRING (draft, &drafts)
        unlink(path_of(store, draft, DRAFT).text);
    rd_buffer_free(&drafts);
    store->dormant = json_object_new_object();
    if (rd_disk_make_folder(path_of(store, "", "").text, err))
        return err->status;
    if (access(path_of(store, "", "").text, R_OK | W_OK | X_OK) < 0)
        return rd_fail_errno(err, "cannot use %s", path_of(store, "", "").text);
    return 0;
}

void rd_stored_close(struct rd_kernel_store *store)
{
    json_object_put(store->dormant);
    store->dormant = NULL;
}

struct rd_buffer rd_stored_ids(struct rd_kernel_store *store)
{
    return list(store, KERNEL);
}

bool rd_is_stored(struct rd_kernel_store *store, const char *id)
{
    /* An id comes from a caller, and must not lead out of the folder. */
    return rd_name_is_valid(id, strlen(id), RD_KERNEL_NAME_MAX) &&
           access(path_of(store, id, KERNEL).text, F_OK) == 0;
}

bool rd_is_stored_paused(struct rd_kernel_store *store, const char *id)
{
    return access(path_of(store, id, PAUSED).text, F_OK) == 0;
}

static bool has_room_to_unpack(struct rd_kernel_store *store, const char *id)
{
    struct rd_stored_path path = path_of(store, id, KERNEL);
    struct statvfs disk;
    struct stat file;

    return stat(path.text, &file) < 0 || statvfs(path.text, &disk) < 0 ||
           (uint64_t)disk.f_bavail * disk.f_frsize > (uint64_t)file.st_size + SPARE_BYTES;
}

json_object *rd_stored_recipe(struct rd_kernel_store *store, const char *id, const char *scratch)
{
    json_object *recipe = json_object_new_object();
    struct rd_stored_path root = path_of(store, id, SOURCES);

    if (scratch)
        snprintf(root.text, sizeof root.text, "%s/%s", scratch, id);
    else if (!has_room_to_unpack(store, id)) /* the runtime directory is usually in memory */
        snprintf(root.text, sizeof root.text, "%s/%.64s" SOURCES, store->runtime_dir, id);
    rd_json_set_string(recipe, "path", path_of(store, id, KERNEL).text);
    rd_json_set_string(recipe, "unpack", root.text);
    return recipe;
}

/* ---- Changes ---- */

struct rd_stored_path rd_stored_draft(struct rd_kernel_store *store)
{
    char name[32];

    /* With the process's id, as a dead daemon's compiler may still be writing. */
    snprintf(name, sizeof name, "%d-%u", (int)getpid(), store->draft_count++);
    return path_of(store, name, DRAFT);
}

static int remove_file(struct rd_kernel_store *store, const char *id, const char *suffix,
                       struct rd_error *err)
{
    if (unlink(path_of(store, id, suffix).text) == 0 || errno == ENOENT)
        return 0;
    return rd_fail_errno(err, "cannot remove %s", path_of(store, id, suffix).text);
}

int rd_stored_set_paused(struct rd_kernel_store *store, const char *id, bool paused,
                         struct rd_error *err)
{
    int fd;

    if (!paused)
        return remove_file(store, id, PAUSED, err);
    fd = open(path_of(store, id, PAUSED).text, O_WRONLY | O_CREAT | O_CLOEXEC, 0600);
    if (fd < 0)
        return rd_fail_errno(err, "cannot create %s", path_of(store, id, PAUSED).text);
    close(fd);
    return 0;
}

int rd_stored_commit(struct rd_kernel_store *store, const char *draft, const char *id, bool paused,
                     struct rd_error *err)
{
    if (rename(draft, path_of(store, id, KERNEL).text) < 0)
        return rd_fail_errno(err, "cannot rename %s", draft);
    return rd_stored_set_paused(store, id, paused, err);
}

int rd_stored_remove(struct rd_kernel_store *store, const char *id, struct rd_error *err)
{
    rd_stored_set_dormant(store, id, NULL);
    return remove_file(store, id, KERNEL, err) ? err->status : remove_file(store, id, PAUSED, err);
}

/* Off the loop, as an fsync can wait for all of a snapshot that is being written. */
struct sync {
    uv_work_t work;
    struct rd_stored_path folder;
    struct rd_completion *completion;
    json_object *result;
    struct rd_error error;
};

static void do_sync(uv_work_t *work)
{
    struct sync *sync = RD_OWNER(work, struct sync, work);

    rd_disk_sync_folder(sync->folder.text, &sync->error);
}

static void on_synced(uv_work_t *work, int cancelled)
{
    struct sync *sync = RD_OWNER(work, struct sync, work);

    (void)cancelled;
    if (sync->error.status) {
        json_object_put(sync->result);
        rd_error_prefix(&sync->error, "it is done, but may not outlast the machine: ");
        rd_complete_error(sync->completion, &sync->error);
    } else {
        rd_complete(sync->completion, sync->result);
    }
    free(sync);
}

void rd_stored_sync(struct rd_kernel_store *store, struct rd_completion *completion,
                    json_object *result)
{
    struct sync *sync = rd_operation_alloc(completion, sizeof *sync);

    if (!sync) {
        json_object_put(result);
        return;
    }
    *sync =
        (struct sync){.folder = path_of(store, "", ""), .completion = completion, .result = result};
    uv_queue_work(&store->loop->uv, &sync->work, do_sync, on_synced);
}

/* ---- Dormant kernels ---- */

void rd_stored_set_dormant(struct rd_kernel_store *store, const char *id, const char *why)
{
    if (why)
        rd_json_set_string(store->dormant, id, why);
    else
        json_object_object_del(store->dormant, id);
}

json_object *rd_stored_dormant(struct rd_kernel_store *store)
{
    json_object *report = json_object_new_array();

    json_object_object_foreach (store->dormant, id, why) {
        json_object *entry = json_object_new_object();

        rd_json_set_string(entry, "id", id);
        json_object_object_add(entry, "error", json_object_get(why));
        json_object_array_add(report, entry);
    }
    return report;
}
