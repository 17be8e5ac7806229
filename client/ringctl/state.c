/* ringctl state put and get. */
#include <stdlib.h>
#include <string.h>

#include "client/lib/admin/transfer.h"
#include "client/ringctl/atomic_file.h"
#include "client/ringctl/progress.h"
#include "client/ringctl/ringctl.h"

struct shown_job {
    struct rd_state_transfer_job job; /* first, so that it leads here */
    struct progress progress;
};

static void show_progress(struct rd_state_transfer_job *job, const struct rd_state_file *file,
                          uint64_t bytes)
{
    struct progress *progress = &((struct shown_job *)job)->progress;

    if (!file && job->in_place && !output_json)
        print_diagnostics("ringctl: there is no room for a copy of the arrays, so the kernel's "
                          "requests wait until they are read");
    if (file)
        progress_add(progress, file->name, bytes);
    else
        progress_start(progress, bytes);
}

static int open_output(const struct rd_state_file *file)
{
    struct rd_error err;
    struct atomic_file *output = atomic_file_open(file->path, &err);

    if (!output)
        die(err.status, "state %s: %s", file->name, err.text);
    return atomic_file_fd(output);
}

static json_object *summarise(const struct rd_state_transfer_job *transfer)
{
    json_object *result = json_object_new_object(), *arrays = json_object_new_array();

    for (size_t i = 0; i < transfer->count; i++) {
        const struct rd_state_file *array = &transfer->files[i];
        json_object *entry = json_object_new_object(), *shape = json_object_new_array();

        for (unsigned axis = 0; axis < array->layout.rank; axis++)
            json_object_array_add(shape, json_object_new_uint64(array->layout.shape[axis]));
        rd_json_set_string(entry, "name", array->name);
        rd_json_set_string(entry, "type", array->type_name);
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
    struct shown_job shown = {.job = {
                                  .put = !strcmp(args->operand[0], "put"),
                                  .kernel = args->operand[1],
                                  .count = args->operand_count / 2 - 1,
                                  .progress = show_progress,
                              }};
    struct rd_state_transfer_job *job = &shown.job;
    struct rd_error err;
    bool failed;

    job->files = must(calloc(job->count, sizeof *job->files));
    for (size_t i = 0; i < job->count; i++) {
        job->files[i].name = args->operand[2 + 2 * i];
        job->files[i].path = args->operand[3 + 2 * i];
        job->files[i].output = job->put ? -1 : open_output(&job->files[i]);
    }
    failed = rd_transfer_states(NULL, job, &err) || atomic_files_commit(&err);
    progress_end(&shown.progress);
    if (failed)
        die_with(&err);
    print_result(summarise(job), show_summary);
    free(job->files);
    return RINGD_OK;
}
