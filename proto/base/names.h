/* What kernels, messages, structs and fields may be called. */
#ifndef RD_NAMES_H
#define RD_NAMES_H

#include <stdbool.h>
#include <stddef.h>

#include "proto/base/error.h"

#define RD_KERNEL_NAME_MAX 63
#define RD_MESSAGE_NAME_MAX 31
#define RD_IDENTIFIER_MAX 63
#define RD_FIELD_NAME_MAX 255 /* of one whose name in C is another */

/* A kernel's or message's name: [a-z_][a-z0-9_]*, of at most `max` bytes. */
bool rd_name_is_valid(const char *name, size_t len, size_t max);

/* The id nearest to `len` bytes of a name: in lower case, with `_` for what an id cannot have. */
void rd_id_from_name(char id[RD_KERNEL_NAME_MAX + 1], const char *name, size_t len);

/* The same for a file's name, without its folder and its ending. */
void rd_id_of_file(char id[RD_KERNEL_NAME_MAX + 1], const char *path);

/* Whether a file that is to be loaded is a model, and not a manifest. */
bool rd_is_model_name(const char *path);

/*
 * Checks a name that generated code uses bare (a struct, field or handler): a C identifier that
 * C, C++, CUDA and ringd's headers leave free. `what` words the error, a RINGD_E_BAD_MANIFEST.
 */
int rd_identifier_check(const char *name, const char *what, struct rd_error *err);

#endif
