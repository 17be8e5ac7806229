/* Generates the parts of the headers that describe a kernel's routes. */
#include "daemon/compiler/job.h"

#include <string.h>
#include <sys/param.h>

#include "proto/wire/frame.h"

static uint32_t size_of(const struct rd_route_description *route)
{
    return route->type ? route->type->size : 0;
}

static uint32_t largest(const struct rd_manifest *m, const struct rd_route_description *route)
{
    return m->route_forms[route - m->kernel.routes].max_bytes;
}

struct rd_reply_room rd_reply_room(const struct rd_manifest *m, unsigned index)
{
    struct rd_reply_room room = {m->kernel.schema->messages[index].reply->size,
                                 m->kernel.messages[index].max_reply_bytes};
    for (const struct rd_route_description *r = m->kernel.routes;
         r < m->kernel.routes + m->kernel.route_count; r++) {
        if (r->kind == RD_ROUTE_FORWARD && r->from_index == index) {
            room.size = MAX(room.size, size_of(r));
            room.max_size = MAX(room.max_size, largest(m, r));
        }
    }
    return room;
}

static void write_spans(FILE *out, const struct rd_route_description *route, unsigned index)
{
    struct rd_span_site sites[RD_MAX_SPANS];
    if (!route->type)
        return;
    rd_type_spans(route->type, sites);
    for (uint32_t k = 0; k < route->type->span_count; k++)
        fprintf(out, " \\\n    X(%u, %u, %u, %u, %d)", index, k, sites[k].offset,
                sites[k].type->element->size, sites[k].type->has_tensors);
}

void rd_write_routes(FILE *out, const struct rd_manifest *m)
{
    static const char *const kinds[] = {"SEND", "FORWARD", "PUBLISH"};
    fputs("#define RINGD_ROUTES(X)", out);
    for (unsigned i = 0; i < m->kernel.route_count; i++) {
        const struct rd_route_description *route = &m->kernel.routes[i];
        fprintf(out, " \\\n    X(%u, %s, RD_ROUTE_%s, %u, %u, %u, %u, %d)", i, route->name,
                kinds[route->kind], route->from_index, size_of(route), largest(m, route),
                route->type ? route->type->span_count : 0, rd_route_is_block_local(m, route));
    }
    fputs("\n#define RINGD_ROUTE_SPANS(X)", out);
    for (unsigned i = 0; i < m->kernel.route_count; i++)
        write_spans(out, &m->kernel.routes[i], i);
    fputs("\n#define RINGD_REPLY_SIZES(X)", out);
    for (unsigned i = 0; i < m->kernel.message_count; i++)
        fprintf(out, " X(%u, %u)", i, m->kernel.schema->messages[i].reply->size);
    fputs("\n#define RINGD_ONLY_FROM_KERNELS(X)", out);
    for (unsigned i = 0; i < m->kernel.message_count; i++)
        if (!m->kernel.messages[i].callers)
            fprintf(out, " X(%u)", i);
    fprintf(out, "\n#define RINGD_HAS_INBOX %d\n#define RINGD_HAS_FORWARDS %d\n",
            m->kernel.traits.has_inbox, m->kernel.traits.has_forwards);
    fprintf(out, "#define RINGD_HAS_ROUTES %d\n", m->kernel.route_count > 0);
}

void rd_write_route_types(FILE *out, const struct rd_manifest *m)
{
    for (const struct rd_route_description *r = m->kernel.routes;
         r < m->kernel.routes + m->kernel.route_count; r++) {
        const char *name = m->route_forms[r - m->kernel.routes].type_name;
        if (!r->type)
            fprintf(out, "struct %s {};\n", name);
        else if (strcmp(r->type->name, name) == 0)
            continue;
        else if (r->kind == RD_ROUTE_FORWARD) /* its own type, as its spans lie like a reply's */
            fprintf(out, "struct %s : %s {};\n", name, r->type->name);
        else
            fprintf(out, "typedef struct %s %s;\n", r->type->name, name);
    }
}
