/*
 * What kernels need of the host to talk: each other's addresses, a launch for one that is parked,
 * and a word to the broker when the uplink has records. A GPU cannot wake a process, so the engine
 * polls for the last two, while a kernel runs that could need it, and less often as nothing comes.
 */
#include <inttypes.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <sys/param.h>

#include "daemon/engine/engine.h"
#include "proto/wire/lane_memory.h"

#define LEAST_NAP_NS (50 * RD_US)
#define MOST_NAP_NS (4 * RD_MS)
#define DRAIN_NS (250 * RD_MS)

/* ---- The uplink ---- */

int rd_open_uplink(struct rd_engine *engine, struct rd_error *err)
{
    struct rd_post_office *post = &engine->post;
    struct rd_event_ring *event_ring;

    if (post->event_ring)
        return RINGD_OK;
    event_ring =
        mmap(NULL, sizeof *event_ring, PROT_READ | PROT_WRITE, MAP_SHARED, RD_EVENT_RING_FD, 0);
    if (event_ring == MAP_FAILED)
        return rd_fail_errno(err, "cannot map the ring for events");
    if (rd_device_create(&post->counts, sizeof(struct rd_event_ring_counts), true, err) ||
        !(post->device_event_ring = rd_device_pin(event_ring, sizeof *event_ring, err))) {
        rd_device_free(&post->counts);
        munmap(event_ring, sizeof *event_ring);
        return rd_error_prefix(err, "the ring for events: ");
    }
    post->event_ring = event_ring;
    return RINGD_OK;
}

static void write_record(struct rd_post_office *post, const struct rd_record *record)
{
    struct rd_cell cells[RD_HEADER_CELLS];
    struct rd_event_ring_counts counts;

    memcpy(cells, record, sizeof cells);
    rd_device_read(&counts, post->counts.address, sizeof counts);
    if (counts.tail + RD_HEADER_CELLS - RD_LOAD(post->event_ring->released, ACQUIRE) >
        RD_EVENT_RING_CELLS) {
        counts.lost += record->kind == RD_RECORD_FAILED ? 1 : (uint32_t)record->key;
        RD_STORE(post->event_ring->lost, counts.lost, RELAXED);
    } else {
        for (uint32_t c = 0; c < RD_HEADER_CELLS; c++, counts.tail++) {
            struct rd_cell *cell = &post->event_ring->cells[counts.tail % RD_EVENT_RING_CELLS];

            memcpy(cell->word, cells[c].word, sizeof cell->word);
            /* release: pairs with the acquire of each stamp in the broker's uplink.c */
            RD_STORE(cell->stamp, rd_event_ring_stamp(counts.tail, c == 0), RELEASE);
        }
        counts.reserved = counts.tail;
    }
    rd_device_write(post->counts.address, &counts, sizeof counts);
}

void rd_report_letters(struct rd_engine *engine, const struct rd_mailbox *box,
                       struct rd_record record)
{
    struct rd_error err;

    if (record.kind != RD_RECORD_FAILED && !record.key)
        return;
    /* Logged here, as the broker may be gone. */
    if (record.kind != RD_RECORD_FAILED)
        fprintf(stderr, "ringd: engine: %" PRIu64 " messages to %s are dead letters: %s\n",
                record.key, box->id, rd_status_name(record.status));
    record.tag = box->plan.tag;
    rd_open_uplink(engine, &err); /* a snapshot may hold letters for a kernel with no inbox left */
    if (engine->post.event_ring)
        write_record(&engine->post, &record);
    eventfd_write(RD_EVENT_RING_BELL_FD, 1);
}

/* Returns whether any record has come or gone since the last look. */
static bool watch_event_ring(struct rd_post_office *post)
{
    uint32_t released = RD_LOAD(post->event_ring->released, RELAXED);
    uint32_t lost = RD_LOAD(post->event_ring->lost, RELAXED);
    bool moved = released != post->released;
    bool waiting =
        lost != post->lost || RD_LOAD(post->event_ring->cells[released % RD_EVENT_RING_CELLS].stamp,
                                      RELAXED) == rd_event_ring_stamp(released, true);

    if (waiting)
        eventfd_write(RD_EVENT_RING_BELL_FD, 1);
    post->released = released;
    post->lost = lost;
    return moved || waiting;
}

/* ---- Addresses ---- */

static bool leads_to(const struct rd_route_plan *route, const struct rd_mailbox *box,
                     const struct rd_port_plan *port)
{
    if (route->kind == RD_ROUTE_PUBLISH)
        return route->layout == port->layout && strcmp(route->topic, port->topic) == 0;
    return route->layout == port->layout && strcmp(route->kernel, box->id) == 0 &&
           strcmp(route->message, port->name) == 0;
}

/* Returns how many it found, of at most `most`. */
static uint32_t find_targets(struct rd_engine *engine, const struct rd_mailbox *from,
                             const struct rd_route_plan *route, struct rd_destination *targets,
                             uint32_t most)
{
    uint32_t count = 0;

    RD_EACH_KERNEL (engine, kernel) {
        const struct rd_mailbox *box = &kernel->mailbox;

        for (uint32_t i = 0; i < box->plan.port_count && count < most; i++) {
            const struct rd_port_plan *port = &box->plan.ports[i];

            if (leads_to(route, box, port) && (!box->closed || box == from) && !kernel->refusing)
                targets[count++] = (struct rd_destination){
                    .inboxes = box->inboxes,
                    .wakeup = rd_linger_ns(engine, kernel) ? &kernel->device_signals->wakeup : NULL,
                    .max_bytes = port->max_request,
                    .shards = box->shards,
                    .type = (uint8_t)port->type,
                    .sharding = (uint8_t)port->sharding,
                    .kernel = (uint8_t)(kernel_at - engine->kernels),
                };
        }
    }
    return count;
}

static void fill_post(struct rd_engine *engine, uint32_t index, struct rd_routing_table *post)
{
    struct rd_mailbox *box = &engine->kernels[index]->mailbox;

    post->head = (struct rd_routing_head){
        .inboxes = box->inboxes,
        .shards = box->shards,
        .inbox_count = box->count,
        .kernel = index,
        .tag = box->plan.tag,
        .event_ring = engine->post.device_event_ring,
        .counts = engine->post.counts.address,
    };
    RD_EACH_KERNEL (engine, kernel)
        post->control_blocks[kernel_at - engine->kernels] = rd_control_of(kernel);
    for (uint32_t i = 0; i < box->plan.route_count; i++) {
        const struct rd_route_plan *route = &box->plan.routes[i];

        if (route->kind == RD_ROUTE_PUBLISH)
            post->head.subscribers[i] =
                (uint8_t)find_targets(engine, box, route, post->subscribers[i], RD_MAX_SUBSCRIBERS);
        else if (!find_targets(engine, box, route, &post->routes[i], 1) && !route->optional)
            box->unlinked = box->plan.patient;
    }
}

static bool links_are_stale(struct rd_engine *engine)
{
    bool stale = false;

    for (uint32_t i = 0; i < RD_MAX_KERNELS; i++) {
        const struct rd_kernel *kernel = engine->kernels[i];
        uint32_t now = kernel ? 8 * kernel->mailbox.plan.tag + 4 * kernel->refusing +
                                    2 * kernel->mailbox.closed + engine->serving
                              : 0;

        stale |= engine->post.linked[i] != now;
        engine->post.linked[i] = now;
    }
    return stale;
}

void rd_link_kernels(struct rd_engine *engine)
{
    static struct rd_routing_table post;

    if (!engine->post.event_ring || !links_are_stale(engine))
        return;
    RD_EACH_KERNEL (engine, kernel) {
        struct rd_mailbox *box = &kernel->mailbox;

        box->unlinked = false;
        if (!box->count && !box->plan.route_count)
            continue;
        memset(&post, 0, sizeof post);
        /* Before the start a kernel runs only to try its hook, which must be all that runs. */
        if (engine->serving)
            fill_post(engine, (uint32_t)(kernel_at - engine->kernels), &post);
        rd_device_write(&rd_control_of(kernel)->routes, &post, sizeof post);
    }
}

void rd_close_mailbox(struct rd_engine *engine, struct rd_kernel *kernel, bool closed)
{
    if (!kernel->mailbox.count)
        return;
    rd_stop_all(engine);
    kernel->mailbox.closed = closed;
    rd_go_on(engine);
}

bool rd_awaits_post(struct rd_engine *engine, const struct rd_kernel *kernel)
{
    if (kernel->mailbox.plan.route_count) {
        RD_EACH_KERNEL (engine, other)
            if (other->mailbox.unlent)
                return true;
    }
    return kernel->mailbox.unlinked;
}

void rd_mailbox_lent(struct rd_engine *engine, struct rd_kernel *kernel)
{
    if (!kernel->mailbox.unlent)
        return;
    kernel->mailbox.unlent = false;
    RD_EACH_KERNEL (engine, other)
        rd_settle(engine, other);
}

void rd_settle_links(struct rd_engine *engine)
{
    RD_EACH_KERNEL (engine, kernel) {
        kernel->mailbox.plan.patient = kernel->mailbox.unlinked = false;
        rd_settle(engine, kernel);
    }
}

/* ---- Wake-ups ---- */

bool rd_has_letters(const struct rd_kernel *kernel)
{
    /* Knock cleared, fence, counts read: pairs with take_room() in the dispatch loop. */
    atomic_thread_fence(memory_order_seq_cst);
    return rd_count_letters(&kernel->mailbox) != 0;
}

uint64_t rd_serve_post(struct rd_engine *engine)
{
    struct rd_post_office *post = &engine->post;
    bool publishing = false, sending = false, parked = false;
    uint64_t now;

    if (!post->event_ring)
        return UINT64_MAX;
    now = rd_now_ns();
    if (watch_event_ring(post))
        post->busy_at = now;
    RD_EACH_KERNEL (engine, kernel) {
        const struct rd_messaging_plan *plan = &kernel->mailbox.plan;

        if (RD_LOAD(kernel->signals->wakeup, RELAXED)) {
            RD_STORE(kernel->signals->wakeup, 0, RELAXED);
            post->busy_at = now;
            if (kernel->parked)
                rd_unpark(engine, kernel);
            else
                kernel->active_at = now;
        }
        parked |= kernel->parked && plan->port_count;
        for (uint32_t i = 0; kernel->launched && i < plan->route_count; i++) {
            post->busy_at = MAX(post->busy_at, MIN(kernel->launched_at, now));
            publishing |= plan->routes[i].kind == RD_ROUTE_PUBLISH;
            sending = true;
        }
    }
    if (!publishing && !(sending && parked))
        return UINT64_MAX;
    return now + MIN(MAX((now - post->busy_at) / 8, LEAST_NAP_NS), MOST_NAP_NS);
}

static bool is_delivering(struct rd_engine *engine)
{
    RD_EACH_KERNEL (engine, kernel)
        if (!kernel->paused && !kernel->frozen && !kernel->mailbox.unlinked &&
            rd_has_letters(kernel))
            return true;
    return false;
}

void rd_drain_post(struct rd_engine *engine)
{
    const struct timespec nap = rd_timespec(4 * LEAST_NAP_NS);
    struct rd_stopwatch waited = rd_stopwatch_start();
    unsigned quiet = 0;

    /* Twice, as a letter can move to a kernel that has just been looked at. */
    while (engine->serving && engine->post.event_ring && quiet < 2 &&
           rd_stopwatch_within(&waited, DRAIN_NS)) {
        quiet = is_delivering(engine) ? 0 : quiet + 1;
        nanosleep(&nap, NULL);
        rd_breathe(engine);
    }
}
