/*
 * The host's part in messages between kernels: routing tables, a launch for a parked receiver, and
 * telling the broker when the event ring has records. A GPU cannot wake a process, so the engine
 * polls for the last two while a sender runs, and less often as nothing comes.
 */
#include "daemon/engine/messaging/routing.h"

#include <inttypes.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <sys/param.h>

#include "daemon/engine/core/lane.h"
#include "daemon/engine/core/poller.h"
#include "daemon/engine/core/residency.h"
#include "daemon/storage/disk.h"

#define MIN_NAP_NS (50 * RD_US)
#define MAX_NAP_NS (4 * RD_MS)
#define DRAIN_NS (250 * RD_MS)

/* ---- The event ring ---- */

int rd_open_event_ring(struct rd_engine *engine, struct rd_error *err)
{
    struct rd_router *router = &engine->router;
    struct rd_event_ring *event_ring;

    if (router->event_ring)
        return RINGD_OK;
    event_ring =
        mmap(NULL, sizeof *event_ring, PROT_READ | PROT_WRITE, MAP_SHARED, RD_EVENT_RING_FD, 0);
    if (event_ring == MAP_FAILED)
        return rd_fail_errno(err, "cannot map the ring for events");
    if (rd_device_create(engine->device, &router->memory, sizeof(struct rd_router_memory), true,
                         err) ||
        !(router->device_event_ring =
              rd_device_pin(engine->device, event_ring, sizeof *event_ring, err))) {
        rd_device_free(&router->memory);
        munmap(event_ring, sizeof *event_ring);
        return rd_error_prefix(err, "the ring for events: ");
    }
    router->event_ring = event_ring;
    return RINGD_OK;
}

static void write_record(struct rd_engine *engine, const struct rd_record *record)
{
    struct rd_router *router = &engine->router;
    struct rd_cell cells[RD_HEADER_CELLS];
    struct rd_router_memory *shared = router->memory.address;
    struct rd_event_ring_counts counts;

    memcpy(cells, record, sizeof cells);
    rd_device_read(engine->device, &counts, &shared->counts, sizeof counts);
    if (counts.tail + RD_HEADER_CELLS - RD_LOAD(router->event_ring->released, ACQUIRE) >
        RD_EVENT_RING_CELLS) {
        counts.lost += record->kind == RD_RECORD_FAILED ? 1 : (uint32_t)record->key;
        RD_STORE(router->event_ring->lost, counts.lost, RELAXED);
    } else {
        for (uint32_t c = 0; c < RD_HEADER_CELLS; c++, counts.tail++) {
            struct rd_cell *cell = &router->event_ring->cells[counts.tail % RD_EVENT_RING_CELLS];

            memcpy(cell->word, cells[c].word, sizeof cell->word);
            /*
             * release: pairs with the acquire of each stamp in the broker's reader of the event
             * ring
             */
            RD_STORE(cell->stamp, rd_event_ring_stamp(counts.tail, c == 0), RELEASE);
        }
        counts.reserved = counts.tail;
    }
    rd_device_write(engine->device, &shared->counts, &counts, sizeof counts);
}

void rd_report_dead_letters(struct rd_engine *engine, const struct rd_inbox_set *set,
                            struct rd_record record)
{
    struct rd_error err;

    if (record.kind != RD_RECORD_FAILED && !record.key)
        return;
    /* Logged here, as the broker may be gone. */
    if (record.kind != RD_RECORD_FAILED)
        fprintf(stderr, "ringd: engine: %" PRIu64 " messages to %s are dead letters: %s\n",
                record.key, set->id, rd_status_name(record.status));
    record.tag = set->plan.tag;
    rd_open_event_ring(engine,
                       &err); /* a snapshot may hold messages for a kernel with no inbox left */
    if (engine->router.event_ring)
        write_record(engine, &record);
    eventfd_write(RD_EVENT_RING_BELL_FD, 1);
}

/* Returns whether any record has come or gone since the last look. */
static bool watch_event_ring(struct rd_router *router)
{
    uint32_t released = RD_LOAD(router->event_ring->released, RELAXED);
    uint32_t lost = RD_LOAD(router->event_ring->lost, RELAXED);
    bool moved = released != router->released;
    bool waiting = lost != router->lost ||
                   RD_LOAD(router->event_ring->cells[released % RD_EVENT_RING_CELLS].stamp,
                           RELAXED) == rd_event_ring_stamp(released, true);

    if (waiting)
        eventfd_write(RD_EVENT_RING_BELL_FD, 1);
    router->released = released;
    router->lost = lost;
    return moved || waiting;
}

/* ---- Addresses ---- */

static bool leads_to(const struct rd_route_plan *route, const struct rd_inbox_set *set,
                     const struct rd_input_plan *input)
{
    if (route->kind == RD_ROUTE_PUBLISH)
        return route->layout == input->layout && strcmp(route->topic, input->topic) == 0;
    return route->layout == input->layout && strcmp(route->kernel, set->id) == 0 &&
           strcmp(route->message, input->name) == 0;
}

static uint64_t bits_for(const char *name)
{
    uint64_t hash = rd_checksum(name, strlen(name), 0);

    return UINT64_C(1) << hash % 64 | UINT64_C(1) << (hash >> 6) % 64;
}

/* So that a search of thousands of kernels reads a few cache lines, and not each kernel. */
static uint64_t names_of(const struct rd_inbox_set *set)
{
    uint64_t bits = bits_for(set->id);

    for (uint32_t i = 0; i < set->plan.input_count; i++)
        if (*set->plan.inputs[i].topic)
            bits |= bits_for(set->plan.inputs[i].topic);
    return bits;
}

/* Lists the receiver among the sender's targets, and gives the way to one of its inputs. */
static struct rd_destination add_target(struct rd_kernel *sender, const struct rd_kernel *receiver,
                                        const struct rd_input_plan *input)
{
    const struct rd_inbox_set *set = &receiver->inboxes;

    sender->inboxes.targets[sender->inboxes.target_count++] = (uint16_t)receiver->index;
    if (set->unexported)
        rd_set_hold(sender, RD_HOLD_UNEXPORTED, true);
    return (struct rd_destination){
        .inboxes = set->shape,
        .wakeup = &receiver->device_signals->wakeup,
        .max_bytes = input->max_request,
        .shards = set->shards,
        .type = (uint8_t)input->type,
        .sharding = (uint8_t)input->sharding,
        .kernel = (uint16_t)receiver->index,
    };
}

/* Returns how many it found, of at most `most`. */
static uint32_t find_targets(struct rd_engine *engine, struct rd_kernel *sender,
                             const struct rd_route_plan *route, struct rd_destination *targets,
                             uint32_t most)
{
    uint64_t bits = bits_for(route->kind == RD_ROUTE_PUBLISH ? route->topic : route->kernel);
    uint32_t count = 0;

    for (uint32_t index = 0; index < engine->kernel_end && count < most; index++) {
        const struct rd_kernel *kernel = engine->kernels[index];

        if ((engine->router.names[index] & bits) != bits || !kernel)
            continue;

        const struct rd_inbox_set *set = &kernel->inboxes;

        for (uint32_t i = 0; i < set->plan.input_count && count < most; i++)
            if (leads_to(route, set, &set->plan.inputs[i]) && (!set->closed || kernel == sender) &&
                !rd_is_held(kernel, RD_HOLD_UNFILLED))
                targets[count++] = add_target(sender, kernel, &set->plan.inputs[i]);
    }
    return count;
}

static void set_control_block(struct rd_engine *engine, uint32_t index, const void *control)
{
    struct rd_router_memory *shared = engine->router.memory.address;

    rd_device_write(engine->device, &shared->control_blocks[index], &control, sizeof control);
}

static void build_table(struct rd_engine *engine, struct rd_kernel *kernel,
                        struct rd_routing_table *table)
{
    struct rd_inbox_set *set = &kernel->inboxes;

    table->head = (struct rd_routing_head){
        .inboxes = set->shape,
        .shards = set->shards,
        .inbox_count = set->count,
        .kernel = kernel->index,
        .tag = set->plan.tag,
        .event_ring = engine->router.device_event_ring,
        .shared = engine->router.memory.address,
    };
    set_control_block(engine, kernel->index, rd_control_of(kernel));
    for (uint32_t i = 0; i < set->plan.route_count; i++) {
        const struct rd_route_plan *route = &set->plan.routes[i];

        if (route->kind == RD_ROUTE_PUBLISH)
            table->head.subscribers[i] = (uint8_t)find_targets(
                engine, kernel, route, table->subscribers[i], RD_MAX_SUBSCRIBERS);
        else if (!find_targets(engine, kernel, route, &table->routes[i], 1) && !route->optional)
            rd_set_hold(kernel, RD_HOLD_NO_TARGET, set->plan.awaits_targets);
    }
}

static void write_table(struct rd_engine *engine, struct rd_kernel *kernel)
{
    struct rd_inbox_set *set = &kernel->inboxes;
    struct rd_routing_table table;
    size_t bytes = offsetof(struct rd_routing_table, subscribers) +
                   set->plan.route_count * sizeof *table.subscribers;

    kernel->holds &= ~(RD_HOLD_NO_TARGET | RD_HOLD_UNEXPORTED);
    set->target_count = 0;
    if (set->count || set->plan.route_count) {
        memset(&table, 0, bytes);
        /* Before the start a kernel runs only to try its hook, which must be all that runs. */
        if (engine->serving)
            build_table(engine, kernel, &table);
        rd_device_write(engine->device, &rd_control_of(kernel)->routes, &table, bytes);
    }
    rd_enqueue(engine, kernel);
}

/* Whether the sender's table leads to the receiver, or is to. */
static bool sends_to(const struct rd_kernel *sender, const struct rd_kernel *receiver)
{
    const struct rd_inbox_set *from = &sender->inboxes, *to = &receiver->inboxes;

    for (uint32_t i = 0; i < from->target_count; i++)
        if (from->targets[i] == receiver->index)
            return true;
    for (uint32_t r = 0; r < from->plan.route_count; r++)
        for (uint32_t p = 0; p < to->plan.input_count; p++)
            if (leads_to(&from->plan.routes[r], to, &to->plan.inputs[p]))
                return true;
    return false;
}

bool rd_has_launched_sender(const struct rd_engine *engine, const struct rd_kernel *receiver)
{
    RD_EACH_LAUNCHED (engine, kernel)
        if (sends_to(kernel, receiver))
            return true;
    return false;
}

void rd_update_routes(struct rd_engine *engine)
{
    bool all = engine->router.serving != engine->serving;

    engine->router.serving = engine->serving;
    RD_EACH_KERNEL (engine, kernel)
        if (kernel->inboxes.changed)
            engine->router.names[kernel->index] = names_of(&kernel->inboxes);
    RD_EACH_KERNEL (engine, kernel) {
        if (!all && !kernel->inboxes.changed)
            continue;
        kernel->inboxes.changed = false;
        write_table(engine, kernel);
        if (!all && engine->serving && engine->router.event_ring)
            RD_EACH_KERNEL (engine, sender)
                if (sender != kernel && sends_to(sender, kernel))
                    write_table(engine, sender);
    }
}

void rd_close_inboxes(struct rd_engine *engine, struct rd_kernel *kernel, bool closed)
{
    if (!kernel->inboxes.count)
        return;
    rd_stop_all(engine);
    kernel->inboxes.closed = closed;
    kernel->inboxes.changed = true;
    rd_resume_all(engine);
}

void rd_inboxes_exported(struct rd_engine *engine, struct rd_kernel *kernel)
{
    if (!kernel->inboxes.unexported)
        return;
    kernel->inboxes.unexported = false;
    RD_EACH_KERNEL (engine, sender) {
        rd_set_hold(sender, RD_HOLD_UNEXPORTED, false);
        rd_enqueue(engine, sender);
    }
    rd_schedule(engine);
}

void rd_stop_awaiting_targets(struct rd_engine *engine)
{
    RD_EACH_KERNEL (engine, kernel) {
        kernel->inboxes.plan.awaits_targets = false;
        rd_set_hold(kernel, RD_HOLD_NO_TARGET, false);
        rd_enqueue(engine, kernel);
    }
    rd_schedule(engine);
}

/* ---- Wake-ups ---- */

/* Wakes those of the sender's targets that have had a message. Returns whether any is parked. */
static bool wake_targets(struct rd_engine *engine, const struct rd_kernel *sender, uint64_t now)
{
    bool parked = false;

    for (uint32_t i = 0; i < sender->inboxes.target_count; i++) {
        struct rd_kernel *target = engine->kernels[sender->inboxes.targets[i]];

        if (RD_LOAD(target->signals->wakeup, RELAXED)) {
            RD_STORE(target->signals->wakeup, 0, RELAXED);
            engine->router.busy_at = now;
            if (rd_is_held(target, RD_HOLD_PARKED))
                rd_unpark(engine, target);
            else
                target->active_at = now;
        }
        parked |= rd_is_held(target, RD_HOLD_PARKED);
    }
    return parked;
}

static void unwatch(struct rd_router *router, struct rd_kernel *sender)
{
    if (sender->watched)
        TAILQ_REMOVE(&router->senders, sender, sender_link);
    sender->watched = false;
}

void rd_retire_sender(struct rd_engine *engine, struct rd_kernel *kernel, bool for_good)
{
    wake_targets(engine, kernel, rd_now_ns());
    unwatch(&engine->router, kernel);
    if (for_good && engine->router.event_ring)
        set_control_block(engine, kernel->index, NULL);
}

static bool publishes(const struct rd_messaging_plan *plan)
{
    for (uint32_t i = 0; i < plan->route_count; i++)
        if (plan->routes[i].kind == RD_ROUTE_PUBLISH)
            return true;
    return false;
}

uint64_t rd_poll_messaging(struct rd_engine *engine)
{
    struct rd_router *router = &engine->router;
    bool polling = false;
    uint64_t now;

    if (!router->event_ring)
        return UINT64_MAX;
    now = rd_now_ns();
    if (watch_event_ring(router))
        router->busy_at = now;
    for (struct rd_kernel *sender = TAILQ_FIRST(&router->senders), *next; sender; sender = next) {
        bool had_left = !rd_is_launched(sender); /* so this look sees all that it has sent */
        bool parked = wake_targets(engine, sender, now);

        next = TAILQ_NEXT(sender, sender_link);
        if (had_left && !rd_is_launched(sender)) {
            unwatch(router, sender);
            continue;
        }
        router->busy_at = MAX(router->busy_at, MIN(sender->launched_at, now));
        polling |= parked || !rd_is_launched(sender) || publishes(&sender->inboxes.plan);
    }
    if (!polling)
        return UINT64_MAX;
    return now + MIN(MAX((now - router->busy_at) / 8, MIN_NAP_NS), MAX_NAP_NS);
}

static bool is_delivering(struct rd_engine *engine)
{
    RD_EACH_KERNEL (engine, kernel)
        if (!rd_is_held(kernel, RD_HOLD_PAUSED | RD_HOLDS_ON_STATE | RD_HOLD_NO_TARGET) &&
            rd_has_inbox_work(kernel))
            return true;
    return false;
}

void rd_drain_inboxes(struct rd_engine *engine)
{
    const struct timespec nap = rd_timespec(4 * MIN_NAP_NS);
    struct rd_stopwatch waited = rd_stopwatch_start();
    unsigned quiet = 0;

    /* Twice, as a message can move to a kernel that has just been looked at. */
    while (engine->serving && engine->router.event_ring && quiet < 2 &&
           rd_stopwatch_within(&waited, DRAIN_NS)) {
        quiet = is_delivering(engine) ? 0 : quiet + 1;
        nanosleep(&nap, NULL);
        rd_service_events(engine);
    }
}
