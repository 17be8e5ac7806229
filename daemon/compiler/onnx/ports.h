/* Where a model meets its caller: its inputs, its outputs, and the state under a caller's key. */
#ifndef RD_ONNX_PORTS_H
#define RD_ONNX_PORTS_H

#include "daemon/compiler/onnx/import.h"
#include "daemon/compiler/onnx/operators/node.h"

/* The dynamic axes so far, by their names in the file. All zeros is none. */
struct rd_axis_names {
    RD_LIST(struct rd_axis_name) list;
};

struct rd_port *rd_port_new(const char *name, rd_array *array);

/* The name of the output that is kept as this input, or NULL. */
const char *rd_state_source(const struct rd_import_options *options, const char *input);

/* Adds it to the graph's inputs or states, and gives its array. A state's dynamic axes are 1. */
rd_array *rd_add_input(rd_graph *graph, struct rd_axis_names *axes, const Onnx__Value *value,
                       bool is_state);

/* Adds what the options ask for, has the outputs and states stored, and names all ports in C. */
void rd_finish_ports(rd_graph *graph, const struct rd_import_options *options);

#endif
