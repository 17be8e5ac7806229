/* The addresses that the daemon may listen on. Any thread, but checking may wait for DNS. */
#ifndef RD_BROKER_BASE_ADDRESS_H
#define RD_BROKER_BASE_ADDRESS_H

#include <stdbool.h>
#include <stddef.h>

#include "proto/base/error.h"

enum rd_wire_protocol {
    RD_SPEAKS_NNG,
    RD_SPEAKS_HTTP,
    RD_SPEAKS_GRPC,
};

/* Accepts ipc://PATH, and SCHEME://HOST:PORT: with TLS or `insecure` anywhere, else on loopback. */
int rd_address_check(const char *url, bool insecure, struct rd_error *err);

/* Refuses a path that is too long for a Unix socket, or where anything but a socket lies. */
int rd_socket_path_check(const char *path, struct rd_error *err);

/* The path of an ipc:// address, or NULL for any other. */
const char *rd_address_path(const char *url);

struct addrinfo;

/* What a checked address with a host and a port stands for, to be given to freeaddrinfo(). */
int rd_address_resolve(const char *url, struct addrinfo **found, struct rd_error *err);

/* For a checked address: false if its host is none of this machine's. */
bool rd_address_is_ours(const char *url);

/* For a checked address with a host. */
bool rd_address_is_loopback(const char *url);

bool rd_address_is_tls(const char *url);
enum rd_wire_protocol rd_address_protocol(const char *url);

/* Copies HOST out of "HOST:PORT", where the port is optional. An IPv6 one keeps its brackets. */
void rd_address_host(char *host, size_t size, const char *authority);

#endif
