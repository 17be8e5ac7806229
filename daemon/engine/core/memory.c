/* A kernel's lasting memory, its control block and its states: their sizes, copies, and import. */
#include "daemon/engine/core/memory.h"

#include <inttypes.h>
#include <ringd/kernel/length.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#include "daemon/engine/core/poller.h"
#include "daemon/engine/core/residency.h"

#define CHUNK_BYTES (4u << 20)
#define PIECE_BYTES (16u << 20) /* copied at once */
#define STUCK_NS (100 * RD_MS)  /* a piece that takes this long is waiting for room */

uint64_t rd_bytes_of_rows(const struct rd_state_plan *state, uint64_t rows)
{
    return state->growable ? state->bytes / state->shape[0] * rows : state->bytes;
}

uint64_t rd_rows_in(struct rd_device *device, const struct rd_states *states,
                    const struct rd_state_plan *state)
{
    uint64_t rows = state->growable ? rd_read_u64(device, states->at[state->length]) : 0;

    /* A handler can write anything there. */
    return MIN(rows & RINGD_LENGTH_ROWS, state->shape[0]);
}

int rd_agree_on_rows(struct rd_lengths *lengths, const struct rd_kernel_plan *plan,
                     const struct rd_state_plan *state, uint64_t rows, struct rd_error *err)
{
    const struct rd_state_plan *other = lengths->set_by[state->length];

    if (!state->growable)
        return RINGD_OK;
    if (other && lengths->rows[state->length] != rows)
        return rd_fail(err, RINGD_E_INVALID,
                       "'%s' has %" PRIu64 " rows and '%s' has %" PRIu64
                       ", but they share the length '%s'",
                       other->name, lengths->rows[state->length], state->name, rows,
                       plan->states[state->length].name);
    lengths->set_by[state->length] = state;
    lengths->rows[state->length] = rows;
    return RINGD_OK;
}

/* A GPU may copy with a kernel of its own, for which ours may have left no room. */
static void copy_piece(struct rd_engine *engine, void *to, const void *from, size_t bytes,
                       bool *crowded)
{
    uint64_t since = rd_now_ns();
    bool stopped = false;

    rd_device_start_copy(engine->device, to, from, bytes);
    while (!rd_device_has_copied(engine->device)) {
        rd_service_events(engine);
        if (!stopped && (*crowded || rd_now_ns() - since > STUCK_NS)) {
            *crowded = stopped = true;
            rd_stop_all(engine);
        }
    }
    if (stopped)
        rd_resume_all(engine);
}

void rd_copy(struct rd_engine *engine, void *to, const void *from, uint64_t bytes, bool *crowded)
{
    for (uint64_t at = 0; at < bytes; at += PIECE_BYTES) {
        copy_piece(engine, (char *)to + at, (const char *)from + at, MIN(bytes - at, PIECE_BYTES),
                   crowded);
        rd_service_events(engine);
    }
}

bool rd_make_spare(struct rd_device *device, struct rd_memory *memory, uint64_t bytes)
{
    struct rd_error no_room;

    return rd_device_can_spare(bytes) &&
           rd_device_create(device, memory, bytes, false, &no_room) == 0;
}

void rd_populate_memory(struct rd_engine *engine, const struct rd_memory *memory)
{
    for (uint64_t at = 0; at < memory->bytes; at += CHUNK_BYTES) {
        rd_device_populate((char *)memory->address + at, MIN(memory->bytes - at, CHUNK_BYTES));
        rd_service_events(engine);
    }
}

uint32_t rd_busy_blocks(const struct rd_kernel *kernel)
{
    uint32_t counts[RD_MAX_BLOCKS];
    uint32_t busy = 0;

    rd_device_read(kernel->device, counts, rd_control_of(kernel)->handler_counts, sizeof counts);
    for (uint32_t i = 0; i < RD_MAX_BLOCKS; i++)
        busy += counts[i] % 2;
    return busy;
}

void rd_clear_grid_memory(struct rd_kernel *kernel)
{
    rd_device_zero(kernel->device, rd_control_of(kernel)->grid_memory, RD_GRID_MEMORY_BYTES);
}

/* Clears all but the marks, the lanes' serials and the counts. */
static void clear_control_block(struct rd_kernel *kernel)
{
    struct rd_control_block *control = rd_control_of(kernel);
    struct rd_lane_entry lanes[RD_MAX_LANES];
    struct rd_control_head old, head;
    size_t used = 0;

    rd_device_read(kernel->device, &old, &control->head, sizeof old);
    head = (struct rd_control_head){
        .messages = old.messages, .writes = old.writes, .counters = old.counters};
    rd_device_write(kernel->device, &control->head, &head, sizeof head);
    rd_device_zero(kernel->device, control->handler_counts, sizeof control->handler_counts);
    rd_device_zero(kernel->device, control->key_locks, sizeof control->key_locks);
    rd_clear_grid_memory(kernel);

    rd_device_read(kernel->device, lanes, control->lanes, sizeof lanes);
    for (size_t i = 0; i < RD_MAX_LANES; i++) {
        if (lanes[i].status.serial || lanes[i].status.live || lanes[i].memory.address)
            used = i + 1;
        lanes[i] = (struct rd_lane_entry){.status.serial = lanes[i].status.serial};
    }
    rd_device_write(kernel->device, control->lanes, lanes, used * sizeof *lanes);
}

int rd_import_memory(struct rd_kernel *kernel, const struct rd_kernel_plan *plan, const int *fds,
                     uint32_t pack_at, struct rd_error *err)
{
    if (rd_device_import(kernel->device, &kernel->control, fds[0], sizeof(struct rd_control_block),
                         err) ||
        rd_import_states(kernel->device, plan, fds + 1, pack_at, &kernel->states, err))
        return err->status;
    kernel->died_busy = rd_busy_blocks(kernel);
    clear_control_block(kernel);
    return RINGD_OK;
}

void rd_export_memory(const struct rd_kernel *kernel, struct rd_fds *memory)
{
    memory->fd[memory->count++] = kernel->control.fd;
    rd_export_states(&kernel->states, memory);
    if (kernel->inboxes.count)
        memory->fd[memory->count++] = kernel->inboxes.memory.fd;
}

uint64_t rd_messages_of(const struct rd_kernel *kernel)
{
    return rd_read_u64(kernel->device, &rd_control_of(kernel)->head.messages);
}
