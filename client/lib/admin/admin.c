/* Requests on the admin socket. */
#include "client/lib/admin/admin.h"

#include <string.h>
#include <unistd.h>

#include "client/lib/base/api.h"
#include "client/lib/conn.h"
#include "client/lib/transport/channel.h"
#include "proto/base/paths.h"

#define CONNECT_NS (5 * RD_SECOND)

static int connect_to_admin(const char *dir, void *arg, struct rd_error *err)
{
    struct rd_channel **channel = arg;
    struct rd_socket_path path;

    if (!rd_socket_path(&path, dir, RD_ADMIN_SOCKET, err))
        *channel = rd_socket_channel_open(NULL, path.url, NULL, rd_now_ns() + CONNECT_NS, err);
    return *channel ? RINGD_OK : err->status;
}

/* The daemon has another working directory. */
static int make_paths_absolute(json_object *load, struct rd_error *err)
{
    const char *given = rd_json_string(load, "path", "");
    bool relative = *given != '/' && strpbrk(given, "/."); /* else a built-in's name */
    bool needs_directory = rd_json_member(load, "params", json_type_object) &&
                           !rd_json_string(load, "directory", NULL);
    char here[PATH_MAX], absolute[PATH_MAX];

    if ((relative || needs_directory) && !getcwd(here, sizeof here))
        return rd_fail_errno(err, "cannot find the working directory");
    /* Not realpath(): the files that a manifest names lie beside it, even if it is a link. */
    if (relative && rd_path_join(absolute, here, given, err))
        return err->status;
    if (relative)
        rd_json_set_string(load, "path", absolute);
    if (needs_directory)
        rd_json_set_string(load, "directory", here);
    return RINGD_OK;
}

int rd_admin_ask(const char *dir, const char *type, json_object *request, uint64_t deadline,
                 json_object **reply, struct rd_error *err)
{
    struct rd_channel *channel = NULL;
    int status = strcmp(type, "load") == 0 ? make_paths_absolute(request, err) : RINGD_OK;

    *reply = NULL;
    if (!status)
        status = dir ? connect_to_admin(dir, &channel, err)
                     : rd_try_runtime_dirs(connect_to_admin, &channel, err);
    if (!status)
        status = rd_channel_ask(channel, type, request, deadline, reply, err);
    rd_channel_close(channel, false);
    return status;
}

int ringd_admin(ringd_conn *conn, const char *message, const char *request, char **json)
{
    struct rd_error *err = rd_last_error();
    json_object *payload = NULL, *reply = NULL;
    char dir[PATH_MAX];
    int status;

    if (!message || !json)
        return rd_fail(err, RINGD_E_INVALID, "the message, or the place for its answer, is NULL");
    *json = NULL;
    if (rd_conn_runtime_dir(conn, dir) ||
        (request && rd_json_parse_untyped(request, strlen(request), &payload, err)))
        return err->status;
    status = rd_admin_ask(dir, message, payload, RD_NEVER, &reply, err);
    if (reply && !(*json = strdup(rd_json_text(reply, false))))
        status = rd_fail(err, RINGD_E_SYSTEM, "out of memory");
    json_object_put(payload);
    json_object_put(reply);
    return status;
}
