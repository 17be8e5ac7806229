/* Sets up the engine, its kernel and its lanes, as the broker's commands would. */
#include "tests/lanes/rig.h"

#include <stdarg.h>
#include <sys/socket.h>

#include "daemon/engine/core/attach.h"
#include "daemon/engine/core/memory.h"
#include "daemon/engine/core/poller.h"
#include "daemon/engine/core/reply.h"
#include "daemon/engine/core/shared_stats.h"
#include "daemon/engine/core/staging.h"
#include "daemon/engine/journal/journal.h"
#include "daemon/engine/tick.h"
#include "proto/base/json.h"
#include "proto/base/paths.h"

/* These give eight slots, a window of four, and an arena that soon wraps around. */
#define CAPACITY 8
#define FLAT_BYTES (7 * PROBE_MOST_BYTES)

static const struct rd_kernel_plan plan = {
    .id = "probe",
    .max_run_ms = 20000,
    .state_count = 2,
    .states = {{.bytes = sizeof(uint64_t)}, {.bytes = sizeof(uint64_t), .per_key = 256}},
};

/* These stand in for reply.c and fatal.c, as there is no broker. */
void rd_answer(const struct rd_engine_answer *answer, const struct rd_fds *fds)
{
    REQUIRE(!answer->error.status && !fds);
}

void rd_engine_die(void)
{
    abort();
}

void rd_engine_fault(const char *format, ...)
{
    va_list arguments;

    va_start(arguments, format);
    vfprintf(stderr, format, arguments);
    va_end(arguments);
    abort();
}

void rig_open(struct rd_engine *engine)
{
    static struct rd_signals signals;
    int stats = memfd_create("stats", 0);
    struct rd_engine_hello hello;
    struct rd_error err;

    REQUIRE((engine->device = rd_device_open(&engine->device_info, &hello)));
    REQUIRE(ftruncate(stats, sizeof(struct rd_shared_stats)) == 0);
    REQUIRE(dup2(stats, RD_STATS_FD) == RD_STATS_FD && !rd_open_shared_stats(engine, &err));
    REQUIRE(!rd_open_events(engine, &err));
    rd_init_engine(engine);
    engine->state_dir = "/nonexistent"; /* its kernel has no write mode, so it never commits */
    REQUIRE(!rd_open_journal(engine, 0, &err));
    engine->signals = engine->device_signals = &signals;
    engine->key_seed = UINT64_C(0x2545f4914f6cdd1d);
    engine->caller_core = -1;
    engine->serving = true;
}

char *rig_compile(const char *name)
{
    static char output[1 << 18];
    char *command, *image;
    json_object *result;
    FILE *compiler;

    REQUIRE(asprintf(&command, "CXX='%s' '%s/%s' '%s/%s.yaml' --target cpu --cache-dir '%s/%s'",
                     RIG_CXX, RIG_TREE, RD_COMPILE_PROGRAM, RIG_KERNELS, name, RIG_TREE,
                     "test-cache") > 0);
    REQUIRE((compiler = popen(command, "r"))); /* NOLINT(cert-env33-c): all from the build */
    output[fread(output, 1, sizeof output - 1, compiler)] = 0;
    if (pclose(compiler))
        rd_engine_fault("%s\n%s", command, output);
    result = json_tokener_parse(output);
    image = strdup(rd_json_string(result, "image", ""));
    json_object_put(result);
    free(command);
    return image;
}

struct rd_kernel *rig_add_kernel(struct rd_engine *engine, struct rd_program *program,
                                 const struct rd_program_info *info)
{
    static struct rd_handler_timer timers[RD_MAX_BLOCKS];
    static struct rd_code code;
    static struct rd_kernel kernel = {.code = &code,
                                      .next_flags = RD_LAUNCH_HOOK | RD_LAUNCH_FRESH};
    struct rd_memory staging;
    struct rd_error err;

    code = (struct rd_code){.plan = plan, .program = program, .info = *info, .timers = timers};
    kernel.signals = kernel.device_signals = engine->signals;
    rd_begin_epoch(&kernel.lineage.history, (struct rd_epoch){.id = 1});
    kernel.device = engine->device;
    kernel.holds = program ? 0 : RD_HOLD_STOP;
    REQUIRE(!rd_device_create(engine->device, &staging,
                              rd_wanted_pool_bytes(engine, RD_POOL_STAGING, &code), true, &err));
    rd_replace_pool(engine, RD_POOL_STAGING, &staging);
    REQUIRE(!rd_device_create(engine->device, &kernel.control, sizeof(struct rd_control_block),
                              true, &err));
    REQUIRE(!rd_create_states(engine->device, &engine->pack_room, &plan, RD_ALL_STATES,
                              &kernel.states, &err));
    rd_add_kernel(engine, &kernel);
    return &kernel;
}

/*
 * As the broker does. A late scan may still read the doorbell, but a sanitizer reports any other
 * use of the old lane as a race with the memset. Returns the memory's id.
 */
static uint64_t clear_spare(const struct rd_lane_pages *spare)
{
    struct rd_lane_head *head = spare->host;

    for (unsigned i = 0; i < sizeof head->bell / sizeof(uint64_t); i++)
        RD_STORE(((uint64_t *)&head->bell)[i], 0, RELAXED);
    memset(&head->asleep, 0, spare->bytes - offsetof(struct rd_lane_head, asleep));
    return spare->id;
}

struct rd_lane *rig_attach(struct rd_engine *engine, uint32_t index, struct rd_lane_client *caller,
                           bool out_of_order)
{
    static struct rd_engine_command command;
    struct rd_kernel *kernel = engine->kernels[0];
    struct rd_lane_pages *spare = TAILQ_FIRST(&engine->spares);
    struct rd_fds fds = {.count = 2};
    struct rd_error err;
    int ends[2];

    command.lane = index;
    command.serial++;
    command.memory_id = spare ? clear_spare(spare) : command.serial;
    command.shape = rd_lane_plan(CAPACITY, PROBE_MOST_BYTES, PROBE_MOST_BYTES, FLAT_BYTES);
    REQUIRE(socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) == 0);
    fds.fd[0] = rd_lane_create(&command.shape, CAPACITY, &err);
    fds.fd[1] = ends[0];
    REQUIRE(!rd_attach(engine, kernel, &command, &fds, &err));
    REQUIRE(!rd_lane_client_open(caller, fds.fd[0], ends[1], out_of_order, &err));
    rd_fds_close(&fds);
    munmap(caller->head, rd_lane_bytes(&caller->shape));
    caller->head = kernel->lanes[index]->head;
    return kernel->lanes[index];
}
