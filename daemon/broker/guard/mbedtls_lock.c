/*
 * Makes TLS handshakes take turns. Any thread.
 *
 * NNG runs them on several threads, but mbedTLS has no locks unless it is built with them, and by
 * default it is not. Handshakes share TLS 1.3's table of keys and an RSA key's blinding values, so
 * two at once can corrupt the heap before anyone has shown a certificate. These definitions come
 * before the library's own. Traffic after the handshake shares nothing, and does not come here.
 */
#include "daemon/broker/guard/mbedtls_lock.h"

#include <dlfcn.h>
#include <pthread.h>
#include <stdatomic.h>

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static atomic_bool has_shaken_hands;

void rd_mbedtls_lock(void)
{
    pthread_mutex_lock(&lock);
}

void rd_mbedtls_unlock(void)
{
    pthread_mutex_unlock(&lock);
}

bool rd_mbedtls_has_shaken_hands(void)
{
    return has_shaken_hands;
}

int mbedtls_ssl_handshake(struct mbedtls_ssl_context *session)
{
    int (*real)(struct mbedtls_ssl_context *) = dlsym(RTLD_NEXT, __func__);
    int result;

    has_shaken_hands = true;
    rd_mbedtls_lock();
    result = real(session);
    rd_mbedtls_unlock();
    return result;
}

/* An unfinished handshake still has keys in the table. */
void mbedtls_ssl_free(struct mbedtls_ssl_context *session)
{
    void (*real)(struct mbedtls_ssl_context *) = dlsym(RTLD_NEXT, __func__);

    rd_mbedtls_lock();
    real(session);
    rd_mbedtls_unlock();
}
