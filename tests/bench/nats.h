/* Calls through NATS: a server with something behind it, and the baseline's caller. */
#ifndef BENCH_NATS_H
#define BENCH_NATS_H

#include "tests/bench/worker.h"

/*
 * Runs a nats-server, and behind it a ringd that exports echo, or a bare echo if the job is
 * `fixed`. The shared address comes as "BACKEND DIRECTORY", and is replaced by the server's.
 */
int bench_nats_serve(struct bench_worker *worker);

/* natsConnection_Request() to the bare echo. */
int bench_nats_call(struct bench_worker *worker);

#endif
