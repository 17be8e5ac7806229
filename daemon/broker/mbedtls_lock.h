/* The lock that mbedTLS lacks, and the two of its functions that take it here. Any thread. */
#ifndef RD_MBEDTLS_LOCK_H
#define RD_MBEDTLS_LOCK_H

struct mbedtls_ssl_context;

/* Around whatever has mbedTLS parse a key or a certificate. */
void rd_mbedtls_lock(void);
void rd_mbedtls_unlock(void);

int mbedtls_ssl_handshake(struct mbedtls_ssl_context *session);
void mbedtls_ssl_free(struct mbedtls_ssl_context *session);

#endif
