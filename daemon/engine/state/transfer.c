/*
 * Putting and getting a kernel's states while it serves, in commands that each take milliseconds.
 *
 * Data passes a chunk at a time through memory shared with the client. A put fills second copies,
 * and at its commit swaps them in between two messages. A get stops the kernel to take second
 * copies and reads those, or, where they do not fit, keeps it stopped and reads the arrays.
 */
#include "daemon/engine/state/transfer.h"

#include <fcntl.h>
#include <inttypes.h>
#include <ringd/kernel/length.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/param.h>
#include <unistd.h>

#include "daemon/engine/core/memory.h"
#include "daemon/engine/core/poller.h"
#include "daemon/engine/core/refusal.h"
#include "daemon/engine/core/reply.h"
#include "daemon/engine/core/residency.h"
#include "daemon/engine/state/key_stream.h"
#include "daemon/engine/state/lineage.h"
#include "daemon/engine/state/snapshot_write.h"
#include "daemon/storage/disk.h"

#define PIECE_BYTES (16u << 20) /* zeroed or copied at once */
#define STEP_NS (5 * RD_MS)     /* of that in one command, so that others can come between */

struct rd_transfer {
    uint32_t serial;
    bool put;
    struct rd_parts parts;
    struct rd_lengths lengths;       /* of a put */
    struct rd_states copies;         /* a get's are never packed, and hold only the rows in use */
    uint64_t digests[RD_MAX_STATES]; /* by the state's index, of what a put has moved */
    bool in_place;                   /* a get that has no room for copies */
    bool crowded;                    /* copying needs the other kernels' room */
    struct rd_key_stream keys[RD_MAX_STATES]; /* by the state's index, for those per key */
    char *buffer;
    int buffer_fd;

    /* How far it has got, first in preparing and then again in moving. */
    uint32_t part;
    uint64_t done;
};

/* What is left of the part that a transfer has got to. */
struct rest {
    uint32_t state;
    uint64_t at, bytes;
};

static const struct rd_kernel_plan *plan_of(const struct rd_kernel *kernel)
{
    return &kernel->code->plan;
}

/* On the device, from the start of the part's state. */
static uint64_t bytes_in_use(const struct rd_kernel *kernel, uint32_t part)
{
    const struct rd_transfer *transfer = kernel->transfer;
    const uint32_t index = transfer->parts.state[part];
    const struct rd_state_plan *state = &plan_of(kernel)->states[index];

    return state->per_key ? transfer->keys[index].value_bytes
                          : rd_bytes_of_rows(state, transfer->parts.rows[part]);
}

enum range {
    IN_USE,
    UNUSED,
    STREAM, /* what passes through the window: that in use, with its keys */
};

/* Steps through that range of each part. No bytes: it is at the end. */
static struct rest find_rest(const struct rd_kernel *kernel, enum range range)
{
    struct rd_transfer *transfer = kernel->transfer;

    for (; transfer->part < transfer->parts.count; transfer->part++, transfer->done = 0) {
        uint32_t state = transfer->parts.state[transfer->part];
        const struct rd_state_plan *plan = &plan_of(kernel)->states[state];
        uint64_t used = range == STREAM && plan->per_key
                            ? transfer->keys[state].count * (sizeof(uint64_t) + plan->bytes)
                            : bytes_in_use(kernel, transfer->part);
        uint64_t at = transfer->done + (range == UNUSED ? used : 0);
        uint64_t end = range == UNUSED ? rd_state_bytes(plan) : used;

        if (at < end)
            return (struct rest){state, at, end - at};
    }
    return (struct rest){0};
}

void rd_end_transfer(struct rd_engine *engine, struct rd_kernel *kernel)
{
    struct rd_transfer *transfer = kernel->transfer;

    if (!transfer)
        return;
    rd_release(engine, kernel, RD_HOLD_TRANSFER);
    rd_free_states(&transfer->copies);
    for (uint32_t i = 0; i < RD_MAX_STATES; i++)
        rd_buffer_free(&transfer->keys[i].keys);
    if (transfer->buffer != MAP_FAILED)
        munmap(transfer->buffer, RD_TRANSFER_CHUNK_BYTES);
    if (transfer->buffer_fd >= 0)
        close(transfer->buffer_fd);
    free(transfer);
    kernel->transfer = NULL;
}

/* ---- Put ---- */

/* An array that is left as it is must have as many rows as the new ones, in the same order. */
static int check_unnamed(const struct rd_kernel *kernel, struct rd_error *err)
{
    const struct rd_transfer *transfer = kernel->transfer;
    const struct rd_kernel_plan *plan = plan_of(kernel);

    for (uint32_t i = 0; i < plan->state_count; i++) {
        const struct rd_state_plan *state = &plan->states[i];
        const struct rd_state_plan *named = transfer->lengths.set_by[state->length];
        uint64_t length, rows;

        if (!state->growable || !named || transfer->copies.named >> i & 1)
            continue;
        length = rd_read_u64(kernel->device, kernel->states.at[state->length]);
        rows = length & RINGD_LENGTH_ROWS;
        if (length & RINGD_LENGTH_REORDERED)
            return rd_fail(err, RINGD_E_INVALID,
                           "rows have changed places since they were loaded, so a new '%s' might "
                           "not line up; put '%s' too, and every array of the length '%s'",
                           named->name, state->name, plan->states[state->length].name);
        if (rows != transfer->lengths.rows[state->length])
            return rd_fail(err, RINGD_E_INVALID,
                           "'%s' would have %" PRIu64 " rows and '%s' has %" PRIu64
                           ", but they share the length '%s'; put them together",
                           named->name, transfer->lengths.rows[state->length], state->name, rows,
                           plan->states[state->length].name);
    }
    return RINGD_OK;
}

static int begin_put(struct rd_engine *engine, struct rd_kernel *kernel, struct rd_error *err)
{
    struct rd_transfer *transfer = kernel->transfer;
    const struct rd_kernel_plan *plan = plan_of(kernel);
    const struct rd_parts *parts = &transfer->parts;
    uint64_t total = 0;
    uint32_t named = 0;

    for (uint32_t i = 0; i < parts->count; i++) {
        const struct rd_state_plan *state = &plan->states[parts->state[i]];

        /* A length is swapped like its arrays, so that no death can leave one without the other. */
        named |= 1u << parts->state[i] | (state->growable ? 1u << state->length : 0);
        total += rd_data_bytes(state);
        transfer->digests[parts->state[i]] = RD_DIGEST_SEED;
        if (state->per_key ? rd_expect_keys(&transfer->keys[parts->state[i]], parts->rows[i], err)
                           : rd_agree_on_rows(&transfer->lengths, plan, state, parts->rows[i], err))
            return err->status;
    }
    if (rd_create_states(engine->device, &engine->pack_room, plan, named, &transfer->copies, err))
        return rd_error_prefix(
            err, "a put needs room for a second copy of its arrays, %" PRIu64 " MiB in all; ",
            total >> 20);
    for (uint32_t i = 0; i < plan->state_count; i++)
        if (transfer->lengths.set_by[i])
            rd_device_write(kernel->device, transfer->copies.at[i], &transfer->lengths.rows[i],
                            sizeof(uint64_t));
    return check_unnamed(kernel, err);
}

void rd_hold_for_put(struct rd_engine *engine, struct rd_kernel *kernel,
                     const struct rd_kernel_plan *plan, const struct rd_states *states,
                     const struct rd_states *copies, enum rd_hold_reason hold)
{
    bool crowded = false;

    rd_hold_for_swap(engine, kernel, hold);
    for (uint32_t i = 0; i < plan->state_count; i++)
        if (copies->at[i] && !(copies->named >> i & 1))
            rd_copy(engine, copies->at[i], states->at[i], rd_state_bytes(&plan->states[i]),
                    &crowded);
}

static int commit(struct rd_engine *engine, struct rd_kernel *kernel, struct rd_fds *memory,
                  struct rd_error *err)
{
    struct rd_transfer *transfer = kernel->transfer;

    if (find_rest(kernel, STREAM).bytes)
        return rd_fail(err, RINGD_E_INVALID, "the put ended before all of its data had come");
    rd_hold_for_put(engine, kernel, plan_of(kernel), &kernel->states, &transfer->copies,
                    RD_HOLD_TRANSFER);
    if (check_unnamed(kernel, err)) /* again, as handlers may have changed a length */
        return err->status;
    rd_put_states(kernel, &transfer->copies);
    for (uint32_t part = 0; part < transfer->parts.count; part++) {
        struct rd_sources *sources = &kernel->lineage.sources;
        uint32_t i = transfer->parts.state[part];

        kernel->next_flags |= plan_of(kernel)->states[i].per_key ? RD_LAUNCH_REBUILD : 0;
        rd_note_source(sources, i,
                       (struct rd_state_source){sources->of[i].file, transfer->digests[i],
                                                rd_writes_of(kernel)});
    }
    rd_export_memory(kernel, memory);
    return RINGD_OK;
}

/* ---- Get ---- */

static int begin_get(struct rd_engine *engine, struct rd_kernel *kernel, struct rd_error *err)
{
    struct rd_transfer *transfer = kernel->transfer;
    struct rd_parts *parts = &transfer->parts;

    rd_hold(engine, kernel, RD_HOLD_TRANSFER);
    for (uint32_t i = 0; i < parts->count; i++) {
        const struct rd_state_plan *state = &plan_of(kernel)->states[parts->state[i]];
        struct rd_memory *copy = &transfer->copies.own[parts->state[i]];
        struct rd_key_stream *keys = &transfer->keys[parts->state[i]];

        if (state->per_key && rd_list_keys(engine, keys, kernel->states.at[parts->state[i]], err))
            return err->status;
        parts->rows[i] = state->per_key ? keys->count : rd_rows_in_use(kernel, state);
        if (!transfer->in_place && bytes_in_use(kernel, i))
            transfer->in_place = !rd_make_spare(engine->device, copy, bytes_in_use(kernel, i));
        transfer->copies.at[parts->state[i]] = copy->address;
    }
    if (transfer->in_place) {
        rd_free_states(&transfer->copies);
        transfer->part = parts->count; /* nothing to prepare */
    }
    return RINGD_OK;
}

/* ---- Both ---- */

/* Zeroes the rows that a put leaves unused, or takes a get's copies. False: there is more to do. */
static bool prepare(struct rd_engine *engine, struct rd_kernel *kernel)
{
    struct rd_transfer *transfer = kernel->transfer;
    uint64_t since = rd_now_ns();

    for (struct rest rest; (rest = find_rest(kernel, transfer->put ? UNUSED : IN_USE)).bytes;) {
        char *to = (char *)transfer->copies.at[rest.state] + rest.at;
        size_t len = MIN(rest.bytes, PIECE_BYTES);

        if (rd_now_ns() - since > STEP_NS)
            return false;
        if (transfer->put)
            rd_device_zero(engine->device, to, len);
        else
            rd_copy(engine, to, (char *)kernel->states.at[rest.state] + rest.at, len,
                    &transfer->crowded);
        transfer->done += len;
        rd_service_events(engine);
    }
    transfer->part = 0;
    if (!transfer->in_place)
        rd_release(engine, kernel, RD_HOLD_TRANSFER);
    return true;
}

static int open_buffer(struct rd_transfer *transfer, struct rd_error *err)
{
    int fd = transfer->buffer_fd = memfd_create("ringd-transfer", MFD_CLOEXEC | MFD_ALLOW_SEALING);

    transfer->buffer = MAP_FAILED;
    /* Sealed, as a client that shrank it would crash us. */
    if (fd >= 0 && ftruncate(fd, RD_TRANSFER_CHUNK_BYTES) == 0 &&
        fcntl(fd, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL) == 0)
        transfer->buffer =
            mmap(NULL, RD_TRANSFER_CHUNK_BYTES, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    return transfer->buffer == MAP_FAILED ? rd_fail_errno(err, "cannot make memory to share")
                                          : RINGD_OK;
}

static int begin(struct rd_engine *engine, struct rd_kernel *kernel,
                 const struct rd_engine_command *command, struct rd_error *err)
{
    struct rd_transfer *transfer = kernel->transfer = calloc(1, sizeof *transfer);

    if (!transfer)
        return rd_fail_errno(err, "cannot begin the transfer");
    transfer->serial = command->serial;
    transfer->put = command->op == RD_OP_PUT;
    transfer->parts = command->parts;
    for (uint32_t i = 0; i < plan_of(kernel)->state_count; i++)
        transfer->keys[i] =
            (struct rd_key_stream){kernel->device, .state = &plan_of(kernel)->states[i]};
    if (open_buffer(transfer, err))
        return err->status;
    if (!transfer->put)
        return begin_get(engine, kernel, err);
    while (begin_put(engine, kernel, err) == RINGD_E_NO_ROOM && rd_await_room(engine))
        *err = (struct rd_error){0};
    return err->status;
}

static int move(struct rd_kernel *kernel, struct rd_error *err)
{
    struct rd_transfer *transfer = kernel->transfer;
    struct rest rest = find_rest(kernel, STREAM);
    const struct rd_states *arrays = transfer->in_place ? &kernel->states : &transfer->copies;
    size_t len = MIN(rest.bytes, RD_TRANSFER_CHUNK_BYTES);
    struct rd_key_stream *keys = &transfer->keys[rest.state];
    char *base = arrays->at[rest.state];

    if (!len)
        return rd_fail(err, RINGD_E_INVALID, "the transfer has no data left");
    if (transfer->put)
        transfer->digests[rest.state] =
            rd_checksum(transfer->buffer, len, transfer->digests[rest.state]);
    if (transfer->put && keys->count)
        rd_write_key_stream(keys, base, rest.at, transfer->buffer, len);
    else if (transfer->put)
        rd_device_write(kernel->device, base + rest.at, transfer->buffer, len);
    else if (keys->count)
        rd_read_key_stream(keys, base, rest.at, transfer->buffer, len);
    else
        rd_device_read(kernel->device, transfer->buffer, base + rest.at, len);
    transfer->done += len;
    return RINGD_OK;
}

static void take_step(struct rd_engine *engine, struct rd_kernel *kernel,
                      const struct rd_engine_command *command, struct rd_engine_answer *answer,
                      struct rd_fds *fds)
{
    if (command->op == RD_OP_MOVE) {
        move(kernel, &answer->error);
    } else if (command->op == RD_OP_COMMIT) {
        commit(engine, kernel, fds, &answer->error);
        rd_describe_state(kernel, answer);
    } else if (command->op == RD_OP_PREPARE || !begin(engine, kernel, command, &answer->error)) {
        answer->prepared = prepare(engine, kernel);
        answer->in_place = kernel->transfer->in_place;
        answer->parts = kernel->transfer->parts;
        if (answer->prepared)
            fds->fd[fds->count++] = kernel->transfer->buffer_fd;
    }
}

void rd_handle_transfer(struct rd_engine *engine, struct rd_kernel *kernel,
                        const struct rd_engine_command *command)
{
    bool begins = command->op == RD_OP_PUT || command->op == RD_OP_GET;
    struct rd_engine_answer answer = {.tag = command->tag};
    struct rd_fds fds = {0};

    if (begins && kernel->transfer)
        rd_fail(&answer.error, RINGD_E_BUSY, "another state %s of '%s' is under way; wait for it",
                kernel->transfer->put ? "put" : "get", plan_of(kernel)->id);
    else if (begins && rd_is_held(kernel, RD_HOLD_RESTORE))
        rd_fail(&answer.error, RINGD_E_BUSY, "'%s' is being restored; wait for it",
                plan_of(kernel)->id);
    else if (!begins && (!kernel->transfer || kernel->transfer->serial != command->serial))
        rd_fail(&answer.error, RINGD_E_CANCELLED, "the transfer has ended");
    if (answer.error.status) {
        rd_answer(&answer, NULL);
        return;
    }
    if (command->op != RD_OP_DROP)
        take_step(engine, kernel, command, &answer, &fds);

    /* First, so that no handler sees new arrays that would not outlive this engine. */
    rd_answer(&answer, &fds);
    rd_update_unfilled(engine, kernel);
    if (answer.error.status || command->op == RD_OP_COMMIT || command->op == RD_OP_DROP)
        rd_end_transfer(engine, kernel);
}
