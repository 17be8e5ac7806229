/* tls+tcp:// listeners let in only callers with a good certificate, and know them by its name. */
#include <nng/nng.h>
#include <nng/protocol/pubsub0/sub.h>
#include <nng/protocol/reqrep0/req.h>
#include <nng/supplemental/tls/tls.h>

#include "tests/system/harness/certificates.h"
#include "tests/system/harness/http.h"
#include "tests/system/harness/wire_client.h"

#define EXPIRY "ringd_tls_certificate_expiry_timestamp_seconds"

/* Without `cert` the caller shows none. */
static nng_dialer make_dialer(nng_socket socket, const char *url, struct credentials caller,
                              nng_tls_version latest)
{
    nng_tls_config *config;
    nng_dialer dialer;

    ASSERT_EQ(nng_tls_config_alloc(&config, NNG_TLS_MODE_CLIENT), 0);
    ASSERT_EQ(nng_tls_config_ca_file(config, caller.ca), 0);
    ASSERT_EQ(nng_tls_config_server_name(config, "localhost"), 0);
    ASSERT_EQ(nng_tls_config_version(config, NNG_TLS_1_2, latest), 0);
    if (caller.cert)
        ASSERT_EQ(
            nng_tls_config_own_cert(config, read_text(caller.cert), read_text(caller.key), NULL),
            0);
    ASSERT_EQ(nng_socket_set_ms(socket, NNG_OPT_RECVTIMEO, PATIENCE_US / 1000), 0);
    ASSERT_EQ(nng_socket_set_ms(socket, NNG_OPT_RECONNMINT, 3600000), 0);
    ASSERT_EQ(nng_dialer_create(&dialer, socket, url), 0);
    ASSERT_EQ(nng_dialer_set_ptr(dialer, NNG_OPT_TLS_CONFIG, config), 0);
    nng_tls_config_free(config);
    return dialer;
}

/* Returns NNG's verdict. */
static int dial_with(nng_socket socket, const char *url, struct credentials caller)
{
    return nng_dialer_start(make_dialer(socket, url, caller, NNG_TLS_1_3), 0);
}

static nng_socket dial(const char *url, struct credentials caller)
{
    nng_socket socket;

    ASSERT_EQ(nng_req0_open(&socket), 0);
    ASSERT_EQ(dial_with(socket, url, caller), 0);
    return socket;
}

/* Waits for an answer: NNG leaks a connection that is through its handshake, but not yet listed. */
static bool gets_in(const char *url, struct credentials caller)
{
    nng_socket socket;

    ASSERT_EQ(nng_req0_open(&socket), 0);
    int verdict = dial_with(socket, url, caller);
    if (verdict == 0)
        payload_of(wire_call(socket, "'kernel': 'ringd'", "{}"));
    nng_close(socket);
    return verdict == 0;
}

static struct frame echo(nng_socket socket)
{
    return wire_call(socket, "'kernel': 'echo'", "['hi']");
}

static const char *with_echo(const char *config)
{
    return text(METRICS_CONFIG "kernels: [\"%s\"]\n%s", manifest("echo"), config);
}

SYSTEM_TEST(tls, only_a_caller_that_the_authority_vouches_for_gets_in)
{
    struct credentials server = certify("server"), alice = certify("alice");
    struct credentials stranger = certify_with("stranger", .authority = "other");
    struct credentials lapsed = certify_with("lapsed", .until = "20210101000000Z");
    const char *url = daemon_start_secured(with_echo(tls_section(server)));

    stranger.ca = server.ca;
    cr_assert(!gets_in(url, stranger));
    cr_assert(!gets_in(url, lapsed));
    cr_assert(!gets_in(url, (struct credentials){.ca = server.ca}));

    nng_socket socket = dial(url, alice);
    ASSERT_JSON(payload_of(echo(socket)), "{'data': 'hi'}");
    assert_refused(wire_call(socket, "'kernel': 'ringd', 'type': 'status'", "{}"), RINGD_E_DENIED,
                   "admin");
    nng_close(socket);
}

/* A caller whose certificate comes from `issuer`, and who shows the issuer's as well. */
static struct credentials certified_by(const char *issuer)
{
    struct credentials caller = certify_with("caller", .authority = issuer);

    caller.cert =
        write_text("chain.pem", text("%s%s", read_text(caller.cert), read_text(caller.ca)));
    caller.ca = temp_path("ca.pem");
    return caller;
}

SYSTEM_TEST(tls, a_caller_cannot_vouch_for_another_but_an_intermediate_authority_can)
{
    const char *url = daemon_start_secured(with_echo(tls_section(certify("server"))));

    certify("alice");
    certify_with("branch", .extensions = "root");
    cr_assert(!gets_in(url, certified_by("alice")));
    cr_assert(gets_in(url, certified_by("branch")));
}

SYSTEM_TEST(tls, revoking_an_intermediate_authority_keeps_its_callers_out)
{
    struct credentials server = certify("server");
    const char *crl = revoke_certificate(certify_with("branch", .extensions = "root"));
    const char *url =
        daemon_start_secured(with_echo(text("tls: {cert: '%s', key: '%s', ca: '%s', crl: '%s'}\n",
                                            server.cert, server.key, server.ca, crl)));

    cr_assert(!gets_in(url, certified_by("branch")));
    cr_assert(gets_in(url, certify("alice")));
}

SYSTEM_TEST(tls, a_certificate_that_is_signed_with_sha1_or_only_for_servers_is_refused)
{
    const char *url = daemon_start_secured(with_echo(tls_section(certify("server"))));

    cr_assert(!gets_in(url, certify_with("weak", .digest = "sha1")));
    cr_assert(!gets_in(url, certify_with("web", .extensions = "server_only")));
}

SYSTEM_TEST(tls, a_certificates_name_cannot_pass_for_another)
{
    const struct {
        const char *subject;
        bool is_alice;
    } cases[] = {
        {"/CN=alice", true},          {"/O=shop/CN=alice/OU=web", true},
        {"/CN=alice2", false},        {"/CN=alice, OU=web", false},
        {"/O=CN=alice", false},       {"/O=x, CN=alice", false},
        {"/CN=alice/CN=bob", false},  {"/O=alice", false},
        {"/CN=alice\\\\/O=x", false},
    };
    const char *url = daemon_start_secured(with_echo(
        text("%saccess: {call: {echo: {certificates: alice}}}\n", tls_section(certify("server")))));

    for (size_t i = 0; i < COUNT(cases); i++) {
        note("%s", cases[i].subject);
        nng_socket socket = dial(url, certify_with("caller", .subject = cases[i].subject));
        ASSERT_STATUS(echo(socket).status, cases[i].is_alice ? RINGD_OK : RINGD_E_DENIED);
        nng_close(socket);
    }
}

SYSTEM_TEST(tls, handshakes_that_overlap_all_succeed)
{
    struct credentials caller = certify("caller");
    const char *url = daemon_start_secured(
        text("kernels: []\n%s", tls_section(certify_with("server", .rsa = true))));
    nng_dialer dialers[24];
    nng_socket socket;

    /* In TLS 1.2, as the handshakes of 1.3 would get in each other's way at this end. */
    ASSERT_EQ(nng_req0_open(&socket), 0);
    for (size_t i = 0; i < COUNT(dialers); i++)
        dialers[i] = make_dialer(socket, url, caller, NNG_TLS_1_2);
    for (size_t i = 0; i < COUNT(dialers); i++)
        ASSERT_EQ(nng_dialer_start(dialers[i], NNG_FLAG_NONBLOCK), 0);
    EVENTUALLY(int_at(ringctl("status"), "/connections") == COUNT(dialers), "some failed");
    nng_close(socket);
}

SYSTEM_TEST(tls, an_events_listener_on_tls_asks_for_a_certificate)
{
    struct credentials server = certify("server");
    nng_socket subscriber, nameless;
    nng_msg *event;

    daemon_start_flagged(text("kernels: []\n%s", tls_section(server)),
                         LIST("--events", "tls+tcp://127.0.0.1:0"));
    nng_socket caller = wire_dial(address_of(IPC));
    const char *url =
        text_at(payload_of(wire_call(caller, "'kernel': 'ringd', 'type': 'events'", "{}")),
                "/listeners/1/url");

    ASSERT_EQ(nng_sub0_open(&nameless), 0);
    cr_assert(dial_with(nameless, url, (struct credentials){.ca = server.ca}) != 0);
    ASSERT_EQ(nng_sub0_open(&subscriber), 0);
    ASSERT_EQ(nng_socket_set(subscriber, NNG_OPT_SUB_SUBSCRIBE, "", 0), 0);
    ASSERT_EQ(dial_with(subscriber, url, server), 0);
    EVENTUALLY(payload_of(wire_call(caller, "'kernel': 'ringd', 'type': 'publish'",
                                    "{'topic': 'news', 'data': 'x'}")) &&
                   nng_recvmsg(subscriber, &event, NNG_FLAG_NONBLOCK) == 0,
               "no event came");
    cr_assert_str_eq(nng_msg_body(event), "news");
    nng_msg_free(event);
    nng_close(subscriber);
    nng_close(nameless);
    nng_close(caller);
}

static void reload_with(const char *tls)
{
    write_text("ringd.yaml", with_echo(tls));
    ringctl("reload");
}

SYSTEM_TEST(tls, a_new_certificate_serves_the_next_caller_and_drops_none)
{
    struct credentials caller = certify("caller");
    struct credentials renewed =
        certify_with("renewed", .authority = "other", .until = "21000101000000Z");
    const char *url = daemon_start_secured(with_echo(tls_section(certify("server"))));
    nng_socket before = dial(url, caller);

    payload_of(echo(before));
    ASSERT_EQ(value_in(scrape(), EXPIRY), 4070908800); /* 2099 */
    reload_with(tls_section((struct credentials){renewed.cert, renewed.key, caller.ca}));
    cr_assert(gets_in(url, (struct credentials){caller.cert, caller.key, renewed.ca}));
    payload_of(echo(before));
    ASSERT_EQ(value_in(scrape(), EXPIRY), 4102444800); /* 2100 */

    nng_close(before);
}

SYSTEM_TEST(tls, a_reload_with_the_wrong_key_keeps_the_old_certificate)
{
    struct credentials caller = certify("caller");
    struct credentials server = certify_with("server", .until = "21000101000000Z");
    const char *url = daemon_start_secured(with_echo(tls_section(server)));

    write_text("ringd.yaml", tls_section((struct credentials){caller.cert, server.key, caller.ca}));
    ASSERT_MENTIONS(ringctl_refused("reload"), "is not the key of");
    cr_assert(gets_in(url, caller));
    ASSERT_EQ(value_in(scrape(), EXPIRY), 4102444800); /* 2100 */
}

SYSTEM_TEST(tls, a_chain_expires_with_the_first_of_its_certificates_to_do_so)
{
    struct credentials server = certify_with("server", .until = "21000101000000Z");

    daemon_start_secured(with_echo(tls_section(server)));
    ASSERT_EQ(value_in(scrape(), EXPIRY), 4102444800); /* 2100 */
    server.cert = write_text(
        "chain.pem", text("%s%s", read_text(server.cert), read_text(certify("other").cert)));
    reload_with(tls_section(server));
    ASSERT_EQ(value_in(scrape(), EXPIRY), 4070908800); /* 2099 */
}

SYSTEM_TEST(tls, a_revoked_caller_is_hung_up_on_and_stays_out)
{
    struct credentials server = certify("server"), leaver = certify("leaver");
    const char *url = daemon_start_secured(with_echo(tls_section(server)));
    nng_socket socket = dial(url, leaver);

    payload_of(echo(socket));
    reload_with(text("tls: {cert: server.pem, key: server.key, ca: ca.pem, crl: \"%s\"}\n",
                     revoke_certificate(leaver)));
    EVENTUALLY(int_at(ringctl("status"), "/connections") == 0, "it is still connected");
    cr_assert(!gets_in(url, leaver));
    cr_assert(gets_in(url, server));
    nng_close(socket);
}

SYSTEM_TEST(tls, a_list_of_revocations_that_is_out_of_date_keeps_its_authoritys_callers_out)
{
    struct credentials server = certify("server"), caller = certify("caller");
    struct outcome made = run_program(LIST(
        "openssl", "ca", "-config", temp_path("ca.cnf"), "-gencrl", "-out", temp_path("old.crl"),
        "-crl_lastupdate", "20200101000000Z", "-crl_nextupdate", "20200102000000Z"));
    const char *url = daemon_start_secured(with_echo(tls_section(server)));

    ASSERT_EQ(made.status, 0);
    cr_assert(gets_in(url, caller));
    reload_with("tls: {cert: server.pem, key: server.key, ca: ca.pem, crl: old.crl}\n");
    cr_assert(!gets_in(url, caller));
}

SYSTEM_TEST(tls, a_check_names_the_tls_file_that_is_bad)
{
    struct credentials good = certify("good"), other = certify("other");
    struct credentials rsa = certify_with("rsa", .rsa = true);
    struct credentials lapsed = certify_with("lapsed", .until = "20210304050607Z");
    struct credentials early = certify_with("early", .from = "20980101000000Z");
    char *damaged = read_text(good.key);
    const struct {
        struct credentials files;
        const char *verdict;
    } cases[] = {
        {good, "is valid"},
        {rsa, "is valid"},
        {{good.cert, other.key, good.ca}, "other.key is not the key of"},
        {{rsa.cert, good.key, good.ca}, "good.key is not the key of"},
        {{good.cert, rsa.key, good.ca}, "rsa.key is not the key of"},
        {lapsed, "lapsed.pem expired on 2021-03-04 05:06:07 UTC"},
        {early, "early.pem is not valid until 2098"},
        {{good.cert, good.key, lapsed.cert}, "ca: a certificate in"},
        {{good.key, good.key, good.ca}, "good.key holds no CERTIFICATE"},
        {{good.cert, temp_path("absent.key"), good.ca}, "absent.key: No such file"},
        {{good.cert, temp_path("damaged.key"), good.ca}, "damaged.key is damaged"},
    };

    memset(strchr(damaged, '\n') + 1, 'A', 8);
    write_text("damaged.key", damaged);
    for (size_t i = 0; i < COUNT(cases); i++) {
        const char *config = text("kernels: []\n%s", tls_section(cases[i].files));
        struct outcome outcome = run_ringd("--check", "--config", write_text("check.yaml", config));

        ASSERT_MENTIONS(outcome.all, cases[i].verdict);
        ASSERT_EQ(outcome.status, i >= 2);
    }
    ASSERT_MENTIONS(run_ringd("--check", "--listen", "tls+tcp://127.0.0.1:0").all, "`tls` section");
}
