/* Who a caller is. Any thread. */
#include "daemon/broker/auth/identity.h"

#include <arpa/inet.h>
#include <errno.h>
#include <grp.h>
#include <pwd.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>
#include <uv.h>

#include "daemon/broker/base/address.h"

/* Groups past the first RD_MAX_GROUPS are left out, which can only cost the caller a right. */
static void read_groups(struct rd_identity *who, int socket)
{
    socklen_t size = sizeof who->groups;
    gid_t *all;

    if (getsockopt(socket, SOL_SOCKET, SO_PEERGROUPS, who->groups, &size) == 0) {
        who->group_count = (uint16_t)(size / sizeof(gid_t));
        return;
    }
    all = errno == ERANGE ? malloc(size) : NULL;
    if (all && getsockopt(socket, SOL_SOCKET, SO_PEERGROUPS, all, &size) == 0) {
        memcpy(who->groups, all, sizeof who->groups);
        who->group_count = RD_MAX_GROUPS;
    }
    free(all);
}

static bool read_credentials(struct rd_identity *who, int socket)
{
    struct ucred peer;
    socklen_t size = sizeof peer;

    if (getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &peer, &size) < 0)
        return false;
    who->uid = peer.uid;
    who->gid = peer.gid;
    who->pid = peer.pid;
    read_groups(who, socket);
    return true;
}

static bool read_address(struct rd_identity *who, int socket)
{
    struct sockaddr_in6 peer = {0}; /* an IPv4 address fits, and has its port in the same place */
    socklen_t size = sizeof peer;

    if (getpeername(socket, (struct sockaddr *)&peer, &size) < 0)
        return false;
    who->port = ntohs(peer.sin6_port);
    return uv_ip_name((struct sockaddr *)&peer, who->address, sizeof who->address) == 0;
}

bool rd_identity_of_socket(struct rd_identity *who, int socket, enum rd_transport transport)
{
    *who = (struct rd_identity){.transport = transport, .uid = (uid_t)-1, .gid = (gid_t)-1};
    return rd_identity_is_local(who) ? read_credentials(who, socket) : read_address(who, socket);
}

int rd_look_up_id(const char *name, bool is_group, uint32_t *id, struct rd_error *err)
{
    const struct passwd *user = NULL;
    const struct group *group = NULL;

    if (*name && !name[strspn(name, "0123456789")]) {
        unsigned long long number = strtoull(name, NULL, 10);

        *id = (uint32_t)number;
        return number < UINT32_MAX ? 0
                                   : rd_fail(err, RINGD_E_INVALID, "expected a number from 0 to %u",
                                             UINT32_MAX - 1);
    }
    if (is_group ? !(group = getgrnam(name)) : !(user = getpwnam(name)))
        return rd_fail(err, RINGD_E_INVALID,
                       "this machine knows no '%s'; make it, or give its number", name);
    *id = is_group ? group->gr_gid : user->pw_uid;
    return 0;
}

bool rd_identity_is_admin(const struct rd_identity *who)
{
    return rd_identity_is_local(who) && (who->uid == 0 || who->uid == geteuid());
}

bool rd_identity_in_group(const struct rd_identity *who, gid_t group)
{
    bool found = who->gid == group;

    for (unsigned i = 0; i < who->group_count; i++)
        found |= who->groups[i] == group;
    return found && rd_identity_is_local(who);
}

const char *rd_identity_user(const struct rd_identity *who, char text[RD_IDENTITY_TEXT])
{
    if (rd_identity_is_local(who))
        snprintf(text, RD_IDENTITY_TEXT, "uid %u", who->uid);
    else if (*who->name)
        snprintf(text, RD_IDENTITY_TEXT, "%s %s",
                 who->transport == RD_VIA_NATS ? "NATS inbox" : "certificate", who->name);
    else if (*who->address)
        snprintf(text, RD_IDENTITY_TEXT, "address %s", who->address);
    else
        snprintf(text, RD_IDENTITY_TEXT, "%s", rd_transport_name(who->transport));
    return text;
}

const char *rd_identity_text(const struct rd_identity *who, char text[RD_IDENTITY_TEXT])
{
    const char *named = *who->name ? "certificate " : "", *at = *who->name ? " at " : "";
    bool v6 = strchr(who->address, ':');

    if (rd_identity_is_local(who))
        snprintf(text, RD_IDENTITY_TEXT, "uid %u pid %d", who->uid, who->pid);
    else if (*who->address)
        snprintf(text, RD_IDENTITY_TEXT, "%s%s%s%s%s%s:%u", named, who->name, at, v6 ? "[" : "",
                 who->address, v6 ? "]" : "", who->port);
    else
        rd_identity_user(who, text);
    return text;
}

const char *rd_transport_name(enum rd_transport transport)
{
    static const char *const names[] = {
        [RD_VIA_LANE] = "lane", [RD_VIA_IPC] = "ipc",   [RD_VIA_TCP] = "tcp",
        [RD_VIA_TLS] = "tls",   [RD_VIA_NATS] = "nats",
    };

    return names[transport];
}

enum rd_transport rd_transport_of(const char *url)
{
    return rd_address_path(url) ? RD_VIA_IPC : rd_address_is_tls(url) ? RD_VIA_TLS : RD_VIA_TCP;
}
