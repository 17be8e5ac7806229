/*
 * Pipelines Fashion-MNIST's test images through the histogram kernel, and compares each reply
 * with a count made here. Debian's dataset-fashion-mnist has the file. ADDRESS is `local`, a
 * runtime directory or a URL.
 *
 *   ringctl load histogram.yaml
 *   ringctl header histogram.yaml > histogram.h
 *   cc main.c $(pkg-config --cflags --libs ringd zlib)
 *   ./a.out ADDRESS /usr/share/datasets/fashion-mnist/t10k-images-idx3-ubyte.gz
 */
#include <arpa/inet.h>
#include <inttypes.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <zlib.h>

#include <ringd/ringd.h>

#include "histogram.h"

#define IDX_IMAGES 0x803
#define PIXELS (28 * 28)
#define MAX_IMAGES 60000
#define PATIENCE_US 10000000

struct payload {
    histogram_request head;
    uint8_t pixels[PIXELS];
};

static uint8_t images[MAX_IMAGES][PIXELS];

static _Noreturn void die(const char *subject, const char *problem)
{
    fprintf(stderr, "%s: %s\n", subject, problem);
    exit(EXIT_FAILURE);
}

static void require(int status)
{
    if (status != RINGD_OK)
        die(ringd_status_name(status), ringd_last_error());
}

/* An IDX file is four big-endian words (its kind, images, rows, columns) and then the pixels. */
static uint32_t read_images(const char *path)
{
    gzFile file = gzopen(path, "rb");
    uint32_t head[4], count;

    if (!file)
        die(path, "cannot open it");
    if (gzfread(head, sizeof head, 1, file) != 1 || ntohl(head[0]) != IDX_IMAGES ||
        ntohl(head[1]) > MAX_IMAGES || ntohl(head[2]) * ntohl(head[3]) != PIXELS)
        die(path, "not a file of Fashion-MNIST images");
    count = ntohl(head[1]);
    if (gzfread(images, PIXELS, count, file) != count)
        die(path, "cut short");
    gzclose(file);
    return count;
}

/* Writes the request straight into the queue. Returns false if the queue is full. */
static bool submit_image(ringd_queue *queue, uint32_t index)
{
    ringd_request request = RINGD_INIT(ringd_request);
    struct payload *payload;
    void *room;
    int status = ringd_reserve(queue, sizeof *payload, &room, 0);

    if (status == RINGD_E_FULL)
        return false;
    require(status);

    payload = room;
    payload->head.pixels = (ringd_span){offsetof(struct payload, pixels), PIXELS};
    memcpy(payload->pixels, images[index], PIXELS);
    request.id = index;
    require(ringd_submit(queue, &request, sizeof *payload));
    return true;
}

static bool matches_cpu(const histogram_reply *histogram, const uint8_t *image)
{
    uint32_t counts[256] = {0};

    for (int i = 0; i < PIXELS; i++)
        counts[image[i]]++;
    return memcmp(counts, histogram->counts, sizeof counts) == 0;
}

int main(int argc, char **argv)
{
    ringd_queue_options options = RINGD_INIT(ringd_queue_options);
    uint32_t count, sent = 0, equal = 0;
    uint64_t pixels = 0;
    ringd_queue *queue;
    ringd_conn *conn;

    if (argc != 3)
        die("usage", "example-histogram local|DIRECTORY|URL t10k-images-idx3-ubyte.gz");
    count = read_images(argv[2]);

    options.schema = HISTOGRAM_SCHEMA;
    require(ringd_connect(strcmp(argv[1], "local") ? argv[1] : NULL, NULL, &conn));
    require(ringd_open(conn, HISTOGRAM_KERNEL, &options, &queue));

    for (uint32_t answered = 0; answered < count; answered++) {
        const histogram_reply *histogram;
        const ringd_reply *reply;

        while (sent < count && submit_image(queue, sent))
            sent++;
        require(ringd_poll(queue, &reply, PATIENCE_US));
        if (reply->status != RINGD_OK)
            die(ringd_status_name(reply->status), reply->error);

        histogram = reply->data;
        equal += matches_cpu(histogram, images[reply->id]);
        for (int value = 0; value < 256; value++)
            pixels += histogram->counts[value];
    }
    printf("%s engine, over a %s: %" PRIu32 " images, %" PRIu64 " pixels, %" PRIu32
           " histograms equal to the CPU's\n",
           ringd_engine(conn), ringd_transport(queue), count, pixels, equal);

    ringd_close(queue);
    ringd_disconnect(conn);
    return equal == count ? EXIT_SUCCESS : EXIT_FAILURE;
}
