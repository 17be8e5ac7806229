/* A version's routes and inboxes, as its description has them. The loop's thread only. */
#ifndef RD_ROUTES_H
#define RD_ROUTES_H

#include "daemon/broker/kernels/version.h"

/* Fills the plan's `mail`, once the version has its schema, its terms and its id. */
void rd_read_mail_plan(struct rd_version *version);

const char *rd_route_name(const struct rd_version *version, uint32_t route);

/* What the route carries; NULL if that has no fields. */
const struct rd_type *rd_route_type(const struct rd_version *version, uint32_t route);

/* The index of the message that forwards by it. */
uint32_t rd_route_source(const struct rd_version *version, uint32_t route);

/* 0 for NULL, and for any other type with no fields. */
uint64_t rd_layout_of(const struct rd_type *type);

#endif
