/* An `infer` of 64 bytes over HTTP or gRPC: three servers, and the one client of them all. */
#ifndef BENCH_INFERENCE_H
#define BENCH_INFERENCE_H

#include "tests/bench/worker.h"

/*
 * Runs the job's `server`: ringd with the kernel `fixed`, Triton with an identity model of that
 * name, or a bare echo. The shared address comes as "BACKEND DIRECTORY", and is replaced by the
 * port.
 */
int bench_inference_serve(struct bench_worker *worker);

/* Keeps one request in flight on each of `queues` connections. */
int bench_inference_call(struct bench_worker *worker);

/* Each sends every request's body back, on threads of its own, until the process exits. */
int bench_echo_http(int listener, struct rd_error *err);
int bench_echo_grpc(int listener, struct rd_error *err);

/* A socket that is connected to that port of the loopback address, or -1. */
int bench_dial(unsigned port);

#endif
