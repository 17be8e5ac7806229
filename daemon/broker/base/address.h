/* The addresses that the daemon may listen on. Any thread, but checking may wait for DNS. */
#ifndef RD_BROKER_BASE_ADDRESS_H
#define RD_BROKER_BASE_ADDRESS_H

#include <stdbool.h>

#include "proto/base/error.h"

/* Accepts ipc://PATH, tls+tcp://HOST:PORT, and tcp:// on loopback or, if `insecure`, anywhere. */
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

bool rd_address_is_tls(const char *url);

#endif
