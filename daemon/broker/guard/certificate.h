/* What NNG does not tell of certificates: their dates, their keys and their names. Any thread. */
#ifndef RD_CERTIFICATE_H
#define RD_CERTIFICATE_H

#include <time.h>

#include "daemon/broker/guard/identity.h"

struct rd_validity {
    time_t from, until;
};

/* Reads the next certificate of PEM text, and moves `*pem` past it. False if there is none. */
bool rd_certificate_next(const char **pem, struct rd_validity *validity);

/* Whether the first private key in `key` is plainly not that of the first certificate in `pem`. */
bool rd_certificate_has_other_key(const char *pem, const char *key);

/*
 * Takes the common name from what NNG gives for it, which is the subject's text from the first
 * "CN=" on. Leaves `name` empty unless there is exactly one, and it is valid.
 */
void rd_certificate_name(const char *subject, char name[RD_CERTIFICATE_NAME_MAX + 1]);

/* Whether it is 1 to 64 of A-Z a-z 0-9 and " -_.:/@*", none of which a subject's text escapes. */
bool rd_certificate_name_is_valid(const char *name, size_t len);

#endif
