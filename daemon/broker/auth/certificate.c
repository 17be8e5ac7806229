/* The configuration's `tls` section, and the check of a caller's certificate. Any thread. */
#include "daemon/broker/auth/certificate.h"

#include <errno.h>
#include <gnutls/gnutls.h>
#include <gnutls/x509.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#define DATE_TEXT 32

/* TLS 1.2 and 1.3. The profile refuses SHA-1, and RSA keys under 2,048 bits. */
#define PRIORITIES "NORMAL:-VERS-ALL:+VERS-TLS1.3:+VERS-TLS1.2:-RSA:%PROFILE_MEDIUM"

struct rd_credentials {
    atomic_uint refs;
    gnutls_certificate_credentials_t gnutls;
    gnutls_priority_t priorities;
    gnutls_datum_t cert, key, ca, crl; /* the files' text */
    gnutls_x509_crl_t *crls;
    unsigned crl_count;
    time_t expiry;
};

/* ---- Reading the section ---- */

struct section {
    const struct rd_yaml *cert, *key, *ca, *crl;
};

#define KEY(key) .name = #key, .type = RD_KEY_NODE, .offset = offsetof(struct section, key)
static const struct rd_key keys[] = {
    {KEY(cert), .required = true},
    {KEY(key), .required = true},
    {KEY(ca), .required = true},
    {KEY(crl)},
    {0},
};

static int read_pem(const struct rd_yaml *node, const char *label, gnutls_datum_t *text,
                    struct rd_error *err)
{
    char *path;

    if (rd_yaml_path(node, &path, err))
        return err->status;
    err->status = 0;
    if (gnutls_load_file(path, text))
        rd_yaml_fail(node, err, "cannot read %s: %s", node->text, strerror(errno));
    else if (!memmem(text->data, text->size, label, strlen(label)))
        rd_yaml_fail(node, err, "%s holds no %s in PEM form", node->text, label);
    free(path);
    return err->status;
}

static int fail_damaged(const struct rd_yaml *node, int error, struct rd_error *err)
{
    return rd_yaml_fail(node, err, "%s is damaged (%s); replace it", node->text,
                        gnutls_strerror(error));
}

static const char *date_text(time_t time, char text[DATE_TEXT])
{
    struct tm parts;

    strftime(text, DATE_TEXT, "%F %T UTC", gmtime_r(&time, &parts));
    return text;
}

/*
 * Every certificate of the daemon's chain must be valid now, and `expiry` gets the earliest end.
 * Without `expiry` they are authorities, of which one valid is enough.
 */
static int check_dates(const struct rd_yaml *node, const gnutls_datum_t *pem, time_t *expiry,
                       struct rd_error *err)
{
    gnutls_x509_crt_t *list;
    unsigned count, valid = 0;
    time_t now = time(NULL);
    char date[DATE_TEXT];
    int error = gnutls_x509_crt_list_import2(&list, &count, pem, GNUTLS_X509_FMT_PEM, 0);

    if (error < 0)
        return fail_damaged(node, error, err);
    for (unsigned i = 0; i < count; i++) {
        time_t from = gnutls_x509_crt_get_activation_time(list[i]);
        time_t until = gnutls_x509_crt_get_expiration_time(list[i]);

        if (now > until)
            rd_yaml_fail(node, err, "a certificate in %s expired on %s; renew it", node->text,
                         date_text(until, date));
        else if (now < from)
            rd_yaml_fail(node, err, "a certificate in %s is not valid until %s; check the clock",
                         node->text, date_text(from, date));
        else
            valid++;
        if (expiry && (i == 0 || until < *expiry))
            *expiry = until;
        gnutls_x509_crt_deinit(list[i]);
    }
    gnutls_free(list);
    if (valid == count || (valid && !expiry))
        err->status = 0;
    return err->status;
}

static int load_key(struct rd_credentials *to, const struct section *files, struct rd_error *err)
{
    int error =
        gnutls_certificate_set_x509_key_mem(to->gnutls, &to->cert, &to->key, GNUTLS_X509_FMT_PEM);

    if (error >= 0)
        return 0;
    if (error == GNUTLS_E_CERTIFICATE_KEY_MISMATCH)
        return rd_yaml_fail(files->key, err, "%s is not the key of the first certificate in %s",
                            files->key->text, files->cert->text);
    if (memmem(to->key.data, to->key.size, "ENCRYPTED", strlen("ENCRYPTED")))
        return rd_yaml_fail(files->key, err,
                            "%s has a passphrase; `openssl pkey` writes it without",
                            files->key->text);
    return fail_damaged(files->key, error, err);
}

static int load_trust(struct rd_credentials *to, const struct section *files, struct rd_error *err)
{
    int error = gnutls_certificate_set_x509_trust_mem(to->gnutls, &to->ca, GNUTLS_X509_FMT_PEM);

    if (error < 0)
        return fail_damaged(files->ca, error, err);
    if (!files->crl)
        return 0;
    if (read_pem(files->crl, "X509 CRL", &to->crl, err))
        return err->status;
    error =
        gnutls_x509_crl_list_import2(&to->crls, &to->crl_count, &to->crl, GNUTLS_X509_FMT_PEM, 0);
    if (error < 0) {
        to->crl_count = 0;
        return fail_damaged(files->crl, error, err);
    }
    return 0;
}

int rd_credentials_read(struct rd_credentials **out, const struct rd_yaml *section,
                        struct rd_error *err)
{
    struct rd_credentials *fresh;
    struct section files = {0};
    int error;

    *out = NULL;
    if (!section)
        return 0;
    if (!(*out = fresh = rd_credentials_ref(calloc(1, sizeof *fresh))))
        return rd_fail_errno(err, "cannot set up TLS");
    if ((error = gnutls_certificate_allocate_credentials(&fresh->gnutls)) ||
        (error = gnutls_priority_init(&fresh->priorities, PRIORITIES, NULL)))
        return rd_fail(err, RINGD_E_SYSTEM, "cannot set up TLS: %s", gnutls_strerror(error));
    if (rd_yaml_read(section, keys, &files, err) ||
        read_pem(files.cert, "CERTIFICATE", &fresh->cert, err) ||
        read_pem(files.key, "PRIVATE KEY", &fresh->key, err) ||
        read_pem(files.ca, "CERTIFICATE", &fresh->ca, err) ||
        check_dates(files.cert, &fresh->cert, &fresh->expiry, err) ||
        check_dates(files.ca, &fresh->ca, NULL, err) || load_key(fresh, &files, err))
        return err->status;
    return load_trust(fresh, &files, err);
}

struct rd_credentials *rd_credentials_ref(struct rd_credentials *credentials)
{
    if (credentials)
        credentials->refs++;
    return credentials;
}

void rd_credentials_unref(struct rd_credentials *credentials)
{
    if (!credentials || --credentials->refs)
        return;
    if (credentials->gnutls)
        gnutls_certificate_free_credentials(credentials->gnutls);
    gnutls_priority_deinit(credentials->priorities);
    for (unsigned i = 0; i < credentials->crl_count; i++)
        gnutls_x509_crl_deinit(credentials->crls[i]);
    if (credentials->key.data)
        explicit_bzero(credentials->key.data, credentials->key.size);
    gnutls_free(credentials->crls);
    gnutls_free(credentials->cert.data);
    gnutls_free(credentials->key.data);
    gnutls_free(credentials->ca.data);
    gnutls_free(credentials->crl.data);
    free(credentials);
}

time_t rd_credentials_expiry(const struct rd_credentials *credentials)
{
    return credentials->expiry;
}

static bool same_bytes(const gnutls_datum_t *a, const gnutls_datum_t *b)
{
    return a->size == b->size && (!a->size || memcmp(a->data, b->data, a->size) == 0);
}

bool rd_credentials_trust_alike(const struct rd_credentials *a, const struct rd_credentials *b)
{
    return same_bytes(&a->ca, &b->ca) && same_bytes(&a->crl, &b->crl);
}

/* ---- Checking a caller ---- */

bool rd_credentials_apply(const struct rd_credentials *credentials, gnutls_session_t session)
{
    gnutls_certificate_server_set_request(session, GNUTLS_CERT_REQUIRE);
    /* Leaves the authorities' names out of the request: a long list would not fit a client. */
    gnutls_certificate_send_x509_rdn_sequence(session, 1);
    return gnutls_priority_set(session, credentials->priorities) == 0 &&
           gnutls_credentials_set(session, GNUTLS_CRD_CERTIFICATE, credentials->gnutls) == 0;
}

static bool have_one_issuer(gnutls_x509_crl_t crl, gnutls_x509_crt_t certificate)
{
    gnutls_datum_t a = {0}, b = {0};
    bool same = gnutls_x509_crl_get_raw_issuer_dn(crl, &a) ||
                gnutls_x509_crt_get_raw_issuer_dn(certificate, &b) || same_bytes(&a, &b);

    gnutls_free(a.data);
    gnutls_free(b.data);
    return same;
}

/* A list that is past its next update revokes all of its authority's certificates. */
static bool is_revoked(const struct rd_credentials *credentials, gnutls_x509_crt_t certificate)
{
    for (unsigned i = 0; i < credentials->crl_count; i++) {
        time_t next_update = gnutls_x509_crl_get_next_update(credentials->crls[i]);

        if (next_update != -1 && next_update < time(NULL) &&
            have_one_issuer(credentials->crls[i], certificate))
            return true;
    }
    return gnutls_x509_crt_check_revocation(certificate, credentials->crls, credentials->crl_count);
}

bool rd_certificate_name_is_valid(const char *name, size_t len)
{
    static const char allowed[] =
        "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789 -_.:/@*";

    return len > 0 && len <= RD_CERTIFICATE_NAME_MAX && strspn(name, allowed) == len;
}

static void read_name(gnutls_x509_crt_t certificate, char name[RD_CERTIFICATE_NAME_MAX + 1])
{
    const char *oid = GNUTLS_OID_X520_COMMON_NAME;
    size_t len = RD_CERTIFICATE_NAME_MAX + 1, second_len = 0;

    if (gnutls_x509_crt_get_dn_by_oid(certificate, oid, 0, 0, name, &len) ||
        !rd_certificate_name_is_valid(name, len) ||
        gnutls_x509_crt_get_dn_by_oid(certificate, oid, 1, 0, NULL, &second_len) !=
            GNUTLS_E_REQUESTED_DATA_NOT_AVAILABLE)
        *name = '\0';
}

bool rd_credentials_verify(const struct rd_credentials *credentials, gnutls_session_t session,
                           char name[RD_CERTIFICATE_NAME_MAX + 1])
{
    gnutls_typed_vdata_st purpose = {GNUTLS_DT_KEY_PURPOSE_OID,
                                     (unsigned char *)GNUTLS_KP_TLS_WWW_CLIENT, 0};
    unsigned count = 0, faults;
    const gnutls_datum_t *chain = gnutls_certificate_get_peers(session, &count);
    bool trusted =
        chain && gnutls_certificate_verify_peers(session, &purpose, 1, &faults) == 0 && !faults;

    for (unsigned i = 0; trusted && i < count; i++) {
        gnutls_x509_crt_t certificate;

        if (gnutls_x509_crt_init(&certificate))
            return false;
        trusted = gnutls_x509_crt_import(certificate, &chain[i], GNUTLS_X509_FMT_DER) == 0 &&
                  !is_revoked(credentials, certificate);
        if (trusted && i == 0)
            read_name(certificate, name);
        gnutls_x509_crt_deinit(certificate);
    }
    return trusted;
}
