/*
 * Puts and gets. The files are read, converted and written here, so the daemon needs no access to
 * them. daemon/broker/manage/transfer.h has the messages.
 */
#include "client/lib/admin/transfer.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/param.h>
#include <unistd.h>

#include "client/lib/base/api.h"
#include "client/lib/base/fd.h"
#include "client/lib/conn.h"
#include "client/lib/transport/lane/attach.h"
#include "proto/base/paths.h"
#include "proto/schema/limits.h"

#define CONNECT_NS (5 * RD_SECOND)

struct session {
    struct rd_state_transfer_job *job;
    int socket;
    json_object *reply; /* the last */
    struct rd_schema *schema;
    struct rd_type_pool types;
    void *window;
    size_t window_bytes;
    struct rd_error *err;
};

#define EACH_FILE(job, file) \
    for (struct rd_state_file *file = (job)->files; file < (job)->files + (job)->count; file++)

static int connect_to_attach(const char *dir, void *arg, struct rd_error *err)
{
    char public[PATH_MAX];
    int *socket = arg;

    if (rd_path_join(public, dir, RD_PUBLIC_DIR, err))
        return err->status;
    *socket = rd_attach_connect(public, rd_now_ns() + CONNECT_NS, err);
    return *socket < 0 ? *socket : RINGD_OK;
}

/* Puts `request`, and waits however long a handler takes. `fds` may be NULL. */
static int ask(struct session *s, const char *type, json_object *request, struct rd_fds *fds)
{
    int status;

    json_object_put(s->reply);
    status = rd_attach_ask(s->socket, type, request, RD_NEVER, &s->reply, fds, s->err);
    json_object_put(request);
    return status;
}

static json_object *item(json_object *object, const char *key, size_t index)
{
    json_object *list = rd_json_member(object, key, json_type_array);

    return list ? json_object_array_get_idx(list, index) : NULL;
}

/* The dimensions of a type's arrays and vectors join those of the state. */
static int read_layout(struct session *s, struct rd_state_file *file, json_object *state)
{
    const struct rd_type *type =
        rd_schema_type(s->schema, rd_json_string(state, "type", ""), s->err);
    struct rd_npy_header *layout = &file->layout;
    uint64_t keys = rd_json_u64(state, "per_key", 0);

    if (!type)
        return s->err->status;
    for (; layout->rank < RD_NPY_MAX_RANK - RD_MAX_NESTING && item(state, "shape", layout->rank);
         layout->rank++)
        layout->shape[layout->rank] = json_object_get_uint64(item(state, "shape", layout->rank));
    for (; type->element; type = type->element)
        layout->shape[layout->rank++] = type->count;
    snprintf(file->type_name, sizeof file->type_name, "%s", type->name);
    for (size_t i = 0; i < 2; i++)
        file->row_range[i] = json_object_get_double(item(state, "row_range", i));
    file->per_key = keys;
    file->growable = keys || rd_json_string(state, "length", NULL);
    if (keys) {
        type = rd_keyed_record(&s->types, type, layout->shape, layout->rank, s->err);
        *layout = (struct rd_npy_header){.rank = 1, .shape = {keys}};
    }
    file->element = type;
    return type ? RINGD_OK : s->err->status;
}

static int open_source(struct rd_state_file *file, struct rd_error *err)
{
    struct rd_npy_header *layout = &file->layout;
    uint64_t *rows = file->growable ? &layout->shape[0] : NULL;

    if (file->element->kind == RD_KIND_STRUCT) {
        file->records =
            rd_records_open(file->path, file->element, layout->shape, layout->rank, rows, err);
        if (!file->records)
            return err->status;
        return file->per_key ? rd_records_check_keys(file->records, err) : RINGD_OK;
    }
    file->numbers =
        rd_npy_open(file->path, file->element->name, layout->shape, layout->rank, rows, err);
    if (!file->numbers)
        return err->status;
    rd_npy_limit_rows(file->numbers, file->row_range);
    return RINGD_OK;
}

static void close_source(struct rd_state_file *file)
{
    rd_npy_close(file->numbers);
    rd_records_close(file->records);
    file->numbers = NULL;
    file->records = NULL;
}

static int open_files(struct session *s)
{
    json_object *request = json_object_new_object(), *names = json_object_new_array();

    EACH_FILE (s->job, file)
        json_object_array_add(names, json_object_new_string(file->name));
    rd_json_set_string(request, "kernel", s->job->kernel);
    json_object_object_add(request, "names", names);
    if (ask(s, "state_open", request, NULL) ||
        !(s->schema =
              rd_schema_from_json(rd_json_member(s->reply, "kernel", json_type_object), s->err)))
        return s->err->status;
    EACH_FILE (s->job, file)
        if (read_layout(s, file, item(s->reply, "arrays", (size_t)(file - s->job->files))) ||
            (s->job->put && open_source(file, s->err)))
            return rd_error_prefix(s->err, "state %s: ", file->name);
    return RINGD_OK;
}

static json_object *rows_to_put(const struct rd_state_transfer_job *job)
{
    json_object *request = json_object_new_object(), *rows = json_object_new_array();

    EACH_FILE (job, file)
        json_object_array_add(rows, json_object_new_uint64(file->layout.shape[0]));
    json_object_object_add(request, "rows", rows);
    return request;
}

static int begin(struct session *s)
{
    struct rd_state_transfer_job *job = s->job;
    struct rd_fds fds;
    uint64_t total = 0;

    if (job->put ? ask(s, "state_put", rows_to_put(job), &fds) : ask(s, "state_get", NULL, &fds))
        return s->err->status;
    EACH_FILE (job, file) {
        if (file->growable)
            file->layout.shape[0] =
                json_object_get_uint64(item(s->reply, "rows", (size_t)(file - job->files)));
        file->bytes = file->element->size;
        for (unsigned axis = 0; axis < file->layout.rank; axis++)
            file->bytes *= file->layout.shape[axis];
        total += file->bytes;
    }
    job->in_place = rd_json_bool(s->reply, "in_place", false);
    if (job->progress)
        job->progress(job, NULL, total);

    s->window_bytes = rd_json_u64(s->reply, "window_bytes", 0);
    s->window = mmap(NULL, s->window_bytes, PROT_READ | PROT_WRITE, MAP_SHARED,
                     fds.count ? fds.fd[0] : -1, 0);
    if (s->window == MAP_FAILED)
        rd_fail_errno(s->err, "cannot map the daemon's window");
    rd_fds_close(&fds);
    return s->window == MAP_FAILED ? s->err->status : RINGD_OK;
}

static int write_output(const struct rd_state_file *file, const void *data, size_t len,
                        struct rd_error *err)
{
    for (size_t done = 0; done < len;) {
        ssize_t written = write(file->output, (const char *)data + done, len - done);

        if (written < 0 && errno != EINTR)
            return rd_fail_errno(err, "cannot write %s", file->path);
        done += written < 0 ? 0 : (size_t)written;
    }
    return RINGD_OK;
}

static int write_header(const struct rd_state_file *file, struct rd_error *err)
{
    struct rd_npy_header header = file->layout;
    struct rd_buffer fields = {0}, text = {0};
    int status;

    if (file->element->kind == RD_KIND_STRUCT) {
        rd_describe_record(&fields, file->element);
        rd_buffer_append(&fields, "", 1);
    }
    header.scalar = file->element;
    header.fields = (char *)fields.data;
    status = rd_buffer_check(&fields, err) || rd_npy_header_write(&text, &header, err)
                 ? err->status
                 : write_output(file, text.data, text.len, err);
    rd_buffer_free(&fields);
    rd_buffer_free(&text);
    return status;
}

static int move(struct session *s, struct rd_state_file *file)
{
    struct rd_error *err = s->err;

    if (!s->job->put && write_header(file, err))
        return err->status;
    for (uint64_t left = file->bytes, len; left; left -= len) {
        len = MIN(left, s->window_bytes);
        if ((file->numbers && rd_npy_read(file->numbers, s->window, len, err) < 0) ||
            (file->records && rd_records_read(file->records, s->window, len, err)))
            return rd_error_prefix(err, "state %s: ", file->name);
        if (ask(s, "state_move", NULL, NULL) ||
            (!s->job->put && write_output(file, s->window, len, err)))
            return err->status;
        if (s->job->progress)
            s->job->progress(s->job, file, len);
    }
    close_source(file); /* now, as each holds megabytes once it is read from */
    return RINGD_OK;
}

static int run(struct session *s)
{
    if (open_files(s) || begin(s))
        return s->err->status;
    EACH_FILE (s->job, file)
        if (move(s, file))
            return s->err->status;
    return ask(s, "state_end", NULL, NULL);
}

int rd_transfer_states(const char *dir, struct rd_state_transfer_job *job, struct rd_error *err)
{
    struct session s = {job, .window = MAP_FAILED, .err = err};
    int status = dir ? connect_to_attach(dir, &s.socket, err)
                     : rd_try_runtime_dirs(connect_to_attach, &s.socket, err);

    if (status)
        return status;
    /* The .npy readers blame a manifest, but here there is none. */
    if ((status = run(&s)) == RINGD_E_BAD_MANIFEST)
        status = err->status = RINGD_E_INVALID;
    EACH_FILE (job, file)
        close_source(file);
    if (s.window != MAP_FAILED)
        munmap(s.window, s.window_bytes);
    rd_fd_disconnect(s.socket, false); /* which abandons a transfer that has not ended */
    rd_type_pool_free(&s.types);
    rd_schema_free(s.schema);
    json_object_put(s.reply);
    return status;
}

/* ---- The public calls ---- */

static int add_file(struct rd_state_transfer_job *job, const char *name, const char *path,
                    struct rd_error *err)
{
    int output;

    if (!name || !path)
        return rd_fail(err, RINGD_E_INVALID, "a state's name or path is NULL");
    output = job->put ? -1 : open(path, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666);
    if (!job->put && output < 0)
        return rd_fail_errno(err, "cannot write %s", path);
    job->files[job->count++] = (struct rd_state_file){name, path, .output = output};
    return RINGD_OK;
}

static int transfer_paths(ringd_conn *conn, bool put, const char *kernel, const char *const *names,
                          const char *const *paths, size_t count)
{
    struct rd_state_file files[RD_MAX_STATES];
    struct rd_state_transfer_job job = {put, kernel, .files = files};
    struct rd_error *err = rd_last_error();
    char dir[PATH_MAX];
    int status = rd_conn_runtime_dir(conn, dir);

    if (!status && (!kernel || !names || !paths || !count || count > RD_MAX_STATES))
        status = rd_fail(err, RINGD_E_INVALID, "give a kernel, and 1 to %u of its states",
                         RD_MAX_STATES);
    for (size_t i = 0; !status && i < count; i++)
        status = add_file(&job, names[i], paths[i], err);
    if (!status)
        status = rd_transfer_states(dir, &job, err);
    EACH_FILE (&job, file)
        if (!put && close(file->output) < 0 && !status)
            status = rd_fail_errno(err, "cannot write %s", file->path);
    return status;
}

int ringd_state_put(ringd_conn *conn, const char *kernel, const char *const *names,
                    const char *const *paths, size_t count)
{
    return transfer_paths(conn, true, kernel, names, paths, count);
}

int ringd_state_get(ringd_conn *conn, const char *kernel, const char *const *names,
                    const char *const *paths, size_t count)
{
    return transfer_paths(conn, false, kernel, names, paths, count);
}
