/* Certificates and keys in PEM files, for the library and the broker. Errors name the file. */
#ifndef RD_TLS_PEM_H
#define RD_TLS_PEM_H

#include <gnutls/gnutls.h>

#include "proto/base/error.h"

enum rd_pem_kind {
    RD_PEM_CERTIFICATE,
    RD_PEM_KEY,
    RD_PEM_CRL
};

/* A file that has been read. All zeros is none. */
struct rd_pem {
    char *path;
    gnutls_datum_t text;
};

/* RINGD_E_INVALID unless the file holds something of that kind. Free `pem` whatever the status. */
int rd_pem_read(struct rd_pem *pem, const char *path, enum rd_pem_kind kind, struct rd_error *err);

/* Wipes the text too. */
void rd_pem_free(struct rd_pem *pem);

/* RINGD_E_INVALID, with GnuTLS's `error`. */
int rd_pem_fail_damaged(const struct rd_pem *pem, int error, struct rd_error *err);

/* Gives `to` its own certificates. RINGD_E_DENIED if the key is another certificate's. */
int rd_pem_use_key(gnutls_certificate_credentials_t to, const struct rd_pem *cert,
                   const struct rd_pem *key, struct rd_error *err);

/* Gives `to` the authorities that a peer's certificate must come from. */
int rd_pem_trust(gnutls_certificate_credentials_t to, const struct rd_pem *ca,
                 struct rd_error *err);

#endif
