/*
 * One call, with a span each way.
 *
 *   ringctl load scale.yaml
 *   ringctl header scale.yaml > scale.h
 *   cc main.c $(pkg-config --cflags --libs ringd) && ./a.out [ADDRESS]
 */
#include <stdio.h>
#include <stdlib.h>

#include <ringd/ringd.h>

#include "scale.h"

static void check(int status)
{
    if (status != RINGD_OK) {
        fprintf(stderr, "%s: %s\n", ringd_status_name(status), ringd_last_error());
        exit(EXIT_FAILURE);
    }
}

int main(int argc, char **argv)
{
    /* A payload is the message's struct, then the elements of its spans. */
    struct payload {
        scale_request head;
        float x[4];
    } request = {
        .head = {.a = 2.5f, .x = {.offset = offsetof(struct payload, x), .len = 4}},
        .x = {1, 2, 3, 4},
    };
    ringd_queue_options options = RINGD_INIT(ringd_queue_options);
    const ringd_reply *reply;
    ringd_queue *queue;
    ringd_conn *conn;

    options.schema = SCALE_SCHEMA;
    check(ringd_connect(argc > 1 ? argv[1] : NULL, NULL, &conn));
    check(ringd_open(conn, SCALE_KERNEL, &options, &queue));
    check(ringd_call(queue, NULL, &request, sizeof request, &reply, RINGD_FOREVER));

    const scale_reply *out = reply->data;
    const float *y = (const void *)((const char *)out + out->y.offset);

    printf("over a %s:", ringd_transport(queue));
    for (uint32_t i = 0; i < out->y.len; i++)
        printf(" %g", y[i]);
    printf("\n");

    ringd_close(queue);
    ringd_disconnect(conn);
    return EXIT_SUCCESS;
}
