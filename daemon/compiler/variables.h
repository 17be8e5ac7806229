/*
 * Whether compiled code has variables of its own: `__device__` or static ones. They lie in the
 * loaded code, so kernels that have any must each load their own copy of it. When in doubt, it has.
 */
#ifndef RD_COMPILER_VARIABLES_H
#define RD_COMPILER_VARIABLES_H

#include "daemon/compiler/support.h"

bool rd_ptx_has_variables(struct rd_arena *arena, const char *ptx);
bool rd_shared_object_has_variables(const struct rd_text *image);

#endif
