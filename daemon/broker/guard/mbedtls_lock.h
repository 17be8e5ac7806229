/* The lock that mbedTLS lacks, and the two of its functions that take it here. Any thread. */
#ifndef RD_MBEDTLS_LOCK_H
#define RD_MBEDTLS_LOCK_H

#include <stdbool.h>

struct mbedtls_ssl_context;

/* Around whatever has mbedTLS parse a key or a certificate. */
void rd_mbedtls_lock(void);
void rd_mbedtls_unlock(void);

/* Whether any handshake has come here. None does if NNG has a copy of mbedTLS inside it. */
bool rd_mbedtls_has_shaken_hands(void);

int mbedtls_ssl_handshake(struct mbedtls_ssl_context *session);
void mbedtls_ssl_free(struct mbedtls_ssl_context *session);

#endif
