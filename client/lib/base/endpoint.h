/*
 * An endpoint: where a daemon is, the credentials for it, and what is required of it. It never
 * changes once a connection has it, so connections, queues and their threads share one.
 */
#ifndef RD_ENDPOINT_H
#define RD_ENDPOINT_H

#include <limits.h>
#include <stdatomic.h>
#include <string.h>

#include <ringd/ringd.h>

#include "client/lib/base/deadline.h"
#include "proto/base/json.h"

struct rd_endpoint {
    atomic_uint holders;
    uint32_t flags; /* RINGD_REQUIRE_* */
    int64_t timeout_us;
    char dir[PATH_MAX]; /* the daemon's public directory; empty if the address was a URL */
    char url[PATH_MAX]; /* for calls */

    /* NULL if not given. Paths are absolute, and are read for each new connection. */
    char *tls_ca, *tls_cert, *tls_key, *tls_server_name;
    char *nats_credentials;
};

/* Checks a caller's options, and makes an endpoint of them: held once, and with no address. */
struct rd_endpoint *rd_endpoint_new(const ringd_connect_options *options, struct rd_error *err);

int rd_endpoint_set_url(struct rd_endpoint *endpoint, const char *url, struct rd_error *err);

/* `dir` is a runtime directory, or its public/. */
int rd_endpoint_set_dir(struct rd_endpoint *endpoint, const char *dir, struct rd_error *err);

struct rd_endpoint *rd_endpoint_hold(struct rd_endpoint *endpoint);
void rd_endpoint_drop(struct rd_endpoint *endpoint);

/*
 * Calls `connect` on each directory where the local daemon may be, until one has a daemon. Returns
 * its status, or the first one's failure if none has.
 */
int rd_try_runtime_dirs(int (*connect)(const char *dir, void *arg, struct rd_error *err), void *arg,
                        struct rd_error *err);

/* Copies a URL for later use, perhaps from another working directory. */
int rd_url_copy(char copy[PATH_MAX], const char *url, struct rd_error *err);

/* RINGD_E_INVALID, with the forms that an address can take. */
int rd_fail_bad_url(const char *url, const char *why, struct rd_error *err);

/* The path of an ipc:// address, or NULL for any other. */
static inline const char *rd_url_path(const char *url)
{
    return strncmp(url, "ipc://", strlen("ipc://")) ? NULL : url + strlen("ipc://");
}

static inline bool rd_url_is_tls(const char *url)
{
    return !strncmp(url, "tls+", strlen("tls+"));
}

static inline bool rd_url_is_nats(const char *url)
{
    return !strncmp(url + (rd_url_is_tls(url) ? strlen("tls+") : 0), "nats://", strlen("nats://"));
}

/* When something that starts now has to be done. */
static inline uint64_t rd_endpoint_deadline(const struct rd_endpoint *endpoint)
{
    return rd_deadline(rd_now_ns(), (uint64_t)endpoint->timeout_us);
}

/* After the refusal of a lane, in `err`: RINGD_OK if the socket may serve instead. */
int rd_endpoint_allow_socket(const struct rd_endpoint *endpoint, struct rd_error *err);

/* Whether the "engine" of a daemon's answer will do. */
int rd_endpoint_allow_engine(const struct rd_endpoint *endpoint, json_object *answer,
                             struct rd_error *err);

#endif
