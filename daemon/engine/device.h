/*
 * The seam between an engine and what it runs on: cuda*.c or cpu.c. For the engine's one thread.
 * A device that has faulted cannot be used again, so calls that find it so end the process.
 */
#ifndef RD_DEVICE_H
#define RD_DEVICE_H

#include "daemon/abi/control_block.h"
#include "daemon/abi/engine_protocol.h"
#include "daemon/engine/admission.h"

struct rd_device {
    struct rd_capacity capacity; /* no processors: there is room for anything */
    uint64_t doze_ns;            /* nonzero: spinning is dear, so idle kernels leave this soon */
    bool watchdog;               /* a display limits how long one launch may run */
};

/* Memory that outlives this process for as long as someone holds `fd`. */
struct rd_memory {
    void *address; /* on the device; NULL if there is none */
    uint64_t bytes;
    int fd;
};

struct rd_program;

struct rd_program_info {
    struct rd_needs needs;
    struct rd_footprint footprint;
};

/* The engine's own, for a device that has faulted. Any thread, and safe in a signal's handler. */
_Noreturn void rd_engine_die(void);

/* What can be done while another engine has the device. A failure shows when it is opened. */
void rd_device_prepare(void);

/* Fills both. On failure hello->error says why. */
int rd_device_open(struct rd_device *device, struct rd_engine_hello *hello);

/* Ends the process if the device has faulted. */
void rd_device_check(void);

/* ---- These do not wait for resident kernels ---- */

int rd_device_create(struct rd_memory *memory, uint64_t bytes, bool zeroed, struct rd_error *err);

/* How much more rd_device_create() could have, and how much there is. Zeros if unknown. */
void rd_device_room(uint64_t *free_bytes, uint64_t *total_bytes);

/* Whether a copy that could be done without may be created, and written all over. */
bool rd_device_can_spare(uint64_t bytes);

/* Zeroes a part, never written, of memory that was created without. */
void rd_device_zero(void *unwritten, size_t bytes);

/* Has whole pages of new memory really be there, where otherwise their first use would see to it.
 */
void rd_device_back(void *unwritten, size_t bytes);

/* Maps what another engine created. `fd` stays the caller's. */
int rd_device_import(struct rd_memory *memory, int fd, uint64_t bytes, struct rd_error *err);

void rd_device_free(struct rd_memory *memory);

/* Done, and visible to running kernels, when they return. */
void rd_device_write(void *to, const void *from, size_t bytes);
void rd_device_read(void *to, const void *from, size_t bytes);

/* Within the device's memory, one at a time. It may not finish while kernels fill the device. */
void rd_device_start_copy(void *to, const void *from, size_t bytes);
bool rd_device_has_copied(void);

/* Returns the device's address for this host memory, or NULL. */
void *rd_device_pin(void *host, size_t bytes, struct rd_error *err);

/* The program's last launch must have finished. A first launch may wait like the calls below. */
int rd_device_launch(struct rd_program *program, const struct rd_launch *launch,
                     struct rd_error *err);

/* Once a launch has said that it left: waits the moment that it takes to end. */
void rd_device_finish(struct rd_program *program);

/* ---- These wait until every kernel has left: only between rd_stop_all() and rd_go_on() ---- */

void rd_device_unpin(void *host);

struct rd_program *rd_device_load(int image, const struct rd_kernel_plan *plan,
                                  struct rd_program_info *info, struct rd_error *err);
void rd_device_unload(struct rd_program *program);

/* Writes out what handlers have printed. */
void rd_device_flush(void);

#endif
