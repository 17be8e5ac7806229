/* NNG's listeners, and who is at the other end of their pipes. */
#include "daemon/broker/pipes.h"

#include <arpa/inet.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <sys/sysinfo.h>

#include "daemon/broker/address.h"
#include "daemon/broker/certificate.h"
#include "daemon/broker/gate.h"
#include "daemon/broker/tls.h"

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

/* Returns one of NNG's errors. */
static int start(nng_listener listener, const char *url, int *port)
{
    const char *path = rd_address_path(url);
    enum rd_transport remote = rd_address_is_tls(url) ? RD_VIA_TLS : RD_VIA_TCP;
    int error;

    rd_gate_shut(true);
    error = nng_listener_start(listener, 0);
    if (!error && !path)
        error = nng_listener_get_int(listener, NNG_OPT_TCP_BOUND_PORT, port);
    if (!error && !rd_gate_guard(path, (uint16_t)*port, path ? RD_VIA_IPC : remote, true))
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
    if (!error && rd_address_is_tls(url))
        error = rd_tls_secure((struct rd_tls_listener){.socket = listener});
    if (!error)
        error = start(listener, url, &port);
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
    int port, error;

    if (!rd_address_is_tls(url))
        return nng_stream_listener_listen(listener);
    if ((error = rd_tls_secure((struct rd_tls_listener){.stream = listener})) ||
        (error = nng_stream_listener_listen(listener)) ||
        (error = nng_stream_listener_get_int(listener, NNG_OPT_TCP_BOUND_PORT, &port)))
        return error;
    return rd_gate_guard(NULL, (uint16_t)port, RD_VIA_TLS, false) ? 0 : NNG_ENOMEM;
}

static bool read_credentials(nng_pipe pipe, struct rd_identity *who)
{
    uint64_t uid, gid, pid;

    if (nng_pipe_get_uint64(pipe, NNG_OPT_PEER_UID, &uid) != 0 ||
        nng_pipe_get_uint64(pipe, NNG_OPT_PEER_GID, &gid) != 0 ||
        nng_pipe_get_uint64(pipe, NNG_OPT_PEER_PID, &pid) != 0)
        return false;
    who->transport = RD_VIA_IPC;
    who->uid = (uid_t)uid;
    who->gid = (gid_t)gid;
    who->pid = (pid_t)pid;
    return true;
}

static bool read_certificate(nng_pipe pipe, struct rd_identity *who)
{
    char *subject = NULL;
    bool verified;

    if (nng_pipe_get_bool(pipe, NNG_OPT_TLS_VERIFIED, &verified) != 0)
        return true;
    who->transport = RD_VIA_TLS;
    if (nng_pipe_get_string(pipe, NNG_OPT_TLS_PEER_CN, &subject) == 0 && subject) {
        rd_certificate_name(subject, who->name);
        nng_strfree(subject);
    }
    return verified;
}

bool rd_pipe_identify(nng_pipe pipe, struct rd_identity *who)
{
    nng_sockaddr peer;

    *who = (struct rd_identity){.transport = RD_VIA_TCP, .uid = (uid_t)-1, .gid = (gid_t)-1};
    if (nng_pipe_get_addr(pipe, NNG_OPT_REMADDR, &peer) != 0)
        return false;
    if (peer.s_family == NNG_AF_INET) {
        who->port = ntohs(peer.s_in.sa_port);
        inet_ntop(AF_INET, &peer.s_in.sa_addr, who->address, sizeof who->address);
    } else if (peer.s_family == NNG_AF_INET6) {
        who->port = ntohs(peer.s_in6.sa_port);
        inet_ntop(AF_INET6, peer.s_in6.sa_addr, who->address, sizeof who->address);
    } else if (!read_credentials(pipe, who)) {
        return false;
    }
    rd_gate_pass(who);
    return rd_identity_is_local(who) || read_certificate(pipe, who);
}

void rd_pipes_close(void)
{
    rd_tls_close();
    nng_fini();
    rd_gate_close();
}
