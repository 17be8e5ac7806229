/* libringd and ringctl over tls+tcp://. */
#include "tests/system/harness/certificates.h"

#include <netinet/in.h>
#include <pthread.h>
#include <sys/socket.h>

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

SYSTEM_TEST(library_tls, threads_connect_over_tls_while_a_queue_calls)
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
}

SYSTEM_TEST(library_tls, ringctl_takes_its_tls_settings_from_flags)
{
    start();
    ringctl("list", "--url", url, "--tls-ca", good.tls_ca, "--tls-cert", good.tls_cert, "--tls-key",
            good.tls_key, "--tls-server-name", "localhost");
}

SYSTEM_TEST(library_tls, ringctl_takes_its_tls_settings_from_the_environment)
{
    start();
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

SYSTEM_TEST(library_tls, a_refused_tls_connection_says_which_file_or_name_to_look_at)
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

SYSTEM_TEST(library_tls, a_bad_certificate_or_key_of_the_callers_is_named)
{
    const char *locked = temp_path("locked.key");
    ringd_connect_options changed;

    start();
    ASSERT_EQ(run_program(LIST("openssl", "pkey", "-in", good.tls_key, "-aes128", "-passout",
                               "pass:secret", "-out", locked))
                  .status,
              0);
    assert_refused(url, WITH(tls_key, locked), RINGD_E_INVALID, "locked.key has a passphrase");
    assert_refused(url, WITH(tls_ca, "/dev/zero"), RINGD_E_INVALID, "holds no CERTIFICATE");
    assert_refused(url, WITH(tls_ca, temp_path("")), RINGD_E_INVALID, "Is a directory");
    assert_refused(url, WITH(tls_server_name, ""), RINGD_E_INVALID, "tls_server_name");
    good.tls_cert =
        write_text("bad.pem", "-----BEGIN CERTIFICATE-----\nAAAA\n-----END CERTIFICATE-----\n");
    assert_refused(url, good, RINGD_E_INVALID, "bad.pem is damaged");
}

SYSTEM_TEST(library_tls, a_listener_without_tls_is_told_from_a_refusal)
{
    start();
    assert_refused(text("tls+%s", address_of(TCP)), good, RINGD_E_DENIED, "a listener without TLS");
}

static void assert_connects(ringd_connect_options options)
{
    ringd_conn *conn;

    ASSERT_OK(ringd_connect(url, &options, &conn));
    ringd_disconnect(conn);
}

/* With a byte order mark, a line of text before it, CR LF, and no end to its last line. */
static const char *saved_on_windows(const char *name, const char *path)
{
    const char *saved = "\xef\xbb\xbf"
                        "Bag Attributes";
    char *rest = read_text(path);

    for (const char *line; (line = strtok_r(rest, "\n", &rest));)
        saved = text("%s\r\n%s", saved, line);
    return write_text(name, saved);
}

SYSTEM_TEST(library_tls, pem_files_are_read_as_people_save_them)
{
    const char *old_key = temp_path("old.key"), *other = certify_with("x", .authority = "other").ca;
    const char *curve =
        "-----BEGIN EC PARAMETERS-----\nBggqhkjOPQMBBw==\n-----END EC PARAMETERS-----\n";
    ringd_connect_options changed;

    start();
    assert_connects(WITH(tls_ca, saved_on_windows("ca.txt", good.tls_ca)));
    assert_connects(WITH(tls_cert, saved_on_windows("cert.txt", good.tls_cert)));
    assert_connects(WITH(tls_key, saved_on_windows("key.txt", good.tls_key)));
    assert_connects(WITH(tls_ca, write_text("bundle.pem", text("%s# ours\n%s", read_text(other),
                                                               read_text(good.tls_ca)))));

    ASSERT_EQ(run_program(LIST("openssl", "ec", "-in", good.tls_key, "-out", old_key)).status, 0);
    good.tls_key = NULL;
    assert_connects(WITH(
        tls_cert, write_text("all.pem", text("%s%s%s%s", curve, read_text(old_key),
                                             read_text(good.tls_cert), read_text(good.tls_ca)))));
}

static ringd_queue *inherited;

static int call_after_fork(unsigned index)
{
    const ringd_span empty = {8, 0};
    const ringd_reply *reply;
    ringd_queue *queue;
    ringd_conn *conn;

    (void)index;
    ringd_close(inherited);
    WORKER_CHECK(ringd_connect(url, &good, &conn) == RINGD_OK);
    WORKER_CHECK(ringd_open(conn, "echo", NULL, &queue) == RINGD_OK);
    return ringd_call(queue, NULL, &empty, 8, &reply, PATIENCE_US) != RINGD_OK;
}

SYSTEM_TEST(library_tls, a_forked_child_connects_over_tls_and_leaves_the_parents_queue_alone)
{
    ringd_conn *conn;

    start();
    ASSERT_OK(ringd_connect(url, &good, &conn));
    ASSERT_OK(ringd_open(conn, "echo", NULL, &inherited));
    ringd_disconnect(conn);
    submit_echo(inherited, 500, 7);
    run_workers(call_after_fork, 1);
    expect_echo(inherited, 500, 7);
    assert_echoes(inherited, 500);
    ringd_close(inherited);
}

/* Where a ClientHello's session id is: after two headers, the version and the random bytes. */
#define SESSION_ID_AT (5 + 4 + 2 + 32)

static uint8_t hello[4096];

/* Keeps the first record that a caller sends, and hangs up. */
static void *hear_hello(void *listener)
{
    int caller = accept(*(int *)listener, NULL, NULL);
    size_t len;

    WORKER_CHECK(recv(caller, hello, 5, MSG_WAITALL) == 5);
    len = hello[3] * 256u + hello[4];
    WORKER_CHECK(len <= sizeof hello - 5);
    WORKER_CHECK(recv(caller, hello + 5, len, MSG_WAITALL) == (ssize_t)len);
    close(caller);
    return NULL;
}

/* The cipher suites of TLS 1.3, and no others, begin with 0x13. */
static bool library_offers_tls_1_3(void)
{
    ringd_connect_options options = {sizeof options, .timeout_us = PATIENCE_US,
                                     .tls_ca = certify("client").ca};
    struct sockaddr_in own = {AF_INET, 0, {htonl(INADDR_LOOPBACK)}, {0}};
    int listener = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
    const uint8_t *suites;
    bool offered = false;
    pthread_t thread;
    ringd_conn *conn;

    cr_assert(!bind(listener, (struct sockaddr *)&own, sizeof own) && !listen(listener, 1) &&
              !getsockname(listener, (struct sockaddr *)&own, &(socklen_t){sizeof own}));
    ASSERT_EQ(pthread_create(&thread, NULL, hear_hello, &listener), 0);
    cr_assert(ringd_connect(text("tls+tcp://127.0.0.1:%d", ntohs(own.sin_port)), &options, &conn));
    pthread_join(thread, NULL);
    close(listener);

    suites = hello + SESSION_ID_AT + 1 + hello[SESSION_ID_AT];
    ASSERT_EQ(hello[5], 1); /* a ClientHello */
    for (size_t i = 0; i < suites[0] * 256u + suites[1]; i += 2)
        offered |= suites[2 + i] == 0x13;
    return offered;
}

SYSTEM_TEST(library_tls, tls_1_3_is_offered)
{
    cr_assert(library_offers_tls_1_3());
}
