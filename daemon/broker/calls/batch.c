/*
 * The state machine of a batch. Stepping and spinning happen on whichever thread has it, and
 * everything from "Waiting" down on the loop's, but for the two functions that say otherwise.
 *
 * Replies are only ever appended. So a frame that the host answers itself first lets the lane batch
 * before it drain, and with nothing outstanding the outcome of the frame before is known, which is
 * all that barriers and chains need across kernels and errors.
 */
#include "daemon/broker/calls/batch.h"

#include <sched.h>
#include <string.h>

#include "daemon/broker/base/control_frame.h"
#include "daemon/broker/calls/admission.h"
#include "daemon/broker/calls/guests.h"
#include "daemon/broker/calls/publishes.h"
#include "daemon/broker/events/publish.h"
#include "proto/base/clock.h"

/* How long to spin for a reply: about what the two wake-ups of a wait would cost. */
#define SPIN_NS (50 * RD_US)
/* The most that one batch spins in all, as other callers need the thread. */
#define TURN_NS (2 * RD_MS)
/* A kernel runs only a window ahead of the replies taken, so some are taken between frames. */
#define STEPS_PER_COLLECT 8

enum need {
    NOTHING,
    REPLIES,
    LANE,
    FIRST_COPY, /* of a resent frame, to end */
    DELIVERY,   /* of events, to the kernels that subscribe */
    CONTROL,
    SENDING,
};

/* ---- Stepping ---- */

static struct rd_borrower borrower_of(const struct rd_call_batch *batch)
{
    return (struct rd_borrower){batch->peer,
                                batch->sender ? batch->sender : rd_peer_identity(batch->peer)};
}

static enum need refuse(struct rd_call_batch *batch)
{
    struct rd_reply_header header = rd_reply_to(&batch->frame.header);

    rd_admission_abandon(batch);
    rd_frame_append_error(&batch->replies, &header, batch->error.status, batch->error.text);
    batch->has_frame = false;
    batch->last_failed = true;
    batch->frames_failed++;
    rd_counters_add_answer(&batch->batches->registry->counter_table, batch->frame.header.kernel,
                           batch->error.status);
    return NOTHING;
}

static enum need submitted(struct rd_call_batch *batch)
{
    batch->frame.entry = NULL;
    batch->has_frame = false;
    return NOTHING;
}

/* Adds the frame to a lane batch in flight. A bad one is checked again once it is its turn. */
static enum need join_lane_batch(struct rd_call_batch *batch)
{
    struct rd_lane_batch *lane_batch = &batch->lane_batch;
    struct rd_error ignored;
    int status;

    if (batch->draining || batch->error.status ||
        !rd_lane_batch_serves(lane_batch, &batch->frame) ||
        rd_admission_reply_room(batch, &ignored) ||
        rd_admission_claim(batch, false) != RD_DEDUP_FIRST)
        return REPLIES;
    status = rd_admission_message(batch, &ignored);
    if (status >= 0)
        status = rd_lane_batch_submit(lane_batch, &batch->frame, (uint32_t)status, &ignored);
    if (status) {
        rd_admission_abandon(batch);
        batch->draining = status != RINGD_E_AGAIN;
        return REPLIES;
    }
    return submitted(batch);
}

static int check_turn(struct rd_call_batch *batch)
{
    const char *kernel = batch->frame.header.kernel;
    struct rd_error *err = &batch->error;

    if (err->status)
        return err->status;
    if (!rd_lane_batch_serves(&batch->lane_batch, &batch->frame) &&
        strcmp(kernel, RD_BROKER_KERNEL) != 0 &&
        rd_acl_check(batch->batches->acl, rd_peer_identity(batch->peer), RD_MAY_CALL, kernel, err))
        return err->status;
    return rd_admission_reply_room(batch, err);
}

/* Adds the frame to awaited `publish` frames, as join_lane_batch() does, or else ends them. */
static enum need join_publishes(struct rd_call_batch *batch)
{
    const struct rd_request_header *header = &batch->frame.header;
    struct rd_error ignored;

    if (batch->has_frame && !batch->error.status && rd_is_publish(header) && !header->chain &&
        !rd_admission_reply_room(batch, &ignored) &&
        rd_admission_claim(batch, false) == RD_DEDUP_FIRST && !rd_publishes_add(batch, &ignored))
        return NOTHING;
    rd_admission_abandon(batch);
    return rd_publishes_answer(batch, false) ? NOTHING : DELIVERY;
}

/* Submits a checked frame to a lane that has room for it. Any failure is in the batch's `error`. */
static int submit(struct rd_call_batch *batch, struct rd_lane_batch *lane_batch)
{
    if (rd_lane_batch_submit(lane_batch, &batch->frame, batch->type, &batch->error))
        return rd_error_prefix(&batch->error, "%s.%s: ", batch->frame.header.kernel,
                               lane_batch->version->description.schema->messages[batch->type].name);
    submitted(batch);
    return 0;
}

/* The loop's thread. A guest that is refused answers that itself. */
static void add_guests(struct rd_call_batch *host)
{
    struct rd_call_batch *guest, **last = &host->next_guest;
    struct rd_error ignored;

    while (!rd_admission_reply_room(host, &ignored) && (guest = rd_next_guest(host))) {
        if (check_turn(guest) || submit(guest, &host->lane_batch)) {
            rd_post(host->batches->loop, &guest->resume);
        } else {
            *last = guest;
            last = &guest->next_guest;
            host->guests++;
        }
    }
}

static enum need begin_lane_batch(struct rd_call_batch *batch)
{
    const struct rd_frame *frame = &batch->frame;
    struct rd_error *err = &batch->error;
    struct rd_lane_batch *lane_batch = &batch->lane_batch;
    int type;

    if (frame->header.chain && batch->last_failed) {
        rd_fail(err, RINGD_E_CANCELLED, "the frame before it failed; it never ran");
        return refuse(batch);
    }
    if (!rd_lane_batch_serves(lane_batch, frame)) {
        rd_lane_batch_end(lane_batch);
        if (rd_is_publish(&frame->header))
            return rd_publishes_add(batch, err) ? refuse(batch) : NOTHING;
        rd_publish_flush(batch->batches->topics);
        if (strcmp(frame->header.kernel, RD_BROKER_KERNEL) == 0)
            return CONTROL;
        lane_batch->version = rd_registry_ref(batch->batches->registry, frame->header.kernel, err);
        if (!lane_batch->version)
            return refuse(batch);
    }
    type = rd_admission_message(batch, err);
    if (type < 0)
        return refuse(batch);
    batch->type = (uint32_t)type;
    if (!lane_batch->lane &&
        !(lane_batch->lane = rd_pool_borrow(lane_batch->version->pool, borrower_of(batch)))) {
        rd_admission_abandon(batch);
        return LANE;
    }
    if (submit(batch, lane_batch))
        return refuse(batch);
    if (batch->on_loop)
        add_guests(batch);
    return NOTHING;
}

/* Deals with the frame when all before it are answered. */
static enum need take_turn(struct rd_call_batch *batch)
{
    batch->draining = false;
    if (check_turn(batch))
        return refuse(batch);
    switch (rd_admission_claim(batch, true)) {
    case RD_DEDUP_FIRST:
        return begin_lane_batch(batch);
    case RD_DEDUP_RUNNING:
        rd_lane_batch_end(&batch->lane_batch);
        return FIRST_COPY;
    case RD_DEDUP_ANSWERED:
        batch->frames_failed += batch->last_failed;
        batch->has_frame = false;
        return NOTHING;
    default:
        return refuse(batch);
    }
}

static enum need step(struct rd_call_batch *batch)
{
    bool in_flight = rd_lane_batch_outstanding(&batch->lane_batch) > 0;

    if (!batch->has_frame && !batch->unread.done)
        rd_admission_read(batch);
    if (rd_publishes_are_awaited(batch))
        return join_publishes(batch);
    if (!batch->has_frame)
        return in_flight ? REPLIES : SENDING;
    return in_flight ? join_lane_batch(batch) : take_turn(batch);
}

/* ---- Spinning ---- */

static bool collect(struct rd_call_batch *batch)
{
    for (bool any = false;; any = true) {
        bool to_guest =
            batch->guests && batch->guests == rd_lane_batch_outstanding(&batch->lane_batch);
        struct rd_call_batch *owner = to_guest ? batch->next_guest : batch;
        int status;

        if (!rd_lane_batch_collect(&batch->batches->registry->counter_table, &batch->lane_batch,
                                   owner->frame.received_ns, &owner->replies, &status))
            return any;
        owner->last_failed = status != RINGD_OK;
        owner->frames_failed += owner->last_failed;
        if (to_guest) {
            batch->next_guest = owner->next_guest;
            batch->guests--;
            rd_post(batch->batches->loop, &owner->resume);
        }
    }
}

static bool spin_for_replies(struct rd_call_batch *batch, uint64_t turn_end)
{
    uint64_t now = rd_now_ns();
    uint64_t end = now + SPIN_NS < turn_end ? now + SPIN_NS : turn_end;

    for (; now < end; now = rd_now_ns()) {
        if (collect(batch))
            return true;
        if (batch->batches->registry->engine_is_cpu)
            sched_yield(); /* the handler's thread may be waiting for this core */
        else
            rd_relax();
    }
    return false;
}

/* Until it does, the kernel is not held up, and looking for replies only slows the sending. */
static bool fills_window(const struct rd_lane_batch *lane_batch)
{
    return lane_batch->lane &&
           rd_lane_batch_outstanding(lane_batch) >= lane_batch->lane->caller.shape.window;
}

/* Goes as far as it can without waiting, and says what it needs then. */
static enum need advance(struct rd_call_batch *batch, uint64_t now)
{
    bool moved = batch->lane_batch.lane && collect(batch);
    enum need need;

    for (unsigned steps = 1;; steps++, moved = true) {
        if (steps % STEPS_PER_COLLECT == 0 && fills_window(&batch->lane_batch))
            collect(batch);
        need = step(batch);
        if (need == NOTHING)
            continue;
        rd_publish_flush(batch->batches->topics);
        if (need != REPLIES || !moved || !spin_for_replies(batch, now + TURN_NS))
            return need;
    }
}

static void finish(struct rd_call_batch *batch)
{
    const struct rd_version *last = batch->lane_batch.version;
    uint64_t took_ns = rd_now_ns() - batch->frame.received_ns;

    if (rd_publishes_are_awaited(batch))
        rd_publishes_answer(batch, true);
    if (!rd_peer_is_admin(batch->peer))
        rd_counters_add_batch(&batch->batches->registry->counter_table, took_ns);
    rd_peer_count_frames(batch->peer, batch->frames_read, batch->frames_failed, took_ns,
                         last ? last->plan.id : NULL);
    rd_lane_batch_end(&batch->lane_batch);
    rd_admission_end(batch);
    batch->finished(batch);
}

/* ---- Waiting ---- */

static void on_alarm(uv_timer_t *timer);

static void set_alarm(struct rd_call_batches *batches, uint64_t deadline, uint64_t now)
{
    if (!deadline || deadline >= batches->alarm_ns)
        return;
    batches->alarm_ns = deadline;
    uv_timer_start(&batches->alarm_timer, on_alarm,
                   (deadline > now ? deadline - now : 0) / RD_MS + 1, 0);
}

static void set_waiting(struct rd_call_batch *batch, bool waits)
{
    if (waits)
        LIST_INSERT_HEAD(&batch->batches->waiting, batch, link);
    else if (batch->waiting)
        LIST_REMOVE(batch, link);
    batch->waiting = waits;
}

static void review(struct rd_call_batches *batches)
{
    uint64_t now = rd_now_ns();
    struct rd_call_batch *next = LIST_FIRST(&batches->waiting);

    while (next) {
        struct rd_call_batch *each = next;
        uint64_t deadline = rd_frame_deadline(&each->frame);

        next = LIST_NEXT(each, link);
        if (each->wake_ns > now) {
            set_alarm(batches, each->wake_ns, now);
        } else if (each->wake_ns) {
            set_waiting(each, false);
            rd_pool_wake(each->lane_batch.lane);
        } else if (!each->lane_batch.version) {
            set_waiting(each, false);
            rd_post(batches->loop, &each->resume);
        } else if ((deadline && deadline <= now) || rd_peer_is_closed(each->peer)) {
            rd_pool_interrupt(each->lane_batch.version->pool, &each->waiter);
        } else {
            set_alarm(batches, deadline, now);
        }
    }
}

static void on_alarm(uv_timer_t *timer)
{
    struct rd_call_batches *batches = RD_OWNER(timer, struct rd_call_batches, alarm_timer);

    batches->alarm_ns = UINT64_MAX;
    review(batches);
}

static void on_review(struct rd_task *task)
{
    struct rd_call_batches *batches = RD_OWNER(task, struct rd_call_batches, review_task);

    atomic_flag_clear(&batches->review_posted);
    review(batches);
}

/* Any thread. */
void rd_call_batches_review(struct rd_call_batches *batches)
{
    if (!atomic_flag_test_and_set(&batches->review_posted))
        rd_post(batches->loop, &batches->review_task);
}

static void wait_for_lane(struct rd_call_batch *batch)
{
    set_waiting(batch, true);
    set_alarm(batch->batches, rd_frame_deadline(&batch->frame), rd_now_ns());
    batch->waiter = (struct rd_pool_waiter){borrower_of(batch), &batch->resume,
                                            &batch->lane_batch.lane, .err = &batch->error};
    rd_pool_wait(batch->lane_batch.version->pool, &batch->waiter);
}

static void wait_for_replies(struct rd_call_batch *batch)
{
    uint32_t expired = rd_lane_batch_expire(&batch->lane_batch, &batch->replies, &batch->wake_ns);

    if (expired) {
        batch->frames_failed += expired;
        batch->last_failed = true;
        rd_post(batch->batches->loop, &batch->resume);
        return;
    }
    if (batch->wake_ns) {
        set_waiting(batch, true);
        set_alarm(batch->batches, batch->wake_ns, rd_now_ns());
    }
    rd_pool_sleep(batch->lane_batch.lane, &batch->resume);
}

static void on_control_answer(struct rd_completion *completion, int status, const char *text,
                              json_object *result)
{
    struct rd_call_batch *batch = RD_OWNER(completion, struct rd_call_batch, control);
    size_t start = batch->replies.len;

    rd_control_append(&batch->replies, &batch->frame.header, status, text, result);
    if (status)
        rd_admission_abandon(batch);
    else
        rd_admission_complete(batch, start);
    batch->has_frame = false;
    batch->last_failed = status != RINGD_OK;
    batch->frames_failed += batch->last_failed;
    if (!rd_peer_is_admin(batch->peer))
        rd_counters_add_answer(&batch->batches->registry->counter_table, RD_BROKER_KERNEL, status);
    rd_post(batch->batches->loop, &batch->resume);
}

static void on_resume(struct rd_task *task)
{
    struct rd_call_batch *batch = RD_OWNER(task, struct rd_call_batch, resume);
    enum need need;

    set_waiting(batch, false);
    batch->on_loop = true;
    batch->wake_ns = 0;
    need = advance(batch, rd_now_ns());
    /* No limit counts callers that come, send and vanish, so their messages must not pile up. */
    if ((need == LANE || need == FIRST_COPY || need == DELIVERY ||
         (need == CONTROL && !rd_peer_is_admin(batch->peer))) &&
        rd_peer_is_closed(batch->peer))
        need = SENDING;

    switch (need) {
    case REPLIES:
        wait_for_replies(batch);
        break;
    case LANE:
        wait_for_lane(batch);
        break;
    case FIRST_COPY:
    case DELIVERY:
        set_waiting(batch, true);
        break;
    case CONTROL:
        batch->control.done = on_control_answer;
        batch->batches->on_control(batch->batches, batch->peer, &batch->frame, &batch->control);
        break;
    default:
        finish(batch);
    }
}

/* Any thread. */
void rd_call_batch_start(struct rd_call_batch *batch, const void *message, size_t len)
{
    batch->unread = rd_batch_of(message, len);
    batch->frames_read = batch->frames_failed = 0;
    batch->has_frame = batch->last_failed = batch->on_loop = false;
    batch->frame.received_ns = rd_now_ns();
    batch->resume.run = on_resume;
    if (advance(batch, batch->frame.received_ns) == SENDING)
        finish(batch);
    else
        rd_post(batch->batches->loop, &batch->resume);
}

static void on_first_copy_ended(struct rd_dedup *dedup)
{
    rd_call_batches_review(RD_OWNER(dedup, struct rd_call_batches, dedup));
}

void rd_call_batches_set_limits(struct rd_call_batches *batches, const struct rd_limits *limits)
{
    batches->batch_frames = limits->batch_frames;
    batches->batch_reply_bytes = limits->batch_reply_bytes;
    batches->nesting = limits->nesting;
    rd_dedup_set_limits(&batches->dedup, limits);
}

void rd_call_batches_init(struct rd_call_batches *batches, struct rd_loop *loop,
                          struct rd_registry *registry, struct rd_acl *acl,
                          struct rd_topics *topics)
{
    batches->loop = loop;
    batches->registry = registry;
    batches->acl = acl;
    batches->topics = topics;
    batches->alarm_ns = UINT64_MAX;
    batches->review_task.run = on_review;
    batches->dedup.on_completed = on_first_copy_ended;
    rd_dedup_init(&batches->dedup);
    rd_background_timer_init(loop, &batches->alarm_timer);
}
