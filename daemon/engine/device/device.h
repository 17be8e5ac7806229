/*
 * The seam between an engine and what it runs on: cuda/ or cpu/. For the engine's one thread. A
 * device that has faulted cannot be used again, so calls that find it so end the process.
 */
#ifndef RD_ENGINE_DEVICE_H
#define RD_ENGINE_DEVICE_H

#include "daemon/abi/control_block.h"
#include "daemon/abi/engine_protocol.h"
#include "daemon/engine/device/admission.h"
#include "daemon/engine/device/fatal.h"

struct rd_device;
struct rd_program;
struct rd_device_stream; /* what one launch runs on */

struct rd_device_info {
    struct rd_capacity capacity;
    uint64_t short_park_ns; /* nonzero: kernels spin on cores, so park idle ones this soon */
    bool places_blocks;     /* on processors of its choice, so a launch may find no room */
    bool watchdog;          /* a display limits how long one launch may run */
};

/* Memory that outlives this process for as long as someone holds `fd`. */
struct rd_memory {
    void *address; /* on the device; NULL if there is none */
    uint64_t bytes;
    int fd;
    struct rd_device *device;
};

struct rd_program_info {
    struct rd_needs needs;
    struct rd_footprint footprint;
};

/* Readies the process, even while another engine has the device. A failure shows at the open. */
void rd_device_prepare(void);

/* Fills both. The device stays open until the process ends. NULL: hello->error says why. */
struct rd_device *rd_device_open(struct rd_device_info *info, struct rd_engine_hello *hello);

/* Ends the process if the device has faulted. */
void rd_device_check(struct rd_device *device);

/* ---- These do not wait for resident kernels ---- */

int rd_device_create(struct rd_device *device, struct rd_memory *memory, uint64_t bytes,
                     bool zeroed, struct rd_error *err);

/* How much more rd_device_create() could have, and how much there is. Zeros if unknown. */
void rd_device_room(struct rd_device *device, uint64_t *free_bytes, uint64_t *total_bytes);

/* Whether there is room to create an optional copy, and to write all of it. */
bool rd_device_can_spare(uint64_t bytes);

/* Zeroes memory that no kernel is using. */
void rd_device_zero(struct rd_device *device, void *address, size_t bytes);

/* Allocates new memory's pages now, rather than at their first use. */
void rd_device_populate(void *unwritten, size_t bytes);

/* Maps what another engine created. `fd` stays the caller's. */
int rd_device_import(struct rd_device *device, struct rd_memory *memory, int fd, uint64_t bytes,
                     struct rd_error *err);

void rd_device_free(struct rd_memory *memory);

/* Done, and visible to running kernels, when they return. */
void rd_device_write(struct rd_device *device, void *to, const void *from, size_t bytes);
void rd_device_read(struct rd_device *device, void *to, const void *from, size_t bytes);

static inline uint32_t rd_read_u32(struct rd_device *device, const uint32_t *from)
{
    uint32_t value;

    rd_device_read(device, &value, from, sizeof value);
    return value;
}

static inline uint64_t rd_read_u64(struct rd_device *device, const void *from)
{
    uint64_t value;

    rd_device_read(device, &value, from, sizeof value);
    return value;
}

static inline void rd_write_u32(struct rd_device *device, uint32_t *to, uint32_t value)
{
    rd_device_write(device, to, &value, sizeof value);
}

/* Within the device's memory, one at a time. It may not finish while kernels fill the device. */
void rd_device_start_copy(struct rd_device *device, void *to, const void *from, size_t bytes);
bool rd_device_has_copied(struct rd_device *device);

/* Returns the device's address for this host memory, or NULL. */
void *rd_device_pin(struct rd_device *device, void *host, size_t bytes, struct rd_error *err);

/*
 * Starts the program, of which several launches may run at once, for the kernel of that id. NULL on
 * failure. A program's first launch may wait like the calls below.
 */
struct rd_device_stream *rd_device_launch(struct rd_program *program,
                                          const struct rd_launch *launch, const char *id,
                                          struct rd_error *err);

/* Once a launch has signalled that its blocks have left: frees its stream for another. */
void rd_device_finish(struct rd_device_stream *stream);

/*
 * Runs the program's collector, one at a time; `collection` must last until its result is there.
 * It may not start while kernels fill the device. Finishing follows the last result of a series.
 */
void rd_device_start_collection(struct rd_program *program, struct rd_collection *collection);
void rd_device_finish_collection(struct rd_device *device);

/*
 * ---- These wait until every kernel has left: only between rd_stop_all() and rd_resume_all() ----
 */

void rd_device_unpin(void *host);

struct rd_program *rd_device_load(struct rd_device *device, int image,
                                  const struct rd_kernel_plan *plan, struct rd_program_info *info,
                                  struct rd_error *err);
void rd_device_unload(struct rd_program *program);

/* Writes out what handlers have printed. */
void rd_device_flush(void);

#endif
