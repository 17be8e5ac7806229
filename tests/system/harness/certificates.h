/* Certificates made for one test by the `openssl` program, and a daemon that asks for them. */
#ifndef RD_TEST_CERTIFICATES_H
#define RD_TEST_CERTIFICATES_H

#include "tests/system/harness.h"

/* Paths of PEM files. */
struct credentials {
    const char *cert, *key;
    const char *ca; /* the authority that issued it */
};

struct certificate_order {
    const char *subject;      /* as openssl's -subj; default /CN=name */
    const char *authority;    /* default "ca", which the daemon trusts; made on first use */
    const char *from, *until; /* YYYYMMDDHHMMSSZ; default from 2020 to 2099 */
    bool rsa;                 /* default a P-256 key */
    const char *digest;       /* of its signature; default "sha256" */
    const char *extensions;   /* a section in find_authority(); default "leaf". "root" is a CA's */
};

/*
 * Writes NAME.pem and NAME.key in the temporary directory, valid for 127.0.0.1 and localhost.
 * Further arguments are designated fields of the order.
 */
#define certify_with(name, ...) certify_as(name, (struct certificate_order){__VA_ARGS__})
#define certify(name) certify_as(name, (struct certificate_order){0})
struct credentials certify_as(const char *name, struct certificate_order order);

/* Revokes a certificate of "ca", and returns the path of its list of revocations. */
const char *revoke_certificate(struct credentials credentials);

/* A line of configuration that gives the daemon these credentials. */
const char *tls_section(struct credentials credentials);

/* Starts the daemon on this configuration with a tls+tcp:// listener too, and returns that URL. */
const char *daemon_start_secured(const char *config);

#endif
