/* Endpoints, made from a caller's address and options. */
#include "client/lib/base/endpoint.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "client/lib/base/api.h"
#include "proto/base/paths.h"

#define DEFAULT_TIMEOUT_US 5000000
#define KNOWN_FLAGS (RINGD_REQUIRE_LANE | RINGD_REQUIRE_GPU)

static int read_options(ringd_connect_options *ours, const ringd_connect_options *theirs,
                        struct rd_error *err)
{
    int status = rd_read_sized(ours, sizeof *ours, theirs, "ringd_connect_options");
    uint32_t unknown = ours->flags & ~(uint32_t)KNOWN_FLAGS;

    if (status)
        return status;
    if (unknown)
        return rd_fail(err, RINGD_E_INVALID, "libringd %s does not know the connection flags %#x",
                       RINGD_VERSION, unknown);
    if (ours->timeout_us < RINGD_FOREVER)
        return rd_fail(err, RINGD_E_INVALID, "timeout_us is negative, but not RINGD_FOREVER");
    if (ours->tls_key && !ours->tls_cert)
        return rd_fail(err, RINGD_E_INVALID, "a TLS key needs its certificate too");
    return RINGD_OK;
}

static int copy_text(char **copy, const char *text, struct rd_error *err)
{
    return !text || (*copy = strdup(text)) ? RINGD_OK
                                           : rd_fail(err, RINGD_E_SYSTEM, "out of memory");
}

/* Links are left unresolved, as certificates are often renewed by moving one. */
static int copy_path(char **copy, const char *path, struct rd_error *err)
{
    char here[PATH_MAX], absolute[PATH_MAX];

    if (!path || path[0] == '/')
        return copy_text(copy, path, err);
    if (!getcwd(here, sizeof here))
        return rd_fail_errno(err, "cannot find %s", path);
    return rd_path_join(absolute, here, path, err) ? err->status : copy_text(copy, absolute, err);
}

static void destroy(struct rd_endpoint *endpoint)
{
    free(endpoint->tls_ca);
    free(endpoint->tls_cert);
    free(endpoint->tls_key);
    free(endpoint->tls_server_name);
    free(endpoint->nats_credentials);
    free(endpoint);
}

struct rd_endpoint *rd_endpoint_new(const ringd_connect_options *options, struct rd_error *err)
{
    ringd_connect_options chosen;
    struct rd_endpoint *endpoint;

    if (read_options(&chosen, options, err) || !(endpoint = rd_allocate(sizeof *endpoint, err)))
        return NULL;
    endpoint->holders = 1;
    endpoint->flags = chosen.flags;
    endpoint->timeout_us = chosen.timeout_us ? chosen.timeout_us : DEFAULT_TIMEOUT_US;
    if (copy_path(&endpoint->tls_ca, chosen.tls_ca, err) ||
        copy_path(&endpoint->tls_cert, chosen.tls_cert, err) ||
        copy_path(&endpoint->tls_key, chosen.tls_key ? chosen.tls_key : chosen.tls_cert, err) ||
        copy_path(&endpoint->nats_credentials, chosen.nats_credentials, err) ||
        copy_text(&endpoint->tls_server_name, chosen.tls_server_name, err)) {
        destroy(endpoint);
        return NULL;
    }
    return endpoint;
}

/* Whoever sets one of these believes that the connection is private. */
static int refuse_tls_options(const struct rd_endpoint *endpoint, struct rd_error *err)
{
    if (!endpoint->tls_ca && !endpoint->tls_cert && !endpoint->tls_server_name)
        return RINGD_OK;
    return rd_fail(err, RINGD_E_INVALID,
                   "TLS options are given, but the address does not use TLS; give tls+tcp:// "
                   "or tls+nats://");
}

int rd_url_copy(char copy[PATH_MAX], const char *url, struct rd_error *err)
{
    const char *path = rd_url_path(url);
    struct rd_socket_path absolute;
    struct rd_error too_long;
    char here[PATH_MAX];

    if (path && *path && *path != '/' && getcwd(here, sizeof here) &&
        !rd_socket_path(&absolute, here, path, &too_long))
        url = absolute.url;
    return snprintf(copy, PATH_MAX, "%s", url) < PATH_MAX
               ? RINGD_OK
               : rd_fail(err, RINGD_E_INVALID, "the address is too long");
}

int rd_fail_bad_url(const char *url, const char *why, struct rd_error *err)
{
    return rd_fail(err, RINGD_E_INVALID,
                   "cannot use the address %s (%s); give ipc://PATH, tcp://HOST:PORT, "
                   "tls+tcp://HOST:PORT or nats://HOST:PORT",
                   url, why);
}

int rd_endpoint_set_url(struct rd_endpoint *endpoint, const char *url, struct rd_error *err)
{
    if (endpoint->flags & RINGD_REQUIRE_LANE)
        return rd_fail(err, RINGD_E_UNSUPPORTED,
                       "a lane is required, but a URL is a socket; give the runtime directory");
    if (rd_url_copy(endpoint->url, url, err))
        return err->status;
    if (endpoint->nats_credentials && !rd_url_is_nats(url))
        return rd_fail(err, RINGD_E_INVALID, "NATS credentials need a nats:// address");
    return rd_url_is_tls(url) ? RINGD_OK : refuse_tls_options(endpoint, err);
}

int rd_endpoint_set_dir(struct rd_endpoint *endpoint, const char *dir, struct rd_error *err)
{
    char absolute[PATH_MAX];
    struct rd_socket_path call;

    /* Queues are opened later, perhaps from another working directory. */
    if (dir[0] != '/' && realpath(dir, absolute))
        dir = absolute;
    if (refuse_tls_options(endpoint, err) || rd_runtime_dir_check(dir, err) ||
        rd_path_join(endpoint->dir, dir, RD_PUBLIC_DIR, err))
        return err->status;
    if (access(endpoint->dir, F_OK) < 0)
        endpoint->dir[strlen(endpoint->dir) - strlen("/" RD_PUBLIC_DIR)] = '\0';
    if (rd_socket_path(&call, endpoint->dir, RD_CALL_SOCKET_NAME, err))
        return err->status;
    memcpy(endpoint->url, call.url, sizeof call.url);
    return RINGD_OK;
}

int rd_try_runtime_dirs(int (*connect)(const char *dir, void *arg, struct rd_error *err), void *arg,
                        struct rd_error *err)
{
    struct rd_runtime_dirs dirs;
    struct rd_error cause = {.status = RINGD_E_UNAVAILABLE};

    if (rd_client_runtime_dirs(&dirs, err))
        return err->status;
    for (unsigned i = 0; i < dirs.count && cause.status == RINGD_E_UNAVAILABLE; i++) {
        if (!connect(dirs.dir[i], arg, &cause))
            return RINGD_OK;
        if (i == 0 || cause.status != RINGD_E_UNAVAILABLE)
            *err = cause;
    }
    return err->status;
}

struct rd_endpoint *rd_endpoint_hold(struct rd_endpoint *endpoint)
{
    endpoint->holders++;
    return endpoint;
}

void rd_endpoint_drop(struct rd_endpoint *endpoint)
{
    if (endpoint && !--endpoint->holders)
        destroy(endpoint);
}

int rd_endpoint_allow_socket(const struct rd_endpoint *endpoint, struct rd_error *err)
{
    if (!(endpoint->flags & RINGD_REQUIRE_LANE))
        return RINGD_OK;
    err->status = RINGD_E_UNSUPPORTED;
    return rd_error_prefix(err, "a lane is required, but ");
}

int rd_endpoint_allow_engine(const struct rd_endpoint *endpoint, json_object *answer,
                             struct rd_error *err)
{
    const char *engine = rd_json_string(answer, "engine", "");

    if (!(endpoint->flags & RINGD_REQUIRE_GPU) || !strcmp(engine, "cuda"))
        return RINGD_OK;
    return rd_fail(err, RINGD_E_UNSUPPORTED, "a GPU is required, but the daemon runs the %s engine",
                   engine);
}
