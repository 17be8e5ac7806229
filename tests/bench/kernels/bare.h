/* The host memory that the bare kernels work on. C and the GPU both read this file. */
#ifndef BENCH_BARE_H
#define BENCH_BARE_H

#define BARE_MESSAGE_BYTES 320
#define BARE_BATCH_MESSAGES 64 /* for each ring of the doorbell */
#define BARE_BATCH_BYTES (BARE_MESSAGE_BYTES * BARE_BATCH_MESSAGES)
#define BARE_RING_BATCHES 16
#define BARE_RING_THREADS 1024
#define BARE_COPY_THREADS 256
#define BARE_READ_THREADS 256
#define BARE_READ_SUMS 4096 /* so that few warps add to the same one */

/* Stopping is a value of the polled word: a flag of its own would be a second read over PCIe. */
#define BARE_STOP 0xffffffffu

/* A word with its cache lines to itself. */
struct bare_word {
    unsigned value;
    unsigned unused[63];
};

/* The one-word baseline uses only the two words; a ring counts batches in them. */
struct bare_ring {
    struct bare_word sent;     /* the host writes it */
    struct bare_word answered; /* the GPU writes it */
    unsigned char requests[BARE_RING_BATCHES][BARE_BATCH_BYTES];
    unsigned char replies[BARE_RING_BATCHES][BARE_BATCH_BYTES];
};

#endif
