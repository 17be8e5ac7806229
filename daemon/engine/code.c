/* Loads kernels' code and constants, and counts the users of each module. */
#include "daemon/engine/code.h"

#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <unistd.h>

#include "daemon/engine/core/poller.h"

#define BLOCK_BYTES (4u << 20)

struct rd_module {
    LIST_ENTRY(rd_module) link;
    unsigned users;
    struct rd_program *program;
    struct rd_program_info info;
    struct rd_kernel_plan plan; /* of its first user */
};

struct rd_module *rd_find_module(const struct rd_engine *engine, const struct rd_kernel_plan *plan)
{
    struct rd_module *module;

    LIST_FOREACH (module, &engine->modules, link) {
        const struct rd_kernel_plan *its = &module->plan;

        if (*plan->image && strcmp(its->image, plan->image) == 0 &&
            memcmp(its->grid, plan->grid, sizeof plan->grid) == 0 &&
            memcmp(its->block, plan->block, sizeof plan->block) == 0 &&
            its->scratch_bytes == plan->scratch_bytes && its->cooperative == plan->cooperative &&
            its->prints == plan->prints)
            break;
    }
    return module;
}

/* Other kernels do not count, as they can be evicted. */
static int admit(const struct rd_engine *engine, const struct rd_footprint *own,
                 struct rd_error *err)
{
    enum rd_resource scarce;
    uint32_t room = rd_room_for(&engine->device_info.capacity, own, &(struct rd_usage){0}, &scarce);

    room = MIN(room, RD_MAX_BLOCKS);
    if (own->blocks <= room)
        return RINGD_OK;
    return rd_fail(err, RINGD_E_NO_ROOM,
                   "grid: needs %u blocks, and the device holds %u, for want of %s (each takes %u "
                   "threads, %u registers and %u bytes of shared memory); lower grid",
                   own->blocks, room, rd_resource_name(scarce), own->each[RD_THREADS],
                   own->each[RD_REGISTERS], own->each[RD_SHARED_BYTES]);
}

static struct rd_module *load_module(struct rd_engine *engine, const struct rd_kernel_plan *plan,
                                     int image, struct rd_error *err)
{
    struct rd_module *module = calloc(1, sizeof *module);

    if (!module) {
        rd_fail_errno(err, "cannot load the kernel");
        return NULL;
    }
    module->plan = *plan;
    module->program = rd_device_load(engine->device, image, plan, &module->info, err);
    if (module->program && !admit(engine, &module->info.footprint, err)) {
        LIST_INSERT_HEAD(&engine->modules, module, link);
        return module;
    }
    if (module->program)
        rd_device_unload(module->program);
    free(module);
    return NULL;
}

struct rd_code *rd_open_code(struct rd_engine *engine, const struct rd_kernel_plan *plan, int image,
                             struct rd_error *err)
{
    struct rd_module *module = rd_find_module(engine, plan);
    struct rd_code *code = calloc(1, sizeof *code);

    if (!code)
        rd_fail_errno(err, "cannot load the kernel");
    if (!code || (!module && !(module = load_module(engine, plan, image, err)))) {
        free(code);
        return NULL;
    }
    module->users++;
    code->plan = *plan;
    code->module = module;
    code->program = module->program;
    code->info = module->info;
    if ((code->timers = calloc(code->info.footprint.blocks, sizeof *code->timers)))
        return code;
    rd_fail_errno(err, "cannot load the kernel");
    rd_free_code(code);
    return NULL;
}

static int copy_file(struct rd_engine *engine, int file, char *to, uint64_t bytes,
                     struct rd_error *err)
{
    void *block = malloc(BLOCK_BYTES);
    ssize_t len = block ? 1 : -1;

    for (uint64_t at = 0; len > 0 && at < bytes; at += (uint64_t)len) {
        if ((len = pread(file, block, MIN(bytes - at, BLOCK_BYTES), (off_t)at)) > 0)
            rd_device_write(engine->device, to + at, block, (size_t)len);
        if (len < 0)
            break;
        rd_service_events(engine);
    }
    if (len < 0)
        rd_fail_errno(err, "cannot read its constants");
    else if (!len)
        rd_fail(err, RINGD_E_SYSTEM,
                "the cached copy of its constants is cut short; load it again");
    free(block);
    return len > 0 ? RINGD_OK : err->status;
}

int rd_read_constants(struct rd_engine *engine, const struct rd_kernel_plan *plan, int file,
                      struct rd_memory *constants, struct rd_error *err)
{
    if (!plan->constants_bytes)
        return RINGD_OK;
    if (rd_device_create(engine->device, constants, plan->constants_bytes, false, err))
        return rd_error_prefix(err, "room for its constants: ");
    if (!copy_file(engine, file, constants->address, plan->constants_bytes, err))
        return RINGD_OK;
    rd_device_free(constants);
    return err->status;
}

void rd_free_code(struct rd_code *code)
{
    if (!code)
        return;
    if (code->module && --code->module->users == 0) {
        LIST_REMOVE(code->module, link);
        rd_device_unload(code->module->program);
        free(code->module);
    }
    rd_device_free(&code->constants);
    free(code->timers);
    free(code);
}
