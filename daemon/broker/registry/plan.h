/*
 * A kernel's description as the plan that an engine is sent, which holds no pointers. The loop's
 * thread only.
 */
#ifndef RD_BROKER_REGISTRY_PLAN_H
#define RD_BROKER_REGISTRY_PLAN_H

#include "daemon/abi/engine_protocol.h"
#include "proto/schema/description.h"

/* Fills a plan of zeros. The loop's thread only. */
int rd_plan_kernel(struct rd_kernel_plan *plan, const struct rd_description *kernel,
                   struct rd_error *err);

/* 0 for NULL, and for any other type with no fields. */
uint64_t rd_layout_of(const struct rd_type *type);

#endif
