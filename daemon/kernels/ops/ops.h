/*
 * The operators of neural networks, for the code that the ONNX importer writes and for the built-in
 * kernels. Each has one interface for both engines.
 *
 * TERMS
 *
 *   team   The threads that run an operator together: a grid or a block (team.h).
 *   view   How an operator reaches a two-dimensional operand (views.h).
 *   run    A few elements that are next to each other in a row.
 *   lane   Here CUDA's word, not ringd's: one thread of a warp. On a CPU a warp has one.
 *
 * Every operator is collective, may overwrite all of scratch, and ends with no barrier. Given
 * `team.synced()` it begins with one, and fetches its weights while it waits there. Sums are in
 * f32.
 *
 * These files lie with the built-in kernels, so that a stored kernel has its own copy of them.
 */
#ifndef OPS_OPS_H
#define OPS_OPS_H

#include "attention.h"
#include "cells.h"
#include "convolve.h"
#include "dense.h"
#include "functions.h"
#include "normalise.h"

#endif
