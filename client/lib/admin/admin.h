/* Requests on the admin socket, for ringctl and for ringd_admin(). */
#ifndef RD_CLIENT_ADMIN_H
#define RD_CLIENT_ADMIN_H

#include "proto/base/json.h"

/*
 * Asks the daemon of that runtime directory, or with NULL the local one. A `load` may have a
 * relative path. Put *reply whatever the status.
 */
int rd_admin_ask(const char *dir, const char *type, json_object *request, uint64_t deadline,
                 json_object **reply, struct rd_error *err);

#endif
