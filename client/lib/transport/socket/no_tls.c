/* Stands in for tls_stream.c where the library is built without GnuTLS. */
#include "client/lib/transport/socket/stream.h"

struct rd_stream *rd_tls_connect(const struct rd_endpoint *endpoint, const char *url,
                                 uint64_t deadline, struct rd_error *err)
{
    (void)endpoint;
    (void)deadline;
    rd_fail(err, RINGD_E_UNSUPPORTED,
            "cannot reach %s: this libringd was built without TLS; install libgnutls28-dev, and "
            "build it again",
            url);
    return NULL;
}
