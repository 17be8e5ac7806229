/* What the generated headers say of a kernel's routes. daemon/dispatch/mail.h reads it. */
#include "daemon/compiler/job.h"

#include <string.h>
#include <sys/param.h>

#include "proto/frame.h"

static uint32_t size_of(const struct rd_manifest_route *route)
{
    return route->type ? route->type->size : 0;
}

static uint32_t largest(const struct rd_manifest *m, const struct rd_manifest_route *route)
{
    return route->type ? rd_type_max_size(route->type, m->max_output_bytes - RD_HEADER_BYTES) : 0;
}

struct rd_reply_room rd_reply_room(const struct rd_manifest *m, unsigned index)
{
    struct rd_reply_room room = {m->schema->messages[index].reply->size,
                                 m->messages[index].max_reply_bytes};
    for (const struct rd_manifest_route *r = m->routes; r < m->routes + m->route_count; r++) {
        if (r->kind == RD_ROUTE_FORWARD && r->from == index) {
            room.size = MAX(room.size, size_of(r));
            room.most = MAX(room.most, largest(m, r));
        }
    }
    return room;
}

static void write_spans(FILE *out, const struct rd_manifest_route *route, unsigned index)
{
    struct rd_span_site sites[RD_MAX_SPANS];
    if (!route->type)
        return;
    rd_type_spans(route->type, sites);
    for (uint32_t k = 0; k < route->type->span_count; k++)
        fprintf(out, " \\\n    X(%u, %u, %u, %u)", index, k, sites[k].offset,
                sites[k].element->size);
}

void rd_write_routes(FILE *out, const struct rd_manifest *m)
{
    static const char *const kinds[] = {"SEND", "FORWARD", "PUBLISH"};
    bool inbox = false, forwards = false;
    fputs("#define RINGD_ROUTES(X)", out);
    for (unsigned i = 0; i < m->route_count; i++) {
        const struct rd_manifest_route *route = &m->routes[i];
        forwards |= route->kind == RD_ROUTE_FORWARD;
        fprintf(out, " \\\n    X(%u, %s, RD_ROUTE_%s, %u, %u, %u, %u, %d)", i, route->name,
                kinds[route->kind], route->from, size_of(route), largest(m, route),
                route->type ? route->type->span_count : 0, rd_route_may_stay(m, route));
    }
    fputs("\n#define RINGD_ROUTE_SPANS(X)", out);
    for (unsigned i = 0; i < m->route_count; i++)
        write_spans(out, &m->routes[i], i);
    fputs("\n#define RINGD_REPLY_SIZES(X)", out);
    for (unsigned i = 0; i < m->message_count; i++) {
        inbox |= m->messages[i].inbox;
        fprintf(out, " X(%u, %u)", i, m->schema->messages[i].reply->size);
    }
    fputs("\n#define RINGD_ONLY_FROM_KERNELS(X)", out);
    for (unsigned i = 0; i < m->message_count; i++)
        if (!m->messages[i].callers)
            fprintf(out, " X(%u)", i);
    fprintf(out, "\n#define RINGD_HAS_INBOX %d\n#define RINGD_HAS_FORWARDS %d\n", inbox, forwards);
    fprintf(out, "#define RINGD_HAS_ROUTES %d\n", m->route_count > 0);
}

void rd_write_route_types(FILE *out, const struct rd_manifest *m)
{
    for (const struct rd_manifest_route *r = m->routes; r < m->routes + m->route_count; r++) {
        if (!r->type)
            fprintf(out, "struct %s {};\n", r->type_name);
        else if (strcmp(r->type->name, r->type_name) == 0)
            continue;
        else if (r->kind == RD_ROUTE_FORWARD) /* its own type, as its spans lie like a reply's */
            fprintf(out, "struct %s : %s {};\n", r->type_name, r->type->name);
        else
            fprintf(out, "typedef struct %s %s;\n", r->type->name, r->type_name);
    }
}
