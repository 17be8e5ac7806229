/* A finished schema as source code, for callers and for handlers. Check `out` with ferror(). */
#ifndef RD_C_HEADER_H
#define RD_C_HEADER_H

#include <stdbool.h>
#include <stdio.h>

#include "proto/schema/description.h"

/*
 * The header for callers, valid as C11 and as C++. For kernel `counter`, with message `add` and
 * struct `point`: COUNTER_KERNEL, COUNTER_SCHEMA, COUNTER_ADD_TYPE, counter_add_request,
 * counter_add_reply and counter_point. A message named like its kernel is not prefixed again:
 * SCALE_TYPE, scale_request. C has no empty struct, so an empty request or reply is left out.
 */
void rd_write_caller_header(FILE *out, const struct rd_schema *schema, const char *kernel);

/* The whole of "ringd_types.h", the C++ that <ringd/kernel.h> includes, for a GPU or the CPU. */
void rd_write_handler_types(FILE *out, const struct rd_description *kernel, bool gpu);

#endif
