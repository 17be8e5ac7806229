/* The configuration's `tls` section, and the check of a caller's certificate. Any thread. */
#include "daemon/broker/auth/certificate.h"

#include <gnutls/gnutls.h>
#include <gnutls/x509.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#include "proto/tls/pem.h"

#define DATE_TEXT 32

struct rd_credentials {
    atomic_uint refs;
    gnutls_certificate_credentials_t gnutls;
    gnutls_priority_t priorities;
    struct rd_pem cert, key, ca, crl;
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

/* Makes the failure in `err` a fault of that key of the configuration. */
static int blame(const struct rd_yaml *node, struct rd_error *err)
{
    err->status = RINGD_E_INVALID;
    return rd_yaml_locate(node, err);
}

static int read_pem(const struct rd_yaml *node, enum rd_pem_kind kind, struct rd_pem *pem,
                    struct rd_error *err)
{
    const char *path;

    if (rd_yaml_path(node, &path, err))
        return err->status;
    return rd_pem_read(pem, path, kind, err) ? blame(node, err) : 0;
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
static int check_dates(const struct rd_yaml *node, const struct rd_pem *pem, time_t *expiry,
                       struct rd_error *err)
{
    gnutls_x509_crt_t *list;
    unsigned count, valid = 0;
    time_t now = time(NULL);
    char date[DATE_TEXT];
    int error = gnutls_x509_crt_list_import2(&list, &count, &pem->text, GNUTLS_X509_FMT_PEM, 0);

    if (error < 0) {
        rd_pem_fail_damaged(pem, error, err);
        return blame(node, err);
    }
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

static int load_crl(struct rd_credentials *to, const struct rd_yaml *node, struct rd_error *err)
{
    int error;

    if (read_pem(node, RD_PEM_CRL, &to->crl, err))
        return err->status;
    error = gnutls_x509_crl_list_import2(&to->crls, &to->crl_count, &to->crl.text,
                                         GNUTLS_X509_FMT_PEM, 0);
    if (error >= 0)
        return 0;
    to->crl_count = 0;
    rd_pem_fail_damaged(&to->crl, error, err);
    return blame(node, err);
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
        (error = gnutls_priority_init(&fresh->priorities, RD_TLS_PRIORITIES, NULL)))
        return rd_fail(err, RINGD_E_SYSTEM, "cannot set up TLS: %s", gnutls_strerror(error));
    if (rd_yaml_read(section, keys, &files, err) ||
        read_pem(files.cert, RD_PEM_CERTIFICATE, &fresh->cert, err) ||
        read_pem(files.key, RD_PEM_KEY, &fresh->key, err) ||
        read_pem(files.ca, RD_PEM_CERTIFICATE, &fresh->ca, err) ||
        check_dates(files.cert, &fresh->cert, &fresh->expiry, err) ||
        check_dates(files.ca, &fresh->ca, NULL, err))
        return err->status;
    if (rd_pem_use_key(fresh->gnutls, &fresh->cert, &fresh->key, err))
        return blame(files.key, err);
    if (rd_pem_trust(fresh->gnutls, &fresh->ca, err))
        return blame(files.ca, err);
    return files.crl ? load_crl(fresh, files.crl, err) : 0;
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
    gnutls_free(credentials->crls);
    rd_pem_free(&credentials->cert);
    rd_pem_free(&credentials->key);
    rd_pem_free(&credentials->ca);
    rd_pem_free(&credentials->crl);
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
    return same_bytes(&a->ca.text, &b->ca.text) && same_bytes(&a->crl.text, &b->crl.text);
}

/* ---- Checking a caller ---- */

struct server_session {
    struct rd_tls tls;
    struct rd_tls_guard guard; /* whose credentials it references */
};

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

static int verify(gnutls_session_t session)
{
    const struct rd_tls_guard *guard = gnutls_db_get_ptr(session);
    gnutls_typed_vdata_st purpose = {GNUTLS_DT_KEY_PURPOSE_OID,
                                     (unsigned char *)GNUTLS_KP_TLS_WWW_CLIENT, 0};
    unsigned count = 0, faults;
    const gnutls_datum_t *chain = gnutls_certificate_get_peers(session, &count);
    bool trusted =
        chain && gnutls_certificate_verify_peers(session, &purpose, 1, &faults) == 0 && !faults;

    for (unsigned i = 0; trusted && i < count; i++) {
        gnutls_x509_crt_t certificate;

        if (gnutls_x509_crt_init(&certificate))
            return GNUTLS_E_MEMORY_ERROR;
        trusted = gnutls_x509_crt_import(certificate, &chain[i], GNUTLS_X509_FMT_DER) == 0 &&
                  !is_revoked(guard->credentials, certificate);
        if (trusted && i == 0)
            read_name(certificate, guard->who->name);
        gnutls_x509_crt_deinit(certificate);
    }
    return trusted ? 0 : GNUTLS_E_CERTIFICATE_ERROR;
}

bool rd_tls_guard_session(struct rd_tls_guard *guard, gnutls_session_t session)
{
    gnutls_certificate_server_set_request(session, GNUTLS_CERT_REQUIRE);
    /* Leaves the authorities' names out of the request: a long list would not fit a client. */
    gnutls_certificate_send_x509_rdn_sequence(session, 1);
    /* No session is ever resumed, so this is the one pointer that its owner has no use for. */
    gnutls_db_set_ptr(session, guard);
    gnutls_session_set_verify_function(session, verify);
    return !gnutls_priority_set(session, guard->credentials->priorities) &&
           !gnutls_credentials_set(session, GNUTLS_CRD_CERTIFICATE, guard->credentials->gnutls);
}

struct rd_tls *rd_tls_server_new(struct rd_credentials *credentials, struct rd_unread *input,
                                 struct rd_identity *who)
{
    struct server_session *server = malloc(sizeof *server);
    struct rd_tls *tls;

    if (!server)
        return NULL;
    *server = (struct server_session){.guard = {rd_credentials_ref(credentials), who}};
    tls = &server->tls;
    if (rd_tls_init(tls, GNUTLS_SERVER, input) ||
        !rd_tls_guard_session(&server->guard, tls->session)) {
        rd_tls_server_free(tls);
        return NULL;
    }
    return tls;
}

void rd_tls_server_free(struct rd_tls *tls)
{
    struct server_session *server = (struct server_session *)tls;

    if (!server)
        return;
    rd_tls_deinit(tls);
    rd_credentials_unref(server->guard.credentials);
    free(server);
}
