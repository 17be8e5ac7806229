/* The configuration's `tls` section, and the check of a caller's certificate. Any thread. */
#ifndef RD_BROKER_AUTH_CERTIFICATE_H
#define RD_BROKER_AUTH_CERTIFICATE_H

#include <time.h>

#include "daemon/broker/auth/identity.h"
#include "daemon/yaml/yaml.h"
#include "proto/tls/session.h"

/* The daemon's chain and key, and the authorities that it trusts. Read-only and counted. */
struct rd_credentials;

/* Reads and checks the files. No section gives NULL. Drop the result even after a failure. */
int rd_credentials_read(struct rd_credentials **out, const struct rd_yaml *section,
                        struct rd_error *err);

/* Both take NULL. */
struct rd_credentials *rd_credentials_ref(struct rd_credentials *credentials);
void rd_credentials_unref(struct rd_credentials *credentials);

/* When the first certificate of the daemon's chain expires. */
time_t rd_credentials_expiry(const struct rd_credentials *credentials);

/* Whether both have the same authorities and revocations. */
bool rd_credentials_trust_alike(const struct rd_credentials *a, const struct rd_credentials *b);

struct rd_tls_guard {
    struct rd_credentials *credentials;
    struct rd_identity *who;
};

/*
 * Has the server's end of a new session show the credentials, and let only a trusted caller in. The
 * handshake gives `who` the certificate's name, if it has one valid name. The guard must outlast
 * the session. False for lack of memory.
 */
bool rd_tls_guard_session(struct rd_tls_guard *guard, gnutls_session_t session);

/* Begins a session that is guarded so. `input` and `who` must outlast it. NULL for lack of memory.
 */
struct rd_tls *rd_tls_server_new(struct rd_credentials *credentials, struct rd_unread *input,
                                 struct rd_identity *who);

/* Takes NULL. */
void rd_tls_server_free(struct rd_tls *tls);

/* Whether it is 1 to 64 of A-Z a-z 0-9 and " -_.:/@*". */
bool rd_certificate_name_is_valid(const char *name, size_t len);

#endif
