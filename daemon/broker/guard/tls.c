/* The `tls` section, and the certificates that listeners have in force. */
#include "daemon/broker/guard/tls.h"

#include <errno.h>
#include <nng/supplemental/tls/tls.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "daemon/broker/calls/pipes.h"
#include "daemon/broker/guard/certificate.h"
#include "daemon/broker/guard/gate.h"
#include "daemon/broker/guard/mbedtls_lock.h"

#define MAX_FILE_BYTES (16u << 20)
#define DATE_TEXT 32

/* ---- Reading ---- */

struct section {
    const struct rd_yaml *cert, *key, *ca, *crl;
};

#define KEY(key) .name = #key, .type = RD_KEY_NODE, .offset = offsetof(struct section, key)
static const struct rd_yaml_key keys[] = {
    {KEY(cert), .required = true},
    {KEY(key), .required = true},
    {KEY(ca), .required = true},
    {KEY(crl)},
    {0},
};

static int read_pem(const struct rd_yaml *node, const char *label, char **text,
                    struct rd_error *err)
{
    size_t len = 0;
    char *path;
    FILE *file;

    if (rd_yaml_path(node, &path, err))
        return err->status;
    file = fopen(path, "re");
    free(path);
    *text = file ? calloc(1, MAX_FILE_BYTES + 1) : NULL;
    if (*text)
        len = fread(*text, 1, MAX_FILE_BYTES, file);
    err->status = 0;
    if (!*text || ferror(file))
        rd_yaml_fail(node, err, "cannot read %s: %s", node->text, strerror(errno));
    else if (len == MAX_FILE_BYTES || !strstr(*text, label))
        rd_yaml_fail(node, err, "%s holds no %s in PEM form", node->text, label);
    if (file)
        fclose(file);
    return err->status;
}

static const char *date_text(time_t time, char text[DATE_TEXT])
{
    struct tm parts;

    strftime(text, DATE_TEXT, "%F %T UTC", gmtime_r(&time, &parts));
    return text;
}

/* Every certificate of a chain must hold now, but one is enough among authorities. */
static int check_dates(const struct rd_yaml *node, const char *pem, bool every,
                       struct rd_error *err)
{
    struct rd_validity validity;
    unsigned good = 0, bad = 0;
    time_t now = time(NULL);
    char date[DATE_TEXT];

    rd_yaml_fail(node, err, "%s holds no certificate that can be read", node->text);
    while (rd_certificate_next(&pem, &validity)) {
        bool expired = now > validity.until, early = now < validity.from;

        good += !expired && !early;
        bad += expired || early;
        if (expired)
            rd_yaml_fail(node, err, "a certificate in %s expired on %s; renew it", node->text,
                         date_text(validity.until, date));
        else if (early)
            rd_yaml_fail(node, err, "a certificate in %s is not valid until %s; check the clock",
                         node->text, date_text(validity.from, date));
    }
    if (good && !(every && bad))
        err->status = 0;
    return err->status;
}

/* Returns one of NNG's errors. Parts that are NULL are left out. */
static int build(nng_tls_config **config, const struct rd_tls *tls)
{
    int error;

    rd_pipes_prepare();
    error = nng_tls_config_alloc(config, NNG_TLS_MODE_SERVER);
    if (error)
        return error;
    rd_mbedtls_lock();
    error = nng_tls_config_auth_mode(*config, NNG_TLS_AUTH_MODE_REQUIRED);
    if (!error && tls->ca)
        error = nng_tls_config_ca_chain(*config, tls->ca, tls->crl);
    if (!error && tls->cert)
        error = nng_tls_config_own_cert(*config, tls->cert, tls->key, NULL);
    rd_mbedtls_unlock();
    if (error)
        nng_tls_config_free(*config);
    return error;
}

static int try_out(const struct rd_yaml *node, const struct rd_tls *part, struct rd_error *err)
{
    nng_tls_config *config;
    int error = build(&config, part);

    if (error == NNG_ENOTSUP)
        return rd_yaml_fail(node, err, "this NNG was built without TLS");
    if (error)
        return rd_yaml_fail(node, err, "%s is damaged, encrypted, or neither RSA nor ECDSA (%s)",
                            node->text, nng_strerror(error));
    nng_tls_config_free(config);
    return 0;
}

int rd_tls_read(struct rd_tls *tls, const struct rd_yaml *section, struct rd_error *err)
{
    struct section file = {0};

    if (!section)
        return 0;
    if (rd_yaml_read(section, keys, &file, err) ||
        read_pem(file.cert, "CERTIFICATE", &tls->cert, err) ||
        read_pem(file.key, "PRIVATE KEY", &tls->key, err) ||
        read_pem(file.ca, "CERTIFICATE", &tls->ca, err) ||
        (file.crl && read_pem(file.crl, "X509 CRL", &tls->crl, err)))
        return err->status;
    /* NNG does not say which file it dislikes, so they are shown to it one at a time. */
    if (check_dates(file.cert, tls->cert, true, err) || check_dates(file.ca, tls->ca, false, err) ||
        try_out(file.cert, &(struct rd_tls){.ca = tls->cert}, err) ||
        try_out(file.ca, &(struct rd_tls){.ca = tls->ca}, err) ||
        try_out(file.key, &(struct rd_tls){.cert = tls->cert, .key = tls->key}, err) ||
        (file.crl && try_out(file.crl, tls, err)))
        return err->status;
    if (rd_certificate_has_other_key(tls->cert, tls->key))
        return rd_yaml_fail(file.key, err, "%s is not the key of the first certificate in %s",
                            file.key->text, file.cert->text);
    return 0;
}

void rd_tls_free(struct rd_tls *tls)
{
    if (tls->key)
        explicit_bzero(tls->key, strlen(tls->key));
    free(tls->cert);
    free(tls->key);
    free(tls->ca);
    free(tls->crl);
}

/* ---- In force ---- */

static nng_tls_config *current, *previous; /* NNG may be just about to use the previous one */
static char *trusted;                      /* the current authorities and revocations */
static time_t expiry;
static struct rd_listener *listeners;
static size_t listener_count;

static int equip(struct rd_listener listener, nng_tls_config *config)
{
    return listener.stream
               ? nng_stream_listener_set_ptr(listener.stream, NNG_OPT_TLS_CONFIG, config)
               : nng_listener_set_ptr(listener.socket, NNG_OPT_TLS_CONFIG, config);
}

static time_t earliest_expiry(const char *pem)
{
    struct rd_validity validity;
    time_t earliest = 0;

    while (rd_certificate_next(&pem, &validity))
        if (!earliest || validity.until < earliest)
            earliest = validity.until;
    return earliest;
}

int rd_tls_set(const struct rd_tls *tls, struct rd_error *err)
{
    nng_tls_config *config;
    char *trust;
    int error;

    if (!tls->cert)
        return 0;
    if (asprintf(&trust, "%s%s", tls->ca, tls->crl ? tls->crl : "") < 0)
        return rd_fail_errno(err, "cannot set up TLS");
    error = build(&config, tls);
    if (error) {
        free(trust);
        return rd_fail(err, RINGD_E_SYSTEM, "cannot set up TLS: %s", nng_strerror(error));
    }
    for (size_t i = 0; i < listener_count; i++)
        equip(listeners[i], config);
    rd_gate_renew_tls(trusted && strcmp(trusted, trust) != 0);

    if (previous)
        nng_tls_config_free(previous);
    previous = current;
    current = config;
    free(trusted);
    trusted = trust;
    expiry = earliest_expiry(tls->cert);
    return 0;
}

time_t rd_tls_expiry(void)
{
    return expiry;
}

int rd_tls_secure(struct rd_listener listener)
{
    struct rd_listener *grown = reallocarray(listeners, listener_count + 1, sizeof *grown);

    if (!grown)
        return NNG_ENOMEM;
    listeners = grown;
    listeners[listener_count++] = listener;
    return equip(listener, current);
}

void rd_tls_close(void)
{
    if (previous)
        nng_tls_config_free(previous);
    if (current)
        nng_tls_config_free(current);
    free(trusted);
    free(listeners);
}
