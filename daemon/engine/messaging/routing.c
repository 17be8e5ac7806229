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
    if (rd_device_create(engine->device, &router->counts, sizeof(struct rd_router_memory), true,
                         err) ||
        !(router->device_event_ring =
              rd_device_pin(engine->device, event_ring, sizeof *event_ring, err))) {
        rd_device_free(&router->counts);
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
    struct rd_event_ring_counts counts;

    memcpy(cells, record, sizeof cells);
    rd_device_read(engine->device, &counts, router->counts.address, sizeof counts);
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
    rd_device_write(engine->device, router->counts.address, &counts, sizeof counts);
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
                     const struct rd_port_plan *port)
{
    if (route->kind == RD_ROUTE_PUBLISH)
        return route->layout == port->layout && strcmp(route->topic, port->topic) == 0;
    return route->layout == port->layout && strcmp(route->kernel, set->id) == 0 &&
           strcmp(route->message, port->name) == 0;
}

/* Returns how many it found, of at most `most`. */
static uint32_t find_targets(struct rd_engine *engine, const struct rd_inbox_set *from,
                             const struct rd_route_plan *route, struct rd_destination *targets,
                             uint32_t most)
{
    uint32_t count = 0;

    RD_EACH_KERNEL (engine, kernel) {
        const struct rd_inbox_set *set = &kernel->inboxes;

        for (uint32_t i = 0; i < set->plan.port_count && count < most; i++) {
            const struct rd_port_plan *port = &set->plan.ports[i];

            if (leads_to(route, set, port) && (!set->closed || set == from) &&
                !rd_is_held(kernel, RD_HOLD_UNFILLED))
                targets[count++] = (struct rd_destination){
                    .inboxes = set->shape,
                    .wakeup = &kernel->device_signals->wakeup,
                    .max_bytes = port->max_request,
                    .shards = set->shards,
                    .type = (uint8_t)port->type,
                    .sharding = (uint8_t)port->sharding,
                    .kernel = (uint16_t)(kernel_at - engine->kernels),
                };
        }
    }
    return count;
}

static void set_control_block(struct rd_engine *engine, uint32_t index, const void *control)
{
    struct rd_router_memory *shared = engine->router.counts.address;

    rd_device_write(engine->device, &shared->control_blocks[index], &control, sizeof control);
}

static void build_table(struct rd_engine *engine, uint32_t index, struct rd_routing_table *table)
{
    struct rd_inbox_set *set = &engine->kernels[index]->inboxes;

    table->head = (struct rd_routing_head){
        .inboxes = set->shape,
        .shards = set->shards,
        .inbox_count = set->count,
        .kernel = index,
        .tag = set->plan.tag,
        .event_ring = engine->router.device_event_ring,
        .shared = engine->router.counts.address,
    };
    set_control_block(engine, index, rd_control_of(engine->kernels[index]));
    for (uint32_t i = 0; i < set->plan.route_count; i++) {
        const struct rd_route_plan *route = &set->plan.routes[i];

        if (route->kind == RD_ROUTE_PUBLISH)
            table->head.subscribers[i] = (uint8_t)find_targets(
                engine, set, route, table->subscribers[i], RD_MAX_SUBSCRIBERS);
        else if (!find_targets(engine, set, route, &table->routes[i], 1) && !route->optional)
            rd_set_hold(engine->kernels[index], RD_HOLD_NO_TARGET, set->plan.patient);
    }
}

static bool routes_are_stale(struct rd_engine *engine)
{
    bool stale = false;

    for (uint32_t i = 0; i < RD_MAX_KERNELS; i++) {
        const struct rd_kernel *kernel = engine->kernels[i];
        uint32_t now = kernel ? 8 * kernel->inboxes.plan.tag +
                                    4 * rd_is_held(kernel, RD_HOLD_UNFILLED) +
                                    2 * kernel->inboxes.closed + engine->serving
                              : 0;

        stale |= engine->router.routed[i] != now;
        engine->router.routed[i] = now;
    }
    return stale;
}

void rd_update_routes(struct rd_engine *engine)
{
    struct rd_routing_table table;

    if (!engine->router.event_ring || !routes_are_stale(engine))
        return;
    RD_EACH_KERNEL (engine, kernel) {
        struct rd_inbox_set *set = &kernel->inboxes;

        rd_set_hold(kernel, RD_HOLD_NO_TARGET, false);
        if (!set->count && !set->plan.route_count)
            continue;
        memset(&table, 0, sizeof table);
        /* Before the start a kernel runs only to try its hook, which must be all that runs. */
        if (engine->serving)
            build_table(engine, (uint32_t)(kernel_at - engine->kernels), &table);
        rd_device_write(engine->device, &rd_control_of(kernel)->routes, &table, sizeof table);
    }
}

void rd_close_inboxes(struct rd_engine *engine, struct rd_kernel *kernel, bool closed)
{
    if (!kernel->inboxes.count)
        return;
    rd_stop_all(engine);
    kernel->inboxes.closed = closed;
    rd_resume_all(engine);
}

void rd_inboxes_exported(struct rd_engine *engine, struct rd_kernel *kernel)
{
    if (!kernel->inboxes.unexported)
        return;
    kernel->inboxes.unexported = false;
    RD_EACH_KERNEL (engine, other)
        rd_ensure_launched(engine, other);
}

void rd_stop_awaiting_targets(struct rd_engine *engine)
{
    RD_EACH_KERNEL (engine, kernel) {
        kernel->inboxes.plan.patient = false;
        rd_set_hold(kernel, RD_HOLD_NO_TARGET, false);
        rd_ensure_launched(engine, kernel);
    }
}

/* ---- Wake-ups ---- */

uint64_t rd_poll_messaging(struct rd_engine *engine)
{
    struct rd_router *router = &engine->router;
    bool publishing = false, sending = false, parked = false;
    uint64_t now;

    if (!router->event_ring)
        return UINT64_MAX;
    now = rd_now_ns();
    if (watch_event_ring(router))
        router->busy_at = now;
    RD_EACH_KERNEL (engine, kernel) {
        const struct rd_messaging_plan *plan = &kernel->inboxes.plan;

        if (RD_LOAD(kernel->signals->wakeup, RELAXED)) {
            RD_STORE(kernel->signals->wakeup, 0, RELAXED);
            router->busy_at = now;
            if (rd_is_held(kernel, RD_HOLD_PARKED))
                rd_unpark(engine, kernel);
            else
                kernel->active_at = now;
        }
        parked |= rd_is_held(kernel, RD_HOLD_PARKED) && plan->port_count;
        for (uint32_t i = 0; rd_is_launched(kernel) && i < plan->route_count; i++) {
            router->busy_at = MAX(router->busy_at, MIN(kernel->launched_at, now));
            publishing |= plan->routes[i].kind == RD_ROUTE_PUBLISH;
            sending = true;
        }
    }
    if (!publishing && !(sending && parked))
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
