/* Makes steps. */
#include "daemon/compiler/onnx/ir/step.h"

rd_term *rd_step_variable(rd_term *extent, int64_t width)
{
    rd_term *variable = rd_variable(extent);
    if (variable->high > RD_MAX_SIZE / width)
        variable->high = RD_MAX_SIZE / width;
    return variable;
}

rd_step *rd_step_new(enum rd_step_kind kind, rd_array *result, rd_term *rows, int64_t width)
{
    rd_graph *graph = result->graph;
    rd_step *step = result->step = rd_graph_allocate(graph, 1, sizeof *step);
    *step = (rd_step){.kind = kind,
                      .result = result,
                      .loop = result->loop,
                      .rows = rows,
                      .row = rd_step_variable(rows, width),
                      .column = rd_variable(rd_int(graph, width)),
                      .width = width};
    step->place = rd_add(rd_times(step->row, width), step->column);
    return step;
}

bool rd_is_row_major(const rd_step *step)
{
    return step->place == rd_add(rd_times(step->row, step->width), step->column);
}
