/* The kernels that `ringctl load` has left in the state directory. The loop's thread only. */
#include "daemon/broker/state/stored.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "daemon/broker/loop.h"
#include "daemon/broker/state/statedir.h"
#include "daemon/storage/disk.h"
#include "proto/base/json.h"
#include "proto/base/names.h"

#define KERNEL ".kernel"
#define PAUSED ".paused"
#define DRAFT ".draft"
#define SOURCES ".sources" /* always the same path, as the compile cache goes by paths */

static json_object *dormant; /* the error of each, by its id */

static struct rd_stored_path path_of(const char *name, const char *suffix)
{
    struct rd_stored_path path;

    snprintf(path.text, sizeof path.text, "%s/kernels%s%.64s%s", rd_statedir(), *name ? "/" : "",
             name, suffix);
    return path;
}

/* The names that have this suffix, without it. */
static json_object *list(const char *suffix)
{
    json_object *names = json_object_new_array();
    struct dirent **files = NULL;
    int count = scandir(path_of("", "").text, &files, NULL, alphasort);

    for (int i = 0; i < count; i++) {
        const char *name = files[i]->d_name;
        size_t len = strcspn(name, ".");

        if (len && strcmp(name + len, suffix) == 0)
            json_object_array_add(names, json_object_new_string_len(name, (int)len));
        free(files[i]);
    }
    free(files);
    return names;
}

int rd_stored_open(struct rd_error *err)
{
    json_object *drafts = list(DRAFT);

    for (size_t i = 0; i < rd_json_length(drafts); i++)
        unlink(path_of(json_object_get_string(json_object_array_get_idx(drafts, i)), DRAFT).text);
    json_object_put(drafts);
    dormant = json_object_new_object();
    if (rd_disk_make_folder(path_of("", "").text, err))
        return err->status;
    if (access(path_of("", "").text, R_OK | W_OK | X_OK) < 0)
        return rd_fail_errno(err, "cannot use %s", path_of("", "").text);
    return 0;
}

void rd_stored_close(void)
{
    json_object_put(dormant);
    dormant = NULL;
}

json_object *rd_stored_ids(void)
{
    return list(KERNEL);
}

bool rd_is_stored(const char *id)
{
    /* An id comes from a caller, and must not lead out of the folder. */
    return rd_name_is_valid(id, strlen(id), RD_KERNEL_NAME_MAX) &&
           access(path_of(id, KERNEL).text, F_OK) == 0;
}

bool rd_is_stored_paused(const char *id)
{
    return access(path_of(id, PAUSED).text, F_OK) == 0;
}

json_object *rd_stored_recipe(const char *id, const char *scratch)
{
    json_object *recipe = json_object_new_object();
    struct rd_stored_path root = path_of(id, SOURCES);

    if (scratch)
        snprintf(root.text, sizeof root.text, "%s/%s", scratch, id);
    rd_json_set_string(recipe, "path", path_of(id, KERNEL).text);
    rd_json_set_string(recipe, "unpack", root.text);
    return recipe;
}

/* ---- Changes ---- */

struct rd_stored_path rd_stored_draft(void)
{
    static unsigned drafts;
    char name[32];

    /* With the process's id, as a dead daemon's compiler may still be writing. */
    snprintf(name, sizeof name, "%d-%u", (int)getpid(), drafts++);
    return path_of(name, DRAFT);
}

static int remove_file(const char *id, const char *suffix, struct rd_error *err)
{
    if (unlink(path_of(id, suffix).text) == 0 || errno == ENOENT)
        return 0;
    return rd_fail_errno(err, "cannot remove %s", path_of(id, suffix).text);
}

int rd_stored_set_paused(const char *id, bool paused, struct rd_error *err)
{
    int fd;

    if (!paused)
        return remove_file(id, PAUSED, err);
    fd = open(path_of(id, PAUSED).text, O_WRONLY | O_CREAT | O_CLOEXEC, 0600);
    if (fd < 0)
        return rd_fail_errno(err, "cannot create %s", path_of(id, PAUSED).text);
    close(fd);
    return 0;
}

int rd_stored_commit(const char *draft, const char *id, bool paused, struct rd_error *err)
{
    rd_stored_set_dormant(id, NULL);
    if (rename(draft, path_of(id, KERNEL).text) < 0)
        return rd_fail_errno(err, "cannot rename %s", draft);
    return rd_stored_set_paused(id, paused, err);
}

int rd_stored_remove(const char *id, struct rd_error *err)
{
    rd_stored_set_dormant(id, NULL);
    return remove_file(id, KERNEL, err) ? err->status : remove_file(id, PAUSED, err);
}

/* Off the loop, as an fsync can wait for all of a snapshot that is being written. */
struct sync {
    uv_work_t work;
    struct rd_asker *asker;
    json_object *result;
    struct rd_error error;
};

static void do_sync(uv_work_t *work)
{
    rd_disk_sync_folder(path_of("", "").text, &RD_OWNER(work, struct sync, work)->error);
}

static void on_synced(uv_work_t *work, int cancelled)
{
    struct sync *sync = RD_OWNER(work, struct sync, work);

    (void)cancelled;
    if (sync->error.status) {
        json_object_put(sync->result);
        rd_error_prefix(&sync->error, "it is done, but may not outlast the machine: ");
        rd_refuse(sync->asker, &sync->error);
    } else {
        rd_grant(sync->asker, sync->result);
    }
    free(sync);
}

void rd_stored_sync(struct rd_asker *asker, json_object *result)
{
    struct sync *sync = malloc(sizeof *sync);

    if (!sync) {
        json_object_put(result);
        rd_refuse_no_memory(asker);
        return;
    }
    *sync = (struct sync){.asker = asker, .result = result};
    uv_queue_work(uv_default_loop(), &sync->work, do_sync, on_synced);
}

/* ---- Dormant kernels ---- */

void rd_stored_set_dormant(const char *id, const char *why)
{
    if (why)
        rd_json_set_string(dormant, id, why);
    else
        json_object_object_del(dormant, id);
}

json_object *rd_stored_dormant(void)
{
    json_object *report = json_object_new_array();

    json_object_object_foreach (dormant, id, why) {
        json_object *entry = json_object_new_object();

        rd_json_set_string(entry, "id", id);
        json_object_object_add(entry, "error", json_object_get(why));
        json_object_array_add(report, entry);
    }
    return report;
}
