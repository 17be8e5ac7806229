/* The addresses that the daemon may listen on. Any thread, but checking may wait for DNS. */
#include "daemon/broker/base/address.h"

#include <arpa/inet.h>
#include <errno.h>
#include <netdb.h>
#include <nng/nng.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

#include "proto/base/text.h"

const char *rd_address_path(const char *url)
{
    return rd_skip_prefix(&url, "ipc://") ? url : NULL;
}

bool rd_address_is_tls(const char *url)
{
    return rd_starts_with(url, "tls+") || rd_starts_with(url, "https:") ||
           rd_starts_with(url, "grpcs:");
}

enum rd_wire_protocol rd_address_protocol(const char *url)
{
    if (rd_starts_with(url, "http:") || rd_starts_with(url, "https:"))
        return RD_SPEAKS_HTTP;
    return rd_starts_with(url, "grpc:") || rd_starts_with(url, "grpcs:") ? RD_SPEAKS_GRPC
                                                                         : RD_SPEAKS_NNG;
}

void rd_address_host(char *host, size_t size, const char *authority)
{
    size_t len = *authority == '[' ? strcspn(authority, "]") + 1 : strcspn(authority, ":");

    snprintf(host, size, "%.*s", (int)len, authority);
}

int rd_socket_path_check(const char *path, struct rd_error *err)
{
    const size_t most = sizeof((struct sockaddr_un){0}.sun_path) - 1;
    struct stat found;

    if (!*path || strlen(path) > most)
        return rd_fail(err, RINGD_E_INVALID, "'%s': a socket's path takes 1 to %zu bytes", path,
                       most);
    /* A listener would take it for a stale socket, and delete it. */
    if (lstat(path, &found) == 0 && !S_ISSOCK(found.st_mode))
        return rd_fail(err, RINGD_E_INVALID, "%s exists and is not a socket; move it away", path);
    return 0;
}

static bool is_loopback(const struct sockaddr *address)
{
    const struct sockaddr_in *v4 = (const void *)address;
    const struct sockaddr_in6 *v6 = (const void *)address;

    if (address->sa_family == AF_INET)
        return ntohl(v4->sin_addr.s_addr) >> IN_CLASSA_NSHIFT == IN_LOOPBACKNET;
    return address->sa_family == AF_INET6 && IN6_IS_ADDR_LOOPBACK(&v6->sin6_addr);
}

/* Takes no port, and does not listen, so it cannot get in a running daemon's way. */
static bool can_bind(struct addrinfo *address)
{
    int probe = socket(address->ai_family, SOCK_STREAM | SOCK_CLOEXEC, 0);
    bool ours;

    /* An IPv6 address has its port in the same place. */
    ((struct sockaddr_in *)address->ai_addr)->sin_port = 0;
    if (probe < 0)
        return errno != EAFNOSUPPORT;
    setsockopt(probe, IPPROTO_IP, IP_BIND_ADDRESS_NO_PORT, &(int){1}, sizeof(int));
    ours = bind(probe, address->ai_addr, address->ai_addrlen) == 0 || errno != EADDRNOTAVAIL;
    close(probe);
    return ours;
}

static int find_loopback(const char *url, bool *loopback, struct rd_error *err)
{
    struct addrinfo *found = NULL;

    if (rd_address_resolve(url, &found, err))
        return err->status;
    *loopback = true;
    for (const struct addrinfo *each = found; each; each = each->ai_next)
        *loopback = *loopback && is_loopback(each->ai_addr);
    freeaddrinfo(found);
    return 0;
}

bool rd_address_is_loopback(const char *url)
{
    struct rd_error ignored;
    bool loopback = true;

    find_loopback(url, &loopback, &ignored);
    return loopback;
}

static int check_host(const char *url, bool insecure, struct rd_error *err)
{
    static const char *const secure[] = {
        [RD_SPEAKS_NNG] = "tls+tcp", [RD_SPEAKS_HTTP] = "https", [RD_SPEAKS_GRPC] = "grpcs"};
    bool loopback = true;

    if (find_loopback(url, &loopback, err))
        return err->status;
    if (!loopback && !insecure)
        return rd_fail(
            err, RINGD_E_INVALID,
            "plain TCP off loopback lets anyone on the network call every kernel; "
            "use %s://, listen on 127.0.0.1, or allow it with --insecure or `insecure: true`",
            secure[rd_address_protocol(url)]);
    return 0;
}

static bool is_port(const char *text)
{
    return *text && !text[strspn(text, "0123456789")] && strtoul(text, NULL, 10) <= UINT16_MAX;
}

/* NNG would fill in the port of http:// and https://, which a listener must name. */
static bool is_tcp(const char *text, const nng_url *url)
{
    const char *scheme = url->u_scheme;

    rd_skip_prefix(&scheme, "tls+");
    return (strcmp(scheme, "tcp") == 0 || strcmp(scheme, "tcp4") == 0 ||
            strcmp(scheme, "tcp6") == 0 || rd_address_protocol(text) != RD_SPEAKS_NNG) &&
           is_port(strrchr(text, ':') + 1) && is_port(url->u_port) && !*url->u_path &&
           !url->u_userinfo && !url->u_query && !url->u_fragment;
}

int rd_address_check(const char *url, bool insecure, struct rd_error *err)
{
    nng_url *parts = NULL;
    int status;

    if (rd_address_path(url))
        return rd_socket_path_check(rd_address_path(url), err);
    if (nng_url_parse(&parts, url) == 0 && is_tcp(url, parts))
        status = check_host(url, insecure || rd_address_is_tls(url), err);
    else
        status = rd_fail(
            err, RINGD_E_INVALID,
            "expected ipc://PATH or tcp://HOST:PORT, or tls+tcp, http, https, grpc or grpcs "
            "in place of tcp, with a port from 0 to 65535");
    nng_url_free(parts);
    return status ? rd_error_prefix(err, "%s: ", url) : 0;
}

static bool is_wildcard(const char *host)
{
    return !*host || strcmp(host, "*") == 0;
}

int rd_address_resolve(const char *url, struct addrinfo **found, struct rd_error *err)
{
    char version = strchr(url, ':')[-1]; /* of tcp4 and tcp6 */
    const struct addrinfo hints = {
        .ai_flags = AI_PASSIVE,
        .ai_family = version == '4'   ? AF_INET
                     : version == '6' ? AF_INET6
                                      : AF_UNSPEC,
        .ai_socktype = SOCK_STREAM,
    };
    nng_url *parts;
    int error = nng_url_parse(&parts, url);

    if (error)
        return rd_fail(err, RINGD_E_INVALID, "%s", nng_strerror(error));
    error = getaddrinfo(is_wildcard(parts->u_hostname) ? NULL : parts->u_hostname, parts->u_port,
                        &hints, found);
    nng_url_free(parts);
    return error ? rd_fail(err, RINGD_E_INVALID, "cannot resolve the host: %s", gai_strerror(error))
                 : 0;
}

bool rd_address_is_ours(const char *url)
{
    struct addrinfo *found = NULL;
    struct rd_error ignored;
    bool ours = false;

    if (rd_address_path(url) || rd_address_resolve(url, &found, &ignored))
        return true;
    for (struct addrinfo *each = found; each; each = each->ai_next)
        ours = ours || can_bind(each);
    freeaddrinfo(found);
    return ours;
}
