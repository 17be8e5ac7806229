/* libringd and ringctl over tls+tcp://. */
#include "tests/system/harness/certificates.h"

#include <pthread.h>

static const char *url;
static ringd_connect_options good;

static void start(void)
{
    struct credentials client = certify("client");

    url = daemon_start_secured(
        text("kernels: [\"%s\"]\n%s", manifest("echo"), tls_section(certify("daemon"))));
    good = (ringd_connect_options){sizeof good, .timeout_us = PATIENCE_US, .tls_ca = client.ca,
                                   .tls_cert = client.cert, .tls_key = client.key};
}

static void assert_refused(const char *address, ringd_connect_options options, int status,
                           const char *words)
{
    ringd_conn *conn;
    int actual = ringd_connect(address, &options, &conn);

    note("expecting: %s", words);
    /* The daemon's alert may be overtaken by its hang-up. */
    if (status != RINGD_E_DENIED || actual != RINGD_E_UNAVAILABLE)
        ASSERT_STATUS(actual, status);
    ASSERT_MENTIONS(ringd_last_error(), words);
}

#define WITH(field, value) (changed = good, changed.field = (value), changed)

static void *connect_often(void *arg)
{
    ringd_conn *conn;

    for (int i = 0; i < 3; i++) {
        WORKER_CHECK(ringd_connect(url, &good, &conn) == RINGD_OK);
        ringd_disconnect(conn);
    }
    return arg;
}

SYSTEM_TEST(library_tls, threads_queues_and_ringctl_reach_the_daemon)
{
    pthread_t threads[4];
    ringd_queue *queue;
    ringd_conn *conn;

    start();
    for (size_t i = 0; i < COUNT(threads); i++)
        ASSERT_EQ(pthread_create(&threads[i], NULL, connect_often, NULL), 0);
    ASSERT_OK(ringd_connect(url, &good, &conn));
    ASSERT_OK(ringd_open(conn, "echo", NULL, &queue));
    ringd_disconnect(conn);
    assert_echoes(queue, 65536);
    for (size_t i = 0; i < COUNT(threads); i++)
        pthread_join(threads[i], NULL);
    ringd_close(queue);

    ringctl("list", "--url", url, "--tls-ca", good.tls_ca, "--tls-cert", good.tls_cert, "--tls-key",
            good.tls_key, "--tls-server-name", "localhost");
    setenv("RINGD_TLS_CA", good.tls_ca, 1);
    setenv("RINGD_TLS_CERT",
           write_text("both.pem", text("%s%s", read_text(good.tls_cert), read_text(good.tls_key))),
           1);
    ringctl("call", "echo", "{\"data\": \"\"}", "--url", url);
    ringctl("list");

    setenv("RINGD_TLS_CERT", good.tls_cert, 1);
    setenv("RINGD_TLS_KEY", good.tls_key, 1);
    ringctl("list", "--url", url);
    setenv("RINGD_TLS_SERVER_NAME", "elsewhere", 1);
    ASSERT_MENTIONS(ringctl_refused("list", "--url", url), "name elsewhere");
}

SYSTEM_TEST(library_tls, a_refusal_says_which_file_or_name_to_look_at)
{
    struct credentials stranger = certify_with("stranger", .authority = "other");
    const char *rubbish =
        write_text("rubbish.pem", "-----BEGIN CERTIFICATE-----\nAAAA\n-----END CERTIFICATE-----\n");
    ringd_connect_options changed;

    start();
    assert_refused(url, WITH(tls_ca, NULL), RINGD_E_INVALID, "tls_ca");
    assert_refused(url, WITH(tls_ca, temp_path("absent")), RINGD_E_INVALID, "No such file");
    assert_refused(url, WITH(tls_ca, rubbish), RINGD_E_INVALID, "rubbish.pem is damaged");
    assert_refused(url, WITH(tls_key, good.tls_cert), RINGD_E_INVALID, "holds no TLS key");
    assert_refused(address_of(TCP), good, RINGD_E_INVALID, "does not use TLS");

    assert_refused(url, WITH(tls_ca, stranger.ca), RINGD_E_DENIED, "other.pem");
    assert_refused(url, WITH(tls_server_name, "elsewhere"), RINGD_E_DENIED, "name elsewhere");
    assert_refused(url, WITH(tls_key, stranger.key), RINGD_E_DENIED, "matches its key");
    good.tls_key = stranger.key;
    assert_refused(url, WITH(tls_cert, stranger.cert), RINGD_E_DENIED, "stranger.pem");
    good.tls_key = NULL;
    assert_refused(url, WITH(tls_cert, NULL), RINGD_E_DENIED, "there is none");
}
