/* Finds an operator by its name. */
#include <string.h>

#include "daemon/compiler/onnx/operators/node.h"

const struct rd_operator *rd_find_operator(const char *domain, const char *name)
{
    static const struct {
        const char *domain;
        const struct rd_operator *operators;
    } tables[] = {
        {"", rd_elementwise_operators},
        {"", rd_layout_operators},
        {"", rd_indexing_operators},
        {"", rd_reduction_operators},
        {"", rd_normalising_operators},
        {"", rd_product_operators},
        {"", rd_window_operators},
        {"", rd_recurrent_operators},
        {"ai.onnx.ml", rd_tabular_operators},
        {"ai.onnx.ml", rd_tree_operators},
    };
    for (size_t i = 0; i < sizeof tables / sizeof *tables; i++)
        for (const struct rd_operator *op = tables[i].operators; op->name; op++)
            if (strcmp(op->name, name) == 0 && strcmp(tables[i].domain, domain) == 0)
                return op;
    return NULL;
}
