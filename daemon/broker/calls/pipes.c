/* NNG's listeners, and who is at the other end of their pipes. */
#include "daemon/broker/calls/pipes.h"

#include <arpa/inet.h>
#include <nng/supplemental/tls/tls.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>
#include <sys/sysinfo.h>

#include "daemon/broker/guard/address.h"
#include "daemon/broker/guard/certificate.h"
#include "daemon/broker/guard/gate.h"
#include "daemon/broker/guard/mbedtls_lock.h"
#include "daemon/broker/guard/tls.h"
#include "daemon/broker/log.h"

#define MAX_THREADS 4

static void choose_threads(void)
{
    /* NNG's cost is hand-offs between its threads. It makes at least two for callbacks. */
    nng_init_set_parameter(NNG_INIT_NUM_TASK_THREADS,
                           get_nprocs() < MAX_THREADS ? get_nprocs() : MAX_THREADS);
    nng_init_set_parameter(NNG_INIT_NUM_EXPIRE_THREADS, 1);
    nng_init_set_parameter(NNG_INIT_NUM_POLLER_THREADS, 1);
    nng_init_set_parameter(NNG_INIT_NUM_RESOLVER_THREADS, 1);
}

void rd_pipes_prepare(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;

    pthread_once(&once, choose_threads);
}

/* ---- Listeners ---- */

/* Returns false unless it is an IP address. */
static bool read_address(const nng_sockaddr *from, char address[INET6_ADDRSTRLEN], uint16_t *port)
{
    bool v4 = from->s_family == NNG_AF_INET;

    if (!v4 && from->s_family != NNG_AF_INET6)
        return false;
    *port = ntohs(v4 ? from->s_in.sa_port : from->s_in6.sa_port);
    return inet_ntop(v4 ? AF_INET : AF_INET6,
                     v4 ? (const void *)&from->s_in.sa_addr : from->s_in6.sa_addr, address,
                     INET6_ADDRSTRLEN);
}

bool rd_pipes_guard(const nng_sockaddr *own, enum rd_transport transport)
{
    char address[INET6_ADDRSTRLEN];
    uint16_t port;

    return read_address(own, address, &port) && rd_gate_guard(address, port, transport);
}

/* Returns one of NNG's errors. */
static int start(struct rd_listener listener, const char *url)
{
    const char *path = rd_address_path(url);
    bool tls = rd_address_is_tls(url);
    int error = tls ? rd_tls_secure(listener) : 0;
    nng_sockaddr own;

    if (error)
        return error;
    rd_gate_shut(true);
    error = listener.stream ? nng_stream_listener_listen(listener.stream)
                            : nng_listener_start(listener.socket, 0);
    if (!error && !path)
        error = listener.stream
                    ? nng_stream_listener_get_addr(listener.stream, NNG_OPT_LOCADDR, &own)
                    : nng_listener_get_addr(listener.socket, NNG_OPT_LOCADDR, &own);
    if (!error && !(path ? rd_gate_guard(path, 0, RD_VIA_IPC)
                         : rd_pipes_guard(&own, tls ? RD_VIA_TLS : RD_VIA_TCP)))
        error = NNG_ENOMEM;
    rd_gate_shut(false);
    return error;
}

int rd_pipes_listen(nng_socket socket, const char *url, int mode, char bound[PATH_MAX],
                    struct rd_error *err)
{
    nng_listener listener;
    int port = 0, error = nng_listener_create(&listener, socket, url);

    /* Keep-alives free the place of a caller whose machine has gone. */
    if (!error)
        error = rd_address_path(url) ? nng_listener_set_int(listener, NNG_OPT_IPC_PERMISSIONS, mode)
                                     : nng_listener_set_bool(listener, NNG_OPT_TCP_KEEPALIVE, true);
    if (!error)
        error = start((struct rd_listener){.socket = listener}, url);
    if (!error && !rd_address_path(url))
        error = nng_listener_get_int(listener, NNG_OPT_TCP_BOUND_PORT, &port);
    if (error)
        return rd_fail(err, RINGD_E_SYSTEM, "cannot listen on %s: %s", url, nng_strerror(error));
    if (port)
        snprintf(bound, PATH_MAX, "%.*s:%d", (int)(strrchr(url, ':') - url), url, port);
    else
        snprintf(bound, PATH_MAX, "%s", url);
    return 0;
}

int rd_pipes_listen_stream(nng_stream_listener *listener, const char *url)
{
    return start((struct rd_listener){.stream = listener}, url);
}

/* ---- Who is there ---- */

/* One of NNG's two kinds, whose options are the same. */
struct connection {
    nng_pipe pipe;
    nng_stream *stream;
};

#define GET(type, from, option, value)                                    \
    (((from).stream ? nng_stream_get_##type((from).stream, option, value) \
                    : nng_pipe_get_##type((from).pipe, option, value)) == 0)

/* The gate and the lock for mbedTLS each stand in for a function that some build may not call. */
static void warn_once(atomic_flag *warned, const char *lack)
{
    if (!atomic_flag_test_and_set(warned))
        rd_log_warning("this build of NNG %s; use the one that ringd is packaged with", lack);
}

static bool read_credentials(struct connection from, struct rd_identity *who)
{
    uint64_t uid, gid, pid;

    if (!GET(uint64, from, NNG_OPT_PEER_UID, &uid) || !GET(uint64, from, NNG_OPT_PEER_GID, &gid) ||
        !GET(uint64, from, NNG_OPT_PEER_PID, &pid))
        return false;
    who->transport = RD_VIA_IPC;
    who->uid = (uid_t)uid;
    who->gid = (gid_t)gid;
    who->pid = (pid_t)pid;
    return true;
}

static bool read_certificate(struct connection from, struct rd_identity *who)
{
    static atomic_flag warned = ATOMIC_FLAG_INIT;
    char *subject = NULL;
    bool verified;

    if (!GET(bool, from, NNG_OPT_TLS_VERIFIED, &verified))
        return true;
    if (!rd_mbedtls_has_shaken_hands() && strcmp(nng_tls_engine_name(), "mbed") == 0)
        warn_once(&warned, "has mbedTLS inside it, so two TLS handshakes at once may crash it");
    who->transport = RD_VIA_TLS;
    if (GET(string, from, NNG_OPT_TLS_PEER_CN, &subject) && subject) {
        rd_certificate_name(subject, who->name);
        nng_strfree(subject);
    }
    return verified;
}

static bool identify(struct connection from, struct rd_identity *who)
{
    static atomic_flag warned = ATOMIC_FLAG_INIT;
    nng_sockaddr peer;

    *who = (struct rd_identity){.transport = RD_VIA_TCP, .uid = (uid_t)-1, .gid = (gid_t)-1};
    if (!GET(addr, from, NNG_OPT_REMADDR, &peer) ||
        !(read_address(&peer, who->address, &who->port) || read_credentials(from, who)))
        return false;
    if (!rd_gate_pass(who))
        warn_once(&warned, "does not call accept(), so handshakes have no limit, socket callers "
                           "no further groups, and a new tls.ca or tls.crl needs a restart");
    return rd_identity_is_local(who) || read_certificate(from, who);
}

bool rd_pipe_identify(nng_pipe pipe, struct rd_identity *who)
{
    return identify((struct connection){.pipe = pipe}, who);
}

bool rd_stream_identify(nng_stream *stream, struct rd_identity *who)
{
    return identify((struct connection){.stream = stream}, who);
}

/* No nng_fini(): it destroys locks that a TLS connection still being reaped may take, and aborts.
 */
void rd_pipes_close(void)
{
    rd_tls_close();
    rd_gate_close();
}
