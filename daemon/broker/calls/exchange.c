/*
 * The state machine of an exchange. Stepping and spinning happen on whichever thread has it, and
 * everything from "Waiting" down on the loop's, but for the two functions that say otherwise.
 *
 * Replies are only ever appended. So a frame that the host answers itself first lets the run before
 * it drain, and with nothing outstanding the outcome of the frame before is known, which is all
 * that barriers and chains need across kernels and errors.
 */
#include "daemon/broker/calls/exchange.h"

#include <string.h>

#include "daemon/broker/calls/screen.h"
#include "daemon/broker/events/publish.h"
#include "daemon/broker/guard/access.h"
#include "daemon/broker/kernels/kernels.h"
#include "daemon/broker/monitor/tally.h"
#include "proto/base/clock.h"

/* About what the two wake-ups of a wait would cost. Each step forward renews it, */
#define SPIN_NS (50 * RD_US)
/* up to this, as other callers need the thread. */
#define TURN_NS (2 * RD_MS)

enum need {
    NOTHING,
    REPLIES,
    LANE,
    FIRST_COPY, /* of a resent frame, to end */
    CONTROL,
    SENDING,
};

/* ---- Stepping ---- */

static struct rd_borrower borrower_of(const struct rd_exchange *exchange)
{
    return (struct rd_borrower){
        exchange->peer, exchange->sender ? exchange->sender : rd_peer_identity(exchange->peer)};
}

static enum need refuse(struct rd_exchange *exchange)
{
    struct rd_reply_header header = rd_reply_to(&exchange->frame.header);

    rd_screen_abandon(exchange);
    rd_frame_append_error(&exchange->replies, &header, exchange->error.status,
                          exchange->error.text);
    exchange->has_frame = false;
    exchange->last_failed = true;
    exchange->frames_failed++;
    rd_tally_answer(exchange->frame.header.kernel, exchange->error.status);
    return NOTHING;
}

static enum need submitted(struct rd_exchange *exchange)
{
    exchange->frame.ticket = NULL;
    exchange->has_frame = false;
    return NOTHING;
}

/* Adds the frame to a run in flight. A bad one is judged again once it is its turn. */
static enum need join_run(struct rd_exchange *exchange)
{
    struct rd_run *run = &exchange->run;
    struct rd_error ignored;
    int status;

    if (exchange->draining || exchange->error.status || !rd_run_serves(run, &exchange->frame) ||
        rd_screen_reply_room(exchange, &ignored) || rd_screen_claim(exchange, false) != RD_FIRST)
        return REPLIES;
    status = rd_screen_message(exchange, &ignored);
    if (status >= 0)
        status = rd_run_submit(run, &exchange->frame, (uint32_t)status, &ignored);
    if (status) {
        rd_screen_abandon(exchange);
        exchange->draining = status != RINGD_E_AGAIN;
        return REPLIES;
    }
    return submitted(exchange);
}

static int check_turn(struct rd_exchange *exchange)
{
    const char *kernel = exchange->frame.header.kernel;
    struct rd_error *err = &exchange->error;

    if (err->status)
        return err->status;
    if (!rd_run_serves(&exchange->run, &exchange->frame) && strcmp(kernel, RD_BROKER_KERNEL) != 0 &&
        rd_access_check(rd_peer_identity(exchange->peer), RD_MAY_CALL, kernel, err))
        return err->status;
    return rd_screen_reply_room(exchange, err);
}

static enum need publish(struct rd_exchange *exchange)
{
    const struct rd_frame *frame = &exchange->frame;
    size_t start = exchange->replies.len;

    if (rd_publish(rd_peer_identity(exchange->peer), &frame->header, frame->payload,
                   &exchange->replies, &exchange->error))
        return refuse(exchange);
    rd_screen_settle(exchange, start);
    rd_tally_answer(RD_BROKER_KERNEL, RINGD_OK);
    exchange->has_frame = exchange->last_failed = false;
    return NOTHING;
}

static enum need begin_run(struct rd_exchange *exchange)
{
    const struct rd_frame *frame = &exchange->frame;
    struct rd_error *err = &exchange->error;
    struct rd_run *run = &exchange->run;
    int type;

    if (frame->header.chain && exchange->last_failed) {
        rd_fail(err, RINGD_E_CANCELLED, "the frame before it failed; it never ran");
        return refuse(exchange);
    }
    if (!rd_run_serves(run, frame)) {
        rd_run_end(run);
        if (rd_is_publish(&frame->header))
            return publish(exchange);
        rd_publish_flush();
        if (strcmp(frame->header.kernel, RD_BROKER_KERNEL) == 0)
            return CONTROL;
        run->version = rd_kernels_hold(frame->header.kernel, err);
        if (!run->version)
            return refuse(exchange);
    }
    type = rd_screen_message(exchange, err);
    if (type < 0)
        return refuse(exchange);
    if (!run->lane && !(run->lane = rd_pool_borrow(run->version->pool, borrower_of(exchange)))) {
        rd_screen_abandon(exchange);
        return LANE;
    }
    if (rd_run_submit(run, frame, (uint32_t)type, err)) {
        rd_error_prefix(err, "%s.%s: ", frame->header.kernel,
                        run->version->description.schema->messages[type].name);
        return refuse(exchange);
    }
    return submitted(exchange);
}

/* Deals with the frame when all before it are answered. */
static enum need take_turn(struct rd_exchange *exchange)
{
    exchange->draining = false;
    if (check_turn(exchange))
        return refuse(exchange);
    switch (rd_screen_claim(exchange, true)) {
    case RD_FIRST:
        return begin_run(exchange);
    case RD_RUNNING:
        rd_run_end(&exchange->run);
        return FIRST_COPY;
    case RD_ANSWERED:
        exchange->frames_failed += exchange->last_failed;
        exchange->has_frame = false;
        return NOTHING;
    default:
        return refuse(exchange);
    }
}

static enum need step(struct rd_exchange *exchange)
{
    bool in_flight = rd_run_outstanding(&exchange->run) > 0;

    if (!exchange->has_frame) {
        if (exchange->unread.done)
            return in_flight ? REPLIES : SENDING;
        rd_screen_read(exchange);
    }
    return in_flight ? join_run(exchange) : take_turn(exchange);
}

/* ---- Spinning ---- */

static bool collect(struct rd_exchange *exchange)
{
    bool any = false;
    int status;

    while (
        rd_run_collect(&exchange->run, exchange->frame.received_ns, &exchange->replies, &status)) {
        exchange->last_failed = status != RINGD_OK;
        exchange->frames_failed += exchange->last_failed;
        any = true;
    }
    return any;
}

static bool spin_for_replies(struct rd_exchange *exchange, uint64_t turn_end)
{
    uint64_t now = rd_now_ns();
    uint64_t end = now + SPIN_NS < turn_end ? now + SPIN_NS : turn_end;

    for (; now < end; now = rd_now_ns()) {
        if (collect(exchange))
            return true;
        rd_relax();
    }
    return false;
}

/* Goes as far as it can without waiting, and says what it needs then. */
static enum need advance(struct rd_exchange *exchange, uint64_t now)
{
    bool moved = exchange->run.lane && collect(exchange);
    enum need need;

    for (;; moved = true) {
        need = step(exchange);
        if (need == NOTHING)
            continue;
        rd_publish_flush();
        if (need != REPLIES || !moved || !spin_for_replies(exchange, now + TURN_NS))
            return need;
    }
}

static void finish(struct rd_exchange *exchange)
{
    const struct rd_version *last = exchange->run.version;
    uint64_t took_ns = rd_now_ns() - exchange->frame.received_ns;

    if (!rd_peer_is_admin(exchange->peer))
        rd_tally_exchange(took_ns);
    rd_peer_count_frames(exchange->peer, exchange->frames_read, exchange->frames_failed, took_ns,
                         last ? last->plan.id : NULL);
    rd_run_end(&exchange->run);
    rd_screen_end(exchange);
    exchange->finished(exchange);
}

/* ---- Waiting ---- */

/* For a lane, a first copy, or replies that can expire. One timer is set for the earliest time. */
static LIST_HEAD(, rd_exchange) waiting;
static uv_timer_t alarm_timer;
static uint64_t alarm_ns = UINT64_MAX;
static atomic_flag review_posted = ATOMIC_FLAG_INIT;

static void on_alarm(uv_timer_t *timer);

static void set_alarm(uint64_t deadline, uint64_t now)
{
    if (!deadline || deadline >= alarm_ns)
        return;
    alarm_ns = deadline;
    uv_timer_start(&alarm_timer, on_alarm, (deadline > now ? deadline - now : 0) / RD_MS + 1, 0);
}

static void set_waiting(struct rd_exchange *exchange, bool waits)
{
    if (waits)
        LIST_INSERT_HEAD(&waiting, exchange, link);
    else if (exchange->waiting)
        LIST_REMOVE(exchange, link);
    exchange->waiting = waits;
}

static void review(void)
{
    uint64_t now = rd_now_ns();
    struct rd_exchange *next = LIST_FIRST(&waiting);

    while (next) {
        struct rd_exchange *each = next;
        uint64_t deadline = rd_frame_deadline(&each->frame);

        next = LIST_NEXT(each, link);
        if (each->wake_ns > now) {
            set_alarm(each->wake_ns, now);
        } else if (each->wake_ns) {
            set_waiting(each, false);
            rd_pool_wake(each->run.lane);
        } else if (!each->run.version) {
            set_waiting(each, false);
            rd_post(&each->resume);
        } else if ((deadline && deadline <= now) || rd_peer_is_closed(each->peer)) {
            rd_pool_interrupt(each->run.version->pool, &each->waiter);
        } else {
            set_alarm(deadline, now);
        }
    }
}

static void on_alarm(uv_timer_t *timer)
{
    (void)timer;
    alarm_ns = UINT64_MAX;
    review();
}

static void on_review(struct rd_task *task)
{
    (void)task;
    atomic_flag_clear(&review_posted);
    review();
}

/* Any thread. */
void rd_exchanges_review(void)
{
    static struct rd_task task = {.run = on_review};

    if (!atomic_flag_test_and_set(&review_posted))
        rd_post(&task);
}

static void wait_for_lane(struct rd_exchange *exchange)
{
    set_waiting(exchange, true);
    set_alarm(rd_frame_deadline(&exchange->frame), rd_now_ns());
    exchange->waiter = (struct rd_waiter){borrower_of(exchange), &exchange->resume,
                                          &exchange->run.lane, .err = &exchange->error};
    rd_pool_wait(exchange->run.version->pool, &exchange->waiter);
}

static void wait_for_replies(struct rd_exchange *exchange)
{
    uint32_t expired = rd_run_expire(&exchange->run, &exchange->replies, &exchange->wake_ns);

    if (expired) {
        exchange->frames_failed += expired;
        exchange->last_failed = true;
        rd_post(&exchange->resume);
        return;
    }
    if (exchange->wake_ns) {
        set_waiting(exchange, true);
        set_alarm(exchange->wake_ns, rd_now_ns());
    }
    rd_pool_sleep(exchange->run.lane, &exchange->resume);
}

static void on_control_answer(struct rd_asker *asker, int status, const char *text,
                              json_object *result)
{
    struct rd_exchange *exchange = RD_OWNER(asker, struct rd_exchange, inquirer.asker);
    size_t start = exchange->replies.len;

    rd_control_append(&exchange->replies, &exchange->frame.header, status, text, result);
    if (status)
        rd_screen_abandon(exchange);
    else
        rd_screen_settle(exchange, start);
    exchange->has_frame = false;
    exchange->last_failed = status != RINGD_OK;
    exchange->frames_failed += exchange->last_failed;
    if (!rd_peer_is_admin(exchange->peer))
        rd_tally_answer(RD_BROKER_KERNEL, status);
    rd_post(&exchange->resume);
}

static void on_resume(struct rd_task *task)
{
    struct rd_exchange *exchange = RD_OWNER(task, struct rd_exchange, resume);
    enum need need;

    set_waiting(exchange, false);
    exchange->wake_ns = 0;
    need = advance(exchange, rd_now_ns());
    /* No limit counts callers that come, send and vanish, so their messages must not pile up. */
    if ((need == LANE || need == FIRST_COPY ||
         (need == CONTROL && !rd_peer_is_admin(exchange->peer))) &&
        rd_peer_is_closed(exchange->peer))
        need = SENDING;

    switch (need) {
    case REPLIES:
        wait_for_replies(exchange);
        break;
    case LANE:
        wait_for_lane(exchange);
        break;
    case FIRST_COPY:
        set_waiting(exchange, true);
        break;
    case CONTROL:
        exchange->inquirer = (struct rd_inquirer){{on_control_answer}, exchange->peer};
        rd_control_ask(&exchange->frame.header, exchange->frame.payload, &exchange->inquirer);
        break;
    default:
        finish(exchange);
    }
}

/* Any thread. */
void rd_exchange_start(struct rd_exchange *exchange, const void *message, size_t len)
{
    exchange->unread = rd_batch_of(message, len);
    exchange->frames_read = exchange->frames_failed = 0;
    exchange->has_frame = exchange->last_failed = false;
    exchange->frame.received_ns = rd_now_ns();
    exchange->resume.run = on_resume;
    if (advance(exchange, exchange->frame.received_ns) == SENDING)
        finish(exchange);
    else
        rd_post(&exchange->resume);
}

void rd_exchanges_open(void)
{
    rd_resends_open(rd_exchanges_review);
    uv_timer_init(uv_default_loop(), &alarm_timer);
}

void rd_exchanges_close(void)
{
    rd_resends_close();
    uv_close((uv_handle_t *)&alarm_timer, NULL);
}
