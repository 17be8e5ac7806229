/* Connections: finding the daemon, asking it questions, and choosing a queue's transport. */
#include "client/lib/conn.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "client/lib/api.h"
#include "client/lib/attach.h"
#include "client/lib/deadline.h"
#include "client/lib/dial.h"
#include "proto/paths.h"

#define DEFAULT_TIMEOUT_US 5000000
#define KNOWN_FLAGS (RINGD_REQUIRE_LANE | RINGD_REQUIRE_GPU)

struct ringd_conn {
    unsigned generation;
    ringd_connect_options options;
    char engine[16];
    char dir[PATH_MAX]; /* the daemon's public directory; empty if the address was a URL */
    char url[PATH_MAX];
};

static int check_conn(const ringd_conn *conn)
{
    if (!conn)
        return rd_fail(rd_last_error(), RINGD_E_INVALID, "the connection is NULL");
    return conn->generation == rd_fork_generation ? RINGD_OK : rd_fail_plainly(RINGD_E_FORKED);
}

static uint64_t deadline_of(const ringd_conn *conn)
{
    return rd_deadline(rd_now_ns(), (uint64_t)conn->options.timeout_us);
}

/* After attach.sock gave `err`: RINGD_OK if the call socket is worth trying, and allowed. */
static int may_fall_back(const ringd_conn *conn, struct rd_error *err)
{
    if (err->status != RINGD_E_UNSUPPORTED && err->status != RINGD_E_LIMIT)
        return err->status;
    if (!(conn->options.flags & RINGD_REQUIRE_LANE))
        return RINGD_OK;
    err->status = RINGD_E_UNSUPPORTED;
    return rd_error_prefix(err, "a lane is required, but ");
}

static int ask_locally(const ringd_conn *conn, const char *type, json_object *payload,
                       uint64_t deadline, json_object **reply, struct rd_error *err)
{
    int socket = rd_attach_connect(conn->dir, deadline, err);
    int status;

    *reply = NULL;
    if (socket < 0)
        return socket;
    status = rd_attach_ask(socket, type, payload, deadline, reply, NULL, err);
    close(socket);
    return status;
}

/* Put *reply whatever the status. */
static int ask(const ringd_conn *conn, const char *type, json_object *payload, json_object **reply,
               struct rd_error *err)
{
    uint64_t deadline = deadline_of(conn);

    if (conn->dir[0]) {
        if (!ask_locally(conn, type, payload, deadline, reply, err))
            return RINGD_OK;
        if (may_fall_back(conn, err))
            return err->status;
        json_object_put(*reply);
    }
    return rd_url_ask(conn->url, type, payload, deadline, reply, err);
}

static int greet(ringd_conn *conn, struct rd_error *err)
{
    json_object *reply;
    int status = ask(conn, "ping", NULL, &reply, err);

    snprintf(conn->engine, sizeof conn->engine, "%s", rd_json_string(reply, "engine", ""));
    json_object_put(reply);
    if (!status && conn->options.flags & RINGD_REQUIRE_GPU && strcmp(conn->engine, "cuda"))
        return rd_fail(err, RINGD_E_UNSUPPORTED,
                       "a GPU is required, but the daemon runs the %s engine", conn->engine);
    return status;
}

static int connect_to_url(ringd_conn *conn, const char *url, struct rd_error *err)
{
    if (conn->options.flags & RINGD_REQUIRE_LANE)
        return rd_fail(err, RINGD_E_UNSUPPORTED,
                       "a lane is required, but %s is a socket; give the runtime directory", url);
    if ((size_t)snprintf(conn->url, sizeof conn->url, "%s", url) >= sizeof conn->url)
        return rd_fail(err, RINGD_E_INVALID, "the address is too long");
    return greet(conn, err);
}

static int connect_to_dir(ringd_conn *conn, const char *dir, struct rd_error *err)
{
    char absolute[PATH_MAX];
    struct rd_socket_path call;

    /* Queues are opened later, perhaps from another working directory. */
    if (dir[0] != '/' && realpath(dir, absolute))
        dir = absolute;
    if (rd_path_join(conn->dir, dir, RD_PUBLIC_DIR, err))
        return err->status;
    if (access(conn->dir, F_OK) < 0)
        conn->dir[strlen(conn->dir) - strlen("/" RD_PUBLIC_DIR)] = '\0';
    if (rd_socket_path(&call, conn->dir, RD_CALL_SOCKET_NAME, err))
        return err->status;
    memcpy(conn->url, call.url, sizeof call.url);
    return greet(conn, err);
}

static int connect_to_local(ringd_conn *conn, struct rd_error *err)
{
    struct rd_runtime_dirs dirs;
    struct rd_error later;

    if (rd_client_runtime_dirs(&dirs, err))
        return err->status;
    if (!connect_to_dir(conn, dirs.dir[0], err))
        return RINGD_OK;
    for (unsigned i = 1; i < dirs.count && err->status == RINGD_E_UNAVAILABLE; i++) {
        if (!connect_to_dir(conn, dirs.dir[i], &later))
            return RINGD_OK;
        if (later.status != RINGD_E_UNAVAILABLE)
            *err = later;
    }
    return err->status;
}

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
    if (!ours->timeout_us)
        ours->timeout_us = DEFAULT_TIMEOUT_US;
    return RINGD_OK;
}

int ringd_connect(const char *address, const ringd_connect_options *options, ringd_conn **conn)
{
    struct rd_error *err = rd_last_error();
    ringd_conn fresh = {.generation = rd_fork_generation};
    int status;

    if (!conn)
        return rd_fail(err, RINGD_E_INVALID, "there is nowhere to put the connection");
    *conn = NULL;
    if ((status = read_options(&fresh.options, options, err)))
        return status;

    if (!address)
        status = connect_to_local(&fresh, err);
    else if (!address[0])
        status = rd_fail(err, RINGD_E_INVALID, "the address is empty; NULL is the local daemon");
    else if (strstr(address, "://"))
        status = connect_to_url(&fresh, address, err);
    else
        status = connect_to_dir(&fresh, address, err);
    if (status)
        return status;

    *conn = malloc(sizeof fresh);
    if (!*conn)
        return rd_fail(err, RINGD_E_SYSTEM, "out of memory");
    **conn = fresh;
    return RINGD_OK;
}

void ringd_disconnect(ringd_conn *conn)
{
    free(conn);
}

const char *ringd_engine(const ringd_conn *conn)
{
    return conn->engine;
}

static int ask_for_text(ringd_conn *conn, const char *type, json_object *payload, char **json)
{
    struct rd_error *err = rd_last_error();
    json_object *reply;
    int status;

    if (!json)
        return rd_fail(err, RINGD_E_INVALID, "there is nowhere to put the text");
    *json = NULL;
    if ((status = check_conn(conn)))
        return status;
    status = ask(conn, type, payload, &reply, err);
    if (!status && !(*json = strdup(rd_json_text(reply, false))))
        status = rd_fail(err, RINGD_E_SYSTEM, "out of memory");
    json_object_put(reply);
    return status;
}

int ringd_list(ringd_conn *conn, char **json)
{
    return ask_for_text(conn, "list", NULL, json);
}

int ringd_describe(ringd_conn *conn, const char *kernel, char **json)
{
    json_object *request;
    int status;

    if (!kernel)
        return rd_fail(rd_last_error(), RINGD_E_INVALID, "the kernel's id is NULL");
    request = json_object_new_object();
    rd_json_set_string(request, "kernel", kernel);
    status = ask_for_text(conn, "describe", request, json);
    json_object_put(request);
    return status;
}

int rd_conn_open(ringd_conn *conn, struct rd_opening *opening, struct rd_error *fallback)
{
    struct rd_error *err = rd_last_error();
    int status;

    if ((status = check_conn(conn)))
        return status;
    opening->deadline = deadline_of(conn);
    if (conn->dir[0]) {
        if (!rd_open_lane(opening, conn->dir, err))
            return RINGD_OK;
        if (may_fall_back(conn, err))
            return err->status;
        *fallback = *err;
    }
    return rd_open_socket(opening, conn->url, err);
}
