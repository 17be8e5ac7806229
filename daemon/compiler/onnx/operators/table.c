/* Finds an operator by its name. */
#include <string.h>

#include "daemon/compiler/onnx/operators/node.h"

const struct rd_operator_table rd_operator_tables[] = {
    {"", rd_elementwise_operators},    {"", rd_layout_operators},
    {"", rd_indexing_operators},       {"", rd_reduction_operators},
    {"", rd_normalising_operators},    {"", rd_product_operators},
    {"", rd_attention_operators},      {"", rd_window_operators},
    {"", rd_recurrent_operators},      {"ai.onnx.ml", rd_tabular_operators},
    {"ai.onnx.ml", rd_tree_operators},
};
const size_t rd_operator_table_count = sizeof rd_operator_tables / sizeof *rd_operator_tables;

const struct rd_operator *rd_find_operator(const char *domain, const char *name)
{
    for (size_t i = 0; i < rd_operator_table_count; i++)
        for (const struct rd_operator *op = rd_operator_tables[i].operators; op->name; op++)
            if (strcmp(op->name, name) == 0 && strcmp(rd_operator_tables[i].domain, domain) == 0)
                return op;
    return NULL;
}
