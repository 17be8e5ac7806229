/* libringd against a TLS peer of the test's own, which relays to the daemon's plain listener. */
#include "tests/system/harness/certificates.h"

#include <gnutls/gnutls.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <sys/socket.h>

#define PAYLOAD_BYTES 60000

/* It serves one connection at a time. */
struct relay {
    const char *priorities; /* default GnuTLS's */
    size_t update_bytes;    /* both ends get new keys after each so many from the caller */
    size_t hang_up_bytes;   /* it closes after so many from the caller */

    atomic_uint updates;
    const char *url;
    ringd_connect_options options;
    gnutls_certificate_credentials_t credentials;
    struct sockaddr_in daemon;
    int listener;
    pthread_t thread;
};

/* GnuTLS ends a session that has more than eight in a second. */
#define MAX_UPDATES 6

static bool pass_to_caller(int daemon, gnutls_session_t session)
{
    char data[16384];
    ssize_t len = recv(daemon, data, sizeof data, 0);

    return len > 0 && gnutls_record_send(session, data, (size_t)len) == len;
}

static void pass_bytes(struct relay *relay, gnutls_session_t session, int caller, int daemon)
{
    struct pollfd ends[] = {{caller, POLLIN, 0}, {daemon, POLLIN, 0}};
    char data[16384];
    size_t total = 0;

    while (poll(ends, 2, -1) > 0 && (!relay->hang_up_bytes || total < relay->hang_up_bytes)) {
        ssize_t len;

        if (ends[1].revents && !pass_to_caller(daemon, session))
            return;
        if (!ends[0].revents ||
            (len = gnutls_record_recv(session, data, sizeof data)) == GNUTLS_E_AGAIN)
            continue;
        if (len <= 0 || send(daemon, data, (size_t)len, MSG_NOSIGNAL) != len)
            return;
        total += (size_t)len;
        if (relay->update_bytes && relay->updates < MAX_UPDATES &&
            total > relay->update_bytes * (relay->updates + 1)) {
            WORKER_CHECK(gnutls_session_key_update(session, GNUTLS_KU_PEER) == 0);
            relay->updates++;
        }
    }
}

static void *run_relay(void *arg)
{
    struct relay *relay = arg;

    for (int caller; (caller = accept4(relay->listener, NULL, NULL, SOCK_CLOEXEC)) >= 0;) {
        int daemon = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
        gnutls_session_t session;

        WORKER_CHECK(!gnutls_init(&session, GNUTLS_SERVER | GNUTLS_NO_SIGNAL));
        WORKER_CHECK(!gnutls_priority_set_direct(session, relay->priorities, NULL));
        WORKER_CHECK(!gnutls_credentials_set(session, GNUTLS_CRD_CERTIFICATE, relay->credentials));
        setsockopt(caller, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
        setsockopt(daemon, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
        gnutls_transport_set_int(session, caller);
        if (!gnutls_handshake(session) &&
            !connect(daemon, (struct sockaddr *)&relay->daemon, sizeof relay->daemon))
            pass_bytes(relay, session, caller, daemon);
        gnutls_deinit(session);
        close(daemon);
        close(caller);
    }
    return NULL;
}

static void start_relay(struct relay *relay, struct credentials own)
{
    struct sockaddr_in address = {AF_INET, 0, {htonl(INADDR_LOOPBACK)}, {0}};

    relay->daemon = address;
    relay->daemon.sin_port = htons((uint16_t)strtoul(strrchr(address_of(TCP), ':') + 1, NULL, 10));
    relay->listener = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
    cr_assert(
        !bind(relay->listener, (struct sockaddr *)&address, sizeof address) &&
        !listen(relay->listener, 4) &&
        !getsockname(relay->listener, (struct sockaddr *)&address, &(socklen_t){sizeof address}));
    relay->url = text("tls+tcp://127.0.0.1:%d", ntohs(address.sin_port));
    relay->options = (ringd_connect_options){sizeof relay->options, .timeout_us = PATIENCE_US,
                                             .tls_ca = temp_path("ca.pem")};
    ASSERT_EQ(gnutls_certificate_allocate_credentials(&relay->credentials), 0);
    ASSERT_EQ(gnutls_certificate_set_x509_key_file(relay->credentials, own.cert, own.key,
                                                   GNUTLS_X509_FMT_PEM),
              0);
    ASSERT_EQ(pthread_create(&relay->thread, NULL, run_relay, relay), 0);
}

static void stop_relay(struct relay *relay)
{
    shutdown(relay->listener, SHUT_RDWR);
    pthread_join(relay->thread, NULL);
    close(relay->listener);
    gnutls_certificate_free_credentials(relay->credentials);
}

static ringd_queue *open_through(struct relay *relay)
{
    ringd_queue *queue;
    ringd_conn *conn;

    daemon_start("echo");
    start_relay(relay, certify("relay"));
    ASSERT_OK(ringd_connect(relay->url, &relay->options, &conn));
    ASSERT_OK(ringd_open(conn, "echo", NULL, &queue));
    ringd_disconnect(conn);
    return queue;
}

/* The status of a connection to a peer that shows `own`. `name` may be NULL. */
static int connect_to(struct credentials own, const char *name)
{
    struct relay relay = {0};
    ringd_conn *conn;
    int status;

    start_relay(&relay, own);
    relay.options.tls_server_name = name;
    if (!(status = ringd_connect(relay.url, &relay.options, &conn)))
        ringd_disconnect(conn);
    stop_relay(&relay);
    return status;
}

static void assert_distrusted(struct credentials own, const char *name, const char *words)
{
    note("expecting: %s", words);
    ASSERT_STATUS(connect_to(own, name), RINGD_E_DENIED);
    ASSERT_MENTIONS(ringd_last_error(), words);
}

SYSTEM_TEST(library_tls_peer, a_certificate_that_is_unfit_for_a_daemon_is_refused_with_its_cause)
{
    daemon_start("echo");
    assert_distrusted(certify_with("lapsed", .until = "20210101000000Z"), NULL, "not in date");
    assert_distrusted(certify_with("early", .from = "20980101000000Z"), NULL, "not in date");
    assert_distrusted(certify_with("weak", .digest = "sha1"), NULL, "weak key or signature");
    assert_distrusted(certify_with("caller", .extensions = "client_only"), NULL, "serverAuth");
    assert_distrusted(certify_with("stranger", .authority = "other"), NULL, "an authority in");
}

SYSTEM_TEST(library_tls_peer, the_certificate_must_name_the_host_or_else_the_server_name)
{
    struct credentials elsewhere = certify_with("far", .extensions = "elsewhere");

    daemon_start("echo");
    assert_distrusted(elsewhere, NULL, "does not name that host, 127.0.0.1");
    assert_distrusted(certify("near"), "gpu.example", "does not name gpu.example");
    ASSERT_OK(connect_to(elsewhere, "gpu.example"));
    ASSERT_OK(connect_to(certify_with("spelt", .extensions = "names_only"), NULL));
    ASSERT_OK(connect_to(certify_with("127.0.0.1", .extensions = "server_only"), NULL));
}

/* A certificate from `issuer`, followed by the issuer's. */
static struct credentials certified_by(const char *issuer)
{
    struct credentials own = certify_with("relay", .authority = issuer);

    own.cert = write_text("chain.pem", text("%s%s", read_text(own.cert), read_text(own.ca)));
    return own;
}

SYSTEM_TEST(library_tls_peer, an_intermediate_authority_can_vouch_for_a_daemon_but_a_caller_cannot)
{
    daemon_start("echo");
    certify("alice");
    certify_with("branch", .extensions = "root");
    assert_distrusted(certified_by("alice"), NULL, "an authority in");
    ASSERT_OK(connect_to(certified_by("branch"), NULL));
}

SYSTEM_TEST(library_tls_peer, a_peer_that_has_only_tls_1_2_is_called)
{
    struct relay relay = {.priorities = "NORMAL:-VERS-ALL:+VERS-TLS1.2"};
    ringd_queue *queue = open_through(&relay);

    assert_echoes(queue, PAYLOAD_BYTES);
    ringd_close(queue);
    stop_relay(&relay);
}

SYSTEM_TEST(library_tls_peer, keys_are_updated_while_one_thread_reads_and_another_writes)
{
    struct relay relay = {.update_bytes = 1000000};
    ringd_queue *queue = open_through(&relay);
    const unsigned depth = 16, count = 160;

    for (unsigned i = 0; i < count + depth; i++) {
        if (i >= depth)
            expect_echo(queue, PAYLOAD_BYTES, i - depth);
        if (i < count)
            submit_echo(queue, PAYLOAD_BYTES, i);
    }
    ASSERT_EQ(relay.updates, MAX_UPDATES);
    ringd_close(queue);
    stop_relay(&relay);
}

SYSTEM_TEST(library_tls_peer, a_peer_that_hangs_up_during_a_request_raises_no_sigpipe)
{
    struct relay relay = {.hang_up_bytes = 10000};
    ringd_queue *queue = open_through(&relay);
    const ringd_reply *reply;

    signal(SIGPIPE, SIG_DFL);
    for (unsigned i = 0; i < 8; i++)
        submit_echo(queue, PAYLOAD_BYTES, i);
    ringd_poll(queue, &reply, PATIENCE_US);
    ASSERT_STATUS(reply->status, RINGD_E_DISCONNECTED);
    ringd_close(queue);
    stop_relay(&relay);
}
