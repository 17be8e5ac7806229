/* Logging in to a NATS server: with a token, a password, and certificates. */
#include "tests/system/harness/certificates.h"
#include "tests/system/harness/cluster.h"

static struct nats_server server;

static void start_with_token(void)
{
    server = nats_start("authorization {token: sesame, timeout: 20}");
    daemon_start_configured(nats_config(LIST(NULL), server.url, "one",
                                        text("token_file: \"%s\"", write_text("token", "sesame"))));
    ringd_disconnect(await_connection(text("nats://sesame@%s", server.address), NULL));
}

SYSTEM_TEST(nats_login, a_token_lets_the_daemon_and_its_callers_into_a_nats_server)
{
    start_with_token();
    ASSERT_MENTIONS(ringctl_refused("list", "--url", server.url), "credentials");
}

SYSTEM_TEST(nats_login, ringctl_takes_nats_credentials_from_a_flag_or_else_from_the_environment)
{
    start_with_token();
    const char *url = text("nats://sesame@%s", server.address);

    ringctl("list", "--url", url);
    setenv("RINGD_NATS_CREDENTIALS", temp_path("absent.creds"), 1);
    ASSERT_MENTIONS(ringctl_refused("list", "--url", url), "absent.creds");
    ASSERT_MENTIONS(ringctl_refused("list", "--url", url, "--nats-credentials", "given.creds"),
                    "given.creds");
    ringctl("list", "--url", address_of(IPC));
}

static const char *config_over_tls(struct credentials client, const char *more_tls)
{
    return nats_config(
        LIST("echo"), text("tls+%s", server.url), "one",
        text("kernels: [echo], user: me, password_file: \"%s\", tls: {ca: \"%s\", cert: \"%s\", "
             "key: \"%s\"%s}",
             write_text("password", "p@ss\n"), client.ca, client.cert, client.key, more_tls));
}

SYSTEM_TEST(nats_login, the_daemon_and_its_callers_log_in_to_nats_over_tls_and_verify_the_server)
{
    struct credentials own = certify("server"), client = certify("client");
    struct credentials stranger = certify_with("stranger", .authority = "other");

    server = nats_start(text("tls {cert_file: \"%s\", key_file: \"%s\", ca_file: \"%s\", verify: "
                             "true, timeout: 20}\nauthorization {user: me, password: \"p@ss\", "
                             "timeout: 20}",
                             own.cert, own.key, own.ca));
    daemon_start_configured(config_over_tls(client, ", server_name: elsewhere"));
    EVENTUALLY(strstr(json_text(json_at(ringctl("status"), "/nats")), "elsewhere"),
               "the daemon does not mind the server's name");
    write_text("ringd.yaml", config_over_tls(client, ""));
    ringctl("reload");

    const char *url = text("tls+nats://me:p%%40ss@%s", server.address);
    ringd_connect_options good = {sizeof good, .tls_ca = client.ca, .tls_cert = client.cert,
                                  .tls_key = client.key},
                          misnamed = good, distrustful = good;
    ringd_queue *queue = open_on(await_connection(url, &good), "echo");
    ringd_conn *conn;

    assert_echoes(queue, 60000);
    ringd_close(queue);
    misnamed.tls_server_name = "elsewhere";
    distrustful.tls_ca = stranger.ca;
    ASSERT_STATUS(ringd_connect(url, &misnamed, &conn), RINGD_E_DENIED);
    ASSERT_MENTIONS(ringd_last_error(), "elsewhere");
    ASSERT_STATUS(ringd_connect(url, &distrustful, &conn), RINGD_E_DENIED);
    ASSERT_STATUS(ringd_connect(text("tls+nats://me:guess@%s", server.address), &good, &conn),
                  RINGD_E_DENIED);
    ASSERT_MENTIONS(ringd_last_error(), "credentials");
    cr_assert_null(strstr(ringd_last_error(), "guess"));
}
