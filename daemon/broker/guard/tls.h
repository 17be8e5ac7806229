/* Mutual TLS for listeners: the `tls` section, and the certificates in force. */
#ifndef RD_TLS_H
#define RD_TLS_H

#include <nng/nng.h>
#include <time.h>

#include "daemon/yaml/yaml.h"

/* The files' PEM text. All are NULL without a section, and `crl` may be with one. */
struct rd_tls {
    char *cert, *key, *ca, *crl;
};

/* Any thread. Reads the files, and proves them good. `tls` is to be freed even after a failure. */
int rd_tls_read(struct rd_tls *tls, const struct rd_yaml *section, struct rd_error *err);
void rd_tls_free(struct rd_tls *tls);

/* ---- The loop's thread ---- */

/*
 * New connections get these from now on. If the authorities or revocations differ, those that are
 * open are closed, so that each caller proves itself again. Without a section, nothing changes.
 */
int rd_tls_set(const struct rd_tls *tls, struct rd_error *err);

/* When the chain in force expires, which is when any part of it does; 0 without one. */
time_t rd_tls_expiry(void);

/* One of NNG's two kinds. */
struct rd_listener {
    nng_listener socket;
    nng_stream_listener *stream;
};

/* Before it starts. It must outlast every rd_tls_set. Returns one of NNG's errors. */
int rd_tls_secure(struct rd_listener listener);

void rd_tls_close(void);

#endif
