/*
 * A target: where a daemon is, and what is required of it. It never changes once a connection has
 * it, so connections, queues and their threads share one.
 */
#ifndef RD_TARGET_H
#define RD_TARGET_H

#include <limits.h>
#include <stdatomic.h>
#include <string.h>

#include <ringd/ringd.h>

#include "client/lib/deadline.h"
#include "proto/json.h"

struct rd_target {
    atomic_uint holders;
    uint32_t flags; /* RINGD_REQUIRE_* */
    int64_t timeout_us;
    char dir[PATH_MAX]; /* the daemon's public directory; empty if the address was a URL */
    char url[PATH_MAX]; /* for calls */

    /* NULL if not given. Paths are absolute, and are read at each dial. */
    char *tls_ca, *tls_cert, *tls_key, *tls_server_name;
    char *nats_credentials;
};

/* Checks a caller's options, and makes a target of them, held once and as yet with no address. */
struct rd_target *rd_target_new(const ringd_connect_options *options, struct rd_error *err);

int rd_target_set_url(struct rd_target *target, const char *url, struct rd_error *err);

/* `dir` is a runtime directory, or its public/. */
int rd_target_set_dir(struct rd_target *target, const char *dir, struct rd_error *err);

struct rd_target *rd_target_hold(struct rd_target *target);
void rd_target_drop(struct rd_target *target);

static inline bool rd_url_is_tls(const char *url)
{
    return !strncmp(url, "tls+", strlen("tls+"));
}

static inline bool rd_url_is_nats(const char *url)
{
    return !strncmp(url + (rd_url_is_tls(url) ? strlen("tls+") : 0), "nats://", strlen("nats://"));
}

/* When something that starts now has to be done. */
static inline uint64_t rd_target_deadline(const struct rd_target *target)
{
    return rd_deadline(rd_now_ns(), (uint64_t)target->timeout_us);
}

/* Whether `status`, from attach.sock, leaves the call socket worth trying. */
static inline bool rd_denies_only_a_lane(int status)
{
    return status == RINGD_E_UNSUPPORTED || status == RINGD_E_LIMIT;
}

/* After such a failure in `err`: RINGD_OK if the socket will do instead. */
int rd_target_allow_socket(const struct rd_target *target, struct rd_error *err);

/* Whether the "engine" of a daemon's answer will do. */
int rd_target_allow_engine(const struct rd_target *target, json_object *answer,
                           struct rd_error *err);

#endif
