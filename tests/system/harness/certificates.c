/* Test certificates, from the `openssl` program. */
#include "tests/system/harness/certificates.h"

#define openssl(...) openssl_with(LIST("openssl", __VA_ARGS__))

static void openssl_with(const char *const *argv)
{
    struct outcome outcome = run_program(argv);

    cr_assert(outcome.status == 0, "openssl %s exited %d: %s", argv[1], outcome.status,
              outcome.all);
}

static const char *file_of(const char *name, const char *extension)
{
    return temp_path(text("%s.%s", name, extension));
}

/* Returns the path of the authority's configuration. */
static const char *find_authority(const char *name)
{
    const char *config = file_of(name, "cnf");

    if (access(config, F_OK) == 0)
        return config;
    write_text(text("%s.cnf", name),
               text("[req]\ndistinguished_name = none\n[none]\n"
                    "[root]\nbasicConstraints = critical, CA:true\n"
                    "[leaf]\nsubjectAltName = DNS:localhost, DNS:127.0.0.1, IP:127.0.0.1\n"
                    "[server_only]\nextendedKeyUsage = serverAuth\n"
                    "[client_only]\nextendedKeyUsage = clientAuth\nsubjectAltName = IP:127.0.0.1\n"
                    "[names_only]\nsubjectAltName = DNS:localhost, DNS:127.0.0.1\n"
                    "[elsewhere]\nsubjectAltName = DNS:gpu.example, DNS:*.0.0.1\n"
                    "[ca]\ndefault_ca = own\n"
                    "[own]\ncertificate = %s\nprivate_key = %s\ndatabase = %s\nnew_certs_dir = %s\n"
                    "rand_serial = yes\nunique_subject = no\npolicy = none\n"
                    "default_md = sha256\ndefault_crl_days = 2\nx509_extensions = leaf\n",
                    file_of(name, "pem"), file_of(name, "key"),
                    write_text(text("%s.index", name), ""), temp_path("")));
    if (access(file_of(name, "pem"), F_OK) == 0) /* another authority has certified it */
        return config;
    openssl("req", "-config", config, "-x509", "-extensions", "root", "-days", "2", "-nodes",
            "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-subj", text("/CN=%s", name),
            "-keyout", file_of(name, "key"), "-out", file_of(name, "pem"));
    return config;
}

struct credentials certify_as(const char *name, struct certificate_order order)
{
    const char *authority = order.authority ? order.authority : "ca";
    const char *config = find_authority(authority), *request = file_of(name, "csr");
    struct credentials made = {file_of(name, "pem"), file_of(name, "key"),
                               file_of(authority, "pem")};

    openssl("req", "-config", config, "-new", "-nodes", "-newkey", order.rsa ? "rsa" : "ec",
            "-pkeyopt", order.rsa ? "rsa_keygen_bits:2048" : "ec_paramgen_curve:P-256", "-subj",
            order.subject ? order.subject : text("/CN=%s", name), "-keyout", made.key, "-out",
            request);
    openssl("ca", "-config", config, "-batch", "-notext", "-preserveDN", "-in", request, "-out",
            made.cert, "-startdate", order.from ? order.from : "20200101000000Z", "-enddate",
            order.until ? order.until : "20990101000000Z", "-md",
            order.digest ? order.digest : "sha256", "-extensions",
            order.extensions ? order.extensions : "leaf");
    return made;
}

const char *revoke_certificate(struct credentials credentials)
{
    openssl("ca", "-config", find_authority("ca"), "-revoke", credentials.cert);
    openssl("ca", "-config", find_authority("ca"), "-gencrl", "-out", file_of("ca", "crl"));
    return file_of("ca", "crl");
}

const char *tls_section(struct credentials credentials)
{
    return text("tls: {cert: \"%s\", key: \"%s\", ca: \"%s\"}\n", credentials.cert, credentials.key,
                credentials.ca);
}

const char *daemon_start_secured(const char *config)
{
    daemon_start_flagged(config, LIST("--listen", "tls+tcp://127.0.0.1:0"));
    return text_at(ringctl("status"), "/listeners/2");
}
