/* Who a caller is, as far as the kernel or a certificate vouches for it. A value; any thread. */
#ifndef RD_BROKER_AUTH_IDENTITY_H
#define RD_BROKER_AUTH_IDENTITY_H

#include <netinet/in.h>
#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

#include "proto/base/error.h"

#define RD_MAX_GROUPS 128
#define RD_CERTIFICATE_NAME_MAX 64 /* X.509's bound on a common name */
#define RD_IDENTITY_TEXT 160

enum rd_transport {
    RD_VIA_LANE, /* attach.sock, and the lanes that it hands out */
    RD_VIA_IPC,
    RD_VIA_TCP,
    RD_VIA_TLS,
    RD_VIA_NATS,
};

/* Its strings are printable ASCII. */
struct rd_identity {
    enum rd_transport transport;

    /* Only if it is local: the process as it was when it connected. */
    uid_t uid;
    gid_t gid;
    pid_t pid; /* 0 if it is outside the daemon's pid namespace */
    uint16_t group_count;
    gid_t groups[RD_MAX_GROUPS];

    uint16_t port;
    char address[INET6_ADDRSTRLEN];         /* empty if it has none */
    char name[RD_CERTIFICATE_NAME_MAX + 1]; /* its certificate's, or its NATS inbox; the same */
};

static inline bool rd_identity_is_local(const struct rd_identity *who)
{
    return who->transport == RD_VIA_LANE || who->transport == RD_VIA_IPC;
}

/* Reads the other end of a Unix or TCP socket. Returns false if the system does not say. */
bool rd_identity_of_socket(struct rd_identity *who, int socket, enum rd_transport transport);

/*
 * The loop's thread. The number of a user or a group, given by name or in digits. It may wait for a
 * name service.
 */
int rd_look_up_id(const char *name, bool is_group, uint32_t *id, struct rd_error *err);

/* Whether it is root or the daemon's own user. */
bool rd_identity_is_admin(const struct rd_identity *who);

bool rd_identity_in_group(const struct rd_identity *who, gid_t group);

/*
 * The user behind a caller, which outlasts its connections and processes: "uid 1000" on this
 * machine, else "certificate NAME" or "NATS inbox NAME", else "address 10.0.0.7", else the
 * transport. Returns `text`.
 */
const char *rd_identity_user(const struct rd_identity *who, char text[RD_IDENTITY_TEXT]);

/* For people: "uid 1000 pid 4242", or "certificate NAME at 10.0.0.7:51000". Returns `text`. */
const char *rd_identity_text(const struct rd_identity *who, char text[RD_IDENTITY_TEXT]);

/* "lane", "ipc", "tcp", "tls" or "nats". */
const char *rd_transport_name(enum rd_transport transport);

/* That of a listener's checked address. */
enum rd_transport rd_transport_of(const char *url);

#endif
