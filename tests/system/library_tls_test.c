/* libringd and ringctl over tls+tcp://. */
#include "tests/system/harness/certificates.h"

#include <dlfcn.h>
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

/* As libgit2 may bring into a program. It comes after NNG's, so NNG calls none of it. */
static void load_another_mbedtls_with_locks(void)
{
    const char *library = temp_path("libother.so");
    struct outcome build = run_program(LIST("c++", "-shared", "-fPIC", "-o", library,
                                            write_text("other.cpp", "void *mbedtls_mutex_lock;")));

    cr_assert(build.status == 0, "%s", build.all);
    cr_assert(dlopen(library, RTLD_NOW | RTLD_GLOBAL), "%s", dlerror());
}

SYSTEM_TEST(library_tls, tls_1_3_is_offered_only_if_the_mbedtls_of_nng_has_locks)
{
    int (*lacks)(const char *feature);

    *(void **)&lacks = dlsym(RTLD_DEFAULT, "mbedtls_version_check_feature");
    if (!lacks)
        skip_test("needs an NNG that loads mbedTLS as a shared library");
    load_another_mbedtls_with_locks();
    ASSERT_EQ(library_offers_tls_1_3(),
              !lacks("MBEDTLS_THREADING_C") && !lacks("MBEDTLS_SSL_PROTO_TLS1_3"));
}
