/* The table of paths. Any thread. */
#include "daemon/broker/net/http/routes.h"

#include <string.h>
#include <sys/param.h>

#include "daemon/broker/net/api/infer.h"
#include "proto/base/text.h"

/*
 * In a pattern, '@' is a model's name and perhaps /versions/VERSION, '%' is the first name alone,
 * '#' is the second, and '*' is all that is left.
 */
static const struct {
    const char *pattern;
    struct {
        int kind;
        enum rd_report_kind report;
        bool is_post;
    } is;
    const char *extension; /* that we lack */
} routes[] = {
    {"/v2/models/@/infer", .is = {RD_ROUTE_INFER, .is_post = true}},
    {"/v1/call/%/#", .is = {RD_ROUTE_CALL, .is_post = true}},
    {"/v1/call/%", .is = {RD_ROUTE_CALL, .is_post = true}},
    {"/v2", .is = {RD_ROUTE_REPORT, RD_REPORT_SERVER, false}},
    {"/v2/health/live", .is = {RD_ROUTE_REPORT, RD_REPORT_LIVE, false}},
    {"/v2/health/ready", .is = {RD_ROUTE_REPORT, RD_REPORT_READY, false}},
    {"/v2/models/stats", .is = {RD_ROUTE_REPORT, RD_REPORT_STATISTICS, false}},
    {"/v2/models/@", .is = {RD_ROUTE_REPORT, RD_REPORT_MODEL, false}},
    {"/v2/models/@/ready", .is = {RD_ROUTE_REPORT, RD_REPORT_MODEL_READY, false}},
    {"/v2/models/@/config", .is = {RD_ROUTE_REPORT, RD_REPORT_CONFIG, false}},
    {"/v2/models/@/stats", .is = {RD_ROUTE_REPORT, RD_REPORT_STATISTICS, false}},
    {"/v2/repository/index", .is = {RD_ROUTE_REPORT, RD_REPORT_INDEX, true}},
    {"/v2/repository/*", .extension = "model_repository"},
    {"/v2/systemsharedmemory*", .extension = "system_shared_memory"},
    {"/v2/cudasharedmemory*", .extension = "cuda_shared_memory"},
    {"/v2/trace/*", .extension = "trace"},
    {"/v2/models/@/trace/*", .extension = "trace"},
    {"/v2/models/@/generate*", .extension = "generate"},
    {"/v2/logging", .extension = "logging"},
};

static bool take_name(const char **path, char *name)
{
    size_t len = strcspn(*path, "/");

    *(char *)mempcpy(name, *path, MIN(len, RD_MODEL_NAME_MAX + 1)) = '\0';
    *path += len;
    return len > 0;
}

static bool matches(struct rd_route_match *match, const char *pattern, const char *path)
{
    *match->model = *match->part = '\0';
    for (; *pattern && *pattern != '*'; pattern++) {
        bool fits;

        if (*pattern == '@')
            fits = take_name(&path, match->model) &&
                   (!rd_skip_prefix(&path, "/versions/") || take_name(&path, match->part));
        else if (*pattern == '%' || *pattern == '#')
            fits = take_name(&path, *pattern == '%' ? match->model : match->part);
        else
            fits = *path++ == *pattern;
        if (!fits)
            return false;
    }
    return *pattern || !*path || strcmp(path, "/") == 0;
}

int rd_http_route(struct rd_route_match *match, const char *path, struct rd_error *err)
{
    char shown[128];

    match->kind = RD_ROUTE_NONE;
    for (size_t i = 0; i < sizeof routes / sizeof *routes; i++) {
        if (!matches(match, routes[i].pattern, path))
            continue;
        match->kind = routes[i].is.kind;
        match->report = routes[i].is.report;
        match->is_post = routes[i].is.is_post;
        return routes[i].extension ? rd_refuse_extension(routes[i].extension, err) : 0;
    }
    return rd_fail(err, RINGD_E_UNKNOWN_TYPE,
                   "there is nothing at %s; try /v2/models/MODEL/infer or /v1/call/KERNEL/MESSAGE",
                   rd_printable(shown, sizeof shown, path, strlen(path)));
}
