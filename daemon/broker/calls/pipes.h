/* NNG's listeners, for calls and events alike, and who is at the other end of their pipes. */
#ifndef RD_PIPES_H
#define RD_PIPES_H

#include <limits.h>
#include <nng/nng.h>

#include "daemon/broker/guard/identity.h"
#include "proto/error.h"

/* Any thread. Before each first use of NNG, which fixes the number of its threads. */
void rd_pipes_prepare(void);

/*
 * The loop's thread. Listens on a checked address: with `mode` if it is ipc://, and with mutual TLS
 * if it is tls+tcp://. Gives the address with the port that it really has. Every pipe must then
 * go through rd_pipe_identify, or it counts as an unfinished handshake.
 */
int rd_pipes_listen(nng_socket socket, const char *url, int mode, char bound[PATH_MAX],
                    struct rd_error *err);

/* The same for a stream listener that is set up but for TLS. Returns one of NNG's errors. */
int rd_pipes_listen_stream(nng_stream_listener *listener, const char *url);

/* The loop's thread, with the gate shut. Guards the TCP listener that has this address. */
bool rd_pipes_guard(const nng_sockaddr *own, enum rd_transport transport);

/* Any thread. Once for each pipe, at NNG_PIPE_EV_ADD_PRE. If it returns false, close the pipe. */
bool rd_pipe_identify(nng_pipe pipe, struct rd_identity *who);

/* The same for a stream, once its greeting has been read. */
bool rd_stream_identify(nng_stream *stream, struct rd_identity *who);

/* The loop's thread. Once every socket is closed. */
void rd_pipes_close(void);

#endif
