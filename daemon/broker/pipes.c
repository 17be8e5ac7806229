/* Who is at the other end of an NNG pipe. Any thread. */
#include "daemon/broker/pipes.h"

#include <arpa/inet.h>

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
    } else {
        return read_credentials(pipe, who);
    }
    return true;
}
