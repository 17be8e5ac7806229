/* Describes a kernel's states to the collector, launches it, and sees that it finds room. */
#include "daemon/engine/journal/collector.h"

#include <sys/param.h>

#include "daemon/engine/core/launch.h"
#include "daemon/engine/core/residency.h"

/*
 * When a collector that has not started gets its own kernel's room, and when that of all. The
 * second is more than another process's turn on the GPU.
 */
#define LATE_NS (400 * RD_US)
#define STUCK_NS (5 * RD_MS)

/* For each state. Where flags count, there is little to do but read them. */
#define MOST_BLOCKS 1024u
#define MOST_BLOCKS_BY_FLAGS 128u

static struct rd_collected_state describe(const struct rd_kernel *kernel, uint32_t index)
{
    const struct rd_state_plan *state = &kernel->code->plan.states[index];
    uint8_t *data = kernel->states.at[index];

    return (struct rd_collected_state){
        .data = data,
        .flags = data + rd_flags_at(rd_data_bytes(state)),
        .shadows = (void *)(data + rd_shadows_at(state)),
        .length = state->growable ? kernel->states.at[state->length] : NULL,
        .bytes = rd_saved_bytes(state),
        .row_bytes = state->growable ? state->bytes / state->shape[0] : 0,
        .per_key = state->per_key,
        .flagged = state->per_key || state->declared_writes,
    };
}

static uint32_t blocks_for(const struct rd_collection *collection,
                           const struct rd_collected_state *state)
{
    uint64_t units = state->per_key ? state->per_key : rd_pages_in(state->bytes);
    uint64_t blocks = howmany(units, RD_COLLECTOR_THREADS);

    if (rd_goes_by_flags(collection, state))
        return (uint32_t)MIN(howmany(blocks, RD_FLAGS_AT_ONCE), MOST_BLOCKS_BY_FLAGS);
    return (uint32_t)MIN(blocks, MOST_BLOCKS);
}

static void launch(struct rd_collector *collector)
{
    collector->collection.serial++;
    collector->launched_at = rd_now_ns();
    rd_device_start_collection(collector->kernel->code->program, &collector->collection);
}

void rd_begin_collection(struct rd_engine *engine, struct rd_kernel *kernel,
                         enum rd_collection_mode mode, uint64_t commit, uint32_t states)
{
    struct rd_collector *collector = &engine->journal->collector;
    struct rd_collection *collection = &collector->collection;
    const struct rd_kernel_plan *plan = &kernel->code->plan;

    collector->kernel = kernel;
    collection->control = rd_control_of(kernel);
    collection->commit = commit;
    collection->host_ns = rd_now_ns();
    collection->mode = mode;
    collection->beside = rd_is_launched(kernel);
    collection->resumed = false;
    collection->blocks = 1;
    collection->state_count = plan->state_count;
    for (uint32_t i = 0; i < plan->state_count; i++) {
        struct rd_collected_state *state = &collection->states[i];
        bool wanted = states >> i & 1 && rd_saved_bytes(&plan->states[i]);
        uint32_t blocks;

        *state = wanted ? describe(kernel, i) : (struct rd_collected_state){0};
        blocks = blocks_for(collection, state);
        collection->blocks = MAX(collection->blocks, blocks);
    }
    launch(collector);
}

bool rd_can_collect_beside(const struct rd_kernel *kernel)
{
    return kernel->code->info.needs.has_access_lock && kernel->run_state == RD_LAUNCHED &&
           rd_is_ready(kernel);
}

/* Each is launched again as soon as it has left and may, and so after the collector. */
static void make_room(struct rd_engine *engine, struct rd_collector *collector)
{
    uint64_t waited = rd_now_ns() - collector->launched_at;

    if (waited > LATE_NS)
        rd_ask_to_stop(engine, collector->kernel);
    if (waited < STUCK_NS)
        return;
    RD_EACH_LAUNCHED (engine, kernel)
        if (!(kernel->launch_flags & RD_LAUNCH_PROBE))
            rd_ask_to_stop(engine, kernel);
    collector->launched_at = rd_now_ns();
}

const struct rd_collection_result *rd_poll_collection(struct rd_engine *engine)
{
    struct rd_collector *collector = &engine->journal->collector;
    uint32_t serial = collector->collection.serial;

    /* acquire: pairs with release_to_host() in the collector's report() */
    if (RD_LOAD(collector->result->finished, ACQUIRE) == serial)
        return collector->result;
    if (RD_LOAD(collector->result->started, RELAXED) != serial && engine->device_info.places_blocks)
        make_room(engine, collector);
    return NULL;
}

bool rd_resume_collection(struct rd_engine *engine)
{
    struct rd_collector *collector = &engine->journal->collector;
    struct rd_collection *collection = &collector->collection;
    bool more = false;

    for (uint32_t i = 0; i < collection->state_count; i++)
        more |= (collection->states[i].first = collector->result->states[i].next) != RD_NO_UNIT;
    collection->resumed = more;
    collection->beside = false;
    if (more)
        launch(collector);
    return more;
}

void rd_end_collection(struct rd_engine *engine)
{
    rd_device_finish_collection(engine->device);
    engine->journal->collector.kernel = NULL;
}

void rd_run_collection(struct rd_engine *engine, struct rd_kernel *kernel,
                       enum rd_collection_mode mode, uint64_t commit, uint32_t states,
                       struct rd_buffer *items)
{
    const struct rd_collection_result *result;
    uint64_t since = rd_now_ns();

    while (engine->journal->collector.kernel)
        rd_wait_step(engine, since);
    rd_begin_collection(engine, kernel, mode, commit, states);
    do {
        for (since = rd_now_ns(); !(result = rd_poll_collection(engine));)
            rd_wait_step(engine, since);
        if (items)
            rd_buffer_append(items, result->items, result->filled);
    } while (rd_resume_collection(engine));
    rd_end_collection(engine);
}
