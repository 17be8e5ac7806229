/*
 * Whose fault it was. A dead context does not say, so the next engine goes by the boards.
 *
 * A message is to blame if it was marked as the one suspect (by a trial, or by the engine that saw
 * it hang), or if nothing else was running. The second needs a careful engine: otherwise a stray
 * store can fault after its own reply has gone out, while only a bystander runs. Failing both,
 * every read that was running is held for a trial, which turns.c gives it.
 */
#include <time.h>

#include "daemon/engine/engine.h"
#include "proto/wire/lane_memory.h"

/* How long an engine that has found a hang lets other handlers finish. */
#define LAST_ORDERS_NS (20 * RD_MS)

struct sighting {
    struct rd_kernel *kernel;
    uint32_t lane, serial;
    uint32_t *place; /* of its mark, on the device */
    uint32_t mark;
};

/* The messages that were running. */
struct scene {
    uint32_t reads, writes;
    bool one_lane;
    struct sighting last, suspect;
};

/* What is to become of them. */
struct sentence {
    bool fault;
    const uint32_t *culprit; /* its mark's place, or NULL */
    struct rd_verdict *verdict;
    uint32_t kernel;
};

uint32_t rd_busy_blocks(const struct rd_kernel *kernel)
{
    static uint32_t counts[RD_MAX_BLOCKS];
    uint32_t busy = 0;

    rd_device_read(counts, rd_control_of(kernel)->handler_counts, sizeof counts);
    for (uint32_t i = 0; i < RD_MAX_BLOCKS; i++)
        busy += counts[i] % 2;
    return busy;
}

/* Goes by the board alone, as the culprit's caller may have left and taken its lane with it. */
static void each_running(struct rd_kernel *kernel, void (*visit)(const struct sighting *, void *),
                         void *arg)
{
    static struct rd_lane_entry lanes[RD_MAX_LANES];
    struct rd_control_block *control = rd_control_of(kernel);
    uint32_t marks[RD_MAX_WINDOW];

    rd_device_read(lanes, control->lanes, sizeof lanes);
    for (uint32_t lane = 0; lane < RD_MAX_LANES; lane++) {
        uint32_t serial = lanes[lane].status.serial;

        if (!serial)
            continue;
        rd_device_read(marks, control->marks[lane], sizeof marks);
        for (uint32_t i = 0; i < RD_MAX_WINDOW; i++)
            if ((marks[i] & (RD_MARK_STARTED | RD_MARK_DONE)) == RD_MARK_STARTED)
                visit(&(struct sighting){kernel, lane, serial, &control->marks[lane][i], marks[i]},
                      arg);
    }
}

static void add_to_scene(const struct sighting *seen, void *arg)
{
    struct scene *scene = arg;

    scene->one_lane =
        !scene->last.kernel || (scene->one_lane && scene->last.serial == seen->serial);
    scene->last = *seen;
    if (seen->mark & RD_MARK_WRITE)
        scene->writes++;
    else
        scene->reads++;
    if (seen->mark & RD_MARK_SUSPECT)
        scene->suspect = *seen;
}

static void pass_sentence(const struct sighting *seen, void *arg)
{
    const struct sentence *sentence = arg;
    uint32_t bits = 0, mark;

    if (seen->mark & RD_MARK_WRITE) {
        bits = RD_MARK_INTERRUPTED;
        sentence->verdict->interrupted[sentence->kernel] = true;
    } else if (seen->place == sentence->culprit) {
        bits = RD_MARK_FAULTED;
    } else if (seen->mark & RD_MARK_SUSPECT || (sentence->fault && !sentence->culprit)) {
        bits = RD_MARK_SUSPECT | RD_MARK_SUSPENDED;
        sentence->verdict->suspects++;
    }
    mark = rd_mark(seen->mark >> 8, bits);
    rd_device_write(seen->place, &mark, sizeof mark);
}

/* The kernel that had a block in a handler or a hook, if just one had. */
static struct rd_kernel *sole_busy_kernel(struct rd_engine *engine, bool *none)
{
    struct rd_kernel *last = NULL;
    unsigned count = 0;

    RD_EACH_KERNEL (engine, kernel) {
        if (kernel->died_busy) {
            last = kernel;
            count++;
        }
    }
    *none = count == 0;
    return count == 1 ? last : NULL;
}

/*
 * Whether one message, or one lane's writes, account for all that the kernel was doing. A busy
 * block without a mark was running a hook, or a message that came from no lane. In a kernel that
 * both takes and sends those, a marked call may be away in another kernel while one of them runs.
 */
static bool stands_alone(const struct scene *scene, const struct rd_kernel *kernel, uint32_t busy)
{
    if (kernel->mailbox.count && kernel->code->plan.mail.route_count)
        return false;
    return scene->last.kernel == kernel && scene->one_lane &&
           busy <= scene->reads + scene->writes &&
           (!scene->reads || scene->reads + scene->writes == 1);
}

void rd_blame(struct rd_engine *engine, uint32_t flags, struct rd_verdict *verdict)
{
    struct sentence sentence = {.fault = flags & RD_BLAME_FAULT, .verdict = verdict};
    struct rd_kernel *guilty = sole_busy_kernel(engine, &verdict->idle);
    const struct sighting *culprit = NULL;
    struct scene scene = {0};

    RD_EACH_KERNEL (engine, kernel)
        each_running(kernel, add_to_scene, &scene);
    verdict->proven = sentence.fault && scene.suspect.kernel;
    if (verdict->proven)
        culprit = &scene.suspect;
    else if (!sentence.fault || !(flags & RD_BLAME_EXACT))
        guilty = NULL;
    else if (guilty && stands_alone(&scene, guilty, guilty->died_busy))
        culprit = &scene.last;

    if (culprit) {
        guilty = culprit->kernel;
        sentence.culprit = culprit->place;
        verdict->has_lane = true;
        verdict->lane = culprit->lane;
        verdict->serial = culprit->serial;
    }
    for (; sentence.kernel < RD_MAX_KERNELS; sentence.kernel++) {
        struct rd_kernel *kernel = engine->kernels[sentence.kernel];

        if (kernel && scene.last.kernel)
            each_running(kernel, pass_sentence, &sentence);
        if (kernel && kernel->mailbox.cut_short)
            verdict->interrupted[sentence.kernel] = true;
        if (kernel)
            verdict->suspected[sentence.kernel] =
                guilty ? kernel == guilty : kernel->died_busy || verdict->idle;
        if (kernel && kernel == guilty) {
            verdict->has_kernel = true;
            verdict->kernel = sentence.kernel;
        }
    }
}

/* Whether all is quiet but for one block of `hung`. */
static bool is_left_alone(struct rd_engine *engine, const struct rd_kernel *hung)
{
    RD_EACH_KERNEL (engine, kernel)
        if (kernel != hung && kernel->launched &&
            RD_LOAD(kernel->signals->left, RELAXED) != kernel->serial)
            return false;
    return rd_busy_blocks(hung) <= 1;
}

void rd_die_of_hang(struct rd_engine *engine, struct rd_kernel *kernel)
{
    const struct timespec nap = rd_timespec(200 * RD_US);
    struct rd_stopwatch waited = rd_stopwatch_start();
    struct scene scene = {0};

    /* The device still works, so others' writes need not be cut short, nor their reads suspected.
     */
    RD_EACH_KERNEL (engine, each)
        RD_STORE(each->signals->host.stop, 1, RELEASE);
    do
        nanosleep(&nap, NULL);
    while (!is_left_alone(engine, kernel) && rd_stopwatch_within(&waited, LAST_ORDERS_NS));

    each_running(kernel, add_to_scene, &scene);
    /* Before the start only hooks run, and the marks are the last engine's. */
    if (engine->serving && stands_alone(&scene, kernel, rd_busy_blocks(kernel))) {
        scene.last.mark |= RD_MARK_SUSPECT;
        rd_device_write(scene.last.place, &scene.last.mark, sizeof scene.last.mark);
    }
    rd_engine_fault("kernel %s: a handler has run for more than its max_run_ms of %u",
                    kernel->code->plan.id, kernel->code->plan.max_run_ms);
}
