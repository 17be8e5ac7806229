/* The TLS settings of a connection, which always verify the daemon. */
#ifndef RD_TLS_CONFIG_H
#define RD_TLS_CONFIG_H

#include <nng/nng.h>

#include "client/lib/base/endpoint.h"

/* Reads the endpoint's files into a dialer of `url` that has not started. Errors name the file. */
int rd_tls_secure(nng_stream_dialer *dialer, const struct rd_endpoint *endpoint, const char *url,
                  struct rd_error *err);

/* Fails with what may lie behind NNG's `result`, from a connection that TLS brought to an end. */
int rd_tls_explain(const struct rd_endpoint *endpoint, const char *url, int result,
                   struct rd_error *err);

#endif
