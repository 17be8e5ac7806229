/* A step of an LSTM or a GRU is one product, which makes four sums for each unit, and then these.
 */
#ifndef OPS_CELLS_H
#define OPS_CELLS_H

#include "functions.h"

namespace ops
{

/* Takes the sums of the input, forget, cell and output gates. Updates `c`, and returns h. */
OPS_FN float lstm_cell(const float (&gates)[4], float &c)
{
    c = sigmoid(gates[1]) * c + sigmoid(gates[0]) * tanh(gates[2]);
    return sigmoid(gates[3]) * tanh(c);
}

/* Takes the sums of the update and reset gates, then the candidate's from x and from h. */
OPS_FN float gru_cell(const float (&gates)[4], float h)
{
    float candidate = tanh(gates[2] + sigmoid(gates[1]) * gates[3]);

    return candidate + sigmoid(gates[0]) * (h - candidate);
}

} // namespace ops

#endif
