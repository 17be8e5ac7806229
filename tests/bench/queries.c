/*
 * The caller for python/search_grid.py, which cannot send fast enough itself:
 *
 *     ringd-bench-queries KERNEL FILE CASES REQUEST_BYTES REPLY_BYTES CALLERS DEPTH MILLISECONDS
 *
 * FILE has the cases' packed requests, and then room for their replies. Each caller sends them in
 * turn, with DEPTH outstanding. A case's first reply goes into the file, for the script to check,
 * and every later one must be the same. Prints the median in microseconds, and the rate.
 */
#include <fcntl.h>
#include <pthread.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include <ringd/ringd.h>

#include "proto/base/clock.h"

#define MAX_CALLERS 8
#define MAX_SAMPLES 65536
#define WAIT_US 60000000

struct run {
    const char *kernel;
    size_t cases, request_bytes, reply_bytes, callers, depth, milliseconds;
    char *requests, *replies;
    pthread_barrier_t ready;
};

struct caller {
    struct run *run;
    pthread_t thread;
    ringd_queue *queue;
    size_t first_case;
    double rate;
    size_t sample_count;
    uint64_t samples[MAX_SAMPLES];
};

static void require(bool holds, const char *what, const char *why)
{
    if (holds)
        return;
    fprintf(stderr, "ringd-bench-queries: %s: %s\n", what, why);
    _Exit(EXIT_FAILURE);
}

/* False if the queue has no room for it yet. */
static bool send_case(const struct caller *caller, size_t n)
{
    const struct run *run = caller->run;
    ringd_request request = {.size = sizeof request, .id = (caller->first_case + n) % run->cases};
    void *room;
    int status = ringd_reserve(caller->queue, run->request_bytes, &room, 0);

    if (status == RINGD_E_FULL)
        return false;
    require(!status, "ringd_reserve", ringd_last_error());
    memcpy(room, run->requests + request.id * run->request_bytes, run->request_bytes);
    status = ringd_submit(caller->queue, &request, run->request_bytes);
    require(!status, "ringd_submit", ringd_last_error());
    return true;
}

static void take_reply(const struct caller *caller)
{
    const struct run *run = caller->run;
    const ringd_reply *reply;
    int status = ringd_poll(caller->queue, &reply, WAIT_US);

    require(!status, "ringd_poll", ringd_last_error());
    require(!reply->status, "a query failed", reply->error);
    require(reply->len == run->reply_bytes, "a reply", "its length is wrong");

    char *first = run->replies + reply->id * run->reply_bytes;

    if (!((const ringd_span *)first)->len)
        memcpy(first, reply->data, reply->len);
    require(!memcmp(first, reply->data, reply->len), "a reply", "it differs from an earlier one");
}

/* Sends at least `least` requests, and goes on until `end_ns`. Returns how many it sent. */
static size_t stream(struct caller *caller, size_t depth, size_t least, uint64_t end_ns)
{
    size_t sent = 0, taken = 0;

    caller->sample_count = 0;
    for (uint64_t began_ns = rd_now_ns(); taken < sent || sent < least || began_ns < end_ns;) {
        while (sent - taken < depth && (sent < least || began_ns < end_ns) &&
               send_case(caller, sent))
            sent++;
        take_reply(caller);
        taken++;

        uint64_t now_ns = rd_now_ns();

        if (caller->sample_count < MAX_SAMPLES)
            caller->samples[caller->sample_count++] = now_ns - began_ns;
        began_ns = now_ns;
    }
    return sent;
}

static void *call(void *argument)
{
    struct caller *caller = argument;
    struct run *run = caller->run;

    pthread_barrier_wait(&run->ready);

    uint64_t began_ns = rd_now_ns();
    size_t sent = stream(caller, run->depth, 1, began_ns + run->milliseconds * 1000000);

    caller->rate = (double)sent * 1e9 / (double)(rd_now_ns() - began_ns);
    return NULL;
}

static int compare(const void *a, const void *b)
{
    return (*(const uint64_t *)a > *(const uint64_t *)b) -
           (*(const uint64_t *)a < *(const uint64_t *)b);
}

int main(int argc, char **argv)
{
    static struct caller callers[MAX_CALLERS];
    struct run run = {.kernel = argv[1]};
    size_t *numbers[] = {&run.cases,   &run.request_bytes, &run.reply_bytes,
                         &run.callers, &run.depth,         &run.milliseconds};
    ringd_queue_options options = {.size = sizeof options};
    ringd_conn *conn;
    double rate = 0;

    require(argc == 9, "usage", "search_grid.py runs this");
    for (size_t i = 0; i < sizeof numbers / sizeof *numbers; i++)
        *numbers[i] = strtoul(argv[3 + i], NULL, 10);
    require(run.callers && run.callers <= MAX_CALLERS, "CALLERS", "from 1 to 8");
    run.requests = mmap(NULL, run.cases * (run.request_bytes + run.reply_bytes),
                        PROT_READ | PROT_WRITE, MAP_SHARED, open(argv[2], O_RDWR | O_CLOEXEC), 0);
    require(run.requests != MAP_FAILED, argv[2], "cannot be mapped");
    run.replies = run.requests + run.cases * run.request_bytes;

    int status = ringd_connect(NULL, NULL, &conn);

    /* The CPU engine needs the cores. */
    options.spin_us = !status && !strcmp(ringd_engine(conn), "cpu") ? RINGD_NO_SPIN : RINGD_FOREVER;
    for (size_t i = 0; !status && i < run.callers; i++) {
        callers[i].run = &run;
        callers[i].first_case = i * run.cases / run.callers;
        status = ringd_open(conn, run.kernel, &options, &callers[i].queue);
    }
    require(!status, run.kernel, ringd_last_error());

    /* This launches the kernel, and gets every first reply before there are threads. */
    stream(&callers[0], run.cases, run.cases, 0);
    pthread_barrier_init(&run.ready, NULL, (unsigned)run.callers);
    for (size_t i = 0; i < run.callers; i++)
        pthread_create(&callers[i].thread, NULL, call, &callers[i]);
    for (size_t i = 0; i < run.callers; i++) {
        pthread_join(callers[i].thread, NULL);
        rate += callers[i].rate;
    }
    qsort(callers[0].samples, callers[0].sample_count, sizeof(uint64_t), compare);

    uint64_t median_ns = callers[0].samples[callers[0].sample_count / 2];

    printf("%.2f %.1f\n", (double)median_ns / 1000, rate);
    return EXIT_SUCCESS;
}
