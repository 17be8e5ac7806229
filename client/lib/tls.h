/* TLS for NNG's dialers, which always verify the server. */
#ifndef RD_TLS_H
#define RD_TLS_H

#include <nng/nng.h>

#include "client/lib/target.h"

/* Reads the target's files into a dialer of `url` that has not started. Errors name the file. */
int rd_tls_secure(nng_dialer dialer, const struct rd_target *target, const char *url,
                  struct rd_error *err);

/* Fails with what may lie behind NNG's `result`, from a connection that TLS brought to an end. */
int rd_tls_explain(const struct rd_target *target, const char *url, int result,
                   struct rd_error *err);

#endif
