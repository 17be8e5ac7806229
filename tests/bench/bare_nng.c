/* The baseline for sockets: a REQ/REP echo with every NNG option at its default, and no GPU. */
#include <pthread.h>
#include <stdio.h>
#include <string.h>

#include <nng/nng.h>
#include <nng/protocol/reqrep0/rep.h>
#include <nng/protocol/reqrep0/req.h>

#include "tests/bench/worker.h"

struct peer {
    struct bench_worker *worker;
    nng_socket socket;
};

static int nng_failed(struct bench_worker *worker, int error)
{
    return rd_fail(worker->err, RINGD_E_SYSTEM, "NNG on %s: %s", worker->shared->address,
                   nng_strerror(error));
}

/* Runs until the socket is closed. */
static void *echo(void *context)
{
    const struct peer *peer = context;
    nng_msg *message;

    while (!nng_recvmsg(peer->socket, &message, 0))
        if (nng_sendmsg(peer->socket, message, 0))
            nng_msg_free(message);
    return NULL;
}

static int listen_and_say_where(struct peer *peer)
{
    struct bench_shared *shared = peer->worker->shared;
    nng_listener listener;
    int port;
    int error = nng_listen(peer->socket, shared->address, &listener, 0);

    if (error || shared->job.transport != BENCH_TCP)
        return error;
    error = nng_listener_get_int(listener, NNG_OPT_TCP_BOUND_PORT, &port);
    if (!error)
        snprintf(shared->address, sizeof shared->address, "tcp://127.0.0.1:%d", port);
    return error;
}

int bench_nng_serve(struct bench_worker *worker)
{
    struct peer peer = {.worker = worker};
    pthread_t thread;
    int error = nng_rep0_open(&peer.socket);

    if (error)
        return nng_failed(worker, error);
    error = listen_and_say_where(&peer);
    if (!error && pthread_create(&thread, NULL, echo, &peer))
        error = NNG_ENOMEM;
    if (error) {
        nng_close(peer.socket);
        return nng_failed(worker, error);
    }
    bench_await_go(worker);
    bench_await_stop(worker);
    nng_close(peer.socket);
    pthread_join(thread, NULL);
    return RINGD_OK;
}

/* A timeout would cost NNG a timer for each message, so here the benchmark bounds the wait. */
static int call(void *context, uint64_t n)
{
    struct peer *peer = context;
    struct bench_worker *worker = peer->worker;
    size_t bytes = (size_t)worker->job->bytes * worker->job->frames;
    nng_msg *message;
    int error = nng_msg_alloc(&message, bytes);

    if (error)
        return nng_failed(worker, error);
    memcpy(nng_msg_body(message), bench_payload(n), bytes);
    error = nng_sendmsg(peer->socket, message, 0);
    if (error)
        nng_msg_free(message);
    else
        error = nng_recvmsg(peer->socket, &message, 0);
    if (error)
        return nng_failed(worker, error);

    int status = nng_msg_len(message) == bytes
                     ? bench_check(worker, n, nng_msg_body(message), bytes)
                     : rd_fail(worker->err, RINGD_E_BAD_PAYLOAD, "a reply has another length");

    nng_msg_free(message);
    return status;
}

int bench_nng_call(struct bench_worker *worker)
{
    struct peer peer = {.worker = worker};
    struct bench_calls calls = {&peer, NULL, call, .weight = worker->job->frames};
    int error = nng_req0_open(&peer.socket);

    if (error)
        return nng_failed(worker, error);
    error = nng_dial(peer.socket, worker->shared->address, NULL, 0);
    if (!error)
        bench_await_go(worker);

    int status = error ? nng_failed(worker, error) : bench_time_calls(worker, &calls);

    nng_close(peer.socket);
    return status;
}
