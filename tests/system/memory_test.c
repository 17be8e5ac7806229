/* Socket callers cannot make the broker hold memory without bound, or for good. */
#include <fcntl.h>
#include <gnutls/gnutls.h>
#include <netinet/in.h>
#include <sys/socket.h>

#include "proto/wire/sp.h"
#include "tests/system/harness/certificates.h"
#include "tests/system/harness/http.h"
#include "tests/system/harness/raw_socket.h"

#define MIB ((size_t)1 << 20)
#define CHARGED "ringd_socket_request_bytes"
#define CONNECTIONS 500

/* A connection that has greeted, and on which nothing blocks. */
struct sender {
    int fd;
    gnutls_session_t tls; /* or NULL */
    size_t sent;
};

static size_t broker_bytes(const char *figure)
{
    return (size_t)figure_of(daemon_pid(), figure) << 10;
}

static struct bytes echoes(int doublings, int bytes)
{
    struct bytes batch = frame_of("'kernel': 'echo'", pack(text("['%0*d']", bytes, 0)));

    while (doublings--)
        batch = join(batch, batch);
    return batch;
}

static ssize_t put(struct sender *sender, const void *data, size_t len)
{
    return sender->tls ? gnutls_record_send(sender->tls, data, len)
                       : send(sender->fd, data, len, MSG_NOSIGNAL);
}

/* Begins a message of `len` bytes, with the request's id. */
static void announce(struct sender *sender, bool on_unix_socket, size_t len)
{
    uint8_t start[RD_SP_HEAD_BYTES + 4] = {[RD_SP_HEAD_BYTES] = 0x80};

    rd_sp_write_head(start, len);
    ASSERT_EQ(put(sender, start + !on_unix_socket, sizeof start - !on_unix_socket),
              sizeof start - !on_unix_socket);
    ASSERT_EQ(fcntl(sender->fd, F_SETFL, O_NONBLOCK), 0);
}

static struct sender begin_local_message(size_t len)
{
    struct sender sender = {.fd = raw_dial()};

    announce(&sender, true, len);
    return sender;
}

/* To a listener on 127.0.0.1; in the clear without `credentials`. */
static struct sender begin_remote_message(const char *url,
                                          gnutls_certificate_credentials_t credentials, size_t len)
{
    const uint8_t greeting[] = RD_SP_GREETING(RD_SP_REQ);
    struct sockaddr_in to = {.sin_family = AF_INET,
                             .sin_port = htons((uint16_t)strtoul(strrchr(url, ':') + 1, NULL, 10)),
                             .sin_addr = {htonl(INADDR_LOOPBACK)}};
    struct sender sender = {.fd = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0)};

    /* Else the system's own buffers would take gigabytes. */
    ASSERT_EQ(setsockopt(sender.fd, SOL_SOCKET, SO_SNDBUF, &(int){128 << 10}, sizeof(int)), 0);
    ASSERT_EQ(connect(sender.fd, (struct sockaddr *)&to, sizeof to), 0);
    if (credentials) {
        ASSERT_EQ(gnutls_init(&sender.tls, GNUTLS_CLIENT | GNUTLS_NO_SIGNAL), 0);
        ASSERT_EQ(gnutls_set_default_priority(sender.tls), 0);
        ASSERT_EQ(gnutls_credentials_set(sender.tls, GNUTLS_CRD_CERTIFICATE, credentials), 0);
        gnutls_transport_set_int(sender.tls, sender.fd);
        ASSERT_EQ(gnutls_handshake(sender.tls), 0);
    }
    ASSERT_EQ(put(&sender, greeting, sizeof greeting), sizeof greeting);
    announce(&sender, false, len);
    return sender;
}

/* Sends up to `len` bytes on each, as far as they go at once. Returns how many have sent all. */
static size_t push(struct sender *senders, size_t count, size_t len)
{
    static const uint8_t zeros[256 << 10];
    size_t done = 0;

    for (struct sender *each = senders; each < senders + count; each++) {
        for (ssize_t more = 1; each->sent < len && more > 0;) {
            more =
                put(each, zeros, len - each->sent < sizeof zeros ? len - each->sent : sizeof zeros);
            each->sent += more > 0 ? (size_t)more : 0;
        }
        done += each->sent == len;
    }
    return done;
}

/* Each has announced 64 MiB. They offer 63, and `other` is another user's way in. */
static void assert_flood_is_bounded(struct sender senders[CONNECTIONS], enum transport other)
{
    EVENTUALLY(push(senders, CONNECTIONS, 63 * MIB) >= 2, "the daemon read too little");
    nng_socket socket = wire_dial(address_of(other));

    payload_of(wire_send(socket, echoes(0, 100)));
    ASSERT_OK(wire_exchange(socket, echoes(6, 60000)).frame[63].status);
    ASSERT_EQ(push(senders, CONNECTIONS, 63 * MIB), 2); /* all that one user's share holds */
    cr_log_info("the broker's peak was %zu MiB", broker_bytes("VmHWM") / MIB);
    cr_assert_lt(broker_bytes("VmHWM"), 1024 * MIB);
    nng_close(socket);
    for (size_t i = 0; i < CONNECTIONS; i++) {
        gnutls_deinit(senders[i].tls);
        close(senders[i].fd);
    }
}

SYSTEM_TEST(memory, partial_messages_on_500_unix_connections_stay_under_1_gib_and_others_are_served)
{
    struct sender senders[CONNECTIONS];

    daemon_start("echo");
    for (size_t i = 0; i < CONNECTIONS; i++)
        senders[i] = begin_local_message(64 * MIB);
    assert_flood_is_bounded(senders, TCP);
}

SYSTEM_TEST(memory, partial_messages_on_500_tcp_connections_stay_under_1_gib_and_others_are_served)
{
    struct sender senders[CONNECTIONS];

    daemon_start("echo");
    const char *url = address_of(TCP);
    for (size_t i = 0; i < CONNECTIONS; i++)
        senders[i] = begin_remote_message(url, NULL, 64 * MIB);
    assert_flood_is_bounded(senders, IPC);
}

SYSTEM_TEST(memory, partial_messages_on_500_tls_connections_stay_under_1_gib_and_others_are_served)
{
    struct credentials caller = certify("caller");
    const char *url = daemon_start_secured(
        text("kernels: ['%s']\n%s", manifest("echo"), tls_section(certify("server"))));
    gnutls_certificate_credentials_t credentials;
    struct sender senders[CONNECTIONS];

    ASSERT_EQ(gnutls_certificate_allocate_credentials(&credentials), 0);
    ASSERT_EQ(gnutls_certificate_set_x509_key_file(credentials, caller.cert, caller.key,
                                                   GNUTLS_X509_FMT_PEM),
              0);
    for (size_t i = 0; i < CONNECTIONS; i++)
        senders[i] = begin_remote_message(url, credentials, 64 * MIB);
    assert_flood_is_bounded(senders, IPC);
    gnutls_certificate_free_credentials(credentials);
}

SYSTEM_TEST(memory, a_message_that_stays_partial_loses_its_connection_and_an_idle_one_does_not)
{
    daemon_start_monitored("echo", "limits: {message_ms: 100}");
    int idle = raw_dial();
    struct sender slow = begin_local_message(MIB);

    /* A byte now and then does not keep it alive. */
    EVENTUALLY(put(&slow, "", 1) < 0, "it is still open");
    cr_assert(is_hung_up(slow.fd) && !is_hung_up(idle));
    AWAIT_METRIC(CHARGED, 0);
}

/* Starts a daemon whose whole budget for requests is held by the connection that it returns. */
static int start_with_budget_spent(void)
{
    daemon_start_monitored("echo", "limits: {request_bytes: 1000000, user_request_bytes: 1000000}");
    struct sender holder = begin_local_message(2 * MIB);

    AWAIT_METRIC(CHARGED, 1000000);
    return holder.fd;
}

SYSTEM_TEST(memory, with_the_budget_for_requests_spent_a_large_message_waits_and_is_then_served)
{
    int holder = start_with_budget_spent();
    nng_socket large = wire_dial(address_of(TCP)), small = wire_dial(address_of(TCP));

    wire_submit(large, echoes(2, 60000));
    payload_of(wire_send(small, echoes(0, 60000)));
    EVENTUALLY(int_at(kernel_status("echo"), "/messages") == 1, "the large one ran too");
    close(holder);
    ASSERT_OK(wire_receive(large).frame[3].status);
    AWAIT_METRIC(CHARGED, 0);
    nng_close(large);
    nng_close(small);
}

SYSTEM_TEST(memory, with_the_budget_for_requests_spent_pipelined_small_messages_are_all_served)
{
    struct bytes request = echoes(0, 10), reply;
    uint32_t number;

    start_with_budget_spent();
    int fd = raw_dial();

    for (uint32_t i = 0; i < 50; i++)
        cr_assert(raw_send(fd, request, i));
    for (uint32_t i = 0; i < 50; i++) {
        cr_assert(raw_receive(fd, &reply, &number));
        payload_of(wire_parse(reply).frame[0]);
    }
}

SYSTEM_TEST(memory, a_caller_that_leaves_while_it_waits_for_the_budget_frees_its_place)
{
    start_with_budget_spent();
    struct sender waiter = begin_local_message(MIB);

    AWAIT_METRIC("ringd_connections", 2);
    close(waiter.fd);
    AWAIT_METRIC("ringd_connections", 1);
}

SYSTEM_TEST(memory, a_user_who_waits_for_its_own_share_of_requests_holds_up_no_other)
{
    daemon_start_monitored("echo", "limits: {user_request_bytes: 1000000}");
    const char *other_user = address_of(TCP);

    begin_local_message(100000);
    EVENTUALLY(value_in(scrape(), CHARGED) > 100000, "the first has no room");
    begin_local_message(MIB);
    begin_remote_message(other_user, NULL, 400000);
    EVENTUALLY(value_in(scrape(), CHARGED) > 500000, "the other user has no room");
    nng_socket socket = wire_dial(other_user);

    /* The other user now holds more, so the waiter would be ahead of it. */
    ASSERT_OK(wire_exchange(socket, echoes(2, 60000)).frame[3].status);
    nng_close(socket);
}

SYSTEM_TEST(memory, a_message_larger_than_the_whole_budget_for_requests_is_served)
{
    daemon_start_monitored("echo", "limits: {request_bytes: 100000}");
    nng_socket socket = wire_dial(address_of(IPC));

    ASSERT_OK(wire_exchange(socket, echoes(3, 60000)).frame[7].status);
    nng_close(socket);
}

SYSTEM_TEST(memory, what_pipelined_bursts_took_is_given_back_when_their_callers_leave)
{
    struct bytes request = echoes(0, 30000);
    int fds[24], stayers[COUNT(fds)];

    if (SANITIZED)
        skip_test("AddressSanitizer keeps freed memory");
    daemon_start("echo");
    size_t before = broker_bytes("RssAnon");

    for (size_t i = 0; i < COUNT(fds); i++) {
        fds[i] = raw_dial();
        for (uint32_t n = 0; n < 200; n++)
            cr_assert(raw_send(fds[i], request, n));
        /* Its memory lies among the burst's, so that the heap cannot simply shrink. */
        stayers[i] = raw_dial();
        cr_assert(raw_send(stayers[i], BYTES(""), 0));
    }
    EVENTUALLY(broker_bytes("RssAnon") > before + 100 * MIB, "the bursts took too little");
    for (size_t i = 0; i < COUNT(fds); i++)
        close(fds[i]);
    EVENTUALLY(broker_bytes("RssAnon") < before + 12 * MIB, "%zu MiB stay resident",
               broker_bytes("RssAnon") / MIB);
}

SYSTEM_TEST(memory, endless_headers_to_the_metrics_listener_are_refused)
{
    const char *header = text("X-Filler: %01000d\r\n", 0);
    char answer[32] = "";
    size_t sent = 0;

    daemon_start_monitored("echo", "");
    int fd = http_connect();

    dprintf(fd, "GET /metrics HTTP/1.1\r\n");
    for (; sent < 64 << 10; sent += strlen(header))
        send(fd, header, strlen(header), MSG_NOSIGNAL);
    cr_assert_gt(recv(fd, answer, sizeof answer - 1, 0), 0);
    ASSERT_MENTIONS(answer, " 431 ");
    EVENTUALLY(is_hung_up(fd), "it is still open");
    ASSERT_EQ(http_get("/healthz").status, 200);
}
