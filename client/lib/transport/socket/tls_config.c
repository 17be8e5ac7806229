/* Reading a caller's certificates into NNG, and explaining a failed handshake. */
#include "client/lib/transport/socket/tls_config.h"

#include <dlfcn.h>
#include <errno.h>
#include <nng/supplemental/tls/tls.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* Room for a system's whole bundle of authorities. */
#define MAX_PEM_BYTES (1u << 20)

static void wipe_and_free(char *pem)
{
    if (pem)
        explicit_bzero(pem, strlen(pem));
    free(pem);
}

/* The text of a file that has `marker` in it, or NULL. */
static char *read_pem(const char *what, const char *path, const char *marker, struct rd_error *err)
{
    FILE *file = fopen(path, "re");
    char *pem = file ? malloc(MAX_PEM_BYTES + 1) : NULL;
    size_t len = pem ? fread(pem, 1, MAX_PEM_BYTES, file) : 0;
    bool good = false;

    if (pem)
        pem[len] = '\0';
    if (!pem || ferror(file))
        rd_fail(err, RINGD_E_INVALID, "cannot read the TLS %s %s: %s", what, path, strerror(errno));
    else if (len == MAX_PEM_BYTES || !strstr(pem, marker))
        rd_fail(err, RINGD_E_INVALID, "%s holds no TLS %s in PEM form", path, what);
    else
        good = true;
    if (file)
        fclose(file);
    if (good)
        return pem;
    wipe_and_free(pem);
    return NULL;
}

static int use_ca(nng_tls_config *config, const char *path, struct rd_error *err)
{
    char *pem = read_pem("CA certificate", path, "BEGIN CERTIFICATE", err);
    int result;

    if (!pem)
        return err->status;
    result = nng_tls_config_ca_chain(config, pem, NULL);
    free(pem);
    return result ? rd_fail(err, RINGD_E_INVALID, "the TLS CA certificate %s is damaged", path)
                  : RINGD_OK;
}

static int use_own_cert(nng_tls_config *config, const struct rd_endpoint *endpoint,
                        struct rd_error *err)
{
    char *cert = read_pem("certificate", endpoint->tls_cert, "BEGIN CERTIFICATE", err);
    char *key = cert ? read_pem("key", endpoint->tls_key, "PRIVATE KEY", err) : NULL;
    int status = key ? RINGD_OK : err->status;

    if (key && strstr(key, "ENCRYPTED"))
        status = rd_fail(err, RINGD_E_INVALID,
                         "the TLS key %s has a passphrase; `openssl pkey` writes it without",
                         endpoint->tls_key);
    else if (key && nng_tls_config_own_cert(config, cert, key, NULL))
        status = rd_fail(err, RINGD_E_INVALID, "the TLS certificate %s or its key %s is damaged",
                         endpoint->tls_cert, endpoint->tls_key);
    wipe_and_free(cert);
    wipe_and_free(key);
    return status;
}

static int expect_name(nng_tls_config *config, const struct rd_endpoint *endpoint, const char *url,
                       struct rd_error *err)
{
    nng_url *parts = NULL;
    int result = nng_url_parse(&parts, url);
    const char *name = result ? "" : parts->u_hostname;

    if (endpoint->tls_server_name)
        name = endpoint->tls_server_name;
    result = !*name || nng_tls_config_server_name(config, name) ||
             nng_tls_config_auth_mode(config, NNG_TLS_AUTH_MODE_REQUIRED);
    nng_url_free(parts);
    return result ? rd_fail(err, RINGD_E_INVALID, "there is no server name to verify %s by", url)
                  : RINGD_OK;
}

/*
 * Whether NNG or a library that it loads defines the symbol. The rest of the process says nothing
 * of NNG: libgit2, for one, may bring another mbedTLS.
 */
static bool nng_comes_with(const char *symbol)
{
    Dl_info nng;
    /* Found by a string of its own: a function's address may be that of a stub in the program. */
    void *library =
        dladdr(nng_version(), &nng) ? dlopen(nng.dli_fname, RTLD_LAZY | RTLD_NOLOAD) : NULL;
    bool found = library && dlsym(library, symbol);

    if (library)
        dlclose(library);
    return found;
}

/*
 * Unless mbedTLS is built with locks, which by default it is not, TLS 1.3 handshakes on two threads
 * corrupt the table of keys that they share. Those of TLS 1.2 share nothing.
 */
static nng_tls_version newest_safe_version(void)
{
    bool lacks_locks =
        !strcmp(nng_tls_engine_name(), "mbed") && !nng_comes_with("mbedtls_mutex_lock");

    return lacks_locks ? NNG_TLS_1_2 : NNG_TLS_1_3;
}

int rd_tls_secure(nng_stream_dialer *dialer, const struct rd_endpoint *endpoint, const char *url,
                  struct rd_error *err)
{
    nng_tls_config *config;
    int status, result;

    if (!endpoint->tls_ca)
        return rd_fail(err, RINGD_E_INVALID,
                       "%s needs the CA certificate that the daemon's is signed by (tls_ca, or "
                       "ringctl's --tls-ca)",
                       url);
    if ((result = nng_tls_config_alloc(&config, NNG_TLS_MODE_CLIENT)))
        return rd_fail(err, RINGD_E_UNSUPPORTED, "NNG has no TLS here: %s", nng_strerror(result));
    if (!(status = use_ca(config, endpoint->tls_ca, err)) &&
        !(endpoint->tls_cert && (status = use_own_cert(config, endpoint, err))) &&
        !(status = expect_name(config, endpoint, url, err)) &&
        ((result = nng_tls_config_version(config, NNG_TLS_1_2, newest_safe_version())) ||
         (result = nng_stream_dialer_set_ptr(dialer, NNG_OPT_TLS_CONFIG, config))))
        status = rd_fail(err, RINGD_E_SYSTEM, "cannot set up TLS: %s", nng_strerror(result));
    nng_tls_config_free(config);
    return status;
}

/* NNG does not say which end refused, so this names what each one asks. */
int rd_tls_explain(const struct rd_endpoint *endpoint, const char *url, int result,
                   struct rd_error *err)
{
    /* A hang-up is also what a daemon that stops does, so it is worth another try. */
    bool refused = result == NNG_ECRYPTO || result == NNG_EPEERAUTH;
    const char *cert = endpoint->tls_cert;

    return rd_fail(err, refused ? RINGD_E_DENIED : RINGD_E_UNAVAILABLE,
                   "the TLS handshake with %s %s. The daemon's certificate must be in date, be "
                   "signed by %s and name %s; and it wants a client certificate%s%s",
                   url, refused ? "failed" : "was cut off, as by a listener without TLS",
                   endpoint->tls_ca,
                   endpoint->tls_server_name ? endpoint->tls_server_name : "that host",
                   cert ? " that is in date, is from its own CA and matches its key; this is "
                        : ", of which there is none",
                   cert ? cert : "");
}
