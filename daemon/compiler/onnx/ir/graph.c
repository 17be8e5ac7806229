/* The graph's memory, its limits and its errors. */
#include "daemon/compiler/onnx/ir/graph.h"

#include <string.h>

#define MAX_BYTES 0x1p33
#define MAX_WORK 4e9 /* about half a minute */

/* What a manifest holds, less room for the statuses of a kernel that it forwards to. */
#define MAX_STATUSES 24
#define STATUS_BYTES 123

void rd_reject(rd_graph *graph, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    rd_vfail(graph->err, RINGD_E_BAD_MANIFEST, format, args);
    va_end(args);
    if (graph->place)
        rd_error_prefix(graph->err, "%s: ", graph->place);
    longjmp(graph->escape, 1);
}

void *rd_graph_allocate(rd_graph *graph, size_t count, size_t size)
{
    graph->bytes += (double)count * (double)size;
    if (graph->bytes > MAX_BYTES * graph->effort)
        rd_reject(graph, "the model needs more than %.0f MiB to compile",
                  MAX_BYTES * graph->effort / 0x1p20);
    return rd_arena_allocate(graph->arena, count * size);
}

void rd_charge(rd_graph *graph, double work)
{
    graph->work += work;
    if (graph->work > MAX_WORK * graph->effort)
        rd_reject(graph, "the model takes too long to compile; fold its constants before loading");
}

void *rd_make_room(rd_graph *graph, void *items, size_t count)
{
    if (count & (count - 1)) /* it is full at each power of two */
        return items;
    void *larger = rd_graph_allocate(graph, 2 * count + 1, sizeof(void *));
    return count ? memcpy(larger, items, count * sizeof(void *)) : larger;
}

int rd_status_for(rd_graph *graph, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    char *text = rd_vformat(graph->arena, format, args);
    va_end(args);
    text[strnlen(text, STATUS_BYTES)] = '\0';

    for (size_t i = 0; i < graph->statuses.count; i++)
        if (strcmp(graph->statuses.items[i], text) == 0)
            return RD_FIRST_STATUS + (int)i;
    if (graph->statuses.count + 1 < MAX_STATUSES)
        RD_APPEND(graph, graph->statuses, text);
    else if (graph->statuses.count < MAX_STATUSES)
        RD_APPEND(graph, graph->statuses, "an index or a shape is not one that the model takes");
    return RD_FIRST_STATUS + (int)graph->statuses.count - 1;
}

const char *rd_shown(rd_graph *graph, const char *name)
{
    char text[64];
    name = name ? name : "";
    return rd_format(graph->arena, "%s", rd_printable(text, sizeof text, name, strlen(name)));
}
