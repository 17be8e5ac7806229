/* Lays out the weights as the device reads them. */
#include "daemon/compiler/onnx/emit/weights.h"

#include <string.h>

#include "daemon/compiler/onnx/ir/evaluate.h"

#define ALIGNMENT 128

struct rd_piece {
    uint64_t offset, bytes;
};

/* Writes `count` arrays one after another, with each `width` elements padded to `stride`. */
static struct rd_piece *pack(struct rd_weights *weights, rd_array *const *arrays, size_t count,
                             enum rd_element element, size_t width, size_t stride)
{
    rd_graph *graph = arrays[0]->graph;
    size_t each = (size_t)rd_size(arrays[0])->high / width * stride * rd_elements[element].bytes;
    size_t offset = weights->bytes.len,
           bytes = (count * each + ALIGNMENT - 1) / ALIGNMENT * ALIGNMENT;
    rd_charge(graph, (double)bytes / 4 + (double)weights->pieces.count);
    uint8_t *data = memset(rd_must(rd_buffer_extend(&weights->bytes, bytes)), 0, bytes);
    for (size_t i = 0; i < count; i++)
        rd_evaluate_array(arrays[i], element, data + i * each, width, stride);

    RD_EACH_ITEM (struct rd_piece, known, weights->pieces)
        if (known->bytes == bytes &&
            memcmp(weights->bytes.data + known->offset, data, bytes) == 0) {
            weights->bytes.len = offset;
            return known;
        }
    struct rd_piece *piece = rd_graph_allocate(graph, 1, sizeof *piece);
    *piece = (struct rd_piece){offset, bytes};
    RD_APPEND(graph, weights->pieces, piece);
    return piece;
}

uint64_t rd_pack_array(struct rd_weights *weights, rd_array *array)
{
    if (!array->placement) {
        array->placement = rd_graph_allocate(array->graph, 1, sizeof *array->placement);
        array->placement->offset = pack(weights, &array, 1, array->kept_as, 1, 1)->offset;
    }
    return array->placement->offset;
}

uint64_t rd_pack_floats(struct rd_weights *weights, rd_array *array)
{
    return pack(weights, &array, 1, RD_F32, 1, 1)->offset;
}

uint64_t rd_pack_product(struct rd_weights *weights, const rd_step *step)
{
    rd_graph *graph = step->result->graph;
    size_t depth = (size_t)step->depth, piece = graph->half ? 8 : 4;
    const struct rd_piece *packed =
        pack(weights, step->weights.items, step->weights.count, graph->half ? RD_F16 : RD_F32,
             depth, (depth + piece - 1) / piece * piece);
    const uint16_t *halves = (const uint16_t *)(weights->bytes.data + packed->offset);
    for (size_t i = 0; graph->half && i < packed->bytes / 2; i++)
        if ((halves[i] & 0x7fff) == 0x7c00)
            rd_reject(graph, "a weight is beyond the range of f16; set precision to f32");
    return packed->offset;
}
