/* Targets, from a caller's address and options. */
#include "client/lib/target.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "client/lib/api.h"
#include "proto/paths.h"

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

static void destroy(struct rd_target *target)
{
    free(target->tls_ca);
    free(target->tls_cert);
    free(target->tls_key);
    free(target->tls_server_name);
    free(target->nats_credentials);
    free(target);
}

struct rd_target *rd_target_new(const ringd_connect_options *options, struct rd_error *err)
{
    ringd_connect_options chosen;
    struct rd_target *target;

    if (read_options(&chosen, options, err))
        return NULL;
    if (!(target = calloc(1, sizeof *target))) {
        rd_fail(err, RINGD_E_SYSTEM, "out of memory");
        return NULL;
    }
    target->holders = 1;
    target->flags = chosen.flags;
    target->timeout_us = chosen.timeout_us ? chosen.timeout_us : DEFAULT_TIMEOUT_US;
    if (copy_path(&target->tls_ca, chosen.tls_ca, err) ||
        copy_path(&target->tls_cert, chosen.tls_cert, err) ||
        copy_path(&target->tls_key, chosen.tls_key ? chosen.tls_key : chosen.tls_cert, err) ||
        copy_path(&target->nats_credentials, chosen.nats_credentials, err) ||
        copy_text(&target->tls_server_name, chosen.tls_server_name, err)) {
        destroy(target);
        return NULL;
    }
    return target;
}

/* Whoever sets one of these believes that the connection is private. */
static int refuse_tls_options(const struct rd_target *target, struct rd_error *err)
{
    if (!target->tls_ca && !target->tls_cert && !target->tls_server_name)
        return RINGD_OK;
    return rd_fail(err, RINGD_E_INVALID,
                   "TLS options are given, but the address does not use TLS; give tls+tcp:// "
                   "or tls+nats://");
}

int rd_target_set_url(struct rd_target *target, const char *url, struct rd_error *err)
{
    if (target->flags & RINGD_REQUIRE_LANE)
        return rd_fail(err, RINGD_E_UNSUPPORTED,
                       "a lane is required, but a URL is a socket; give the runtime directory");
    if ((size_t)snprintf(target->url, sizeof target->url, "%s", url) >= sizeof target->url)
        return rd_fail(err, RINGD_E_INVALID, "the address is too long");
    if (target->nats_credentials && !rd_url_is_nats(url))
        return rd_fail(err, RINGD_E_INVALID, "NATS credentials need a nats:// address");
    return rd_url_is_tls(url) ? RINGD_OK : refuse_tls_options(target, err);
}

int rd_target_set_dir(struct rd_target *target, const char *dir, struct rd_error *err)
{
    char absolute[PATH_MAX];
    struct rd_socket_path call;

    /* Queues are opened later, perhaps from another working directory. */
    if (dir[0] != '/' && realpath(dir, absolute))
        dir = absolute;
    if (refuse_tls_options(target, err) || rd_runtime_dir_check(dir, err) ||
        rd_path_join(target->dir, dir, RD_PUBLIC_DIR, err))
        return err->status;
    if (access(target->dir, F_OK) < 0)
        target->dir[strlen(target->dir) - strlen("/" RD_PUBLIC_DIR)] = '\0';
    if (rd_socket_path(&call, target->dir, RD_CALL_SOCKET_NAME, err))
        return err->status;
    memcpy(target->url, call.url, sizeof call.url);
    return RINGD_OK;
}

struct rd_target *rd_target_hold(struct rd_target *target)
{
    target->holders++;
    return target;
}

void rd_target_drop(struct rd_target *target)
{
    if (target && !--target->holders)
        destroy(target);
}

int rd_target_allow_socket(const struct rd_target *target, struct rd_error *err)
{
    if (!(target->flags & RINGD_REQUIRE_LANE))
        return RINGD_OK;
    err->status = RINGD_E_UNSUPPORTED;
    return rd_error_prefix(err, "a lane is required, but ");
}

int rd_target_allow_engine(const struct rd_target *target, json_object *answer,
                           struct rd_error *err)
{
    const char *engine = rd_json_string(answer, "engine", "");

    if (!(target->flags & RINGD_REQUIRE_GPU) || !strcmp(engine, "cuda"))
        return RINGD_OK;
    return rd_fail(err, RINGD_E_UNSUPPORTED, "a GPU is required, but the daemon runs the %s engine",
                   engine);
}
