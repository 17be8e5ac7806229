/*
 * ringctl state put and get. The files are read, converted and written here, so the daemon needs no
 * access to them. daemon/broker/manage/transfer.h has the messages.
 */
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/param.h>

#include "client/lib/base/endpoint.h"
#include "client/lib/transport/lane/attach.h"
#include "client/ringctl/atomic_file.h"
#include "client/ringctl/progress.h"
#include "client/ringctl/ringctl.h"
#include "proto/base/paths.h"
#include "proto/npy/header.h"
#include "proto/npy/npy.h"

#define CONNECT_NS (5 * RD_SECOND)

struct array {
    const char *name, *path;
    struct rd_npy_header layout; /* the state's, and then only of the rows in use */
    bool growable;
    double row_range[2];
    uint64_t bytes;
    struct rd_npy *source;      /* of a put */
    struct atomic_file *output; /* of a get */
};

struct transfer {
    bool put;
    const char *kernel;
    struct array *arrays;
    size_t count;
    int socket;
    void *window;
    size_t window_bytes;
    bool in_place;
    struct progress progress;
    struct rd_error err;
};

static int connect_to_attach(const char *dir, void *arg, struct rd_error *err)
{
    char public[PATH_MAX];
    int *socket = arg;

    if (rd_path_join(public, dir, RD_PUBLIC_DIR, err))
        return err->status;
    *socket = rd_attach_connect(public, rd_now_ns() + CONNECT_NS, err);
    return *socket < 0 ? *socket : RINGD_OK;
}

/* Ends the program with transfer->err, if `status` is a failure. That abandons the transfer. */
static void require(struct transfer *transfer, int status)
{
    if (!status)
        return;
    progress_end(&transfer->progress);
    /* The .npy reader blames a manifest, but here there is none. */
    die(status == RINGD_E_BAD_MANIFEST ? RINGD_E_INVALID : status, "%s", transfer->err.text);
}

/* Puts `request`, and waits however long a handler takes. `fds` may be NULL. Put the reply. */
static json_object *ask(struct transfer *transfer, const char *type, json_object *request,
                        struct rd_fds *fds)
{
    json_object *reply;

    require(transfer,
            rd_attach_ask(transfer->socket, type, request, RD_NEVER, &reply, fds, &transfer->err));
    json_object_put(request);
    return reply;
}

static json_object *item(json_object *object, const char *key, size_t index)
{
    json_object *list = rd_json_member(object, key, json_type_array);

    return list ? json_object_array_get_idx(list, index) : NULL;
}

static void read_layout(struct array *array, json_object *state)
{
    json_object *shape = rd_json_member(state, "shape", json_type_array);

    array->layout.scalar = rd_builtin_type(rd_json_string(state, "type", ""));
    array->layout.rank = (unsigned)rd_json_length(shape);
    array->growable = rd_json_string(state, "length", NULL);
    for (size_t i = 0; i < 2; i++)
        array->row_range[i] = json_object_get_double(item(state, "row_range", i));
    if (!array->layout.scalar || array->layout.rank > RD_NPY_MAX_RANK)
        die(RINGD_E_UNSUPPORTED, "state '%s' needs a newer ringctl", array->name);
    for (unsigned axis = 0; axis < array->layout.rank; axis++)
        array->layout.shape[axis] = json_object_get_uint64(json_object_array_get_idx(shape, axis));
}

static void open_transfer(struct transfer *transfer)
{
    json_object *request = json_object_new_object(), *names = json_object_new_array(), *reply;

    for (size_t i = 0; i < transfer->count; i++)
        json_object_array_add(names, json_object_new_string(transfer->arrays[i].name));
    rd_json_set_string(request, "kernel", transfer->kernel);
    json_object_object_add(request, "names", names);
    reply = ask(transfer, "state_open", request, NULL);
    for (size_t i = 0; i < transfer->count; i++)
        read_layout(&transfer->arrays[i], item(reply, "arrays", i));
    json_object_put(reply);
}

static void open_file(struct transfer *transfer, struct array *array)
{
    struct rd_npy_header *layout = &array->layout;

    if (transfer->put)
        array->source = rd_npy_open(array->path, layout->scalar->name, layout->shape, layout->rank,
                                    array->growable ? &layout->shape[0] : NULL, &transfer->err);
    else
        array->output = atomic_file_open(array->path, &transfer->err);
    if (array->source)
        rd_npy_limit_rows(array->source, array->row_range);
    else if (!array->output)
        require(transfer, rd_error_prefix(&transfer->err, "state %s: ", array->name));
}

static json_object *rows_to_put(const struct transfer *transfer)
{
    json_object *request = json_object_new_object(), *rows = json_object_new_array();

    for (size_t i = 0; i < transfer->count; i++)
        json_object_array_add(rows, json_object_new_uint64(transfer->arrays[i].layout.shape[0]));
    json_object_object_add(request, "rows", rows);
    return request;
}

static void begin(struct transfer *transfer)
{
    struct rd_fds fds;
    json_object *reply = transfer->put ? ask(transfer, "state_put", rows_to_put(transfer), &fds)
                                       : ask(transfer, "state_get", NULL, &fds);
    uint64_t total = 0;

    for (size_t i = 0; i < transfer->count; i++) {
        struct array *array = &transfer->arrays[i];

        if (array->growable)
            array->layout.shape[0] = json_object_get_uint64(item(reply, "rows", i));
        array->bytes = array->layout.scalar->size;
        for (unsigned axis = 0; axis < array->layout.rank; axis++)
            array->bytes *= array->layout.shape[axis];
        total += array->bytes;
    }
    transfer->in_place = rd_json_bool(reply, "in_place", false);
    transfer->window_bytes = rd_json_u64(reply, "window_bytes", 0);
    json_object_put(reply);
    if (transfer->in_place && !output_json)
        print_diagnostics("ringctl: there is no room for a copy of the arrays, so the kernel's "
                          "requests wait until they are read");
    progress_start(&transfer->progress, total);

    transfer->window = mmap(NULL, transfer->window_bytes, PROT_READ | PROT_WRITE, MAP_SHARED,
                            fds.count ? fds.fd[0] : -1, 0);
    if (transfer->window == MAP_FAILED)
        require(transfer, rd_fail_errno(&transfer->err, "cannot map the daemon's window"));
    rd_fds_close(&fds);
}

static void move(struct transfer *transfer, struct array *array)
{
    struct rd_error *err = &transfer->err;
    char header[RD_NPY_HEADER_BYTES];
    size_t header_len = rd_npy_header_write(header, &array->layout);

    if (array->output)
        require(transfer, atomic_file_write(array->output, header, header_len, err));
    for (uint64_t left = array->bytes, len; left; left -= len) {
        len = MIN(left, transfer->window_bytes);
        if (array->source && rd_npy_read(array->source, transfer->window, len, err) < 0)
            require(transfer, rd_error_prefix(err, "state %s: ", array->name));
        json_object_put(ask(transfer, "state_move", NULL, NULL));
        if (array->output)
            require(transfer, atomic_file_write(array->output, transfer->window, len, err));
        progress_add(&transfer->progress, array->name, len);
    }
    rd_npy_close(array->source); /* now, as each holds megabytes once it is read from */
}

static json_object *summarise(const struct transfer *transfer)
{
    json_object *result = json_object_new_object(), *arrays = json_object_new_array();

    for (size_t i = 0; i < transfer->count; i++) {
        const struct array *array = &transfer->arrays[i];
        json_object *entry = json_object_new_object(), *shape = json_object_new_array();

        for (unsigned axis = 0; axis < array->layout.rank; axis++)
            json_object_array_add(shape, json_object_new_uint64(array->layout.shape[axis]));
        rd_json_set_string(entry, "name", array->name);
        rd_json_set_string(entry, "type", array->layout.scalar->name);
        json_object_object_add(entry, "shape", shape);
        rd_json_set_u64(entry, "bytes", array->bytes);
        rd_json_set_string(entry, "file", array->path);
        json_object_array_add(arrays, entry);
    }
    rd_json_set_string(result, "kernel", transfer->kernel);
    json_object_object_add(result, "arrays", arrays);
    if (!transfer->put)
        rd_json_set_bool(result, "in_place", transfer->in_place);
    return result;
}

static void show_summary(json_object *result)
{
    static const char *const columns[] = {"name", "type", "shape", "bytes", "file", NULL};

    print_table(rd_json_member(result, "arrays", json_type_array), columns);
}

bool state_operands_fit(const struct invocation *args)
{
    return args->operand_count % 2 == 0 &&
           (!strcmp(args->operand[0], "put") || !strcmp(args->operand[0], "get"));
}

int run_state(const struct invocation *args)
{
    struct transfer transfer = {
        .put = !strcmp(args->operand[0], "put"),
        .kernel = args->operand[1],
        .count = args->operand_count / 2 - 1,
    };

    transfer.arrays = must(calloc(transfer.count, sizeof *transfer.arrays));
    for (size_t i = 0; i < transfer.count; i++) {
        transfer.arrays[i].name = args->operand[2 + 2 * i];
        transfer.arrays[i].path = args->operand[3 + 2 * i];
    }
    require(&transfer, rd_try_runtime_dirs(connect_to_attach, &transfer.socket, &transfer.err));
    open_transfer(&transfer);
    for (size_t i = 0; i < transfer.count; i++)
        open_file(&transfer, &transfer.arrays[i]);
    begin(&transfer);
    for (size_t i = 0; i < transfer.count; i++)
        move(&transfer, &transfer.arrays[i]);
    json_object_put(ask(&transfer, "state_end", NULL, NULL));
    require(&transfer, atomic_files_commit(&transfer.err));
    progress_end(&transfer.progress);

    print_result(summarise(&transfer), show_summary);
    free(transfer.arrays);
    return RINGD_OK;
}
