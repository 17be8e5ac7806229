/* Reading PEM files into GnuTLS's credentials. */
#include "proto/tls/pem.h"

#include <errno.h>
#include <gnutls/x509.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

/* Far above a system's bundle of authorities, or a list of revocations. */
#define MAX_PEM_BYTES (64 << 20)

static bool contains(const struct rd_pem *pem, const char *word)
{
    return memmem(pem->text.data, pem->text.size, word, strlen(word));
}

/* One by one: GnuTLS's readers of a whole list leak a certificate that is damaged. */
static int check_certificates(const struct rd_pem *pem, struct rd_error *err)
{
    static const char start[] = "-----BEGIN CERTIFICATE";
    unsigned char *at = pem->text.data, *end = at + pem->text.size;
    int error = 0;

    for (; !error && (at = memmem(at, (size_t)(end - at), start, strlen(start))); at++) {
        gnutls_x509_crt_t certificate;

        if ((error = gnutls_x509_crt_init(&certificate)))
            break;
        error = gnutls_x509_crt_import(certificate, &(gnutls_datum_t){at, (unsigned)(end - at)},
                                       GNUTLS_X509_FMT_PEM);
        gnutls_x509_crt_deinit(certificate);
    }
    return error ? rd_pem_fail_damaged(pem, error, err) : RINGD_OK;
}

int rd_pem_read(struct rd_pem *pem, const char *path, enum rd_pem_kind kind, struct rd_error *err)
{
    static const struct {
        const char *label, *name;
    } kinds[] = {
        [RD_PEM_CERTIFICATE] = {"CERTIFICATE-----", "CERTIFICATE"},
        [RD_PEM_KEY] = {"PRIVATE KEY-----", "TLS key"},
        [RD_PEM_CRL] = {"X509 CRL-----", "X509 CRL"},
    };
    struct stat file;
    bool too_long = !stat(path, &file) && (S_ISCHR(file.st_mode) || file.st_size > MAX_PEM_BYTES);

    if (!(pem->path = strdup(path)) || (!too_long && gnutls_load_file(path, &pem->text)))
        return rd_fail(err, RINGD_E_INVALID, "cannot read %s: %s", path, strerror(errno));
    if (too_long || !contains(pem, kinds[kind].label))
        return rd_fail(err, RINGD_E_INVALID, "%s holds no %s in PEM form", path, kinds[kind].name);
    return kind == RD_PEM_CERTIFICATE ? check_certificates(pem, err) : RINGD_OK;
}

void rd_pem_free(struct rd_pem *pem)
{
    if (pem->text.data)
        explicit_bzero(pem->text.data, pem->text.size);
    gnutls_free(pem->text.data);
    free(pem->path);
}

int rd_pem_fail_damaged(const struct rd_pem *pem, int error, struct rd_error *err)
{
    return rd_fail(err, RINGD_E_INVALID, "%s is damaged (%s); replace it", pem->path,
                   gnutls_strerror(error));
}

int rd_pem_use_key(gnutls_certificate_credentials_t to, const struct rd_pem *cert,
                   const struct rd_pem *key, struct rd_error *err)
{
    int error =
        gnutls_certificate_set_x509_key_mem(to, &cert->text, &key->text, GNUTLS_X509_FMT_PEM);

    if (error >= 0)
        return RINGD_OK;
    if (error == GNUTLS_E_CERTIFICATE_KEY_MISMATCH)
        return rd_fail(err, RINGD_E_DENIED,
                       "%s is not the key of the first certificate in %s; give a certificate that "
                       "matches its key",
                       key->path, cert->path);
    if (contains(key, "ENCRYPTED"))
        return rd_fail(err, RINGD_E_INVALID,
                       "%s has a passphrase; `openssl pkey` writes it without", key->path);
    return rd_pem_fail_damaged(key, error, err);
}

int rd_pem_trust(gnutls_certificate_credentials_t to, const struct rd_pem *ca, struct rd_error *err)
{
    int count = gnutls_certificate_set_x509_trust_mem(to, &ca->text, GNUTLS_X509_FMT_PEM);

    if (count > 0)
        return RINGD_OK;
    return rd_pem_fail_damaged(ca, count ? count : GNUTLS_E_NO_CERTIFICATE_FOUND, err);
}
