/* The normal form of integer terms: a sum of products of atoms, each in the order of their ids. */
#ifndef RD_ONNX_POLYNOMIAL_H
#define RD_ONNX_POLYNOMIAL_H

#include "daemon/compiler/onnx/ir/term.h"

rd_term *rd_polynomial_add(rd_term *a, rd_term *b);
rd_term *rd_polynomial_mul(rd_term *a, rd_term *b);

/* Rounds down. `divisor` must be known to be positive. */
rd_term *rd_polynomial_quotient(rd_term *dividend, rd_term *divisor);

/* The quotient if `divisor` is a product that is a factor of every summand, and otherwise NULL. */
rd_term *rd_exact_quotient(rd_term *dividend, rd_term *divisor);

/* Whether a < b for all values of their variables. False if that cannot be shown. */
bool rd_always_less(rd_term *a, rd_term *b);

/* The part of a sum that has no atom. */
int64_t rd_constant_summand(const rd_term *sum);

/* The constant factor of a product. */
int64_t rd_coefficient(const rd_term *product);

#endif
