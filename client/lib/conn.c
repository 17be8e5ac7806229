/* Connections: finding the daemon, and asking it questions. */
#include "client/lib/conn.h"

#include <stdlib.h>
#include <string.h>

#include "client/lib/base/api.h"
#include "client/lib/transports.h"
#include "proto/base/paths.h"

struct ringd_conn {
    unsigned generation;
    struct rd_endpoint *endpoint;
    char engine[16];
};

struct rd_endpoint *rd_conn_endpoint(const ringd_conn *conn)
{
    return rd_check_handle(conn, "connection") ? NULL : conn->endpoint;
}

int rd_conn_runtime_dir(const ringd_conn *conn, char dir[PATH_MAX])
{
    const struct rd_endpoint *endpoint = rd_conn_endpoint(conn);
    char *name;

    if (!endpoint)
        return rd_last_error()->status;
    memcpy(dir, endpoint->dir, PATH_MAX);
    name = strrchr(dir, '/');
    if (!name || strcmp(name + 1, RD_PUBLIC_DIR) != 0)
        return rd_fail(rd_last_error(), RINGD_E_UNSUPPORTED,
                       "administration needs the daemon's runtime directory; connect to that, "
                       "not to a URL or to its public part");
    *name = '\0';
    return RINGD_OK;
}

static int ping(ringd_conn *conn, struct rd_error *err)
{
    json_object *reply;
    int status = rd_ask(conn->endpoint, "ping", NULL, &reply, err);

    snprintf(conn->engine, sizeof conn->engine, "%s", rd_json_string(reply, "engine", ""));
    if (!status)
        status = rd_endpoint_allow_engine(conn->endpoint, reply, err);
    json_object_put(reply);
    return status;
}

static int connect_to_dir(const char *dir, void *arg, struct rd_error *err)
{
    ringd_conn *conn = arg;

    return rd_endpoint_set_dir(conn->endpoint, dir, err) ? err->status : ping(conn, err);
}

int ringd_connect(const char *address, const ringd_connect_options *options, ringd_conn **conn)
{
    struct rd_error *err = rd_last_error();
    ringd_conn *fresh;
    int status;

    if (!conn)
        return rd_fail(err, RINGD_E_INVALID, "there is nowhere to put the connection");
    *conn = NULL;
    if (!(fresh = rd_allocate(sizeof *fresh, err)))
        return err->status;
    fresh->generation = rd_fork_generation;

    if (!(fresh->endpoint = rd_endpoint_new(options, err)))
        status = err->status;
    else if (!address)
        status = rd_try_runtime_dirs(connect_to_dir, fresh, err);
    else if (!address[0])
        status = rd_fail(err, RINGD_E_INVALID, "the address is empty; NULL is the local daemon");
    else if (strstr(address, "://"))
        status =
            rd_endpoint_set_url(fresh->endpoint, address, err) ? err->status : ping(fresh, err);
    else
        status = connect_to_dir(address, fresh, err);

    if (status)
        ringd_disconnect(fresh);
    else
        *conn = fresh;
    return status;
}

void ringd_disconnect(ringd_conn *conn)
{
    if (conn)
        rd_endpoint_drop(conn->endpoint);
    free(conn);
}

const char *ringd_engine(const ringd_conn *conn)
{
    return conn->engine;
}

static int ask_for_text(ringd_conn *conn, const char *type, json_object *payload, char **json)
{
    struct rd_error *err = rd_last_error();
    const struct rd_endpoint *endpoint;
    json_object *reply;
    int status;

    if (!json)
        return rd_fail(err, RINGD_E_INVALID, "there is nowhere to put the text");
    *json = NULL;
    if (!(endpoint = rd_conn_endpoint(conn)))
        return err->status;
    status = rd_ask(endpoint, type, payload, &reply, err);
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
